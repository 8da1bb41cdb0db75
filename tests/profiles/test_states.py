"""Training, frozen, normal and probation; anomalies and both limits; the commands."""

import ctypes
import random
import time

import pytest

from ebph.kernel.loader.pins import Pins
from ebph.kernel.monitor.tables import Tables
from ebph.kernel.monitor.uprobes import LIBEBPH
from tests.support.harness import UNUSED_CALLS, wait_for
from tests.support.reference import missing_pairs, pairs_of, peak_lfc_and_score

A, B, C = UNUSED_CALLS[:3]
CALM = f"repeat 140 {{ {A} }}"
# One call that is new, and the eight that have it in their window.
SLIP = f"{B} {CALM}"
BURST = " ".join(UNUSED_CALLS[10:30])


def status(ebph, program):
    return ebph.profile(program)["status"]


def test_a_profile_freezes_at_exactly_min_stable_calls(ebph, program, startup):
    length = len(startup) + 12 + 1
    ebph.configure(profiles={"min_stable_calls": 20 * length + 1})
    for _ in range(21):
        program.run(f"repeat 12 {{ {A} }}")
    profile = ebph.profile(program)
    assert (profile["status"], profile["last_mod_count"]) == ("training", 20 * length)
    assert profile["normal_time"] is None
    program.run(f"repeat 12 {{ {A} }}")
    assert status(ebph, program) == "frozen"


def test_freezing_needs_over_three_quarters_of_all_calls(ebph, program):
    ebph.configure(profiles={"min_stable_calls": 5})
    for _ in range(4):
        program.run(A, B)
    profile = ebph.profile(program)
    assert 4 * profile["last_mod_count"] == 3 * profile["train_count"]
    assert profile["status"] == "training"
    program.run(A, B)
    assert status(ebph, program) == "frozen"


def test_a_running_process_freezes_its_profile_and_only_many_new_pairs_thaw_it(ebph, program):
    loop = f"repeat 3 {{ {CALM} pause }}"
    many = " ".join(UNUSED_CALLS[2:30])
    process = program.start(f"repeat 5 {{ {loop} }} {B} pause {many} pause")
    for _ in range(14):
        process.paused().go_on()
    process.paused()
    assert ebph.process(process.pid)["status"] == "frozen"
    assert ebph.process(process.pid)["normal_time"] > time.strftime("%FT%T", time.gmtime())
    process.go_on().paused()
    assert ebph.process(process.pid)["status"] == "frozen"
    assert (B, "read", 1) in ebph.pairs(program)
    process.go_on().paused()
    row = ebph.process(process.pid)
    assert (row["status"], row["last_mod_count"]) == ("training", 0)
    assert row["train_count"] < 30


def test_a_trickle_and_housekeeping_do_not_end_the_quiet_run(ebph, new_program):
    ebph.configure(profiles={"min_stable_calls": 10**6})
    quiet, steps = f"repeat 1000 {{ {A} }}", UNUSED_CALLS[2:12]
    scripts = {
        "trickle": [f"{quiet} {step}" for step in steps],
        "housekeeping": [f"repeat {n} {{ {A} }} repeat {n} {{ brk }}" for n in range(1, 10)],
        "learning": [f"repeat 90 {{ {A} }} {step}" for step in steps],
    }
    kept_runs = set()
    for name, script in scripts.items():
        program = new_program()
        process = program.start(f"brk repeat 3 {{ repeat 8 {{ {A} }} pause }}", *script, "pause")
        for _ in range(3):
            process.paused().go_on()
        process.paused()
        if ebph.process(process.pid)["last_mod_count"] > 90:
            kept_runs.add(name)
    assert kept_runs == {"trickle", "housekeeping"}


def test_a_frozen_profile_turns_normal_by_itself(ebph, program):
    ebph.configure(profiles={"normal_wait": "300ms"})
    for _ in range(6):
        program.run(CALM)
    ebph.event("normal", exe=program)
    assert status(ebph, program) == "normal"
    assert ebph.pairs(program, "test") == ebph.pairs(program)


