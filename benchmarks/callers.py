"""Copies of the tests' programs, which make just the calls that they are told to."""

import os
import shutil
import subprocess
from pathlib import Path

from ebph.client import Client

_SOURCES = Path(__file__).parent.parent / "tests/support/programs"
# Numbers that no kernel implements, so a program can have as many harmless calls as it likes.
UNUSED = [str(number) for number in (*range(340, 403), *range(548, 639))]
CALM = ["repeat", "140", "{", UNUSED[0], "}"]


def compile_to(output: Path, source: str, *flags: str) -> None:
    strict = ["-O1", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *strict, "-o", output, _SOURCES / source, *flags], check=True)


def build(name: str, folder: Path) -> Path:
    compile_to(folder / name, f"{name}.c", "-static")
    return folder / name


def copy_of(built: Path, path: Path, owner: int = 0) -> Path:
    shutil.copy(built, path)
    os.chown(path, owner, owner)
    return path


def trained(daemon: Client, program: Path, *script: str) -> Path:
    subprocess.run([program, *script], check=True)
    daemon.normalize(exe=str(program))
    return program
