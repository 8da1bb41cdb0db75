"""Delays and exec refusal, and the rules that spare a program."""

import errno
import os
import signal
import socket
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.harness import (
    PATIENCE,
    UNUSED_CALLS,
    inside,
    is_stopped,
    process_state,
    wait_for,
    words,
)

A, B, C = UNUSED_CALLS[:3]
CALM = f"repeat 140 {{ {A} }}"
LONG = {"delay_factor": 100000, "max_delay": "1h", "max_hold": "1h"}
BRIEF = {"delay_factor": 1, "max_delay": "100ms", "max_hold": "100ms"}
REFUSED = {"lsm": errno.EPERM, "kill": -signal.SIGKILL}


@pytest.fixture
def normal(ebph, program):
    ebph.train(program, CALM, "pause", CALM, "pause")
    return program


def held(normal, **options):
    process = normal.start(CALM, B, CALM, **options)
    wait_for(lambda: is_stopped(process.pid), "the stop")
    return process


def stops_until_exit(process):
    stops = 0
    while os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]):
        stops += 1
    return stops


def test_by_default_nothing_is_stopped_or_refused(ebph, normal, new_program):
    process = normal.start(CALM, *UNUSED_CALLS[:40], "exec", new_program(), "say")
    assert process.stdout.read(1)
    assert stops_until_exit(process) == 0
    assert ebph.status()["response"] == "off"


def test_a_held_process_shows_in_ps_and_tolerize_releases_it(ebph, normal):
    ebph.configure(response=LONG)
    process = held(normal)
    row = ebph.process(process.pid)
    assert row["lfc"] == 1
    until = datetime.fromisoformat(row["held_until"]).timestamp()
    assert until - time.time() == pytest.approx(100000 * 2 * 0.01, abs=PATIENCE)
    assert "HELD UNTIL" in ebph.cli("ebph-ps").stdout
    assert ebph.status()["held"] == 1
    assert ebph.event("delay", pid=process.pid)["seconds"] == 2000
    ebph.admin("tolerize", "--pid", process.pid)
    assert process.wait(PATIENCE) == 0


def test_the_delay_doubles_with_lfc_and_fades_as_the_frame_empties(ebph, normal):
    ebph.configure(response={"delay_factor": 100000, "max_delay": "3650d", "max_hold": "forever"})
    process = normal.start(CALM, B, CALM)
    exponents = []
    while os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]):
        until = datetime.fromisoformat(ebph.process(process.pid)["held_until"]).timestamp()
        exponents.append(round((until - time.time()) / 1000).bit_length() - 1)
        process.send_signal(signal.SIGCONT)
    assert exponents == [*range(1, 9), *[9] * 120, *range(8, 0, -1)]


def test_the_daemon_resumes_and_max_hold_ends_the_delays(ebph, normal):
    ebph.configure(response={"delay_factor": 10, "max_delay": "200ms", "max_hold": "600ms"})
    began = time.monotonic()
    assert stops_until_exit(normal.start(CALM, B, CALM)) == 3
    assert time.monotonic() - began >= 0.6


def test_a_restarted_call_is_not_delayed_again(ebph, normal):
    ebph.configure(response=LONG)
    process = normal.start(CALM, "listen")
    wait_for(lambda: is_stopped(process.pid))
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: process_state(process.pid) == "S", "the read to be made again")
    assert ebph.process(process.pid)["lfc"] == 1
    assert process.finish() == 0


def test_the_whole_process_stops_and_its_other_threads_stay_clean(ebph, program):
    script = f"thread {{ sleep 100000 }} {CALM} pause {CALM}"
    process = program.start(script, "pause", CALM, B, "sleep 100000").paused().go_on().paused()
    process.go_on()
    wait_for(lambda: B in ebph.profile(program)["calls"])
    ebph.normalize(exe=program)
    ebph.configure(response=LONG)
    process = program.start(script, C, CALM).paused().go_on()
    tids = os.listdir(f"/proc/{process.pid}/task")
    wait_for(lambda: all(map(is_stopped, tids)))
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: ebph.process(process.pid)["lfc"] == 2 and all(map(is_stopped, tids)))
    rows = [row for row in ebph.processes(threads=True) if row["pid"] == process.pid]
    assert [row["lfc"] for row in rows] == [2, 0]


