import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.footprints import Actor
from tests.support.harness import PATIENCE
from tests.support.namespace import Namespace


@pytest.fixture(scope="session")
def srv(workshop):
    """Where services live. It is on a private mount, since what is in /tmp is judged otherwise."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/srv"], check=True)
    yield Path("/srv")
    subprocess.run(["umount", "--lazy", "/srv"], check=True)


@pytest.fixture
def new_actor(build, srv, started):
    with contextlib.ExitStack() as cleanup:

        def make(daemon):
            home = Path(tempfile.mkdtemp(dir=srv))
            home.chmod(0o755)
            cleanup.callback(shutil.rmtree, home)
            network = cleanup.enter_context(contextlib.closing(Namespace(PATIENCE)))
            return Actor(daemon, build("actor"), home, network, started)

        yield make


@pytest.fixture
def actor(ebph, new_actor):
    """One that has not been started."""
    return new_actor(ebph)


@pytest.fixture
def shop(actor):
    """A service that has learned to read pages and code, to log, and to reach a database."""
    actor.database = actor.network.listen("127.0.0.1", 5432)
    actor.start().serve()
    actor.do("read", actor.file("www/index.html")).do("read", actor.file("app/index.php"))
    actor.do("write", actor.file("log/access.log")).do("connect", "127.0.0.1", 5432)
    return actor.normalize()
