"""The kernel learns exactly the pairs that a program makes."""

import os
import random
import signal
import subprocess

import pytest

from ebph.kernel.loader.calls import ARCH
from tests.support.harness import UNUSED_CALLS, is_stopped, process_state, wait_for
from tests.support.reference import pairs_of

USR1, USR2, ALRM, HUP = map(int, (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGHUP))
A, B, C, D, E = UNUSED_CALLS[:5]
RAISE = ["gettid", "tkill"]


def random_calls(seed, length, distinct):
    return random.Random(seed).choices(UNUSED_CALLS[:distinct], k=length)


@pytest.mark.parametrize(("seed", "length", "distinct"), [(1, 1, 1), (2, 997, 20), (3, 4999, 90)])
def test_random_calls_give_the_reference_pairs(ebph, program, startup, seed, length, distinct):
    calls = random_calls(seed, length, distinct)
    program.run(*calls)
    everything = [*startup, *calls, "exit_group"]
    assert ebph.pairs(program) == pairs_of(everything)
    assert ebph.profile(program)["train_count"] == len(everything)


def test_a_profile_too_large_for_one_tile_is_exact(ebph, program, startup):
    calls = random_calls(4, 3001, len(UNUSED_CALLS))
    ebph.train(program, *calls)
    expected = pairs_of([*startup, *calls, "exit_group"])
    assert len(ebph.profile(program)["calls"]) > 150
    assert ebph.pairs(program) == ebph.pairs(program, "test") == expected

    program.run(*calls)
    assert ebph.profile(program)["anomalies"] == 0
    program.run(*reversed(calls))
    assert ebph.profile(program)["anomalies"] > 2900
    assert ebph.pairs(program) == expected
    ebph.reset(exe=program)
    assert ebph.pairs(program) == ebph.pairs(program, "test") == set()


@pytest.mark.parametrize("seed", range(3))
def test_threads_on_both_cores_lose_no_pair(ebph, program, startup, seed):
    cpus = sorted(os.sched_getaffinity(0))
    sequences = [random_calls(seed * 10 + n, 2003, len(UNUSED_CALLS)) for n in range(4)]
    threads = [
        f"thread {{ cpu {cpus[n % len(cpus)]} {' '.join(calls)} }}"
        for n, calls in enumerate(sequences)
    ]
    process = program.start(*threads, "join pause").paused()
    wait_for(lambda: len(os.listdir(f"/proc/{process.pid}/task")) == 1)
    process.finish()

    expected = pairs_of([*startup, *["clone"] * 4, "write", "read", "exit_group"])
    for n, calls in enumerate(sequences):
        inherited = [*startup, *["clone"] * (n + 1)]
        expected |= pairs_of(["sched_setaffinity", *calls, "exit"], inherited)
    assert ebph.pairs(program) == expected
    assert ebph.profile(program)["train_count"] == len(startup) + 7 + 4 * 2005


def test_fork_passes_on_the_window(ebph, program, startup):
    program.run(A, "fork {", B, "}", C)
    before = [*startup, A, "clone"]
    child, parent = [B, "exit_group"], ["wait4", C, "exit_group"]
    assert ebph.pairs(program) == pairs_of(before + parent) | pairs_of(child, before)


def test_exec_changes_the_profile_and_clears_the_window(ebph, new_program, startup):
    first, second = new_program(), new_program()
    first.run(A, "exec", second, B)
    assert ebph.pairs(first) == pairs_of([*startup, A, "execve"])
    assert ebph.pairs(second) == pairs_of([*startup, B, "exit_group"])


def test_counts_of_a_sleeping_process_are_exact(ebph, program, startup):
    process = program.start("repeat 101 {", A, "} pause").paused()
    assert ebph.process(process.pid)["train_count"] == len(startup) + 101 + 2


@pytest.mark.skipif(ARCH != "x86_64", reason="needs x86's three ABIs")
def test_32_bit_calls_differ_from_64_bit_calls_of_the_same_number(ebph, program, startup):
    program.run("i386:102 102 x32:102 70000 i386:70000")
    calls = ["i386:socketcall", "getuid", "x32:getuid", "invalid", "i386:invalid"]
    assert ebph.pairs(program) == pairs_of([*startup, *calls, "exit_group"])


def test_io_uring_operations_are_calls(ebph, program, startup):
    program.run("uring 0 uring 19")
    around = ["io_uring_setup", "mmap", "mmap", "io_uring_enter"]
    calls = [*around, "io_uring:nop", "close", *around, "io_uring:close", "close"]
    assert ebph.pairs(program) == pairs_of([*startup, *calls, "exit_group"])