@pytest.mark.parametrize("seed", range(4))
def test_anomalies_lfc_and_score_match_the_reference(ebph, program, startup, seed):
    ebph.configure(profiles={"tolerize_limit": "never", "anomaly_limit": "never"})
    chance = random.Random(seed)
    normal = chance.choices(UNUSED_CALLS[:25], k=601)
    changed = list(normal)
    for position in chance.sample(range(601), 7):
        changed[position] = chance.choice(UNUSED_CALLS[:30])
    ebph.train(program, *normal)
    program.run(*changed)

    known = pairs_of([*startup, *normal, "exit_group"])
    calls = [*startup, *changed, "exit_group"]
    missing = missing_pairs(calls, known)
    anomalies = sum(map(bool, missing))
    assert ebph.profile(program)["anomalies"] == anomalies > 0
    wait_for(lambda: sum(e["count"] for e in ebph.events("anomaly", exe=program)) == anomalies)
    events = ebph.events("anomaly", exe=program)
    peaks = max(e["lfc"] for e in events), max(e["score"] for e in events)
    assert peaks == peak_lfc_and_score(missing)
    assert ebph.pairs(program, "test") == known
    assert ebph.pairs(program) == known | pairs_of(calls)


def test_an_anomaly_is_reported_with_its_calls(ebph, program):
    ebph.train(program, CALM, "say")
    process = program.start(CALM, "say say")
    event = ebph.event("anomaly", pid=process.pid)
    assert event["sequence"] == [*[A] * 7, "write", "write", "exit_group"]
    assert (event["lfc"], event["count"], event["severity"]) == (2, 2, "low")
    assert (event["exe"], event["key"]) == (str(program), ebph.profile(program)["key"])
    line = f"WARNING: Anomalies in PID {process.pid} ({program.path.name} {event['key']}): "
    assert line + ", ".join(event["sequence"]).upper() in ebph.paths.log.read_text()


def test_the_frame_covers_128_calls(ebph, program):
    ebph.train(program, CALM, "pause", CALM, "pause pause")
    # Nine anomalies; the pause then adds a write and a read.
    for calm, lfc in ((125, 9), (126, 8), (133, 1), (134, 0)):
        process = program.start(CALM, B, f"repeat {calm} {{ {A} }} pause").paused()
        assert ebph.process(process.pid)["lfc"] == lfc
        process.end()
        ebph.sensitize(exe=program)
        ebph.normalize(exe=program)


def test_a_dense_burst_is_never_learned_and_never_counted(ebph, program):
    ebph.configure(profiles={"anomaly_limit": 5})
    ebph.train(program, CALM)
    normal = ebph.pairs(program)
    for _ in range(5):
        program.run(CALM, BURST, CALM)
    assert ebph.event("tolerize_limit", exe=program)["lfc"] == 13
    assert ebph.event("anomaly", exe=program)["severity"] == "high"
    assert ebph.pairs(program) == normal
    assert status(ebph, program) == "normal"


def test_a_flood_of_anomalies_is_coalesced_and_fully_counted(ebph, program):
    ebph.train(program, CALM)
    program.run(CALM, f"repeat 100003 {{ {B} }}", CALM)
    anomalies = 100003 + 8
    wait_for(lambda: sum(e["count"] for e in ebph.events("anomaly", exe=program)) == anomalies)
    assert len(ebph.events("anomaly", exe=program)) < 100
    assert ebph.profile(program)["anomalies"] == anomalies


def test_scattered_anomalies_start_a_probation_that_still_reports(ebph, program):
    ebph.configure(profiles={"anomaly_limit": 27})
    ebph.train(program, CALM)
    normal = ebph.pairs(program)
    program.run(CALM, SLIP, SLIP, SLIP)
    assert status(ebph, program) == "normal"
    program.run(CALM, SLIP)
    assert ebph.event("anomaly_limit", exe=program)["count"] == 28
    assert status(ebph, program) == "probation"
    assert ebph.pairs(program, "test") == normal < ebph.pairs(program)

    process = program.start(CALM, SLIP)
    assert ebph.event("anomaly", pid=process.pid)["count"] == 9

    ebph.set("profiles.normal_wait", "100ms")
    program.run(CALM, C, CALM)
    wait_for(lambda: program.run(CALM) or status(ebph, program) == "normal")
    program.run(CALM, SLIP)
    assert ebph.profile(program)["anomalies"] == 0


def test_anomalies_older_than_normal_wait_do_not_count(ebph, program):
    ebph.configure(profiles={"anomaly_limit": 10, "normal_wait": "100ms"})
    ebph.train(program, CALM)
    for _ in range(4):
        program.run(CALM, SLIP, "sleep 110")
        time.sleep(0.11)  # time passing is the very thing under test
    assert not ebph.events("anomaly_limit", exe=program)
    assert status(ebph, program) == "normal"


