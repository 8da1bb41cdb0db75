"""Values as fail2ban's files write them."""

import contextlib
import ipaddress
import re
import socket

from ebph._times import FOREVER, SECOND
from ebph.bans.keys import MAPPED, Range
from ebph.jails.arithmetic import evaluate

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


def words(text: str) -> list[str]:
    """Splits a list at white space and commas, without its comments."""
    return re.sub(r"(?<![^\s,])[#;][^\r\n]*", "", text).replace(",", " ").split()


def _spelled_out(text: str) -> str:
    """Returns Python's form of `1d 12h`: units multiply, and terms that stand side by side add."""

    def replace(found: re.Match[str]) -> str:
        return f" {float(found[1])}" + (f"*{_unit(found[2])} " if found[2] else " ")

    terms = re.sub(rf"({_NUMBER})\s*([a-z]*)", replace, text.partition("#")[0].lower())
    return re.sub(r"(?<=[0-9)])\s+(?=[0-9(])", "+", terms)


def number(text: str) -> float:
    bare = text.partition("#")[0].strip()
    with contextlib.suppress(ValueError):
        if 0 <= (found := float(bare) if re.fullmatch(_NUMBER, bare) else evaluate(bare)) < 1e13:
            return found
    raise ValueError(f"{bare[:200]!r} is not a number")


def duration(text: str) -> int:
    """Parses a duration, also one such as `1d 12h`, `60*60` or `1y-6mo`.

    A negative one is for ever.
    """
    spelled = _spelled_out(text)
    try:
        seconds = evaluate(spelled)
    except ValueError:
        raise ValueError(f"{text[:200]!r} is not a duration") from None
    return FOREVER if seconds < 0 else int(min(seconds * SECOND, FOREVER))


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


def addresses(text: str, may_resolve: bool = True) -> list[Range]:
    """Returns the ranges of an address, a prefix, or a host name, which is looked up now."""
    try:
        networks = [ipaddress.ip_network(re.sub(r"^\[(.*)\]", r"\1", text), strict=False)]
    except ValueError:
        try:
            if not may_resolve or not re.fullmatch(r"(?=.*[a-zA-Z])[\w.-]{1,253}", text):
                raise ValueError from None
            found = {str(each[4][0]).partition("%")[0] for each in socket.getaddrinfo(text, None)}
        except (OSError, ValueError):
            raise ValueError(
                f"{text[:200]!r} is no address, prefix or name that resolves"
            ) from None
        networks = list(map(ipaddress.ip_network, sorted(found)))
    return [
        (int(net[0]) + MAPPED * (net.version == 4), int(net[-1]) + MAPPED * (net.version == 4))
        for net in networks
    ]
