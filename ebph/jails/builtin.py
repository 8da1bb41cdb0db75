"""The filters that come with ebpH, for sshd, web servers and mail servers.

A client chooses its user name and its request, so each pattern takes the address from where that
text cannot reach: before it, or after it with the rest of the line fixed.
"""

from ebph.jails.definitions import Filter

_AT_THE_START = ("{^LN-BEG}",)
_CLIENT = r"<ADDR>(?:%\S+)? port \d+"


def _syslog(program: str) -> str:
    return (
        rf"^\s*(?:\S+ )?(?:{program})(?:\[\d+\])?: (?:\[ID \d+ \S+\] )?<F-CONTENT>.+</F-CONTENT>$"
    )


_SSHD = [
    rf"^Failed password for .* from {_CLIENT}(?: ssh2)?$",
    rf"^Invalid user .* from {_CLIENT}$",
    r"^Invalid user .* from <ADDR>$",
    r"^error: PAM: (?:Authentication failure|User not known to .*) for .* from <HOST>$",
    r"^User \S+ from <HOST> not allowed because ",
    rf"^ROOT LOGIN REFUSED FROM {_CLIENT}$",
    rf"^error: maximum authentication attempts exceeded for .* from {_CLIENT} ssh2 \[preauth\]$",
]
_SSHD_PROBES = [
    rf"^(?:Connection (?:closed|reset) by|Disconnected from) (?:authenticating user \S+ )?{_CLIENT}"
    r" \[preauth\]$",
    rf"^(?:Unable to negotiate with|banner exchange: Connection from) {_CLIENT}: ",
    rf"^(?:Did not receive identification string from|Timeout before authentication for) {_CLIENT}",
    r"^Timeout before authentication for connection from <ADDR> to ",
]
_NGINX = r"^(?:\s*\S+ \S+: \S+ \S+)?\s*\[error\] \d+#\d+: \*\d+ "
# A Basic user name cannot hold a colon, so it cannot hold a `client:` either.
_NGINX_USER = r'user "[^:]*"(?:: password mismatch| was not found in "[^"]*")'
_APACHE = r"^(?:\[\] )?\[(?:\w*:)?error\] (?:\[pid [^\]]*\] )?\[(?:client|remote) "
_APACHE_REASONS = (
    r"(?:AH\d+: )?(?:Digest: )?user .*"
    r"(?:: authentication failure for |: password mismatch| not found)"
)
_DOVECOT = (
    r"(?:imap|pop3|submission|managesieve)-login: (?:Info: )?(?:Disconnected|Aborted|Login aborted)"
)


def _sshd(patterns: list[str]) -> Filter:
    commands = ("_COMM=sshd", "_COMM=sshd-session", "_COMM=sshd-auth")
    prefix = _syslog("sshd(?:-session|-auth)?")
    return Filter(tuple(patterns), (), prefix, _AT_THE_START, 1, (*commands, "_UID=0"))


FILTERS = {
    "sshd": _sshd(_SSHD),
    "nginx-http-auth": Filter(
        (rf"{_NGINX}{_NGINX_USER}, client: <ADDR>, server: ",), dates=_AT_THE_START
    ),
    "apache-auth": Filter(
        (rf"{_APACHE}<ADDR>:\d+\] {_APACHE_REASONS}", rf"{_APACHE}<IP4>\] {_APACHE_REASONS}"),
        dates=_AT_THE_START,
    ),
    "postfix": Filter(
        (
            r"^warning: [^\s\[]+\[<ADDR>\](?::\d+)?: SASL [\w-]+ authentication failed"
            r"(?!: (?:Connection lost to|Invalid authentication mechanism))",
            r"^NOQUEUE: reject: RCPT from [^\s\[]+\[<ADDR>\](?::\d+)?: \d+ [45]\.7\.1 .*"
            "Relay access denied;",
        ),
        prefix=_syslog(r"postfix[\w-]*(?:/[\w-]+)*/smtpd"),
        dates=_AT_THE_START,
        journal_match=("_COMM=smtpd",),
    ),
    "dovecot": Filter(
        (
            rf"^\s*(?:(?:\S+ )?dovecot(?:\[\d+\])?: )?{_DOVECOT}[^<]*"
            r"\(auth failed, \d+ attempts?[^<]*: user=<.*>, (?:method=\S+, )?"
            r"rip=<ADDR>, lip=[^<]*(?:<[\w+/]*>)?$",
        ),
        dates=_AT_THE_START,
        journal_match=("_SYSTEMD_UNIT=dovecot.service",),
    ),
    "recidive": Filter((r"^\s*\S+ \[\d+\]: NOTICE \[\S+\] Ban <ADDR>$",), dates=_AT_THE_START),
}
MODES = {("sshd", "aggressive"): _sshd(_SSHD + _SSHD_PROBES)}
