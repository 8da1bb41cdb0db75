import pytest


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
