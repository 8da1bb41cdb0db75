"""A whole host under systemd, from its services' start to an upgrade. It runs in a guest."""

import contextlib
import http.client
import os
import socket
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.range.host import add_user, run, until, write
from benchmarks.range.ordinary import rebuilt_package
from ebph import _cgroups

pytestmark = [pytest.mark.systemd, pytest.mark.timeout(3000)]
SERVERS = ("nginx", "redis-server", "ssh")
SERVICES = (*SERVERS, "cron", "dbus", "systemd-logind", "systemd-user-sessions")
TIMERS = ("logrotate", "dpkg-db-backup", "systemd-tmpfiles-clean", "apt-daily")
WAIT = 20
SSH = ("ssh", "-Fnone", "-oBatchMode=yes", "-oStrictHostKeyChecking=no")
SSH += ("-oUserKnownHostsFile=/dev/null", "-oKexAlgorithms=curve25519-sha256")


def slowly(*command, check=True):
    done = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, timeout=900
    )
    assert not (check and done.returncode), (done, run("journalctl", "--no-pager", "-n", 60))
    print(time.strftime("%T"), *command[:2], flush=True)
    return done.stdout.decode()


def seldom(condition, what):
    """Asking is itself hard work for an emulated guest."""
    until(lambda: time.sleep(10) or condition(), what, 900)


def visit():
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", timeout=30)) as site:
        site.request("GET", "/")
        site.getresponse().read()
    for port, request in ((6379, b"INCR visits\r\n"), (22, b"")):
        with socket.create_connection(("127.0.0.1", port), 30) as line:
            line.sendall(request)
            line.recv(100)


@contextlib.contextmanager
def visitors():
    over = threading.Event()

    def repeat():
        while not over.wait(1):
            with contextlib.suppress(OSError, http.client.HTTPException):
                visit()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def boot():
    slowly("systemctl", "daemon-reexec")
    slowly("systemctl", "start", *SERVICES, *(f"{name}.timer" for name in TIMERS))


def fire_timers():
    for name in TIMERS:
        write(f"/run/systemd/system/{name}.timer.d/now.conf", "[Timer]\nOnActiveSec=1\n"
              "AccuracySec=1ms\nRandomizedDelaySec=0\n")  # fmt: skip
    slowly("systemctl", "daemon-reload")
    began = time.monotonic_ns() // 1000
    slowly("systemctl", "restart", *(f"{name}.timer" for name in TIMERS))

    def have_run():
        asking = ("systemctl", "show", "--value", "-pInactiveEnterTimestampMonotonic", *TIMERS)
        ends = slowly(*asking, check=False).split()
        return sum(int(each) > began for each in ends) == len(TIMERS)

    seldom(have_run, "the timers' jobs")


def test_boot_timers_a_login_and_an_upgrade_raise_nothing_high(own_daemon):
    run("ip", "link", "set", "lo", "up")
    # The tools that add a user cannot replace files on the guest's overlay.
    slowly("cp", "-a", "/etc", "/run/t/etc")
    run("mount", "--bind", "/run/t/etc", "/etc")
    for folder, owner in (("log/nginx", "root"), ("log/redis", "redis"), ("lib/redis", "redis")):
        run("mount", "--mkdir", "-t", "tmpfs", "-o", "mode=750", "tmpfs", f"/var/{folder}")
        run("chown", owner, f"/var/{folder}")
    home = add_user("operator1", "/bin/bash")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := "/run/t/laptop")
    write(home / ".ssh/authorized_keys", Path(f"{key}.pub").read_text())
    write("/etc/sudoers.d/day", "Defaults !fqdn\noperator1 ALL=NOPASSWD: ALL\n", 0o440)
    package = rebuilt_package(Path("/usr/sbin/nginx"))
    ebph = own_daemon()
    # The test itself stands for no part of a real host.
    itself = {"unit": _cgroups.describe(_cgroups.of_process(os.getpid())).unit, "mode": "ignore"}
    ebph.write_config(
        programs=[itself], profiles={"normal_wait": f"{WAIT}s"}, response={"on_high": "refuse"}
    )
    ebph.start_on_whole_host()

    def have_learned():
        programs = {row["comm"] for row in ebph.profiles() if row["status"] == "normal"}
        return {"nginx", "sshd"} <= programs

    boot()
    with visitors():
        seldom(have_learned, "the servers to be learned")
    # A short learning_time would end in the middle of an emulated job, which takes minutes.
    for name in (*SERVERS, "systemd-journald"):
        ebph.normalize(service=f"{name}.service")
    # The guest keeps nothing over a real reboot, so all that a boot starts is stopped instead.
    slowly("systemctl", "stop", "dbus.socket", *SERVICES)
    ebph.stop()
    ebph.start_on_whole_host()
    slowly("systemctl", "restart", "systemd-journald")
    boot()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: print(ebph.admin("logs", "--digest").stdout))
        cleanup.callback(lambda: print([e.get("why") for e in ebph.events(severity="high")]))
        fire_timers()
        cleanup.enter_context(visitors())
        typed = (
            "id; ps ax >/dev/null; systemctl status nginx | cat; sudo cat /etc/shadow >/dev/null"
        )
        # The manual pages' trigger would take an emulated guest many minutes.
        upgrade = f"sudo dpkg --no-triggers --install {package} && sudo systemctl restart nginx"
        for command in (typed, upgrade):
            slowly(*SSH, "-tt", "-i", key, "operator1@127.0.0.1", command)
        ebph.event("upgraded", file="/usr/sbin/nginx")
        time.sleep(WAIT)

    alerts = [each for each in ebph.events() if "severity" in each and each["type"] != "incident"]
    triggers = Counter(each.get("trigger") for each in alerts)
    normal = sum(row["status"] == "normal" for row in ebph.profiles())
    print(triggers, f"{normal} normal profiles")
    high = [each for each in alerts if each["severity"] == "high"]
    assert [
        (e.get("why") or e["message"], e.get("command_line"), e.get("parents")) for e in high
    ] == []
    assert triggers["login"] and triggers["start"]
