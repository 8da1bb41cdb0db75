"""The markers' meaning, and the fixtures that the tests of several folders share."""

import contextlib
import functools
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ebph import _cgroups
from ebph.kernel.network.chains import compile_chain
from ebph.kernel.network.packet_filter import compile_filter
from tests.support.alerts import HOSTILE
from tests.support.footprints import Actor
from tests.support.harness import (
    IN_GUEST,
    NO_HISTORY,
    PATIENCE,
    REPOSITORY,
    UNUSED_CALLS,
    Daemon,
    Program,
    Running,
    build_program,
    enter_private_mount_namespace,
)
from tests.support.namespace import Namespace
from tests.support.network import Site
from tests.support.packets import Replayer
from tests.support.router import Router

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

UNDER_SYSTEMD = IN_GUEST and Path("/run/systemd/system").is_dir()
NO_DATA = "needs the public data; set EBPH_TEST_DATA"


def pytest_configure():
    if os.geteuid() == 0 and not UNDER_SYSTEMD:
        enter_private_mount_namespace()


def pytest_collection_modifyitems(config, items):
    def belongs_here(item):
        marks = {mark.name for mark in item.iter_markers()}
        if UNDER_SYSTEMD or "systemd" in marks:
            return UNDER_SYSTEMD and "systemd" in marks
        return ("host_only" if IN_GUEST else "guest") not in marks

    config.hook.pytest_deselected(items=[item for item in items if not belongs_here(item)])
    items[:] = filter(belongs_here, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    is_excused = any(reason in str(report.longrepr) for reason in (NO_DATA, NO_HISTORY))
    if report.skipped and os.environ.get("CI") and not is_excused:
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """Compiled code. A guest is handed one that is filled, since it compiles slowly."""
    if os.geteuid():
        pytest.skip("needs root")
    return Path(os.environ.get("EBPH_TEST_WORKSHOP") or tmp_path_factory.mktemp("workshop"))


@pytest.fixture(scope="session")
def build(workshop):
    return functools.partial(build_program, workshop)


@pytest.fixture
def started():
    """The processes to end with the test."""
    processes = []
    yield processes
    for process in processes:
        process.end()


@pytest.fixture
def spawn(started):
    def start(*arguments, **options):
        started.append(Running([str(argument) for argument in arguments], **options))
        return started[-1]

    return start


@pytest.fixture
def new_program(build, tmp_path, started):
    numbers = itertools.count()

    def make(name=None, kind="caller"):
        path = tmp_path / (name or f"program{next(numbers)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        return Program(build(kind), path, started)

    return make


@pytest.fixture
def program(new_program):
    return new_program()


@pytest.fixture(scope="session")
def startup(build):
    """The calls that libc makes before main, according to strace."""
    trace = subprocess.run(["strace", build("caller")], capture_output=True, text=True)
    calls = re.findall(r"^(\w+)\(", trace.stderr, re.MULTILINE)
    assert (calls[0], calls[-1]) == ("execve", "exit_group")
    return calls[1:-1]


@pytest.fixture(scope="module")
def module_daemon(tmp_path_factory, workshop):
    daemon = Daemon(tmp_path_factory.mktemp("root"), workshop).start()
    yield daemon
    daemon.stop()
    daemon.check_events()


@pytest.fixture
def ebph(module_daemon):
    """A daemon that the module's tests share, with default settings."""
    yield module_daemon
    module_daemon.configure()
    assert "Internal error" not in module_daemon.paths.log.read_text()


@pytest.fixture
def alarm(ebph, new_program):
    """Makes a trained program with a hostile name misbehave, and returns the event."""
    program = new_program(HOSTILE)
    ebph.train(program, UNUSED_CALLS[0])

    def raise_one(calls=UNUSED_CALLS[:30]):
        process = program.start(*calls)
        process.finish()
        return ebph.event("anomaly", pid=process.pid)

    return raise_one


@pytest.fixture
def own_daemon(tmp_path, workshop):
    """Makes daemons that have not been started."""
    daemons = []

    def make(root=None):
        daemons.append(Daemon(root or tmp_path / f"root{len(daemons)}", workshop))
        return daemons[-1]

    yield make
    for daemon in daemons:
        daemon.close()
        daemon.cli("ebphd", "stop", "--nosave")
    for daemon in daemons:
        daemon.check_events()


@pytest.fixture
def mount(workshop):
    mounted = []

    def mount_on(target, *arguments):
        target.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", *map(str, arguments), target], check=True)
        mounted.append(target)
        return target

    yield mount_on
    for target in reversed(mounted):
        subprocess.run(["umount", "--lazy", "--quiet", target], check=False)


@pytest.fixture
def cgroup(workshop, started):
    """A cgroup of the test's own."""
    if not _cgroups.mount_point():
        pytest.skip("needs cgroup v2")
    top = _cgroups.mount_point() / f"ebph-test-{os.getpid()}"
    top.mkdir()
    yield top
    for process in started:
        process.end()
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)


@pytest.fixture(scope="session")
def public_data():
    """Its addresses are real, so none of it may ever go on an interface."""
    if not os.environ.get("EBPH_TEST_DATA"):
        pytest.skip(NO_DATA)
    return Path(os.environ["EBPH_TEST_DATA"])


@pytest.fixture(scope="session")
def fail2ban():
    """Debian's package, unpacked by scripts/test.sh. It is only ever read."""
    if not (REPOSITORY / ".peers/fail2ban/etc/fail2ban").is_dir():
        pytest.skip("needs fail2ban's package; run scripts/test.sh")
    return REPOSITORY / ".peers/fail2ban"


@pytest.fixture(scope="session")
def newest_fail2ban(fail2ban):
    """The package of Debian's unstable suite, which is 1.1.1 or later."""
    return fail2ban.with_name("fail2ban-sid")


@pytest.fixture(scope="session")
def filter_cache(workshop):
    compile_filter(workshop)
    compile_chain(workshop)
    return workshop


@pytest.fixture
def replay(filter_cache):
    """Makes the real filter from a firewall section, attached to nothing."""
    with contextlib.ExitStack() as cleanup:

        def make(hosts=(), interface=None, routes=(), **section):
            if "flood" in section:  # Each CPU has counts of its own.
                cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            return cleanup.enter_context(Replayer(filter_cache, section, hosts, interface, routes))

        yield make


@pytest.fixture
def site(own_daemon):
    """A host and a peer on a veth pair, and the host's daemon, which is not started."""
    with contextlib.closing(Site(own_daemon())) as made:
        yield made


@pytest.fixture(scope="module")
def module_site(tmp_path_factory, workshop):
    with contextlib.closing(Site(Daemon(tmp_path_factory.mktemp("root"), workshop))) as made:
        yield made.start()


@pytest.fixture
def wall(module_site):
    """A site that the module's tests share, filtering with empty lists and no rules."""
    yield module_site
    module_site.reset()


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


@pytest.fixture(scope="module")
def module_router(module_site):
    made = Router(module_site)
    with contextlib.closing(made.inside):
        yield made


@pytest.fixture
def router(wall, module_router):
    yield module_router
    module_router.inside.close_sockets()
