"""Importing the jails of Debian's fail2ban package, with local changes."""

import ast
import importlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import pytest

from ebph._times import FOREVER, SECOND
from ebph.jails import native
from ebph.jails.fail2ban_jails import import_jails
from tests.support.filters import matches
from tests.support.harness import wait_for
from tests.support.jails import append, fail
from tests.support.journald import start_journald

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
X, SIX, FORGED = "203.0.113.7", "2001:db8::7", "198.51.100.9"


@pytest.fixture
def installed(fail2ban, tmp_path):
    return shutil.copytree(fail2ban / "etc/fail2ban", tmp_path / "fail2ban")


def test_every_stock_jail_loads_or_says_why_not(installed):
    (installed / "jail.local").write_text("[DEFAULT]\nenabled = true\n")
    imported = import_jails(installed, resolves_names=False)
    for jail in imported.jails:
        native.Scanner(jail.filter)
    by_name = {jail.name: jail for jail in imported.jails}
    assert len(by_name) > 80
    assert all("logpath" in reason for reason in imported.failed.values()), imported.failed
    assert by_name["sshd"].describe_ports() == "tcp/22"
    assert (by_name["recidive"].reads_bans, by_name["recidive"].describe_ports()) == (True, "tcp")
    assert by_name["counter-strike"].protocols == (6, 17)
    assert by_name["apache-fakegooglebot"].dry_run
    assert by_name["pass2allow-ftp"].dry_run


