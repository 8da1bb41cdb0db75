"""What syslog daemons, container runtimes and JSON loggers put around a message.

libebph/jails/forms.c takes a message out by these.
"""

from ebph.jails.dates import ISO_DATE, USUAL_DATE

_FACILITY = r"(?:auth|authpriv|cron|daemon|ftp|kern|local[0-7]|mail|syslog|user)\.[a-z]+"
_PRIORITY = r"(?:[0-9]+ )?<[0-9]{1,3}>"  # On TCP, the length of the frame comes first.
_RFC_5424 = (
    rf"(?:{_PRIORITY})?1 (?:-|{ISO_DATE}) (?P<_host>\S+) (?P<_program>\S+) (?:-|(?P<_pid>\S+)) \S+ "
    r'(?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*+")*+\])++) *'
)
_TWO_WORDS = rf"\S*[^\s:] (?:{_FACILITY} )?[^\s:]+"
_STARTS = (
    _RFC_5424,
    rf"(?:{_PRIORITY}|<{_FACILITY}>)(?:(?={USUAL_DATE}))?",
    rf"{ISO_DATE} (?:std(?:out|err) (?:F|(?P<_partial>P)) |(?=\{{|[0-9]{{4}}[/-]))",  # containers
    rf"[A-Z][a-z]{{2}} {ISO_DATE} (?:(?P<_zone>[A-Z]{{3,5}}|[+-][0-9]+) )?",  # journalctl, in full
    rf"(?:{ISO_DATE}|@(?P<_tai>[0-9a-f]{{16}})[0-9a-f]{{8}}) {_FACILITY}: ",  # socklog
    r"(?=[0-9-]{10}_)" + ISO_DATE + " ",  # svlogd
    rf"[0-9]{{4}} (?={USUAL_DATE})",
    # A record may follow a syslog header, but no other text, since a client may have written it.
    rf"(?=.*+(?<=\}}))(?P<_header>(?:{USUAL_DATE} {_TWO_WORDS}|\S+ [^\s:\[]+\[[0-9]+\]): )"
    r"(?:@cee: ?)?(?=\{)",
)
ENVELOPE = f"^(?:{'|'.join(_STARTS)})(?P<_rest>.*)"
STAMP = rf"^(?:(?P<_epoch>[0-9]{{10}})[0-9]{{0,9}}(?:\.[0-9]+)?$|\W?{USUAL_DATE})"

# By enum json_slot, the names that loggers give it.
JSON_NAMES = (
    "log MESSAGE",
    "msg message",
    "time ts timestamp @timestamp __REALTIME_TIMESTAMP time_iso8601 time_local StartUTC t.$date"
    " datetime date ISODATE DATE timereported asctime msec",
    "SYSLOG_IDENTIFIER _COMM PROGRAM program programname app-name appname syslogtag ident",
    "SYSLOG_PID _PID PID procid pid",
    "_HOSTNAME HOST hostname",
)
