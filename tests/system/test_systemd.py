"""scripts/install.sh and the unit, under a real systemd. These run in order, in a guest."""

import grp
import hashlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from ebph._paths import Paths
from ebph.client import Client, Reporter
from tests.support.harness import PATIENCE, REPOSITORY, UNUSED_CALLS, is_stopped, wait_for
from tests.support.jails import append, fail, stamp
from tests.support.namespace import Namespace
from tests.support.network import HOST, PEER, carries

pytestmark = pytest.mark.systemd
A, B = UNUSED_CALLS[:2]
PATHS = Paths("/")
PINS = Path("/sys/fs/bpf/ebph")
HOLDING = "response: {delay_factor: 100000, max_delay: 1h, max_hold: 1h}\n"


def systemctl(*arguments):
    done = subprocess.run(["systemctl", *arguments, "ebphd"], capture_output=True, text=True)
    journal = ["journalctl", "--no-pager", "-n", "30", "-u", "ebphd"]
    assert done.returncode == 0, done.stderr + subprocess.check_output(journal, text=True)
    return done.stdout.strip()


def unit(property):
    return systemctl("show", "--value", "-p", property)


def install(*arguments):
    subprocess.run([REPOSITORY / "scripts/install.sh", *arguments], check=True)


@pytest.fixture
def client():
    with Client("/", timeout=PATIENCE) as connected:
        yield connected


def test_install_and_start(client):
    install()
    (PATHS.cache / "monitor.bpf").unlink()  # so that it compiles in the sandbox, as on a new kernel
    systemctl("enable", "--now")
    status = client.status()
    assert (status["pid"], status["systemd_unit"]) == (int(unit("MainPID")), "ebphd.service")
    assert status["exec_refusal"] == "lsm"
    units = {row["unit"]: row["mode"] for row in client.processes()}
    assert units["systemd-journald.service"] == units["init.scope"] == "report"
    assert PATHS.events.stat().st_gid == grp.getgrnam("ebph").gr_gid
    user_unit = "/usr/local/lib/systemd/user/ebph-notify.service"
    subprocess.run(["systemd-analyze", "verify", user_unit], check=True)


def test_a_unit_has_a_footprint_in_the_sandbox(client):
    assert "systemd-journald.service" in {row["name"] for row in client.services()}
    orders, key = Path("/run/t/orders"), Path("/run/t/id_rsa")
    os.mkfifo(orders)
    key.touch()
    script = f"while read -r file <{orders}; do cat $$file; done"
    subprocess.run(["systemd-run", "--unit=shop", "sh", "-c", script], check=True)
    orders.write_text("/etc/hostname\n")
    wait_for(lambda: "/etc/hostname" in str(client.footprint(unit="shop")["known"]))
    client.normalize(service="shop")
    orders.write_text(f"{key}\n")
    (event,) = wait_for(
        lambda: [each for each in client.alerts() if each.get("target") == str(key)]
    )
    assert (event["service"], event["severity"]) == ("shop.service", "high")


def test_reload_applies_good_settings_and_fails_on_bad_ones(client):
    PATHS.config.write_text(HOLDING)
    systemctl("reload")
    PATHS.config.write_text("respons: {}\n")
    assert subprocess.run(["systemctl", "reload", "ebphd"], capture_output=True).returncode
    assert client.get("response.delay_factor") == 100000
    PATHS.config.write_text(HOLDING)


def test_the_firewall_works_in_the_sandbox(client):
    peer = Namespace(PATIENCE)
    setup = f"""link add wan0 type veth peer name wan0 netns {peer.path}
        address add {HOST[4]}/24 dev wan0\nlink set wan0 up"""
    subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
    peer.ip(f"address add {PEER[4]}/24 dev wan0", "link set wan0 up")
    client.set("firewall.policy", "drop")
    client.set("firewall.interfaces", "wan0")
    assert client.status()["firewall"]["warnings"] == []
    listener = peer.listen(PEER[4])
    with socket.create_connection(listener.getsockname(), PATIENCE) as outward:
        assert carries(listener.accept()[0], outward)
    client.block(PEER[4])
    peer.socket(PEER[4]).sendto(b"knock", (HOST[4], 9))
    wait_for(lambda: client.status()["firewall"]["dropped"]["block_list"])
    peer.close()


