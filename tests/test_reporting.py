"""libebph's reporting API, against the real daemon."""

import contextlib
import errno
import os
import re
import socket
import subprocess
import threading
from ipaddress import ip_address

import pytest

import ebph
from ebph.client import Report, Reporter, ReportReader
from tests.support.harness import PATIENCE, REPOSITORY, wait_for
from tests.support.jails import Jail, daemon_for_jails, fail

pytestmark = pytest.mark.host_only
X = "203.0.113.7"
TRANSPORTS = {"shared_memory": 0, "socket": 1}
WAIT = 2
OVER_A_RING = 400_000


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, workshop):
    yield from daemon_for_jails(tmp_path_factory, workshop)


@pytest.fixture
def jail(daemon, tmp_path):
    return Jail(daemon, tmp_path, file=None, reports=True, maxretry=60000, dry_run=True).start()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    library, output = os.path.dirname(ebph.__file__), tmp_path_factory.mktemp("c") / "reporter"
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{REPOSITORY}/libebph"]
    source, linking = REPOSITORY / "tests/support/programs/reporter.c", [f"-L{library}", "-lebph"]
    subprocess.run(
        ["cc", *flags, source, "-o", output, *linking, f"-Wl,-rpath,{library}"], check=True
    )
    return output


@pytest.fixture
def run(built, jail):
    def run_reporter(flags, threads, count, ending, prefix=(), channel=jail.name):
        command = map(str, [*prefix, built, channel, flags, threads, count, ending])
        environment = os.environ | {"EBPH_ROOT": str(jail.daemon.paths.root)}
        return subprocess.run(list(command), env=environment, timeout=PATIENCE * 2).returncode

    return run_reporter


def reports(daemon):
    return daemon.status()["reports"]


def drain(reader):
    return list(iter(lambda: reader.read(0.2), None))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_jail_and_every_reader_get_each_report(daemon, jail, transport):
    root, line = daemon.paths.root, fail(X, b"\xff").strip()
    with contextlib.ExitStack() as stack:
        reporter = stack.enter_context(Reporter(jail.name, root, transport=transport))
        reporter.address("203.0.113.1")
        jail.reaches(failures=1)
        readers = [stack.enter_context(ReportReader(root)) for _ in range(32)]
        with pytest.raises(OSError) as refusal:
            ReportReader(root)
        assert refusal.value.errno == errno.EUSERS
        readers.pop().close()
        wait_for(lambda: reports(daemon)["readers"] == 31)
        readers.append(stack.enter_context(ReportReader(root)))
        reporter.address("2001:db8::1")
        reporter.line(line)
        reporter.line(b"posing\n" + line)
        expected = [(ip_address("2001:db8::1"), None), (None, line), (None, b"posing\n" + line)]
        for reader in readers:
            assert [reader.read(PATIENCE) for _ in expected] == [
                Report(jail.name, *e) for e in expected
            ]
        jail.reaches(lines=2, failures=3)
        with pytest.raises(OSError, match="too long"):
            reporter.line("x" * 20000)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_waiting_writers_lose_nothing_even_past_a_stuck_reader(daemon, jail, run, transport):
    with ReportReader(daemon.paths.root) as stuck:
        assert run(TRANSPORTS[transport] | WAIT, 2, OVER_A_RING, "close") == 0
        jail.reaches(failures=2 * OVER_A_RING)
        assert reports(daemon)["missed"] == 0
        received = len(drain(stuck))
        assert (received + stuck.missed, stuck.missed > 0) == (2 * OVER_A_RING, True)
        wait_for(lambda: reports(daemon)["missed_by_readers"] == stuck.missed)


