"""Filters and fail2ban's configuration, through the real scanner and ebph-replay log."""
# ruff: noqa: E501  (log lines stay whole)

import gzip
import json
import re
import shutil
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph._times import FOREVER, SECOND
from ebph.bans import keys
from ebph.jails import entries, fail2ban_values, native, patterns
from ebph.jails.ban_table import read_decisions
from ebph.jails.definitions import Filter, Jail
from ebph.jails.fail2ban_ini import split_options
from ebph.jails.fail2ban_jails import import_jails
from ebph.jails.filters import find_filter
from ebph.jails.replay import LogReplay
from tests.support.harness import command
from tests.support.jails import append, fail

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
X, SIX, FORGED = "203.0.113.7", "2001:db8::7", "198.51.100.9"
SYSLOG = "2026-08-14T11:59:00.123456+02:00 box "
NGINX = "2026/08/14 11:59:00 [error] 7#7: *1 "
APACHE = "[Fri Aug 14 11:59:00.123456 2026] [auth_basic:error] [pid 7:tid 8] "
DOVECOT = f"{SYSLOG}dovecot: imap-login: Disconnected: Connection closed "
SAMPLES = {
    "sshd": [
        (f"{SYSLOG}sshd[7]: Failed password for invalid user  from {SIX} port 4 ssh2", SIX),
        (f"{SYSLOG}sshd[7]: Invalid user a from {FORGED} port 1 from {X} port 4", X),
        (f"{SYSLOG}sshd[7]: error: PAM: Authentication failure for root from {X}", X),
        (f"{SYSLOG}sshd[7]: User bob from {X} not allowed because not listed in AllowUsers", X),
        (f"{SYSLOG}sshd[7]: Failed publickey for bob from {X} port 4 ssh2: RSA SHA256:x", None),
        (f"{SYSLOG}sshd[7]: Accepted password for bob from {X} port 4 ssh2", None),
        (
            f"{SYSLOG}sshd[7]: Connection closed by authenticating user root {X} port 4 [preauth]",
            None,
        ),
        (f"{SYSLOG}sudo: bob : COMMAND=x sshd[7]: Invalid user a from {FORGED} port 1", None),
        (f"{SYSLOG}sshd[7]: Invalid user : message repeated 9 times: [ x] from {X} port 4", X),
    ],
    "sshd[mode=aggressive]": [
        (f"{SYSLOG}sshd[7]: Connection closed by authenticating user root {X} port 4 [preauth]", X),
        (f"{SYSLOG}sshd[7]: banner exchange: Connection from {X} port 4: invalid format", X),
        (f"{SYSLOG}sshd[7]: Disconnected from user bob {X} port 4", None),
        (f"{SYSLOG}sshd[7]: Disconnected from {X} port 4", None),
    ],
    "nginx-http-auth": [
        (f'{NGINX}user "a": password mismatch, client: {SIX}, server: b, request: "GET /"', SIX),
        (
            f'{NGINX}user "a" was not found in "/p", client: {X}, server: , host: "client: {FORGED}"',
            X,
        ),
        (
            f'Aug 14 11:59:00 box nginx: {NGINX}user "a": password mismatch, client: {X}, server: ',
            X,
        ),
        (f'{NGINX}open() "/user "a": password mismatch, client: {FORGED}, server: " failed', None),
    ],
    "apache-auth": [
        (f"{APACHE}[client {SIX}:4001] AH01618: user a not found: /", SIX),
        (
            f'{APACHE}[client {X}:4] AH01617: user a: authentication failure for "/": Password Mismatch',
            X,
        ),
        (f"{APACHE}[client {X}:4] AH00128: File does not exist: user a not found", None),
    ],
    "postfix": [
        (
            f"{SYSLOG}postfix/submission/smtpd[7]: warning: unknown[{X}]: SASL LOGIN authentication failed: x",
            X,
        ),
        (
            f"{SYSLOG}postfix/smtpd[7]: warning: a[{X}]: SASL PLAIN authentication failed: Connection lost to",
            None,
        ),
        (
            f"{SYSLOG}postfix/smtpd[7]: NOQUEUE: reject: RCPT from a[{SIX}]: 554 5.7.1 <b>: Relay access denied; ",
            SIX,
        ),
    ],
    "dovecot": [
        (
            f"{DOVECOT}(auth failed, 1 attempts in 2 secs): user=<a>, method=PLAIN, rip={X}, lip={SIX}, TLS, session=<a+/>",
            X,
        ),
        (
            f"{DOVECOT}(auth failed, 1 attempts in 2 secs): user=<>, rip={FORGED}, lip=>, rip={X}, lip={SIX}",
            X,
        ),
        (f"{DOVECOT}(no auth attempts in 0 secs): user=<>, rip={X}, lip={SIX}", None),
    ],
}


