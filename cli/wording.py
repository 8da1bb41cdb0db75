"""Times, amounts and peers, as the commands word them."""

from collections.abc import Iterator
from datetime import datetime

from ebph.events.types import LoggedEvent, Peer

_MOST_SUSPECTS = 4
_DOUBTS = {
    "several_connections": "the process had several clients",
    "unix_socket": "its client is behind a UNIX socket",
    "too_many_files": "the process has too many open files to search",
    "datagrams": "the process also takes datagrams",
    "other_threads": "another thread may have been serving this connection",
    "event_loop": "an event loop may still be at work for a client that has left",
    "other_work": "the process has had a signal or another client since this one last spoke",
    "idle": "the connection had been silent for over 10 s",
    "too_many_alerts": "the service raised too many alerts to follow each",
    "busy_proxy": "the proxy was serving other clients too",
    "unconfirmed": "the request had not been answered yet",
    "other_causes": "part of the burst was not made while serving it",
}


def length_of_time(seconds: float) -> str:
    whole = max(0, round(seconds))
    parts = (whole // 86400, whole // 3600 % 24, whole // 60 % 60, whole % 60)
    words = [f"{amount}{unit}" for amount, unit in zip(parts, "dhms", strict=True) if amount]
    return "".join(words[:2]) or "0s"


def parse_time(moment: str) -> datetime:
    try:
        return datetime.fromisoformat(moment).astimezone()
    except (ValueError, OverflowError):
        return datetime.fromtimestamp(0).astimezone()


def local_time(moment: str, format: str = "%Y-%m-%d %H:%M:%S") -> str:
    return parse_time(moment).strftime(format)


def time_until(moment: str) -> str:
    return (
        f"in {length_of_time((parse_time(moment) - datetime.now().astimezone()).total_seconds())}"
    )


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def peer(fields: Peer) -> str:
    if fields["doubt"] == "forgeable":
        return f"{fields['address']}, unless the packets were forged"
    where = f"{fields['address']} port {fields['port']}, connected to port {fields['local_port']}"
    via = f", through {fields['via']}" if fields.get("via") else ""
    if fields["certain"]:
        return where + via
    doubt = _DOUBTS.get(fields["doubt"] or "", fields["doubt"])
    text = f"uncertain, since {doubt}"
    if len(suspects := fields.get("suspects", [])) > bool(fields["address"]):
        more = f" and {len(suspects) - _MOST_SUSPECTS} more" * (len(suspects) > _MOST_SUSPECTS)
        return f"{text}; suspects {', '.join(suspects[:_MOST_SUSPECTS])}{more}{via}"
    return text + (f"; perhaps {where}{via}" if fields["address"] else "")


def marked_sequence(anomaly: LoggedEvent) -> str:
    unexpected = anomaly.get("unexpected", ())
    calls = (f"[{call}]" if n in unexpected else call for n, call in enumerate(anomaly["sequence"]))
    return " ".join(calls)


def section(title: str, body: list[str], limit: int = 1000) -> Iterator[str]:
    if body:
        yield from ("", title, *(f"  {line}" for line in body[:limit]))
    if body[limit:]:
        yield f"  and {len(body[limit:])} more; --json lists them all"