def test_a_waiting_writer_keeps_pace_with_a_slow_reader(daemon, run):
    with ReportReader(daemon.paths.root) as reader:
        writing = threading.Thread(target=run, args=(WAIT, 1, OVER_A_RING // 2, "close"))
        writing.start()
        numbers = [int(reader.read(PATIENCE).address) & 0xFFFFFFFF for _ in range(OVER_A_RING // 2)]
        writing.join()
    assert numbers == list(range(OVER_A_RING // 2))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_what_an_overwriting_writer_loses_is_counted(daemon, run, transport):
    assert run(TRANSPORTS[transport], 4, OVER_A_RING, "close") == 0
    wait_for(lambda: reports(daemon)["writers"] == 0)
    wait_for(lambda: reports(daemon)["received"] + reports(daemon)["missed"] == 4 * OVER_A_RING)


@pytest.mark.parametrize(
    ("transport", "ending", "count"),
    [
        ("shared_memory", "crash", 97),
        ("socket", "exit", 97),
        *((t, "fork", 99) for t in TRANSPORTS),
    ],
)
def test_reports_outlive_their_writer(jail, run, transport, ending, count):
    run(TRANSPORTS[transport], 1, 97, ending)
    jail.reaches(failures=count)


def test_shared_memory_takes_no_system_call_for_a_report(run, tmp_path):
    def calls(count):
        tracer = ["strace", "-f", "-o", tmp_path / "trace"]
        assert run(0, 1, count, "exit", tracer) == 0
        return len(re.findall(r"^\d+ +\w+\(", (tmp_path / "trace").read_text(), re.MULTILINE))

    assert calls(OVER_A_RING) < calls(1) + 20


def test_a_writer_that_scribbles_or_talks_nonsense_harms_no_other(daemon, jail, run):
    root = daemon.paths.root
    with ReportReader(root) as reader, Reporter(jail.name, root) as honest:
        honest.address(X)
        scribbling = threading.Thread(target=run, args=(0, 1, 9999, "scribble", (), "other"))
        scribbling.start()
        seen = []
        while scribbling.is_alive():
            seen.append(reader.read(0))
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as raw, open(__file__) as file:
            raw.connect(str(daemon.paths.report_socket))
            socket.send_fds(raw, [b"\1\0\0\0".ljust(88, b"\xff")], [file.fileno()] * 3)
            raw.send(b"\1\0\1\0".ljust(9999, b"\xff"))
            raw.send(b"?")
        honest.address(X)
        jail.reaches(failures=2)
        assert sum(bool(each) and each.channel == jail.name for each in seen + drain(reader)) == 2
    assert min(reports(daemon)[name] for name in ("damaged", "refused", "unclaimed")) > 0
    assert not [event for event in daemon.events("warning") if "worker" in event["message"]]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_writers_and_readers_outlive_the_daemon(own_daemon, tmp_path, transport):
    daemon = own_daemon()
    jail = Jail(daemon, tmp_path, file=None, reports="app", maxretry=4)
    daemon.write_config(profiles={"enabled": False}, jails=jail.section)
    with Reporter("app", daemon.paths.root, transport=transport, wait=True) as reporter:
        reporter.address(X)
        with pytest.raises(OSError, match="not connected"):
            reporter.flush()
        daemon.start()
        jail.reaches(failures=1)
        with ReportReader(daemon.paths.root) as reader:
            daemon.stop()
            reporter.address(X)
            daemon.start()
            jail.reaches(failures=1, bans=0)
            while not reports(daemon)["readers"]:
                reader.read(0.05)
            for _ in range(2):
                reporter.address(X)
            assert jail.ban()["failures"] == 4
            assert len(drain(reader)) >= 2


def test_only_root_and_the_group_may_attach(daemon, jail):
    def errno_as(group):
        folder = os.open(daemon.paths.root, os.O_PATH)  # its parents are for root alone
        if not (child := os.fork()):
            try:
                os.setgroups([group])
                os.setresgid(65534, 65534, 65534)
                os.setresuid(65534, 65534, 65534)
                Reporter(jail.name, f"/proc/self/fd/{folder}").close()
                os._exit(0)
            except OSError as error:
                os._exit(error.errno)
        os.close(folder)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    ReportReader(daemon.paths.root).close()  # loads the library while it can be read
    daemon.paths.root.chmod(0o755)
    assert errno_as(4242) == errno.EACCES
    jail.start(reports={"group": 4242})
    assert (errno_as(4242), errno_as(4243)) == (0, errno.EACCES)
