"""The real strace, with each of its stamps and quiet flags."""

import bz2
import json
import subprocess
from collections import Counter

import pytest

from ebph.profiles.traces import read_traces
from tests.profiles.test_traces import read
from tests.support.harness import command, words

pytestmark = pytest.mark.host_only
SCRIPT = words(
    "getuid say fork { getgid fork { getppid say } getgid } thread { sleep 30 getpgrp }",
    "geteuid join on 10 { getegid } raise 10 getuid",
)
FLAGS = [
    *("", "-q", "-qq", "-qqq", "-t", "-tt -qq", "-ttt -T -qq", "-r -qq", "-r -t -qq", "-i -n -qq"),
    *("--absolute-timestamps=format:unix,precision:s -qq", "--relative-timestamps=s -qq"),
    *("--timestamps=unix,ns --syscall-times=ns", "-Y -yy -qq", "-k -qq", "-C", "-e write=all -x"),
]


def steps_of(path, unread):
    with path.open("rb") as file:
        traces = list(read_traces(file, str(path), unread.append))
    return [tuple(trace.steps) for trace in traces]


@pytest.fixture(scope="module")
def expected(build, tmp_path_factory):
    """Each thread's steps, from a file of its own."""
    folder = tmp_path_factory.mktemp("strace")
    subprocess.run(
        ["strace", "-ff", "-o", folder / "t", build("caller"), *SCRIPT], capture_output=True
    )
    threads = [steps for path in folder.iterdir() for steps in steps_of(path, [])]
    assert len(threads) == 4
    return Counter(threads)


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("where", ["standard error", "a file", "files"])
def test_every_form_gives_the_same_threads(build, tmp_path, expected, flags, where):
    output = {"a file": ["-f", "-o", tmp_path / "t"], "files": ["-ff", "-o", tmp_path / "t"]}
    flags = flags.replace("-C", "") if where == "files" else flags
    trace = ["strace", *flags.split(), *output.get(where, ["-f"]), build("caller"), *SCRIPT]
    errors = subprocess.run(trace, capture_output=True, check=True).stderr
    if where == "standard error":
        (tmp_path / "t").write_bytes(errors * 2)
    unread = []
    found = Counter(steps for path in tmp_path.iterdir() for steps in steps_of(path, unread))
    assert (found, unread) == (expected + expected if errors else expected, [])


def test_a_grandchild_that_speaks_first_is_not_the_main_thread():
    trace = b"""getuid() = 0
clone(flags=SIGCHLD) = 8
[pid     8] clone(flags=SIGCHLD <unfinished ...>
[pid     3] getgid() = 0
[pid     7] getpid() = 7
[pid     8] <... clone resumed>) = 3
no newline[pid     8] exit_group(0) = ?
[pid     3] exit_group(0) = ?
main(argc) failed
read(0, text of the program's
0x7ffd, 9) = ? ERESTARTSYS (To be restarted if SA_RESTART is set)
read(0, "", 9) = 0"""
    assert dict(read(trace)) == {
        "7": ["getuid", "clone", "getpid", "read"],
        "8": ["clone", "exit_group"],
        "3": ["getgid", "exit_group"],
    }


def test_many_files_are_all_read_and_odd_lines_are_counted(workshop, tmp_path):
    calls = {"t.11": "getuid getgid", "t.12": "getpid getppid", "t.13": "geteuid getegid"}
    for name, made in calls.items():
        text = "".join(f"{call}() = 0\n" for call in made.split() * 9)
        (tmp_path / name).write_bytes(bz2.compress(f"hello\n{text}bye\n".encode(), 1))
    (tmp_path / "t.14").write_text("+++ exited with 0 +++\n")
    first, *others = sorted(tmp_path.glob("t.*"))
    flags = ["--train", first, "--train", *others, "--test", first, *others, "--json"]
    done = command("ebph-replay", "syscalls", *flags, "--root", tmp_path)
    rows = [(row["name"], row["score"]) for row in map(json.loads, done.stdout.splitlines())]
    assert rows == [("11", 0), ("12", 0), ("13", 0)]
    assert f"{first}: 2 lines not understood, starting with line 1" in done.stderr


@pytest.mark.parametrize("flags", ["-e trace=file", "-e trace=file -e signal=none"])
def test_threads_stay_apart_when_forks_are_not_traced(tmp_path, flags):
    trace = ["strace", "-f", "-qq", *flags.split(), "sh", "-c", "/bin/true; ls /; cd /"]
    to_file = [*trace[:2], "-o", tmp_path / "t", *trace[2:]]
    errors, _ = (subprocess.run(each, capture_output=True).stderr for each in (trace, to_file))
    threads = [tuple(each.steps) for each in read(errors)]
    assert sorted(threads) == sorted(steps_of(tmp_path / "t", []))
