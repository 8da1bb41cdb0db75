"""Hooks that the kernel skips. Only a kernel that preempts them does so by itself."""

import os
import signal
import subprocess
import threading
from ctypes import c_uint32
from pathlib import Path

import pytest

from benchmarks.bench import booted_with
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import struct
from ebph.kernel.loader.maps import Map
from ebph.kernel.loader.pins import Pins
from ebph.kernel.monitor.skips import expects_preemption
from ebph.kernel.monitor.tables import layout_folder
from tests.support.harness import IN_GUEST, PATIENCE, UNUSED_CALLS, Daemon, wait_for
from tests.support.reference import pairs_of

pytestmark = pytest.mark.beside
A, B, C, D, ODD = UNUSED_CALLS[:5]
ROUND = f"{A} {B} {C} {D} {A} {C}"
ROUNDS = 36_000
PREEMPTS = IN_GUEST and expects_preemption()
CPU = min(os.sched_getaffinity(0))
ON_ONE_CPU = {"preexec_fn": lambda: os.sched_setaffinity(0, {CPU})}
FOLLOWED = {"profiles": {"anomaly_limit": "never"}}


@pytest.fixture(scope="module")
def module_daemon(tmp_path_factory, workshop):
    """Has backups on any kernel."""
    daemon = Daemon(tmp_path_factory.mktemp("root"), workshop)
    with booted_with("full", daemon.paths.root):
        daemon.start()
    assert daemon.status()["backup_hooks"]
    yield daemon
    daemon.stop()
    daemon.check_events()


@pytest.fixture
def daemon(ebph):
    ebph.configure(**FOLLOWED)
    return ebph


def pin_of(daemon, hook):
    (pin,) = Pins(daemon.paths).folder.glob(f"**/links-*/{hook}")
    return pin


def skips_of(daemon, hook):
    with libbpf.opened(pin_of(daemon, hook)) as link:
        return libbpf.skipped_runs(link)


def remove(daemon, *hooks):
    """The kernel then leaves these out every time."""
    for pin in (pin_of(daemon, hook) for hook in hooks):
        with libbpf.opened(pin):
            pin.unlink()


def three_copies(daemon, program):
    """Runs them, and returns how many of their calls were seen and how many were counted lost."""
    daemon.train(program, f"repeat 20 {{ {ROUND} }}")
    known, before = daemon.pairs(program), daemon.status()
    copies = [program.start(f"repeat {ROUNDS} {{ {ROUND} }}", **ON_ONE_CPU) for _ in range(3)]
    assert [copy.wait(PATIENCE * 4) for copy in copies] == [0] * 3
    after = daemon.status()
    assert (daemon.profile(program)["anomalies"], daemon.pairs(program)) == (0, known)
    return tuple(after[name] - before[name] for name in ("calls", "lost_calls"))


def test_three_busy_copies_on_one_cpu_make_no_anomaly(daemon, program, startup):
    seen, lost = three_copies(daemon, program)
    made = 3 * (len(startup) + 6 * ROUNDS + 1)
    print(f"made {made}, seen {seen}, lost {lost}, skipped {skips_of(daemon, 'on_call')}")
    assert made <= seen + lost < made + 100
    assert lost < made / 20


def test_calls_that_both_hooks_miss_are_counted_and_make_no_pair(daemon, program, startup):
    """A backup is skipped while a task on its CPU is preempted in the middle of reading a map."""
    is_over = threading.Event()

    def read_maps():
        os.sched_setaffinity(0, {CPU})
        with libbpf.opened(layout_folder(Pins(daemon.paths).folder) / "blank_pairs") as table:
            while not is_over.is_set():
                Map(table, c_uint32, struct.pairs).get(0)

    reader = threading.Thread(target=read_maps)
    reader.start()
    try:
        seen, lost = three_copies(daemon, program)
    finally:
        is_over.set()
        reader.join()
    print(f"seen {seen}, lost {lost}, backup skipped {skips_of(daemon, 'backup_on_call')}")
    assert seen + lost >= 3 * (len(startup) + 6 * ROUNDS + 1)


