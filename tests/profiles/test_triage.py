"""An alert's context, its explanation, accepting it, and the digest."""

import json
import os
import random
import shlex
import subprocess

import pytest

from ebph.client import RequestError
from tests.support.harness import SCRIPTS, UNUSED_CALLS, is_stopped, pairs_in, wait_for, words

A, B, C, D = UNUSED_CALLS[:4]
CALM = f"repeat 140 {{ {A} }}"
DENSE = " ".join(UNUSED_CALLS[10:40])


@pytest.fixture
def normal(ebph, program):
    ebph.train(program, CALM, "pause", CALM)
    return program


def alert_of(ebph, program, *script):
    process = program.start(*script)
    process.finish()
    return ebph.event("anomaly", pid=process.pid)


def anomalies_in(ebph, program, *script):
    before = ebph.profile(program)["anomalies"]
    program.run(*script)
    return ebph.profile(program)["anomalies"] - before


def test_the_context_outlives_the_process(ebph, normal, spawn):
    script = words(CALM, DENSE)
    hostile = b"a\n\x1b[31m\xff"
    normal.path.chmod(0o755)
    with normal.path.open("rb") as file:  # its folder is for root alone
        name = f"/proc/self/fd/{file.fileno()}"
        as_nobody = ["setpriv", "--reuid=65534", "sh", "-c", '"$@"; :', "sh"]
        arguments = [name, *script, "}", os.fsdecode(hostile)]
        shell = spawn(*as_nobody, *arguments, pass_fds=[file.fileno()])
    shell.finish()
    alert = ebph.event("anomaly", exe=normal)
    assert (alert["severity"], alert["uid"], alert["user"]) == ("high", 65534, "nobody")
    assert alert["command_line"] == [name, *script, "}", "a\n\x1b[31m\\xff"]
    assert [parent["pid"] for parent in alert["parents"][:2]] == [shell.pid, os.getpid()]
    assert alert["parents"][0] | {"pid": 0} == {
        "pid": 0,
        "comm": "sh",
        "exe": os.path.realpath("/bin/sh"),
    }
    assert alert["peer"] is None
    assert "\x1b" not in ebph.admin("explain", alert["id"]).stdout


def test_command_lines_are_cut_or_left_out(ebph, normal):
    assert alert_of(ebph, normal, B, "}", "x" * 3000)["command_line"][-1] == "..."
    ebph.configure(log={"command_lines": False})
    assert alert_of(ebph, normal, C, "} hunter2")["command_line"] is None
    assert "hunter2" not in ebph.paths.events.read_text() + ebph.paths.log.read_text()


def test_paths_and_addresses_that_the_calls_touched(ebph, new_program, tmp_path):
    program = new_program(kind="toucher")
    ebph.train(program)
    long = "/" + "x" * 600
    touched = alert_of(ebph, program, tmp_path / "from", tmp_path / "to", long)["touched"]
    assert [(each["call"], each.get("path") or each["address"]) for each in touched] == [
        ("renameat2", str(tmp_path / "from")),
        ("renameat2", str(tmp_path / "to")),
        ("openat", long[:511] + "..."),
        ("openat", "/not/yet/in/memory"),
        ("connect", "192.0.2.7:4444"),
        ("sendto", "[2001:db8::7]:53"),
        ("sendmsg", "unix:@hidden"),
        ("execve", "/bin/true"),
    ]


