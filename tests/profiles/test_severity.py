"""Calibration, weights and ignored calls in the daemon, and ebph-replay syscalls beside it."""

import contextlib
import gzip
import io
import json
import lzma
import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.client import RequestError
from ebph.profiles.replay import TraceReplay
from ebph.profiles.severity import calibrate
from ebph.profiles.traces import EXEC, SIGNAL, Trace, read_traces
from tests.support.harness import UNUSED_CALLS, command, wait_for, words
from tests.support.reference import missing_pairs, pairs_of, peak_lfc_and_score

A, B, C, D = UNUSED_CALLS[:4]
CALM = [A] * 40
NO_LIMITS = {"tolerize_limit": "never", "anomaly_limit": "never"}


def surprising(run):
    """Three calls that no other run makes."""
    return [*CALM, *UNUSED_CALLS[3 * run + 4 : 3 * run + 7], *CALM]


def read(content):
    return list(read_traces(io.BufferedReader(io.BytesIO(content)), "f"))


@pytest.fixture
def replay_files(tmp_path, workshop):
    def run(train, test, *flags, check=True):
        files = []
        for flag, content in (("--train", train), ("--test", test)):
            if not isinstance(content, Path):
                (tmp_path / flag[2:]).write_text(content)
            files += [flag, content if isinstance(content, Path) else tmp_path / flag[2:]]
        return command("ebph-replay", "syscalls", *files, "--root", tmp_path, *flags, check=check)

    return run


def judged(done):
    return list(map(json.loads, done.stdout.splitlines()))


def test_the_daemon_and_replay_calibrate_alike(ebph, new_program, startup, workshop):
    ebph.configure(profiles=NO_LIMITS)
    outcomes = {}
    for name, training in (("calm", [CALM] * 12), ("noisy", list(map(surprising, range(12))))):
        program = new_program()
        for script in training:
            program.run(*script)
        ebph.normalize(exe=program)
        program.run(*surprising(20))
        event, threshold = ebph.event("anomaly", exe=program), ebph.profile(program)["high_score"]
        outcomes[name] = event["severity"]

        with contextlib.closing(TraceReplay(workshop, [], 0)) as replay:
            *train, test = (
                Trace("", [*startup, *s, "exit_group"]) for s in [*training, surprising(20)]
            )
            replay.train(train)
            assert replay.high_score == threshold
            assert replay.judge(test)[1:3] == (event["score"], event["severity"] == "high")
    assert outcomes == {"calm": "high", "noisy": "low"}

    exported = ebph.export_profile(exe=program)
    ebph.restart_cold()
    assert ebph.profile(program)["high_score"] == threshold > 32
    ebph.reset(exe=program)
    assert ebph.profile(program)["high_score"] == 32
    ebph.import_profile(exported, replace=True)
    assert ebph.profile(program)["high_score"] == threshold
    ebph.set("profiles.high_score", 7)
    assert ebph.profile(program)["high_score"] == 7


def test_anomalies_cannot_raise_the_threshold(ebph, program):
    ebph.configure(profiles={"tolerize_limit": "never", "anomaly_limit": 0})
    ebph.train(program, *CALM)
    for run in range(12):
        program.run(*surprising(run))
    profile = ebph.profile(program)
    assert (profile["status"], profile["high_score"]) == ("probation", 32)


def test_a_severe_burst_shows_among_more_anomalies_than_are_detailed(ebph, program):
    ebph.configure(profiles=NO_LIMITS | {"high_score": 100})
    ebph.train(program, *CALM)
    stray = f"{B} repeat 130 {{ {A} }}"
    program.run(f"repeat 40 {{ {stray} }} repeat 20 {{ {C} }} repeat 200 {{ {A} }} {stray}")
    wait_for(lambda: ebph.events("anomaly", exe=program, severity="high"))


def test_a_weighty_call_counts_twice(ebph, new_program):
    for call, score in (("getppid", 16), ("bind", 24)):
        program = new_program()
        ebph.train(program, *CALM, *CALM)
        program.run(*CALM, call, *CALM)
        assert ebph.event("anomaly", exe=program)["score"] == score


def test_a_profile_keeps_the_ignored_calls_that_it_started_with(ebph, program, new_program):
    ebph.configure(profiles={"ignore_calls": [B]})
    ebph.train(program, A, B, C, *CALM)
    assert (C, A, 1) in ebph.pairs(program) and B not in ebph.profile(program)["calls"]
    exported = ebph.export_profile(exe=program)

    ebph.configure(profiles={"ignore_calls": [C]})
    ebph.restart_cold()
    program.run(B, B, A, C, B, *CALM)
    profile = ebph.profile(program)
    assert (profile["ignored_calls"], profile["anomalies"]) == ([B], 0)

    ebph.reset(exe=program)
    program.run(A, C, B)
    assert ebph.profile(program)["ignored_calls"] == [C] and (B, A, 1) in ebph.pairs(program)
    with pytest.raises(RequestError, match="cannot be merged"):
        ebph.import_profile(exported)
    ebph.import_profile(exported, replace=True)
    program.run(A, B, B, C, *CALM)
    assert ebph.profile(program)["anomalies"] == 0