def test_order_includes_substitution_and_what_is_unsupported(installed, tmp_path):
    marker = tmp_path / "ran"
    files = {
        "jail.d/a.conf": "[sshd]\nmaxretry = 9\nfindtime = 1h ; an hour\nport = 2222",
        "jail.local": f"""[DEFAULT]
ignoreip = 10.0.0.0/8, ::1 bad/name
bantime.increment = true
bantime.formula = __import__('os').mkdir('{marker}')
bantime.maxtime = 1h
[sshd]
maxretry = 7
mode = ddos
port = %(known/port)s,ssh
failregex = %(known/failregex)s
            ^mine <ADDR>
action = %(action_mw)s
         touchy
logtimezone = UTC+0200
[journaled]
enabled = yes
filter = sshd[publickey="any"]
backend = systemd
bantime = -1
banaction = nftables[type=allports]
[broken]
enabled = true
maxretry = __import__('os').mkdir('{marker}')
filter = sshd
logpath = /a""",
        "jail.d/b.local": "[sshd]\nmaxretry = 3",
        "filter.d/common.local": "[DEFAULT]\n__pam_auth = unused",
        "filter.d/sshd.local": "[Definition]\nignoreregex = for <user> from\n[Init]\nuser = backup",
        "action.d/touchy.conf": f"[Definition]\nactionban = touch {marker}",
    }
    for name, text in files.items():
        (installed / name).write_text(text)
    imported = import_jails(installed, resolves_names=False)
    sshd, journaled = imported.jails
    assert (sshd.maxretry, sshd.findtime, sshd.zone) == (3, 3600 * SECOND, 7200)
    assert (sshd.describe_ports(), len(sshd.ignore)) == ("tcp/22,2222", 2)
    assert [sshd.ban_length(n) // SECOND for n in range(4)] == [600, 1200, 2400, 3600]
    probe = f"Aug 14 11:59:00 box sshd[7]: Did not receive identification string from {X}\n"
    log = fail(X, b"backup") + fail(X) + f"{probe}Aug 14 11:59:00 box sshd[7]: mine {X}".encode()
    assert [match.line for match in matches(sshd.filter, log)] == [2, 3, 4]
    assert (journaled.bantime, journaled.ports) == (FOREVER, ())
    assert "_COMM=sshd-session" in journaled.journal
    assert list(imported.failed) == ["broken"]
    for name in ("sendmail-whois", "touchy", "bantime.formula", "bad/name"):
        assert any(name in note for note in imported.unsupported), name
    assert not marker.exists()


def test_the_daemon_runs_an_installed_configuration(own_daemon, installed, tmp_path):
    daemon, log = own_daemon(), tmp_path / "auth.log"
    log.touch()
    (installed / "jail.local").write_text(
        f"[sshd]\nlogpath = {log}\naction = %(action_mw)s\n[recidive]\nenabled = 1\nmaxretry = 1"
    )
    daemon.write_config(profiles={"enabled": False}, fail2ban_dir=str(installed))
    daemon.start()
    append(log, fail(X, stamp=time.strftime("%b %e %T")) * 5)
    assert daemon.event("ban", jail="sshd")["ports"] == "tcp/22"
    assert daemon.event("ban", jail="recidive")["address"] == X
    assert "sendmail-whois is not supported" in daemon.admin("jails").stderr
    assert "sendmail-whois" in daemon.paths.log.read_text()


LOCAL = """[DEFAULT]
enabled = true
systemd_if_nologs = false
skip_if_nologs = true
findtime = 1h30m
[two-lines]
backend = SystemD[journalflags=4, rotated=1]
filter = dovecot[mode=aggressive]
journalmatch = _SYSTEMD_UNIT=a.service _UID=0
               CONTAINER_NAME="web 1" + '_COMM=b'
bantime = 1year-6mo
[added-to]
filter = postfix
journalmatch = _COMM=c
[no-file]
filter = sshd
logpath = /absent/*.log
journalmatch = _COMM=x
systemd_if_nologs = true
bantime = 24*60*60/2
[emptied]
filter = apache-auth
logpath = {log} tail
ignoreregex =
datepattern = ^%%Y %%H
bantime = (1d + 2 hours) * 2
[sshd]
backend = polling
logpath = {log}
mode = aggressive
"""


def as_fail2ban_reads(package, folder):
    """Returns each jail's settings, from the commands that its client would send."""
    modules = str(package / "usr/lib/python3/dist-packages")
    client = [sys.executable, package / "usr/bin/fail2ban-client", "-c", folder, "-d"]
    dump = subprocess.check_output(client, text=True, env=os.environ | {"PYTHONPATH": modules})
    jails = {}
    for verb, name, *rest in map(ast.literal_eval, dump.splitlines()):
        if verb == "add":
            jails[name] = {"backend": rest}
        elif name in jails and rest:
            values = rest[1] if verb == "multi-set" else [" ".join(map(str, rest[1:]))]
            jails[name].setdefault(rest[0], []).extend(values)
    return jails


def test_jails_are_read_as_the_newest_fail2ban_reads_them(newest_fail2ban, tmp_path, monkeypatch):
    folder, log = tmp_path / "fail2ban", tmp_path / "log"
    shutil.copytree(newest_fail2ban / "etc/fail2ban", folder)
    log.touch()
    local = LOCAL.format(log=log).replace("[DEFAULT]", f"[DEFAULT]\nlogpath = {log}")
    stock = re.findall(r"^\[([a-z].*)\]", (folder / "jail.conf").read_text(), re.MULTILINE)
    local += "".join(f"[{name}]\nlogpath = {log}\n" for name in stock if name != "sshd")
    (folder / "jail.local").write_text(local + "[skipped]\nfilter = sshd\nlogpath = /absent")
    monkeypatch.syspath_prepend(newest_fail2ban / "usr/lib/python3/dist-packages")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    seconds = importlib.import_module("fail2ban.server.mytime").MyTime.str2seconds

    theirs = as_fail2ban_reads(newest_fail2ban, folder)
    imported = import_jails(folder, resolves_names=False)
    assert ({jail.name for jail in imported.jails}, imported.failed) == (theirs.keys(), {})
    assert len(theirs) > 80
    for jail in imported.jails:
        wanted, filter = theirs[jail.name], jail.filter
        assert (jail.journal is not None) == wanted["backend"][0].lower().startswith("systemd")
        assert [jail.maxretry, jail.findtime / SECOND, jail.bantime / SECOND] == [
            seconds(wanted[name][0]) for name in ("maxretry", "findtime", "bantime")
        ], jail.name
        if "sshd" not in jail.name and jail.name != "no-file":  # Those take sshd's helpers too.
            assert " ".join(filter.journal_match) == " + ".join(wanted.get("addjournalmatch", ()))
            assert list(filter.failures) == wanted["addfailregex"], jail.name
            assert list(filter.ignores) == wanted.get("addignoreregex", []), jail.name
            assert "\n".join(filter.dates) == wanted.get("datepattern", [""])[0].strip(), jail.name
    journal = next(jail.journal for jail in imported.jails if jail.name == "two-lines")
    assert journal == (
        *("--system", "--", "_SYSTEMD_UNIT=a.service", "_UID=0"),
        *("+", "CONTAINER_NAME=web 1", "+", "_COMM=b"),
    )


def only_jail(folder, options):
    text = f"[a]\nenabled = 1\nfailregex = from <ADDR>\naction = iptables\n{options}\n"
    (folder / "jail.local").write_text(text)
    return import_jails(folder, resolves_names=False)


@pytest.mark.parametrize(
    ("formula", "minutes"),
    [
        ("ban.Time * math.exp(float(ban.Count+1)*banFactor)/math.exp(1*banFactor)", [16, 27, 44]),
        ("ban.Time * (1<<(ban.Count if ban.Count<2 else 2)) * banFactor", [10, 20, 20]),
        ("9**9**9**9", [600, 600, 600]),
    ],
)
def test_a_formula_gives_the_length_of_each_ban(tmp_path, formula, minutes):
    growth = f"bantime.increment = on\nbantime.factor = 1/2\nbantime.formula = {formula}"
    (jail,) = only_jail(tmp_path, f"logpath = /a\nbantime.maxtime = 10h\n{growth}").jails
    assert [jail.ban_length(n) // (60 * SECOND) for n in (1, 2, 3)] == minutes


@pytest.mark.parametrize(
    "option",
    [f"filter = {'x' * 300}", f"action = {'é' * 130}", "filter = a\0", 'journalmatch = "A'],
)
def test_an_impossible_name_is_a_message(tmp_path, option):
    (problem,) = only_jail(tmp_path, f"logpath = /a\n{option}").failed.values()
    assert len(problem) < 200


def test_a_jail_with_no_log_reads_either_line_of_its_journalmatch(own_daemon, tmp_path, spawn):
    daemon, address = own_daemon(), start_journald(spawn, tmp_path / "run", tmp_path)
    backend = f"backend = auto[journalpath={tmp_path}/journal]\nlogpath = /absent\nmaxretry = 2"
    only_jail(tmp_path, f'{backend}\njournalmatch = CONTAINER_NAME="web 1"\n  SYSLOG_IDENTIFIER=b')
    daemon.write_config(profiles={"enabled": False}, fail2ban_dir=str(tmp_path))
    daemon.start()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        for field in ("CONTAINER_NAME=web", "CONTAINER_NAME=web 1", "SYSLOG_IDENTIFIER=b"):
            sender.sendto(f"{field}\nMESSAGE=from {X}\n".encode(), str(address))
    assert daemon.event("ban")["address"] == X
    assert [(jail["sources"], jail["lines"]) for jail in daemon.jails()] == [(["journal"], 2)]


def test_ignoreip_has_comments_and_follows_its_files(own_daemon, tmp_path):
    daemon, log, listed = own_daemon(), tmp_path / "log", tmp_path / "ok.txt"
    hosts = [f"203.0.113.{number}" for number in range(1, 7)]
    log.touch()
    listed.write_bytes(f"\ufeff{hosts[2]}, [::2] ; not {hosts[3]}\r\n# {hosts[4]}\r\n".encode())
    ignored = f"{hosts[0]} # was {hosts[1]}\n  file://{listed} file:{tmp_path}/absent"
    only_jail(tmp_path, f"logpath = {log}\nmaxretry = 1\nignoreip = {ignored}")
    daemon.write_config(profiles={"enabled": False}, fail2ban_dir=str(tmp_path))
    daemon.start()

    def banned():
        return sorted(row["address"] for row in daemon.lists())

    append(log, *map(fail, hosts[:5]))
    wait_for(lambda: banned() == [hosts[1], hosts[3], hosts[4]])
    assert any("absent: No such file" in each for each in daemon.status()["jail_warnings"])
    listed.write_text(f"{hosts[3]} {hosts[5]}\n")
    wait_for(lambda: banned() == [hosts[1], hosts[4]])
    append(log, fail(hosts[5]), fail(hosts[2]))
    wait_for(lambda: banned() == [hosts[1], hosts[2], hosts[4]])