def test_nested_handlers_each_get_a_fresh_window(ebph, program, startup):
    program.run(
        f"on {USR1} {{ {A} raise {USR2} {A} }} on {USR2} {{ {B} raise {ALRM} {B} }}",
        f"on {ALRM} {{ {C} raise {HUP} {C} }} on {HUP} {{ {D} {D} }} raise {USR1} {E}",
    )
    expected = pairs_of([*startup, *["rt_sigaction"] * 4, *RAISE, E, "exit_group"])
    for call in (A, B, C):
        expected |= pairs_of([call, *RAISE, call])
    assert ebph.pairs(program) == expected | pairs_of([D, D])


@pytest.mark.parametrize("tracer", [[], ["strace", "-o", "/dev/null"]])
def test_ignored_signals_push_nothing(ebph, program, startup, tracer):
    """Only under a tracer does the kernel deliver a signal that is ignored."""
    subprocess.run([*tracer, program, "ignore", str(USR1), "raise", str(USR1), "340"], check=True)
    assert ebph.pairs(program) == pairs_of([*startup, "rt_sigaction", *RAISE, A, "exit_group"])


def test_longjmp_out_of_handlers_does_not_jam_the_stack(ebph, program):
    program.run(
        f"on {USR1} {{ jump }} on {USR2} {{ {B} {B} }} repeat 20 {{ try {{ raise {USR1} }} }}",
        f"{C} raise {USR2} {D}",
    )
    pairs = ebph.pairs(program)
    assert (D, C, 3) in pairs
    assert {pair for pair in pairs if B in pair} == {(B, B, 1)}


def test_a_handler_returns_to_the_right_window_after_an_inner_one_jumped(ebph, program):
    program.run(
        f"on {USR1} {{ {A} try {{ raise {USR2} }} }} on {USR2} {{ {B} jump }}",
        f"{C} raise {USR1} {D}",
    )
    pairs = ebph.pairs(program)
    assert (D, C, 3) in pairs
    assert not [pair for pair in pairs if pair[0] == D and pair[1] in (A, B)]


def test_signals_at_random_moments_change_nothing(ebph, new_program):
    ebph.set("profiles.min_stable_calls", 10**9)  # freezing and thawing would restart the counts
    calm, disturbed = new_program(), new_program()
    work = " ".join(random_calls(5, 40, 30))
    script = f"on {USR1} {{ {A} {B} }} raise {USR1} say repeat 40 {{ {work} sleep 2 listen }}"
    process = calm.start(script)
    process.stdin.write(b"." * 40)
    assert process.wait() == 0

    chance = random.Random(6)
    process = disturbed.start(script)
    assert process.stdout.read(1)
    for _ in range(40):
        for _ in range(chance.randrange(1, 20)):
            process.send_signal(USR1)
            sum(range(chance.randrange(20000)))
        process.go_on()
    assert process.wait() == 0
    assert ebph.pairs(disturbed) == ebph.pairs(calm)
    assert ebph.profile(disturbed)["train_count"] > ebph.profile(calm)["train_count"]


def test_calls_restarted_by_a_stop_count_once_in_every_thread(ebph, new_program):
    calm, disturbed = new_program(), new_program()
    for program, stops in ((calm, 0), (disturbed, 5)):
        process = program.start("thread { listen } thread { sleep 100000 } pause").paused()
        tids = os.listdir(f"/proc/{process.pid}/task")
        for _ in range(stops):
            process.send_signal(signal.SIGSTOP)
            wait_for(lambda tids=tids: all(map(is_stopped, tids)))
            process.send_signal(signal.SIGCONT)
            wait_for(lambda tids=tids: all(process_state(tid) == "S" for tid in tids))
        process.end()
    assert ebph.pairs(disturbed) == ebph.pairs(calm)
    assert ebph.profile(disturbed)["train_count"] == ebph.profile(calm)["train_count"]


def test_a_call_restarted_by_the_freezer_counts_once(ebph, program, startup, cgroup):
    process = program.start("pause").paused()
    (cgroup / "cgroup.procs").write_text(str(process.pid))
    for frozen in "1010":
        (cgroup / "cgroup.freeze").write_text(frozen)
        wait_for(lambda f=frozen: f"frozen {f}" in (cgroup / "cgroup.events").read_text())
    process.finish()
    assert ebph.pairs(program) == pairs_of([*startup, "write", "read", "exit_group"])


def test_new_sequences_are_logged_only_when_asked_for(ebph, new_program):
    quiet, logged = new_program(), new_program()
    quiet.run(A)
    ebph.set("profiles.log_new_sequences", True)
    logged.run(A)
    assert ebph.event("new_sequence", exe=logged)["count"] > 1
    assert not ebph.events("new_sequence", exe=quiet)