@pytest.mark.host_only
class TestReplay:
    def test_scores_agree_with_the_reference_and_with_any_order(self, replay_files):
        chance = random.Random(5)
        # Among them the numbers that are futex, execve and sigreturn here, and ones that are none.
        calls = [*map(str, [*range(12, 20), 59, 202, 219, 4001]), "read", "sunos_call"]
        train = [chance.choices(calls, k=100) for _ in range(4)]
        test = [chance.choices(calls, k=chance.choice([0, 5, 900])) for _ in range(9)] * 2
        texts = (
            "".join(f"t {n}\t{' '.join(t)}\n" for n, t in enumerate(each)) for each in (train, test)
        )
        rows = judged(replay_files(*texts, "--json"))
        known = set().union(*map(pairs_of, train))
        assert [(row["lfc"], row["score"]) for row in rows] == [
            peak_lfc_and_score(missing_pairs(trace, known) or [0]) for trace in test
        ]
        assert [row["name"] for row in rows] == [f"t {n}" for n in range(18)]
        assert max(row["score"] for row in rows) > 32

    @pytest.mark.parametrize("flags", ["-f -o {}", "-f -tt -T -i -o {}", "-f -r 2>{}"])
    def test_straces_output_is_read(self, replay_files, program, tmp_path, flags):
        def record(name, *script):
            path = tmp_path / name
            subprocess.run(
                f"strace {flags.format(path)} {program} {' '.join(words(*script))}",
                shell=True,
                check=True,
            )
            return path

        def script(child):
            calm = "repeat 20 { getpid getuid }"
            return f"on 10 {{ getegid }} {calm} raise 10 {calm} fork {{ {calm} {child} }}"

        train = record("a", script(""))
        rows = judged(
            replay_files(train, record("b", script("geteuid getppid getgid getsid")), "--json")
        )
        assert [(row["score"] > 0, row["alarm"]) for row in rows] == [(True, True), (False, False)]

    def test_the_table_and_the_errors(self, replay_files):
        train = "one\t" + "read write " * 20
        output = replay_files(train, f"{train}\n\x1b[2J\t" + "open close " * 9).stdout
        assert output.splitlines()[2].split()[2:] == ["high", "\\x1b[2J"]
        assert output.endswith("1 of 2 traces alarm, at a score of 32 or more\n")
        for texts, cause in {
            ("", train): "no call",
            (train, f"{train}\nno tab"): "test:2:",
            (train, "hello"): "neither",
        }.items():
            done = replay_files(*texts, check=False)
            assert done.returncode == 2 and cause in done.stderr

    def test_the_public_sendmail_attacks_are_caught(self, replay_files, public_data):
        folder = public_data / "syscalls/unm-sendmail"
        rows = judged(replay_files(folder / "train.txt.xz", folder / "attack.txt.xz", "--json"))
        assert len({row["name"] for row in rows if row["alarm"]}) >= 9


@pytest.mark.host_only
class TestTraceFiles:
    names = st.text(
        st.characters(exclude_categories=["Cc", "Cs", "Cf"], exclude_characters="(<[+-"), min_size=1
    )
    calls = st.lists(st.sampled_from(["read", "7", "io_uring:openat", "i386:write"]), min_size=1)

    @given(
        st.lists(st.builds(Trace, names, calls), max_size=4),
        st.sampled_from(["\n", "\r\n", " \n\n"]),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        st.sampled_from([bytes, gzip.compress, lzma.compress]),
    )
    def test_plain_traces_read_back(self, traces, end, encoding, pack):
        text = end.join(f"{name}\t{' '.join(calls).upper()}" for name, calls in traces)
        assert read(pack(text.encode(encoding))) == traces

    @given(
        st.binary()
        | st.lists(
            st.sampled_from(
                [*'\n\t (="', "7 ", "read", "+++ exited", "--- SIGIO", "rt_sigreturn(", "[pid 3] "]
            )
        ).map(lambda parts: "".join(parts).encode())
    )
    def test_no_content_breaks_the_reader(self, content):
        try:
            assert all(step.isprintable() for trace in read(content) for step in trace.steps)
        except BadInput as error:
            assert str(error).startswith("f")

    def test_strace_threads_signals_and_restarts(self):
        output = b"""execve("/x", ["x"], 0x7ffd /* 1 var */) = 0
            clone(child_stack=NULL, flags=SIGCHLDstrace: Process 8 attached
            [pid     7] read(0,  <unfinished ...>
            the program's own output (not a call)
            [pid     8] write(1, "= ? ERESTARTSYS (", 17) = 17
            [pid     8] write(1, "x", 1) = 1
            [pid     8] +++ exited with 0 +++
            <... read resumed>0x7ffd, 9) = ? ERESTARTSYS (To be restarted if SA_RESTART is set)
            --- SIGCHLD {si_signo=SIGCHLD} ---
            wait4(-1, NULL, 0, NULL) = 8
            rt_sigreturn({mask=[]}) = 0
            read(0, "", 9) = 0
            --- SIGWINCH {si_signo=SIGWINCH} ---
            exit_group(0) = ?"""
        assert read(output.replace(b"            ", b"")) == [
            ("8", ["write", "write"]),
            ("7", ["execve", EXEC, "clone", "read", SIGNAL, "wait4", "rt_sigreturn", "exit_group"]),
        ]


@pytest.mark.host_only
def test_calibration_looks_at_the_later_half_and_past_a_few_outliers():
    assert calibrate(0, []) == calibrate(100, [(n, 90) for n in range(50)]) == 32
    assert calibrate(100, [(60, 500), (70, 500)]) == 32
    assert calibrate(100, [(60, 500), (70, 500), (80, 40)]) == 61
    assert calibrate(10_000, [(9000 + n, 90) for n in range(30)]) == 32
    assert calibrate(10_000, [(9000 + n, 900) for n in range(64)]) == 256
