"""Values as fail2ban's files write them. Nothing is evaluated as Python."""

import ipaddress
import math
import re
import socket

from ebph._times import FOREVER, SECOND
from ebph.bans.keys import MAPPED, Range

_DAY = 86400
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": _DAY, "weeks": 7 * _DAY}
_UNITS |= {"months": 2629800, "years": 31557600}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PROTOCOLS = {"tcp": 6, "udp": 17, "sctp": 132, "icmp": 1}
# For hosts without /etc/services.
_SERVICES = """
    ftp-data=20 ftp=21 ssh=22 telnet=23 smtp=25 domain=53 http=80 pop3=110 imap=143 imap3=220
    ldap=389 https=443 smtps=465 submissions=465 submission=587 ldaps=636 ftps-data=989 ftps=990
    imaps=993 pop3s=995 sieve=4190
"""
_PORTS = {name: int(port) for name, port in (each.split("=") for each in _SERVICES.split())}


def switch(text: str) -> bool:
    return text.lower() in ("1", "on", "true", "yes")


def _bare(text: str) -> str:
    """Strips a comment and brackets, which fail2ban allows as it evaluates values as Python."""
    text = text.partition("#")[0].strip()
    return text[1:-1].strip() if text[:1] + text[-1:] == "()" else text


def number(text: str) -> float:
    text = _bare(text)
    if not re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text!r} is not a number")
    return float(text)


def duration(text: str) -> int:
    """Parses a duration, also a sum or product such as `1d 12h` and `60*60`.

    A negative one is for ever.
    """
    text = _bare(text)
    if re.fullmatch(rf"-\s*{_NUMBER}\s*[a-z]*", text):
        return FOREVER
    factor = rf"({_NUMBER})\s*([a-z]*)"
    compact = re.sub(r"\s*\*\s*", "*", text.lower())
    terms = re.findall(rf"{_NUMBER}\s*[a-z]*(?:\*{_NUMBER}\s*[a-z]*)*", compact)
    if not terms or re.sub(r"[\s+]", "", compact) != re.sub(r"\s", "", "".join(terms)):
        raise ValueError(f"{text!r} is not a duration")
    seconds = sum(
        math.prod(float(amount) * _unit(unit) for amount, unit in re.findall(factor, term))
        for term in terms
    )
    return int(min(seconds * SECOND, FOREVER))


def _unit(name: str) -> int:
    found = next((size for unit, size in _UNITS.items() if unit.startswith(name)), None)
    if found is None and name.endswith("s"):  # mins, secs
        return _unit(name[:-1])
    if found is None:
        raise ValueError(f"{name!r} is not a unit of time")
    return found


def protocols(text: str) -> tuple[int, ...]:
    names = re.split(r"[\s,]+", text.lower().strip())
    if unknown := set(names) - {"all", *_PROTOCOLS}:
        raise ValueError(f"{unknown.pop()!r} is none of all, {', '.join(_PROTOCOLS)}")
    return () if "all" in names else tuple(_PROTOCOLS[name] for name in names)


def _port(text: str) -> int:
    if re.fullmatch("[0-9]{1,5}", text) and int(text) < 65536:
        return int(text)
    try:
        return _PORTS.get(text) or socket.getservbyname(text)
    except (OSError, ValueError):
        raise ValueError(f"{text!r} is not a port or a service's name") from None


def ports(text: str) -> tuple[Range, ...]:
    """Parses a list of ports, ranges and services. An empty result stands for all ports."""
    ranges = []
    for item in re.split(r"[\s,]+", text.lower().strip(" ,\"'")):
        ends = re.fullmatch("([0-9]+)[:-]([0-9]+)", item)
        named = ("0", "65535") if item in ("all", "any", "anyport") else (item, item)
        first, last = map(_port, ends.groups() if ends else named)
        if first > last:
            raise ValueError(f"{item!r} runs backwards")
        ranges.append((first, last))
    return () if any(first <= 1 and last == 65535 for first, last in ranges) else tuple(ranges)


def addresses(text: str) -> list[Range]:
    """Returns the ranges of an address, a prefix, or a host name, which is looked up now."""
    try:
        networks = [ipaddress.ip_network(text, strict=False)]
    except ValueError:
        try:
            if not re.fullmatch(r"[\w.-]*[a-zA-Z][\w.-]*", text):
                raise ValueError from None
            found = {str(each[4][0]).partition("%")[0] for each in socket.getaddrinfo(text, None)}
        except (OSError, ValueError):
            raise ValueError(f"{text!r} is no address, prefix or name that resolves") from None
        networks = list(map(ipaddress.ip_network, sorted(found)))
    return [
        (int(net[0]) + MAPPED * (net.version == 4), int(net[-1]) + MAPPED * (net.version == 4))
        for net in networks
    ]