def test_fork_and_exec_keep_the_frame(ebph, new_program):
    first, second = new_program(), new_program()
    ebph.train(first, CALM, "fork { exec", second, "}")
    process = first.start(CALM, B, f"repeat 8 {{ {A} }} fork {{ exec", second, "pause }")
    assert process.stdout.read(1)
    (child,) = (row for row in ebph.processes() if row["exe"] == str(second))
    assert (child["status"], child["lfc"]) == ("training", 9)
    ebph.tolerize(exe=first)
    assert ebph.process(child["pid"])["lfc"] == 0
    process.finish()


@pytest.fixture
def misbehaving(ebph, program):
    """A paused process of a normal profile, with nine anomalies in its frame."""
    ebph.train(program, CALM, "pause", CALM, "pause")
    process = program.start(CALM, B, f"repeat 8 {{ {A} }} pause", CALM, SLIP, "pause").paused()
    assert ebph.process(process.pid)["lfc"] == 9
    return process


def test_normalize(ebph, program, misbehaving):
    (result,) = ebph.normalize(pid=misbehaving.pid)
    assert (result["status"], result["anomalies"]) == ("normal", 0)
    assert ebph.process(misbehaving.pid)["lfc"] == 0
    misbehaving.go_on().paused()
    assert ebph.profile(program)["anomalies"] == 0


def test_tolerize(ebph, program, misbehaving):
    learned = ebph.pairs(program)
    ebph.tolerize(key=ebph.profile(program)["key"])
    row = ebph.process(misbehaving.pid)
    assert (row["status"], row["train_count"], row["lfc"]) == ("training", 0, 0)
    assert ebph.pairs(program) == learned
    program.run(BURST)
    assert ebph.profile(program)["anomalies"] == 0


def test_sensitize(ebph, program, misbehaving):
    assert ebph.pairs(program) > ebph.pairs(program, "test")
    ebph.sensitize(exe=program)
    assert ebph.pairs(program) == ebph.pairs(program, "test") != set()
    row = ebph.process(misbehaving.pid)
    assert (row["status"], row["lfc"]) == ("normal", 9)


def test_sensitize_leaves_a_profile_that_was_never_normal(ebph, program):
    program.run(CALM)
    learned = ebph.pairs(program)
    ebph.sensitize(exe=program)
    assert ebph.pairs(program) == learned


def test_reset(ebph, program, misbehaving):
    ebph.reset(exe=program)
    row = ebph.process(misbehaving.pid)
    assert (row["status"], row["train_count"], row["lfc"]) == ("training", 0, 0)
    assert ebph.pairs(program) == ebph.pairs(program, "test") == set()
    misbehaving.go_on().paused()
    assert (A, A, 8) in ebph.pairs(program)


def test_libebph_answers_only_the_daemon(ebph, program):
    ebph.train(program, CALM)
    program.run(CALM, SLIP)
    before = ebph.profile(program) | {"normal_time": None, "last_run": None}
    tables = Tables(Pins(ebph.paths).folder)
    library = ctypes.CDLL(str(LIBEBPH))
    for id, _ in tables.profiles.items():
        for name in ("normalize", "tolerize", "sensitize", "reset", "trust"):
            getattr(library, f"ebph_{name}")(ctypes.c_uint64(id))
    tables.close()
    assert ebph.profile(program) | {"normal_time": None, "last_run": None} == before


def test_off_sees_nothing_and_on_starts_with_fresh_windows(ebph, new_program):
    program, late = new_program(), new_program()
    process = program.start(A, "pause", B, "pause", C, C, "pause").paused()
    ebph.off()
    try:
        calls = ebph.status()["calls"]
        process.go_on().paused()
        started_while_off = late.start("pause", A, B).paused()
        assert ebph.status()["calls"] == calls
        assert not ebph.status()["monitoring"]
    finally:
        ebph.on()
    before = ebph.pairs(program)
    process.go_on().paused()
    assert ebph.pairs(program) - before == pairs_of([C, C, "write", "read"]) - before
    started_while_off.go_on().wait()
    assert ebph.pairs(late) == pairs_of([A, B, "exit_group"])
