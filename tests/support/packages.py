"""Staging the files of a package, and running a package manager's tools."""

import subprocess
from pathlib import Path


def run(*arguments, **options):
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True, **options)


def staged(tmp_path, version, files):
    tree = tmp_path / f"package{version}"
    for path, content in files.items():
        target = tree / Path(path).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        target.chmod(0o755)
    return tree