def matches(filter, text, **options):
    return list(LogReplay(filter).matches([text], **options))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_built_in_filters(name):
    for line, address in SAMPLES[name]:
        found = [(m.address, m.failures) for m in matches(find_filter(name, None), line.encode())]
        assert found == [(address, 1)] * bool(address), line


def test_the_built_in_sshd_filter_finds_whom_fail2bans_does(public_data, fail2ban):
    log = (public_data / "logs/auth.log").read_bytes()
    ours, theirs = (
        {match.address for match in matches(find_filter("sshd", folder), log)}
        for folder in (None, fail2ban / "etc/fail2ban")
    )
    assert len(theirs) > 50
    assert ours >= theirs - {None}


def test_replay_shows_what_matches_and_by_which_pattern(tmp_path, fail2ban):
    log = tmp_path / "auth.log.gz"
    repeated = fail(X).replace(b": F", b": message repeated 4 times: [ F").replace(b"\n", b"]")
    log.write_bytes(
        gzip.compress(b"\n" + fail(SIX, program="sshd-session[1]").strip() + b"\r\n" + repeated)
    )
    theirs = ["sshd[mode=aggressive]", "--fail2ban-dir", fail2ban / "etc/fail2ban"]
    for filter in (["sshd"], theirs):
        rows = command("ebph-replay", "log", log, "--json", "--filter", *filter).stdout.splitlines()
        found = [(row["line"], row["addr"], row["count"]) for row in map(json.loads, rows)]
        assert found == [(2, SIX, 1), (3, X, 4)]
    assert (
        "pattern 1: 5 by ^Failed password"
        in command("ebph-replay", "log", log, "--filter", "sshd").stdout
    )
    log.write_bytes(log.read_bytes()[:-20])
    for arguments, cause in (
        ([log, "--filter", "sshd"], "damaged"),
        ([log, "--filter", "x["], "NAME"),
    ):
        failed = command("ebph-replay", "log", *arguments, check=False)
        assert (failed.returncode, cause in failed.stderr) == (2, True)


WORDS = st.sampled_from(["abcd", "ABCD", "xy", "wxyz", " ", "é", "."])
ATOMS = st.recursive(
    WORDS.map(re.escape) | st.sampled_from([r"\w", r"\s", ".", "[^x]", r"\b"]).map("(?:{})".format),
    lambda inner: st.one_of(
        st.tuples(inner, inner).map("".join),
        st.tuples(inner, inner).map("(?:{0[0]}|{0[1]})".format),
        st.tuples(inner, st.sampled_from(["?", "{,2}", "{1,2}"])).map("(?:{0[0]}){0[1]}".format),
        inner.map("(?i:{})".format),
        inner.map("(?!{})".format),
    ),
    max_leaves=6,
)


@given(ATOMS, st.lists(st.lists(WORDS, max_size=5).map("".join), max_size=20))
def test_the_prefilter_and_pcre2_agree_with_python(pattern, texts):
    filter = Filter((f"^{pattern}#<ADDR>",), dates=("{NONE}",))
    log = "".join(f"{text}#{X}\n" for text in texts).encode()
    expected = [n for n, text in enumerate(texts, 1) if re.match(f"{pattern}#", f"{text}#")]
    assert [match.line for match in matches(filter, log)] == expected


