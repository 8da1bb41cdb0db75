"""bpfbench, on workloads with known counts and times."""

import json
import os
import signal
import subprocess

import pytest
from msgspec import to_builtins

from ebph.timing import runs
from tests.support.harness import IN_GUEST, SCRIPTS, UNUSED_CALLS, command, wait_for, words

A, B, C = UNUSED_CALLS[:3]


@pytest.fixture
def root(tmp_path, workshop):
    (tmp_path / "var/cache").mkdir(parents=True)
    (tmp_path / "var/cache/ebpH").symlink_to(workshop)
    return f"--root={tmp_path}"


@pytest.fixture
def measure(root):
    return lambda *arguments: json.loads(command("bpfbench", root, "--json", *arguments).stdout)


@pytest.fixture
def in_background(root, spawn, tmp_path):
    """Returns once it counts. The run is saved in tmp_path."""

    def start(*arguments):
        flags = ["--json", "--save", tmp_path / "run", "--checkpoint", "100ms"]
        process = spawn(SCRIPTS / "bpfbench", root, *flags, *arguments)
        wait_for((tmp_path / "run").exists, "a checkpoint")
        return process

    return start


def by_call(run, field="count"):
    return {row["call"]: row[field] for row in run["calls"]}


def test_counts_are_exact_over_threads_children_and_cores(measure, program, startup):
    times = 1009 if IN_GUEST else 100_003
    threads = " ".join(
        f"thread {{ cpu {n % os.cpu_count()} repeat {times} {{ {A} }} }}" for n in range(5)
    )
    script = f"{threads} repeat 13 {{ fork {{ repeat 7 {{ {B} }} }} }} join"
    bystander = program.start(f"repeat 100000000 {{ {A} {C} }}")
    run = measure("--", program, *words(script))
    bystander.end()
    counts = by_call(run)
    assert (counts[A], counts[B], counts["execve"], counts["exit_group"]) == (5 * times, 91, 1, 14)
    assert C not in counts and counts["brk"] == startup.count("brk")
    assert by_call(run, "mean_ns")["exit_group"] is None
    assert (run["lost"], run["exit_status"], run["complete"]) == (0, 0, True)


def test_a_call_that_blocks_or_changes_cpu_is_timed_whole(measure, program):
    last = os.cpu_count() - 1
    sleepers = " ".join(["thread { sleep 300 }"] * 3)
    run = measure(program, *words(f"{sleepers} repeat 11 {{ cpu 0 cpu {last} }} join"))
    (sleep,) = (row for row in run["calls"] if "nanosleep" in row["call"])
    assert sleep["returned"] == 3 and 3e8 <= sleep["mean_ns"] <= run["seconds"] * 1e9
    assert by_call(run, "returned")["sched_setaffinity"] == 22
    assert 0 < by_call(run, "total_ns")["sched_setaffinity"] < run["seconds"] * 1e9


def test_an_exec_by_another_thread_returns(measure, program):
    run = measure(program, *words(f"thread {{ exec {program} {A} }} join"))
    assert by_call(run, "returned")["execve"] == 2 and by_call(run)[A] == 1


def test_a_running_process_is_counted_with_its_children(in_background, program):
    process = program.start(f"{C} fork {{ pause repeat 17 {{ {A} }} }} fork {{ {B} }}").paused()
    bench = in_background("--pid", process.pid)
    assert process.go_on().finish() == 0
    counts = by_call(json.loads(bench.stdout.read()))
    assert (counts[A], counts[B]) == (17, 1) and C not in counts


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_it_ends_the_saved_run_holds(in_background, program, tmp_path, ending):
    process = program.start(f"pause repeat 19 {{ {A} }} pause").paused()
    bench = in_background("--pid", process.pid, "--duration", "30d")
    process.go_on().paused()
    wait_for(lambda: A in by_call(to_builtins(runs.load(tmp_path / "run"))))
    bench.send_signal(ending)
    assert bench.wait() == (-ending if ending == signal.SIGKILL else 0)
    wait_for(lambda: by_call(to_builtins(runs.load(tmp_path / "run")))[A] == 19)
    assert runs.load(tmp_path / "run").complete == (ending != signal.SIGKILL)


@pytest.mark.guest
def test_the_whole_host_is_counted(in_background, program):
    """It comes before the module's daemon starts, which makes `bpf` calls of its own."""
    bench = in_background()
    program.run(f"repeat 23 {{ {A} }}")
    bench.terminate()
    counts = by_call(json.loads(bench.stdout.read()))
    assert counts[A] == 23 and "bpf" not in counts


def test_ebphd_is_put_behind_the_timing_hook_and_misses_nothing_after(ebph, measure, program):
    def link():
        (pin,) = ebph.paths.bpffs.glob("ebph/links-*/on_call")
        return pin.stat().st_ino

    ebph.train(program, f"repeat 29 {{ {A} }}")
    before, trained = link(), ebph.profile(program)["train_count"]
    run = json.loads(ebph.cli("bpfbench", "--json", program, *words(f"repeat 29 {{ {A} }}")).stdout)
    assert run["ebphd"] and link() != before
    profile = ebph.profile(program)
    assert (profile["train_count"], profile["anomalies"]) == (2 * trained, 0)
    assert not measure(program)["ebphd"]


def test_the_duration_ends_the_command(measure, program):
    run = measure("--duration", "200ms", program, "sleep", 600_000)
    assert run["seconds"] >= 0.2 and run["exit_status"] is None


@pytest.mark.host_only
def test_bad_requests_are_refused_at_once(root, tmp_path):
    for arguments, cause in {
        ("no-such-program",): "no such program",
        ("--pid", 4194303): "no process",
        ("--duration", "5", "true"): "not a duration",
        ("--save", tmp_path / "missing/run", "true"): "cannot write",
        ("--checkpoint", "1s", "true"): "needs --save",
        ("--compare", "/etc/passwd", "/etc/passwd"): "not a whole run",
    }.items():
        done = command("bpfbench", root, *arguments, check=False)
        assert done.returncode == 2 and cause in done.stderr
    failed = command("bpfbench", root, "sh", "-c", "exit 3", check=False, stdin=subprocess.DEVNULL)
    assert failed.returncode == 1 and "status 3" in failed.stderr and "execve" in failed.stdout