@pytest.mark.parametrize("stop", [signal.SIGSTOP, signal.SIGTSTP])
def test_a_process_that_someone_else_stopped_is_not_resumed(ebph, normal, stop):
    ebph.configure(response=LONG)
    process, control = held(normal, process_group=0), held(normal)
    process.send_signal(stop)
    ebph.tolerize(exe=normal)
    assert control.wait(PATIENCE) == 0
    assert is_stopped(process.pid)
    process.send_signal(signal.SIGCONT)
    assert process.wait(PATIENCE) == 0


def test_a_stop_signal_that_stops_nothing_does_not_keep_a_process_held(ebph, new_program):
    orphan, handling = new_program(), new_program()
    handler = f"on {int(signal.SIGTSTP)} {{ say }}"
    ebph.train(orphan, CALM)
    ebph.train(handling, handler, CALM)
    ebph.configure(response=LONG)
    processes = [
        held(orphan, start_new_session=True),
        handling.start(handler, CALM, B, "sleep 100000", process_group=0),
    ]
    for process, program in zip(processes, (orphan, handling), strict=True):
        wait_for(lambda process=process: is_stopped(process.pid))
        process.send_signal(signal.SIGTSTP)
        ebph.tolerize(exe=program)
    assert processes[0].wait(PATIENCE) == 0
    assert processes[1].stdout.read(1) == b"."


def test_su_is_resumed_when_it_stopped_itself_for_us(ebph, normal, spawn):
    ebph.configure(response=LONG)
    su = spawn(
        "su", "root", "-s", "/bin/sh", "-c", " ".join(["exec", *words(normal, CALM, B, CALM)])
    )
    wait_for(lambda: is_stopped(su.pid), "su to stop itself")
    ebph.tolerize(exe=normal)
    assert su.wait(PATIENCE) == 0


@pytest.mark.parametrize("wrapper", [["su", "root", "-s", "/bin/sh", "-c"], ["sudo", "sh", "-c"]])
def test_many_short_delays_leave_no_parent_stopped(ebph, normal, spawn, wrapper):
    ebph.configure(response={"delay_factor": 0.01, "max_delay": "2ms"})
    line = " ".join(["exec", *words(normal, CALM, B, CALM)])
    process = spawn(*wrapper, line, start_new_session=True)
    assert process.wait(PATIENCE) == 0
    assert ebph.event("delay", exe=normal)


def test_a_parent_that_someone_else_stopped_stays_stopped(ebph, normal, spawn):
    ebph.configure(response=LONG)
    parent = spawn("sh", "-c", " ".join([*words(normal, CALM, B, CALM), "; exit 0"]))
    child = ebph.event("delay", exe=normal)["pid"]
    parent.send_signal(signal.SIGSTOP)
    wait_for(lambda: is_stopped(parent.pid))
    ebph.tolerize(exe=normal)
    wait_for(lambda: process_state(child) == "Z")
    assert is_stopped(parent.pid)


def test_job_control_sees_a_stopped_job_that_ends_in_the_background(ebph, normal, spawn):
    ebph.configure(response=LONG)
    line = " ".join(words(normal, CALM, B, CALM, "say"))
    _master, terminal = os.openpty()
    script = f"{line}; echo $?; jobs; read"
    shell = spawn("bash", "-mc", script, stderr=terminal, preexec_fn=lambda: take(terminal))
    assert shell.stdout.readline() == b"%d\n" % (128 + signal.SIGSTOP)
    assert b"Stopped" in shell.stdout.readline()
    ebph.tolerize(exe=normal)
    assert shell.stdout.read(1) == b"."


def take(terminal):
    os.setsid()
    os.close(os.open(os.ttyname(terminal), os.O_RDWR))


@pytest.fixture
def launcher(ebph, new_program):
    """A normal program that runs another, which says so if it starts."""
    launcher, target = new_program(), new_program()
    ebph.train(launcher, CALM, "exec", target)

    def launch(anomalies, to=target, arguments="say", **options):
        process = launcher.start(CALM, *UNUSED_CALLS[1:anomalies], "exec", to, arguments, **options)
        return process.wait(PATIENCE), process.stdout.read()

    launch.program, launch.target = launcher, target
    return launch