def test_jails_floods_and_outputs_work_in_the_sandbox(client):
    log = Path("/run/t/auth.log")
    log.touch()
    jail = {
        "filter": "sshd",
        "file": str(log),
        "journal": "SYSLOG_IDENTIFIER=sshd",
        "reports": True,
    }
    client.set("jails", {"sshd": jail | {"maxretry": 3}})
    for key, value in {
        "flood.enabled": True,
        "log.forward": "journald",
        "metrics.listen": "127.0.0.1:9435",
    }.items():
        client.set(key, value)
    append(log, fail("203.0.113.7", stamp=stamp()))
    subprocess.run(
        ["logger", "-t", "sshd", fail("203.0.113.7").partition(b": ")[2].strip()], check=True
    )
    with Reporter("sshd", "/") as reporter:
        reporter.address("203.0.113.7")
    try:
        wait_for(lambda: client.jails()[0]["banned"])
    finally:  # pytest shows this on a failure, and the guest's files are gone by then.
        print(client.jails(), client.status()["reports"], PATHS.log.read_text()[-3000:])
    wait_for(lambda: subprocess.check_output(["journalctl", "-q", "EBPH_TYPE=ban"]))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with socket.create_connection(("127.0.0.1", 9435), PATIENCE) as scraper:
        scraper.send(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert b'ebph_jail_banned{jail="sshd"} 1' in scraper.makefile("rb").read()
    assert client.status()["flood"]["attacks"] == []
    assert Path("/usr/local/share/man/man8/ebphd.8").exists()


def test_a_module_compiles_and_a_worker_runs_in_the_sandbox(client):
    texts = {
        "/etc/ebpH/a.c": "int inspect(const struct ebph_packet *packet) { return EBPH_LOG; }",
        "/etc/ebpH/a.py": "def inspect(packet): return 'log'",
    }
    modules = []
    for sid, (file, text) in enumerate(texts.items(), 1):
        Path(file).write_text(text)
        digest = hashlib.sha256(text.encode()).hexdigest()
        modules.append({"sid": sid, "file": file, "sha256": digest, "dport": 9})
    client.set("signatures.modules", modules)
    client.set("firewall.policy", "pass")
    client.set("firewall.interfaces", ["lo"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(b"knock", ("127.0.0.1", 9))
    wait_for(lambda: [row["matched"] for row in client.signatures()] == [1, 1])


def test_the_watchdog_restarts_a_hung_daemon_and_the_held_go_on(client, program):
    program.run(A)
    client.normalize(exe=program)
    process = program.start(B)
    wait_for(lambda: is_stopped(process.pid))
    hung = unit("MainPID")
    os.kill(int(hung), signal.SIGSTOP)
    assert process.wait(PATIENCE) == 0
    wait_for(lambda: unit("ActiveState") == "active" and unit("MainPID") != hung)
    assert unit("NRestarts") == "1"
    assert client.inspect(exe=program)["status"] == "normal"


def test_restart_keeps_the_pins_and_stop_removes_them(client):
    hook = next(PINS.glob("links-*/on_call")).stat().st_ino
    subprocess.run(["/usr/local/bin/ebph-admin", "restart"], check=True)
    assert client.status()["pid"] == int(unit("MainPID"))
    assert next(PINS.glob("links-*/on_call")).stat().st_ino == hook
    systemctl("stop")
    assert (unit("Result"), PINS.exists()) == ("success", False)
    assert "Internal error" not in PATHS.log.read_text()


def test_uninstall_leaves_profiles_and_configuration():
    profiles = sorted(PATHS.state.glob("profiles/*"))
    install("--uninstall")
    assert not os.path.lexists("/usr/local/bin/ebphd")
    assert not Path("/opt/ebph").exists()
    assert sorted(PATHS.state.glob("profiles/*")) == profiles != []
    assert PATHS.config.read_text() == HOLDING