def test_explain_says_what_was_new_what_is_usual_and_what_to_do(ebph, program):
    ebph.train(program, CALM, C, CALM)
    ebph.configure(response={"delay_factor": 1, "dry_run": True})
    alert = alert_of(ebph, program, CALM, B, CALM)
    assert [alert["sequence"][place] for place in alert["unexpected"]] == [B]

    explained = ebph.explain(alert["id"])
    every = list(range(1, 9))
    assert explained["pairs"] == [
        {"call": A, "earlier": B, "distances": every},
        {"call": B, "earlier": A, "distances": every},
    ]
    assert explained["never_seen"] == [B]
    assert explained["usual"] == {"after": [A] * 8, "calls": ["exit_group", A, C]}
    assert [each["type"] for each in explained["responses"]] == ["delay"]
    assert 0 <= explained["training"]["seconds"] < 600

    text = ebph.admin("explain", alert["id"]).stdout
    assert f"{A} [{B}] {A}" in text
    assert "Would delay" in text
    assert (
        max(
            map(
                len,
                ebph.on_terminal("ebph-admin", "explain", alert["id"])
                .split("To accept")[0]
                .splitlines(),
            )
        )
        <= 80
    )
    for kind in ("reject", "accept"):
        (command,) = explained["commands"][kind]
        assert command in text
        name, *arguments = shlex.split(command)
        subprocess.run([SCRIPTS / name, *arguments], check=True)
    assert ebph.explain(alert["id"])["accepted"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [(f"4 {A} {B} 5", [A, B]), ("5", [UNUSED_CALLS[15]])],
    ids=["added", "left out"],
)
def test_only_the_calls_that_depart_are_marked(ebph, program, change, expected):
    def script(middle):
        numbered = f"0 1 2 3 {middle} 6 7 8 9 10 11 12 13 14".split()
        return [UNUSED_CALLS[10 + int(word)] if word.isdigit() else word for word in numbered]

    ebph.train(program, *script("4 5"))
    alert = alert_of(ebph, program, *script(change))
    assert alert["count"] > 7
    assert [alert["sequence"][place] for place in alert["unexpected"]] == expected


def test_explain_says_what_keeps_a_profile_in_training(ebph, program, startup):
    ebph.configure(profiles={"min_stable_calls": 5000, "normal_wait": "3d"})
    process = program.start("pause", CALM, B, "pause", "repeat 9 {", CALM, B, "} pause").paused()
    training = ebph.explain(exe=program)["training"]
    assert (training["waits_for"], training["quiet_calls_needed"]) == ("calls", 5000)
    assert training["learned_from"][:2] == ["read", "write"]
    assert "5,000 calls with hardly" in ebph.admin("explain", "--pid", process.pid).stdout

    ebph.configure(profiles={"min_stable_calls": 1, "normal_wait": "3d"})
    explained = ebph.explain(exe=program)
    assert explained["training"]["quiet_calls_needed"] == 3 * (len(startup) + 2) + 1
    assert explained["profile"]["progress"] == 0
    process.end()

    program.run("repeat 9 {", CALM, "}")
    program.run("repeat 90 {", CALM, "}")
    explained = ebph.explain(exe=program)
    assert explained["training"]["waits_for"] == "time"
    assert explained["profile"]["progress"] == pytest.approx(0.5, abs=0.01)
    assert 3 * 86400 - 600 < explained["training"]["seconds_left"] <= 3 * 86400
    assert "turns normal in" in ebph.admin("explain", "--exe", program).stdout


@pytest.mark.parametrize(
    "behaviour",
    [
        B,
        DENSE,
        f"repeat 3000 {{ {B} {C} }} {DENSE}",
        f"{B} fork {{ {DENSE} }}",
        f"{B} sleep 400 {A}",
    ],
    ids=["stray", "dense", "loop", "forked", "waiting"],
)
def test_after_accept_that_behaviour_raises_nothing_and_another_still_does(
    ebph, program, behaviour
):
    ebph.train(program, CALM, "sleep 1", CALM, "sleep 1", A, CALM)
    before = ebph.pairs(program, "test")
    alert = alert_of(ebph, program, CALM, behaviour, CALM)
    wait_for(
        lambda: (
            sum(e["count"] for e in ebph.events("anomaly", exe=program))
            == ebph.profile(program)["anomalies"]
        )
    )
    result = json.loads(ebph.admin("accept", alert["id"], "--json").stdout)
    assert (result["profile"]["status"], result["warnings"]) == ("normal", [])
    assert result["pairs"] == len(ebph.pairs(program, "test") - before) > 0
    assert anomalies_in(ebph, program, CALM, behaviour, CALM) == 0
    assert anomalies_in(ebph, program, CALM, D, CALM) == 9

    ebph.admin("accept", "--undo", alert["id"])
    assert ebph.pairs(program, "test") == before
    assert anomalies_in(ebph, program, CALM, behaviour, CALM) > 0