def test_exec_is_refused_from_deny_exec_lfc_on(ebph, launcher):
    ebph.configure(response={"deny_exec_lfc": 5})
    assert launcher(4) == (0, b".")
    runs = ebph.profile(launcher.target)["runs"]
    method = ebph.status()["exec_refusal"]
    assert launcher(5) == (REFUSED[method], b"")
    assert ebph.profile(launcher.target)["runs"] == runs
    event = ebph.event("exec_refused", exe=launcher.program)
    assert (event["target"], event["lfc"], event["method"]) == (str(launcher.target), 5, method)
    (check,) = (c for c in ebph.admin("doctor").stdout.splitlines() if c.startswith("exec refusal"))
    assert f" {method}: " in check


@pytest.mark.guest
def test_debians_kernels_refuse_through_the_lsm(ebph):
    assert ebph.status()["exec_refusal"] == "lsm"


@pytest.mark.guest
def test_a_refused_exec_stays_refused_until_a_command(ebph, program, new_program):
    target = new_program()
    ebph.train(program, CALM, "pause", CALM, "pause", CALM, "try_exec", "/nonexistent", CALM)
    ebph.configure(response={"deny_exec_lfc": 5})
    retry = ("try_exec", target, "repeat 2 {", CALM, "}")
    process = program.start(CALM, *UNUSED_CALLS[3:20], *retry, *retry, "pause", *retry, "pause")
    process.paused()
    wait_for(lambda: len(ebph.events("exec_refused", pid=process.pid)) == 2, "both refusals")
    assert ebph.events("exec_refused", pid=process.pid)[1]["lfc"] < 5
    assert os.readlink(f"/proc/{process.pid}/exe") == str(program)
    ebph.tolerize(pid=process.pid)
    assert process.go_on().wait(PATIENCE) == 0


@pytest.mark.parametrize("response", [BRIEF, {}], ids=["held", "reported"])
def test_what_a_parent_does_about_our_stop_is_no_anomaly(ebph, program, response):
    ebph.train(program, CALM, "fork {", CALM, "}", CALM, "pause")
    ebph.configure(response=response)
    parent = program.start(CALM, "fork {", CALM, B, "}", C, CALM, "pause").paused()
    time.sleep(1.3)  # A burst is reported within a second.
    assert bool(ebph.events("anomaly", pid=parent.pid)) != bool(response)


def test_root_can_always_exec_our_commands_and_su(ebph, launcher):
    ebph.configure(response={"deny_exec_lfc": 1})
    assert launcher(9, Path(sys.executable).with_name("ebph-admin"), "--version")[0] == 0
    assert launcher(9, "/bin/su", "--version")[0] == 0
    assert launcher(9, "/bin/sh", "-c :")[0] != 0


def test_a_dry_run_only_reports(ebph, launcher):
    ebph.configure(response=LONG | {"deny_exec_lfc": 5, "dry_run": True})
    assert launcher(9) == (0, b".")
    assert ebph.event("delay", exe=launcher.program)["dry_run"]
    assert ebph.event("exec_refused", exe=launcher.program)["dry_run"]
    assert ebph.status()["response"] == "dry_run"


def test_probation_reports_without_responding(ebph, launcher):
    ebph.configure(response=LONG | {"deny_exec_lfc": 1})
    ebph.trust(exe=launcher.program)
    assert launcher(20) == (0, b".")
    assert ebph.event("anomaly", exe=launcher.program)["severity"] == "low"


def test_a_frame_earned_on_probation_is_not_punished_when_that_ends(ebph, normal):
    ebph.configure(response=LONG, profiles={"upgrade_probation": "0s"})
    ebph.trust(exe=normal)
    # Anomalous all the way, so the frame is full at the moment the profile turns normal.
    process = normal.start(f"repeat 2000 {{ {B} }}")
    assert process.wait(PATIENCE) == 0
    assert ebph.event("normal", exe=normal)


def test_report_mode_passes_on_an_empty_frame(ebph, launcher):
    rules = [{"exe": f"{launcher.program.path.parent}/program[0]", "mode": "report"}]
    ebph.configure(response=LONG | {"deny_exec_lfc": 1}, programs=rules)
    assert launcher(9) == (0, b".")
    assert ebph.event("anomaly", exe=launcher.program)


