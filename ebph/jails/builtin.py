"""The filters that come with ebpH, for sshd, web and mail servers, and Suricata.

A client chooses its user name and its request, so each pattern takes the address from where that
text cannot reach: before it, or after it with the rest of the line fixed.
"""

from collections.abc import Iterable

from ebph.jails.definitions import Filter

_AT_THE_START = ("{^LN-BEG}",)
_CLIENT = r"<ADDR>(?:%\S+)? port \d+"


_ANY_PROGRAM = r"[^\s:\[]+"
# A host never ends as a program's name does, or another program's message could pose as a header.
_HOST = r"(?:\S*[^\s:\]] )?"
_FACILITY = r"(?:<?[a-z0-9]+\.[a-z0-9]+>? )?"


def _header(program: str) -> str:
    """Returns a pattern for what is left of a syslog header without its date, or for none."""
    tag = rf"(?:/\S*/)?(?:{program})(?:\[\d+\])?(?: <\w+>)?:(?: +|(?<=\]:))|\[(?:{program})\] "
    start = rf"(?:\[ *[0-9.]*\] +)?(?:{_FACILITY}{_HOST}{_FACILITY}(?:{tag})(?:\[ID \d+ \S+\] )?)?"
    # journalctl indents the later lines of a message, whichever program it is from.
    return rf"^\s{{0,3}}{start}"


def _syslog(program: str) -> str:
    return rf"{_header(program)}<F-CONTENT>.+</F-CONTENT>$"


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
_NGINX = (
    rf"{_header(_ANY_PROGRAM)}(?:[0-9/]+ [0-9:]+ )?\[(?:error|warn|notice|info)\] \d+#\d+: \*\d+ "
)
# A Basic user name cannot hold a colon, so it cannot hold a `client:` either.
_NGINX_USER = r'user "[^:]*"(?:: password mismatch| was not found in "[^"]*")'
_APACHE = (
    rf"{_header(_ANY_PROGRAM)}(?:\[\w{{3}} \w{{3}} [0-9 :.]+\] )?"
    r"\[(?:\w*:)?error\] (?:\[pid [^\]]*\] )?\[(?:client|remote) "
)
_APACHE_REASONS = (
    r"(?:AH\d+: )?(?:Digest: )?user .*"
    r"(?:: authentication failure for |: password mismatch| not found)"
)
_DOVECOT = (
    r"(?:imap|pop3|submission|managesieve)-login: (?:Info: )?(?:Disconnected|Aborted|Login aborted)"
)
# No browser or crawler asks for these by itself, so a refusal counts too.
_SECRETS = (
    r"/(?:\.|%2e)(?:env|git|svn|hg|aws|ssh|docker|htpasswd|htaccess|npmrc|bash_history|ds_store)\b"
    r"|/(?:id_rsa|wp-config\.php|web\.config|sftp-config\.json|eval-stdin\.php)\b"
    r"|/etc/(?:passwd|shadow)\b|/(?:\.|%2e){2}(?:/|%2f)|/(?:backup|dump|database|db)\.(?:sql|zip|tar)"
)
# A site that runs one of these may well refuse its own users, so only its absence counts.
_APPLICATIONS = (
    r"/(?:wp-login|xmlrpc|phpinfo|adminer|shell|setup-config)\.php|/wlwmanifest\.xml"
    r"|/(?:wp-admin|administrator|pma)/?(?:index\.php)?(?![^\s?\"])"
    r"|/(?:phpmyadmin|cgi-bin/|actuator/|boaform/|hnap1|manager/html|_ignition/|solr/admin|owa/auth)"
)
_PROBES = ((_SECRETS, "40[0345]|410|444"), (_APPLICATIONS, "404|410|444"))
# As Caddy, Traefik and nginx name them.
_REQUEST_FIELDS = (
    "request.client_ip|request.remote_ip|request.remote_addr|ClientHost|remote_addr|remote_ip|client_ip",
    "request.uri|RequestPath|request_uri|request|uri",
    "status|DownstreamStatus",
)
# A user's name and a request may hold anything but a bare quote.
_REQUEST = rf'{_header(_ANY_PROGRAM)}(?:\S+ )?<ADDR> - [^"]*(?:"" \[[^"]*)?\] "[A-Z]+ '
_WEB_PROBES = Filter(
    tuple(
        rf'{_REQUEST}(?=[^\s?"]*?(?i:{paths}))(?:[^"\\]|\\.)*" (?:{statuses}) '
        for paths, statuses in _PROBES
    ),
    dates=(*_AT_THE_START, r'^[^"]*(?:"" )?\[({DATE})\] "'),
    fields=_REQUEST_FIELDS,
    field_failures=tuple(
        (r"<ADDR>(?::\d+)??", rf"[^?]*?(?i:{paths}).*", statuses) for paths, statuses in _PROBES
    ),
)


def _sshd(patterns: list[str]) -> Filter:
    commands = ("_COMM=sshd", "_COMM=sshd-session", "_COMM=sshd-auth")
    prefix = _syslog("sshd(?:-session|-auth)?")
    return Filter(tuple(patterns), (), prefix, _AT_THE_START, 1, (*commands, "_UID=0"))


# An alert on an answer has the server as its source. Older versions of Suricata give no direction.
_EVE_FIELDS = (
    *("event_type", "src_ip", "direction|event_type"),
    *(f"{each}|event_type" for each in ("alert.severity", "alert.category", "alert.action")),
    *("proto|event_type", "app_proto|event_type"),
)
# Serious, or from a rule with no classtype, which is the user's own, or from one that drops.
_WORTH_A_BAN = (("[12]", ".*", ".*"), (".*", "|alert", ".*"), (".*", ".*", "blocked"))


def _suricata(
    kinds: Iterable[tuple[str, ...]], transport: tuple[str, str] = (".*", ".*")
) -> Filter:
    failures = tuple(("alert", "<ADDR>", "to_server|alert", *each, *transport) for each in kinds)
    return Filter((), dates=_AT_THE_START, fields=_EVE_FIELDS, field_failures=failures)


FILTERS = {
    "sshd": _sshd(_SSHD),
    "nginx-http-auth": Filter(
        (rf"{_NGINX}{_NGINX_USER}, client: <ADDR>, server: ",), dates=_AT_THE_START
    ),
    "nginx-limit-req": Filter(
        (
            rf"{_NGINX}limiting (?:requests, excess: [0-9.]+|connections) "
            r'by zone "[^"]*", client: <ADDR>, server: ',
        ),
        dates=_AT_THE_START,
        journal_match=("_SYSTEMD_UNIT=nginx.service",),
    ),
    "web-probes": _WEB_PROBES,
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
            rf"{_header('dovecot')}{_DOVECOT}[^<]*"
            r"\(auth failed, \d+ attempts?[^<]*: user=<.*>, (?:method=\S+, )?"
            r"rip=<ADDR>, lip=[^<]*(?:<[\w+/]*>)?$",
        ),
        dates=_AT_THE_START,
        journal_match=("_SYSTEMD_UNIT=dovecot.service",),
    ),
    "suricata": _suricata(_WORTH_A_BAN),
    "recidive": Filter((r"^\s*\S+ \[\d+\]: NOTICE \[\S+\] Ban <ADDR>$",), dates=_AT_THE_START),
}
MODES = {
    ("sshd", "aggressive"): _sshd(_SSHD + _SSHD_PROBES),
    ("suricata", "aggressive"): _suricata([(".*",) * 3]),
    # Suricata names a TCP connection's protocol only after a handshake, which no forger completes.
    ("suricata", "established"): _suricata(_WORTH_A_BAN, ("TCP", "(?!alert).+")),
}
