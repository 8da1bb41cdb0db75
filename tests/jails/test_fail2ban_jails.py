"""Importing the jails of Debian's fail2ban package, with local changes."""

import shutil
import time

import pytest

from ebph._times import FOREVER, SECOND
from ebph.jails import native
from ebph.jails.fail2ban_jails import import_jails
from tests.support.filters import matches
from tests.support.jails import append, fail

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