def test_ignore_mode_and_the_first_match_wins(ebph, new_program, tmp_path):
    watched, ignored = new_program(), new_program()
    rules = [{"exe": str(watched), "mode": "respond"}, {"exe": f"{tmp_path}/*", "mode": "ignore"}]
    ebph.configure(programs=rules)
    process = ignored.start("pause", A, "pause", B, "pause").paused()
    watched.run(A)
    assert [r["exe"] for r in ebph.profiles() if r["exe"].startswith(str(tmp_path))] == [
        str(watched)
    ]
    assert "rule ignores" in ebph.admin("inspect", "--exe", ignored, check=False).stderr
    process.go_on().paused()
    ebph.configure()
    process.go_on().paused()
    assert {A, B} & set(ebph.profile(ignored)["calls"]) == {B}


def test_rules_by_unit(ebph, normal, cgroup):
    rules = [{"unit": "calm", "mode": "report"}, {"unit": "quiet.slice", "mode": "ignore"}]
    ebph.configure(response=LONG, programs=rules)
    assert normal.run(CALM, C, CALM, **inside(cgroup / "quiet.slice/any.service")) == 0
    assert ebph.profile(normal)["anomalies"] == 0
    assert normal.run(CALM, C, CALM, **inside(cgroup / "calm.service/inner")) == 0
    assert ebph.event("anomaly", exe=normal)["unit"] == "calm.service"

    (cgroup / "delegated").mkdir()
    os.chown(cgroup / "delegated", 65534, 65534)
    held(normal, **inside(cgroup / "delegated/calm.service"))


def test_own_profiles_keeps_two_services_apart(ebph, program, cgroup):
    ebph.configure(programs=[{"unit": ["shop.service", "blog.service"], "own_profiles": True}])
    for unit, call in (("shop", A), ("blog", B), ("other", C), ("shop", A)):
        program.run(call, **inside(cgroup / f"{unit}.service"))
    rows = [row for row in ebph.profiles() if row["exe"] == str(program)]
    calls = {
        row["own_unit"]: {A, B, C} & set(ebph.inspect(key=row["key"])["calls"]) for row in rows
    }
    assert calls == {"shop.service": {A}, "blog.service": {B}, None: {C}}
    assert [row["own_unit"] for row in ebph.normalize(unit="shop")] == ["shop.service"]


def test_the_login_path_is_spared_unless_a_rule_names_it(ebph, spawn):
    agetty = os.path.realpath("/sbin/agetty")
    spawn(agetty, "--version").wait()
    ebph.reset(exe=agetty)
    ebph.normalize(exe=agetty)
    ebph.configure(response=LONG, programs=[{"exe": "/usr/sbin/*", "mode": "respond"}])
    assert spawn(agetty, "--version").wait(PATIENCE) == 0
    ebph.configure(response=LONG, programs=[{"exe": agetty, "mode": "respond"}])
    process = spawn(agetty, "--version")
    wait_for(lambda: is_stopped(process.pid))


def test_switching_response_off_releases_everyone(ebph, normal):
    ebph.configure(response=LONG)
    process = held(normal)
    ebph.set("response.delay_factor", 0)
    assert process.wait(PATIENCE) == 0


def test_a_servers_hidden_branch_is_delayed_and_its_shell_never_runs(ebph, new_program, tmp_path):
    server, marker = new_program(kind="server"), tmp_path / "shell-ran"
    assert server.start(tmp_path / "worker", marker).stdout.read(1)

    def send(worker, request):
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(PATIENCE)
        client.connect(f"{tmp_path}/worker{worker}")
        client.send(request)
        return client

    def ask(worker):
        with send(worker, b"hello") as client:
            return int.from_bytes(client.recv(4), sys.byteorder)

    workers = [ask(worker) for _ in range(10) for worker in (0, 1)][:2]
    ebph.normalize(exe=server)
    ebph.configure(response=LONG | {"deny_exec_lfc": 2})
    with send(0, b"shell") as attacker:
        wait_for(lambda: is_stopped(workers[0]))
        assert [ask(1) for _ in range(200)] == [workers[1]] * 200
        assert is_stopped(workers[0])
        ebph.configure(response=BRIEF | {"deny_exec_lfc": 2})
        assert attacker.recv(4)
    assert ebph.event("exec_refused", exe=server)["target"] == os.path.realpath("/bin/sh")
    assert not marker.exists()
    assert not ebph.events("delay", pid=workers[1])

    ebph.configure()
    with send(0, b"shell") as attacker:
        assert attacker.recv(4)
    assert marker.exists()
