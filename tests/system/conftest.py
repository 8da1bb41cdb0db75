import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from benchmarks.noise import kinds


@pytest.fixture
def scene(own_daemon, build, srv):
    """A running daemon with some jails, and a folder that any user can reach."""
    daemon, folder = own_daemon(), Path(tempfile.mkdtemp(dir=srv))
    folder.chmod(0o755)
    made = kinds.Scene(daemon, daemon.paths, folder, Path(shutil.copy(build("caller"), folder)))
    daemon.write_config(**yaml.safe_load(kinds.settings(made)))
    daemon.start()
    yield made
    assert "Internal error" not in daemon.paths.log.read_text()
    shutil.rmtree(folder)
