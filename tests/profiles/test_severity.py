"""Calibration, weights and ignored calls in the daemon."""

import contextlib

import pytest

from ebph.client import RequestError
from ebph.profiles.replay import TraceReplay
from ebph.profiles.severity import calibrate
from ebph.profiles.traces import Trace
from tests.support.harness import UNUSED_CALLS, wait_for

A, B, C, D = UNUSED_CALLS[:4]
CALM = [A] * 40
NO_LIMITS = {"tolerize_limit": "never", "anomaly_limit": "never"}


def surprising(run):
    """Three calls that no other run makes."""
    return [*CALM, *UNUSED_CALLS[3 * run + 4 : 3 * run + 7], *CALM]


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
def test_calibration_looks_at_the_later_half_and_past_a_few_outliers():
    assert calibrate(0, []) == calibrate(100, [(n, 90) for n in range(50)]) == 32
    assert calibrate(100, [(60, 500), (70, 500)]) == 32
    assert calibrate(100, [(60, 500), (70, 500), (80, 40)]) == 61
    assert calibrate(10_000, [(9000 + n, 90) for n in range(30)]) == 32
    assert calibrate(10_000, [(9000 + n, 900) for n in range(64)]) == 256