def test_a_kernel_that_skips_unexpectedly_gets_backups(own_daemon, program, tmp_path, startup):
    with booted_with("none", tmp_path):
        daemon = own_daemon().start()
    seen, lost = three_copies(daemon, program)
    print(f"seen {seen}, lost {lost}")
    assert seen + lost >= 3 * (len(startup) + 6 * ROUNDS + 1)
    wait_for(lambda: daemon.status()["backup_hooks"] == bool(lost))
    assert PREEMPTS or not lost
    assert not lost or "Lost calls" in daemon.admin("status").stdout


@pytest.fixture
def neighbours(spawn):
    """Busy processes that keep forking, running programs and opening files on one CPU."""
    loops = ("/bin/true", ": </etc/hostname")
    for loop in loops * 3:
        spawn("/bin/sh", "-c", f"while :; do {loop}; done", **ON_ONE_CPU)


def test_busy_neighbours_hide_no_exec_from_refusal(daemon, new_program, neighbours):
    program, other = new_program(), new_program()
    daemon.train(program, f"repeat 20 {{ {ROUND} }}")
    daemon.configure(response={"deny_exec_lfc": 1}, **FOLLOWED)
    for _ in range(20):
        process = program.start(ROUND, ODD, ODD, "fork { exec", other, "say }", **ON_ONE_CPU)
        assert process.stdout.read() == b""
    wait_for(lambda: len(daemon.events("exec_refused", exe=program)) == 20)


def test_busy_neighbours_hide_no_access(daemon, new_actor, neighbours):
    shop = new_actor(daemon).start(**ON_ONE_CPU).serve()
    shop.do("read", shop.file("www/index.html")).normalize()
    secrets = [shop.file(f".ssh/id_{name}{more}") for name in "abcdefgh" for more in "xyzw"]
    for secret in secrets:
        shop.do("read", secret)
    seen = {each["target"] for each in shop.news() if each["severity"] == "high"}
    missed = set(map(str, secrets)) - seen
    print(f"missed {len(missed)}, lost checks {daemon.status()['lost_checks']}")
    assert len(missed) <= min(1, daemon.status()["lost_checks"])
    if PREEMPTS:
        backups = pin_of(daemon, "backups")
        assert set(os.listdir(backups.with_name("files"))) < set(os.listdir(backups))


def test_the_backups_alone_see_what_the_primaries_would(
    own_daemon, new_program, new_actor, tmp_path, startup
):
    with booted_with("full", tmp_path):
        daemon = own_daemon().start()
    shop, program, other = (
        new_actor(daemon).start().serve().normalize(),
        new_program(),
        new_program(),
    )
    (script := tmp_path / "script").write_text("#!/bin/sh -e\n:\n")
    script.chmod(0o755)
    remove(daemon, "on_call", "on_exec", "on_exit", "on_member_exit")

    def high_targets():
        return [each["target"] for each in shop.news() if each["severity"] == "high"]

    # A backup is skipped while the daemon is preempted in its use of a map on the same CPU.
    with daemon.paused():
        process = program.start(A, B, "thread { exec", other, C, "} join")
        assert process.wait(PATIENCE) == 0
        subprocess.run([script, "argument"], check=True)
        shop.attempt("run", "/usr/bin/true")
        shop.attempt("raw")
    assert daemon.pairs(other) == pairs_of([*startup, C, "exit_group"])
    assert daemon.process(process.pid) is None
    assert daemon.profile(script)["runs"] == 1
    assert high_targets() == ["/usr/bin/true", "raw_socket"]

    # Without either hook, an exec is noticed at the program's first call.
    remove(daemon, "backup_on_exec")
    late, before = new_program(), daemon.status()["lost_calls"]
    with daemon.paused():
        late.run(A)
    assert daemon.pairs(late) == pairs_of([*startup[1:], A, "exit_group"])
    assert daemon.status()["lost_calls"] == before + 1
    with daemon.paused():
        shop.attempt("run", "/usr/bin/false")
    assert high_targets() == ["/usr/bin/false"]

    daemon.normalize(exe=late)
    daemon.set("response.deny_exec_lfc", 1)
    remove(daemon, *(pin.name for pin in Path(pin_of(daemon, "on_fork").parent).glob("*_check")))
    with daemon.paused():
        refused = late.start(A, ODD, ODD, "exec", other, "say")
        assert (refused.wait(PATIENCE), refused.stdout.read()) == (-signal.SIGKILL, b"")