def test_accept_leaves_out_what_the_same_thread_did_later(ebph, normal):
    process = normal.start(CALM, B, f"repeat 9 {{ {A} }}", "pause", D, CALM).paused()
    alert = ebph.event("anomaly", pid=process.pid)
    process.go_on().finish()
    wait_for(lambda: len(ebph.events("anomaly", pid=process.pid)) == 2)
    ebph.accept(alert["id"])
    assert {B, D} & {call for call, _, _ in ebph.pairs(normal, "test")} == {B}


def test_accept_releases_a_held_process(ebph, normal):
    ebph.configure(response={"delay_factor": 100000, "max_delay": "1h", "max_hold": "1h"})
    process = normal.start(CALM, B, "pause")
    wait_for(lambda: is_stopped(process.pid))
    ebph.event("anomaly", pid=process.pid)
    first_delay = ebph.event("delay", pid=process.pid)
    assert ebph.accept(first_delay["id"])["pairs"] == 8
    assert process.stdout.read(1) == b"."


def test_acceptances_overlap_and_outlast_a_crash_and_the_log(own_daemon, program):
    ebph = own_daemon().start()
    ebph.train(program, CALM)
    before = ebph.pairs(program, "test")
    first, second = (
        alert_of(ebph, program, CALM, B, calls)["id"] for calls in (CALM, f"{C} {CALM}")
    )
    for id in (first, second, second):
        ebph.accept(id)
    ebph.crash()
    ebph.paths.events.unlink()
    ebph.start()
    assert [each["event"] for each in ebph.profile(program)["accepted"]] == [first, second]
    ebph.accept(first, undo=True)
    assert anomalies_in(ebph, program, CALM, B, C, CALM) == 0
    ebph.restart_cold()
    ebph.accept(second, undo=True)
    assert pairs_in(ebph.profile(program), "test") == before


def test_a_burst_with_too_many_pairs_says_so(ebph, normal):
    calls = random.Random(1).choices(UNUSED_CALLS, k=3000)
    alert = alert_of(ebph, normal, CALM, *calls)
    wait_for(lambda: not all(e["pairs_complete"] for e in ebph.events("anomaly", exe=normal)))
    assert "more pairs than were recorded" in ebph.admin("accept", alert["id"]).stderr


def test_wrong_ids_are_named(ebph, normal):
    other = ebph.event("new_profile", exe=normal)["id"]
    for arguments, status, cause in (
        (["explain", "0123456789ab"], 1, "no event in the logs"),
        (["explain", "../x"], 2, "not an event's id"),
        (["explain"], 2, "either"),
        (["accept", other], 2, "no pairs to accept"),
        (["accept", "--undo", other], 1, "is accepted"),
    ):
        failed = ebph.admin(*arguments, check=False)
        assert (failed.returncode, cause in failed.stderr) == (status, True), failed.stderr
    with pytest.raises(RequestError, match="either"):
        ebph.explain(other, exe=normal)
    for event in {each["type"]: each for each in ebph.events()}.values():
        assert ebph.explain(event["id"])["event"] == event


@pytest.mark.host_only
def test_500_repeats_are_one_line_of_the_digest(ebph, new_program):
    noisy, other = new_program(), new_program()
    ebph.configure(profiles={"anomaly_limit": "never"})
    for program in (noisy, other):
        ebph.train(program, CALM, C, CALM)
    for number in range(500):
        noisy.run(CALM, C * (number % 2), A, B, CALM)
    noisy.run(CALM, DENSE)
    other.run(CALM, B, CALM)
    last = ebph.event("anomaly", exe=other)

    def digest(*flags):
        lines = ebph.admin("logs", "--digest", "--json", *flags).stdout.splitlines()
        return [(g["count"], g["severity"], g["behaviour"]) for g in map(json.loads, lines)]

    dense = " ".join([*UNUSED_CALLS[10:16], "..."])
    assert digest("--exe", noisy, "--severity", "low") == [(1, "high", dense), (500, "low", B)]
    assert digest("--key", last["key"], "--type", "anomaly") == [(1, "low", B)]
    assert digest("--exe", noisy, "--until", "1h") == []
    lines = ebph.admin("logs", "--digest", "--type", "anomaly", "--exe", other).stdout.splitlines()
    assert (len(lines), last["id"] in lines[1]) == (2, True)
    assert last["id"] in ebph.admin("logs", "--exe", other).stdout
