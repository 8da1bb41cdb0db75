"""A service's footprint as lines of text, for ebph-admin footprint and ebph-top."""

from collections.abc import Iterator

from ebph.footprints.results import KnownAccess, ServiceFootprint

from .wording import counted, length_of_time, local_time, section

_TITLES = {
    "exec": "Runs",
    "read": "Reads",
    "write": "Writes",
    "connect": "Connects to",
    "listen": "Listens on",
    "privilege": "Uses the privileges",
}
_NOT_JUDGED = {
    "program": "programs",
    "port": "ports",
    "privilege": "privileges",
    "secret": "sensitive targets",
    "persistence": "places that give persistence",
    "code": "writes among code",
    "far_read": "reads in new places",
    "refused": "refused accesses",
    "own_file": "programs that it writes itself",
    "socket_shell": "shells on sockets",
}
_MOST_HIGH = 10


def lines(service: ServiceFootprint) -> list[str]:
    running = f"{len(service.pids)} running" if service.pids else "not running"
    page = [f"{service.name} ({service.kind}, {running}): {service.status}", *_standing(service)]
    for action, title in _TITLES.items():
        count = service.counts.get(action, 0)
        body = [_entry(each) for each in service.known if each.action == action]
        page += section(
            f"{title} ({counted(count, 'time')})" if count and body else title, body or ["nothing"]
        )
    high = [f"{each['action']} {each['target']}" for each in reversed(service.never_learned)]
    page += section("Was high, and is not learned unless you accept it", high, _MOST_HIGH)
    page += section("Profiles", [f"{p.key} {p.status:9} {p.exe}" for p in service.programs])
    latest = [
        f"{e['id']} {local_time(e['time'])} {e.get('severity')} {e.get('action')} {e.get('target')}"
        for e in reversed(service.latest)
    ]
    return [*page, *section("Latest events; explain and accept take these ids", latest)]


def _standing(service: ServiceFootprint) -> Iterator[str]:
    yield f"It was first seen at {local_time(service.since)}."
    if service.normal_time:
        yield f"Since {local_time(service.normal_time)}, whatever is not listed here is reported."
    elif service.seconds_left is not None:
        left = length_of_time(service.seconds_left)
        yield f"It learns for {left} more of activity; idle time does not count."
    if service.status == "probation":
        yield "After an upgrade or trust, only a sensitive target is high until then."
    if service.not_judged:
        kinds = ", ".join(_NOT_JUDGED.get(each, each) for each in service.not_judged)
        yield f"It keeps showing new ones of these, so they are low for now: {kinds}."
    if service.lost:
        yield f"{service.lost:,} of its new accesses came too fast to be reported."


def _entry(known: KnownAccess) -> str:
    notes = [
        *["sensitive"] * known.sensitive,
        *["never for a client"] * known.only_at_start,
        *["also refused"] * known.refused,
        *([f"accepted from {known.accepted}"] if known.accepted else []),
    ]
    return known.target + (f"  ({', '.join(notes)})" if notes else "")
