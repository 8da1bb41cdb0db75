"""The built-in filters, through the real scanner."""
# ruff: noqa: E501  (log lines stay whole)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.jails.filters import find_filter
from tests.support.filters import matches
from tests.support.jails import fail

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
    "nginx-limit-req": [
        (
            f'{NGINX}limiting connections by zone "a", client: {SIX}, server: , request: "GET /"',
            SIX,
        ),
        (
            f'{NGINX}limiting requests, dry run, excess: 1.0 by zone "a", client: {X}, server: ',
            None,
        ),
        (f'{NGINX}delaying request, excess: 1.0, by zone "a", client: {X}, server: ', None),
    ],
    "web-probes": [
        (f'{SIX} - a: {FORGED} - [14/Aug/2026:11:59:00 +0200] "GET /.env HTTP/1.1" 404 1', SIX),
        (f'{X} - "" [14/Aug/2026:11:59:00 +0200] "GET /.aws/credentials HTTP/1.1" 403 1', X),
        (f'{SYSLOG}nginx: {SIX} - a b [14/Aug/2026:11:59:00 +0200] "GET /%2e%2e/a" 400 1', SIX),
        (f'{X} - - [14/Aug/2026:11:59:00 +0200] "POST /wp-login.php HTTP/1.1" 403 1', None),
        (f'{X} - - [14/Aug/2026:11:59:00 +0200] "GET /.env\\" 404 a" 200 1', None),
        (f'{{"ClientHost":"{X}","DownstreamStatus":404,"RequestPath":"/.git/HEAD"}}', X),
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


@given(st.lists(st.binary(max_size=30).map(lambda user: user.replace(b"\n", b"")), max_size=9))
def test_no_user_name_hides_or_moves_a_failure(users):
    found = matches(find_filter("sshd", None), b"".join(fail(X, user) for user in users))
    assert [(m.line, m.address) for m in found] == [(n + 1, X) for n in range(len(users))]
