"""The commands, as an administrator meets them."""

import json
import os
import re
import signal

import pytest

from ebph import __version__
from ebph.client import RequestError
from ebph.kernel.loader.bcc_package import find_bcc
from ebph.kernel.loader.pins import Pins
from tests.support.harness import COMMANDS, SCRIPTS, UNUSED_CALLS, command, wait_for

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
A, B = UNUSED_CALLS[:2]
COLUMNS = "COMM STATUS COUNT LAST_MOD ANOMALIES NORMAL TIME"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_the_standard_flags(name):
    assert __version__ in command(name, "--version").stdout
    assert {"--json", "--root"} <= set(command(name, "--help").stdout.split())
    assert command(name, "--no-such-flag", check=False).returncode == 2


def test_flags_go_before_or_after_a_subcommand(ebph):
    root = ebph.paths.root
    outputs = [
        command("ebph-admin", "--json", "--root", root, "status"),
        command("ebph-admin", "status", "--root", root, "--json"),
        command("ebph-admin", "--json", "status", env=os.environ | {"EBPH_ROOT": str(root)}),
    ]
    assert {json.loads(output.stdout)["pid"] for output in outputs} == {ebph.pid}


def test_ps_in_a_pipe_and_on_a_terminal(ebph, program, startup):
    process = program.start("thread { sleep 100000 } pause").paused()
    for flags, first in (((), "PID"), (("-t",), "PID TID"), (("-p",), "KEY")):
        header, *lines = ebph.cli("ebph-ps", *flags).stdout.splitlines()
        assert header.split() == f"{first} {COLUMNS}".split()
        mine = [line.split() for line in lines if program.path.name in line]
        assert len(mine) == (2 if flags == ("-t",) else 1)
        assert mine[0][-5:-3] == ["training", str(len(startup) + 4)]
    ebph.normalize(pid=process.pid)
    screen = ebph.on_terminal("ebph-ps", "-p")
    assert "\x1b[32mnormal" in screen
    assert max(map(len, re.sub(r"\x1b\[[0-9;]*m", "", screen).splitlines())) <= 80
    (row,) = (
        r for r in json.loads(ebph.cli("ebph-ps", "--json").stdout) if r["pid"] == process.pid
    )
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", row["normal_time"])


def test_wide_rows_are_not_broken_up_on_a_terminal(ebph, program):
    program.run()
    assert str(program) in ebph.on_terminal("ebph-ps", "-pw")


def test_normalizing_an_empty_profile_gives_a_warning(ebph, program):
    program.run()
    assert ebph.admin("normalize", "--exe", program).stderr == ""
    ebph.reset(exe=program)
    assert "has learned nothing" in ebph.admin("normalize", "--exe", program).stderr


def test_get_set_and_reload(ebph):
    assert ebph.admin("get", "profiles.normal_wait").stdout == "7d\n"
    ebph.admin("set", "profiles.normal_wait", "90m")
    assert "profiles.normal_wait: 90m" in ebph.admin("get").stdout
    for key, value, cause in (
        ("profiles.normal_wiat", "1s", "normal_wait"),
        ("log.keep", "x", "'x'"),
    ):
        failed = ebph.admin("set", key, value, check=False)
        assert (failed.returncode, cause in failed.stderr) == (2, True)
    assert "profiles.normal_wait" in ebph.admin("reload").stdout
    assert ebph.get("profiles.normal_wait") == "7d"


def test_a_bad_reload_or_restart_leaves_the_daemon_as_it_was(ebph):
    pid, settings = ebph.pid, ebph.get()
    ebph.paths.config.write_text("profiles:\n  anomaly_limit: 3\n  tolerise_limit: 4\n")
    for action in ("reload", "restart"):
        failed = ebph.admin(action, check=False)
        assert failed.returncode == 2
        assert re.search(r"ebph.yaml:3: .*'profiles.tolerize_limit'", failed.stderr)
    os.kill(pid, signal.SIGHUP)
    assert "Not reloaded" in ebph.event("warning")["message"]
    assert (ebph.pid, ebph.get()) == (pid, settings)
    assert ebph.admin("doctor", check=False).returncode == 1


def test_one_daemon_for_each_root(ebph, own_daemon):
    failed = ebph.cli("ebphd", "start", "--follow", os.getpid(), check=False)
    assert (failed.returncode, f"already running as PID {ebph.pid}" in failed.stderr) == (1, True)
    assert own_daemon().start().pid != ebph.pid


def test_profiling_can_be_switched_off_altogether(ebph, program):
    program.run(A)
    ebph.set("profiles.enabled", False)
    assert not list(Pins(ebph.paths).folder.glob("*-*"))
    assert not ebph.status()["monitoring"]
    program.run(B)
    ebph.set("profiles.enabled", True)
    assert {A, B} & set(ebph.profile(program)["calls"]) == {A}


def test_logs_filters(ebph, new_program):
    mild, severe = new_program(), new_program()
    for program, calls in ((mild, [B]), (severe, UNUSED_CALLS[:30])):
        ebph.train(program, A)
        program.run(*calls)
        ebph.event("anomaly", exe=program)

    def shown(*flags):
        events = map(json.loads, ebph.admin("logs", "--json", *flags).stdout.splitlines())
        return {event["exe"] for event in events if event["type"] == "anomaly"}

    assert shown() == shown("--since", "1h") == {str(mild), str(severe)}
    assert shown("--severity", "high") == shown("--exe", severe) == {str(severe)}
    assert shown("--since", "2999-01-01") == set()


def test_logs_rotate_and_follow_misses_nothing(own_daemon, spawn, tmp_path):
    daemon = own_daemon()
    daemon.write_config(log={"max_megabytes": 1, "keep": 3})
    daemon.start()
    with (tmp_path / "followed").open("wb") as output:
        spawn(SCRIPTS / "ebph-admin", "--root", daemon.paths.root, "logs", "-f", stdout=output)
    for number in range(1500):
        with pytest.raises(RequestError, match="unknown key"):
            daemon.set(f"number{number}", "x" * 2000)
    wait_for(lambda: b"number1499" in (tmp_path / "followed").read_bytes())
    numbers = re.findall(r"key=number(\d+)", (tmp_path / "followed").read_text())
    assert list(map(int, numbers)) == list(range(1500))
    files = list(daemon.paths.log.parent.iterdir())
    assert {file.name for file in files} >= {"ebph.log.1", "events.jsonl.3"}
    assert all(file.stat().st_size <= 1 << 20 for file in files)
    assert {file.stat().st_mode & 0o777 for file in files} == {0o640}


def test_doctor_finds_this_host_fit(ebph):
    report = json.loads(ebph.admin("doctor", "--json").stdout)
    assert report["ok"]
    checks = {check["check"]: check for check in report["checks"]}
    assert {"BCC", "BTF", "programs"} <= checks.keys()
    assert ebph.status()["footprint_hooks"] in str(checks["footprints"])


def test_doctor_and_start_say_how_to_get_bcc(mount, tmp_path):
    mount(find_bcc(), "-t", "tmpfs", "tmpfs")
    for arguments in (["ebph-admin", "doctor"], ["ebphd", "--follow", os.getpid()]):
        failed = command(*arguments, "--root", tmp_path, check=False)
        assert (failed.returncode, "python3-bpfcc" in failed.stdout + failed.stderr) == (1, True)