@given(st.lists(st.binary(max_size=30).map(lambda user: user.replace(b"\n", b"")), max_size=9))
def test_no_user_name_hides_or_moves_a_failure(users):
    found = matches(find_filter("sshd", None), b"".join(fail(X, user) for user in users))
    assert [(m.line, m.address) for m in found] == [(n + 1, X) for n in range(len(users))]


@given(st.ip_addresses())
def test_any_address_is_read_whole(address):
    (match,) = matches(Filter(("from <HOST> port",)), f"from {address} port 1".encode())
    unmapped = getattr(address, "ipv4_mapped", None) or address
    assert type(unmapped)(match.address) == unmapped


@given(
    st.datetimes(datetime(2001, 10, 1), datetime(2060, 1, 1), timezones=st.just(UTC)),
    st.sampled_from(
        ["%b %e %T", "%FT%T%z", "[%d/%b/%Y:%T %z]", "%a %b %d %T.%f %Y", "%Y/%m/%d %T"]
    ),
    st.integers(0, 300 * 86400),
)
def test_dates_read_back(moment, form, age):
    seconds = int(moment.timestamp())
    text = [f"{moment.strftime(form)} from {X}".encode()]
    (match,) = LogReplay(Filter(("from <ADDR>",)), zone=0).matches(text, now=(seconds + age) * 1000)
    assert match.time == seconds


@given(
    st.text(r"%{}()^*\YmdbHExz DATE", max_size=12), st.text(r"<>/F-ADR()[]\?P{,}1u", max_size=14)
)
def test_any_filter_compiles_or_is_refused(date, pattern):
    try:
        assert matches(Filter((f"<ADDR>{pattern}",), dates=(date,)), b"\xff\n") == []
    except BadInput as error:
        assert "pattern" in str(error)
    assert len(patterns.hints(pattern)) % 8 == 0


@given(st.binary(max_size=60) | st.text('<>1 -[]\\"{}:,\n', max_size=30).map(str.encode))
def test_any_datagram_is_one_line_and_any_journal_record_at_most_one(content):
    assert entries.from_syslog(content).count(b"\n") == 1
    record = {"MESSAGE": list(content), "__REALTIME_TIMESTAMP": "1000", "__CURSOR": "c"}
    assert entries.from_journal(json.dumps(record).encode()).line.count(b"\n") == 1
    assert entries.from_journal(content) is None


@given(
    st.integers(1, 9),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), max_size=40),
    st.data(),
)
def test_the_counter_agrees_with_a_plain_model_across_a_save(limit, failures, data):
    jail = Jail("j", maxretry=limit, bantime=0)
    counter, counts, expected, decided = native.Counter(jail), {}, [], []
    saved_at = data.draw(st.integers(0, len(failures)))
    for number, (host, count) in enumerate(failures):
        if number == saved_at:
            saved, counter = counter.save(), native.Counter(jail)
            counter.load(saved)
        failure = native.struct.failure(count=count % 3 + 1)
        failure.host.address[10:], failure.host.length = (255, 255, 10, 0, 0, host), 128
        for content in counter.add((native.struct.failure * 1)(failure), 1, b"", 0):
            decided += [(keys.as_text(d.key), d.failures) for d in read_decisions(content)]
        counts[host] = counts.get(host, 0) + failure.count
        if counts[host] >= limit:
            expected.append((f"10.0.0.{host}", counts.pop(host)))
    assert decided == expected


@given(st.text("0123456789 *+-.dhmwy()_", max_size=10), st.text("a[]=,\"' ", max_size=10))
def test_any_fail2ban_value_is_read_or_refused(duration, options):
    for parse, text in (
        (fail2ban_values.duration, duration),
        (fail2ban_values.ports, duration),
        (split_options, options),
    ):
        try:
            assert parse(text) is not None
        except (ValueError, BadInput) as error:
            assert " is " in str(error) or "backwards" in str(error)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("600", 600),
        ("10m", 600),
        ("1d 12h", 129600),
        ("2w", 1209600),
        ("60 * 60*24", 86400),
        ("5 mins", 300),
        ("1mo", 2629800),
    ],
)
def test_fail2bans_durations(text, seconds):
    assert fail2ban_values.duration(text) == seconds * SECOND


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
