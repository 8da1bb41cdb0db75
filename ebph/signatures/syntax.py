"""Reading one rule. docs/signatures.md lists what is supported; anything else makes it Unusable."""

import re
from collections.abc import Callable
from typing import Any

from ebph.firewall.rules import ICMP, ICMPV6, SCTP, TCP, UDP
from ebph.kernel.loader.layout import const
from ebph.signatures import flows, pcre, values
from ebph.signatures.contents import Contents, content_bytes
from ebph.signatures.model import ACTIONS, Content, Header, Ranges, Signature, Unusable
from ebph.signatures.modules import HIGHEST_SID, LONGEST_MESSAGE
from ebph.signatures.pcre import Pcre
from ebph.signatures.thresholds import parse_threshold

NOT_A_RULE = "this is not a rule: ACTION PROTOCOL FROM PORT -> TO PORT (OPTIONS)"
_HIGHEST_SIZE = const.NO_SIZE - 1
_PROTOCOLS = {
    "ip": (), "tcp": (TCP,), "tcp-pkt": (TCP,), "udp": (UDP,), "sctp": (SCTP,),
    "icmp": (ICMP, ICMPV6), "icmpv4": (ICMP,), "icmpv6": (ICMPV6,),
}  # fmt: skip
_QUOTED = r'"((?:[^"\\]|\\.)*+)"'
# Notes for people, and hints to other engines, with the values that they take. Without its ; one
# would swallow the next option, and the rule would match too much.
_NOTE = r"(?!.*(\s[a-z_.]++\s*+:(?!//)|\snocase$))[^\"]*"
_WITHOUT_EFFECT = {
    "reference": _NOTE, "metadata": _NOTE, "rem": _QUOTED, "target": "src_ip|dest_ip",
    "fast_pattern": r"|only|[0-9]+ *, *[0-9]+", "fast_pattern_offset": "[0-9]+",
    "fast_pattern_length": "[0-9]+", "rawbytes": "", "prefilter": "",
}  # fmt: skip
# With another gid, or with this in its metadata, a rule is a stub for code that is elsewhere.
_ONLY = {"gid": "1"}
_STUB = re.compile(r"\b(engine shared|soid)\b")
_OPTION = re.compile(r'\s*+([\w.-]++)\s*+(?::\s*+((?:[^";\\]|\\.|"(?:[^"\\]|\\.)*+")*+))?(?:;|\Z)')
_IS_DATA_AT = re.compile(r"(!?) *([0-9]+)((?: *, *(?:relative|rawbytes))*)")
_SID = re.compile(r"[(;]\s*sid\s*:\s*([0-9]{1,10})\s*[;)]", re.IGNORECASE)


def sid_in(line: str) -> int | None:
    """Returns a line's sid, even if the rule cannot be read."""
    found = _SID.findall(line)
    return int(found[-1]) if found else None


def parse_rule(line: str, variables: values.Variables, origin: str) -> Signature:
    head, bracket, body = line.partition("(")
    words = re.sub(r"([\[,!]) | ([\],])", r"\1\2", " ".join(head.split())).split()
    if not bracket or not body.endswith(")") or len(words) < 2:
        raise Unusable(NOT_A_RULE)
    action, protocol = words[0].lower(), words[1].lower()
    options = _split_options(body[:-1])
    unknown = [action] * (action not in ACTIONS) + [protocol] * (protocol not in _PROTOCOLS)
    unknown += [name for name, value in options if not _is_supported(name, value)]
    if unknown := [word[:60] for word in dict.fromkeys(unknown)]:
        raise Unusable(f"ebpH does not support its {', '.join(unknown[:10])}", *unknown[:10])
    if len(words) != 7 or words[4] not in ("->", "<>"):
        raise Unusable("its header is not ACTION PROTOCOL FROM PORT -> TO PORT")

    draft = _Draft(_PROTOCOLS[protocol])
    for name, value in options:
        try:
            if name in _READERS:
                _READERS[name](draft, value)
            elif not re.fullmatch(_WITHOUT_EFFECT.get(name, ".*"), value):
                raise ValueError(f"{value[:60]!r} is not its value; a ; may be missing")
        except ValueError as error:
            raise Unusable(f"{name}: {error}", name) from None
    try:
        contents = draft.contents.finished()
        header = draft.header(variables, contents, *words[2:4], *words[5:])
        directions = [header, header.reversed()][: 1 + (words[4] == "<>")]
        headers = [
            h for each in directions for h in flows.on_ports_of(draft.services, each, variables)
        ]
    except ValueError as error:
        raise Unusable(str(error)) from None
    if "sid" not in draft.notes:
        raise Unusable("it has no sid", "sid")
    if action == "pass" and draft.pcres:
        raise Unusable("pcre: a worker sees a packet too late to pass it", "pcre")
    return Signature(
        action=action,
        headers=tuple(dict.fromkeys(headers)),
        origin=origin,
        contents=contents,
        pcres=tuple(draft.pcres),
        **draft.notes,
    )


def _is_supported(name: str, value: str) -> bool:
    if name == "metadata":
        return not _STUB.search(value)
    return name in _READERS or name in _WITHOUT_EFFECT or _ONLY.get(name) == value


def _split_options(body: str) -> list[tuple[str, str]]:
    options, at, body = [], 0, body.rstrip()
    while at < len(body):
        if not (match := _OPTION.match(body, at)):
            problem = f"cannot read {body[at:].lstrip()[:40]!r}; a ; or a quote may be missing"
            raise Unusable(problem)
        name, value, at = match[1].lower(), (match[2] or "").rstrip(), match.end()
        # Snort 3 writes a content's modifiers after it, with commas.
        joined = re.fullmatch(rf"(!?\s*{_QUOTED})\s*,(.*)", value) if name == "content" else None
        options.append((name, joined[1] if joined else value))
        for modifier in joined[3].split(",") if joined else ():
            word, _, argument = modifier.strip().partition(" ")
            options.append((word.lower(), argument.strip()))
    return options


def _number(text: str, least: int, most: int) -> int:
    if not re.fullmatch(r"-?[0-9]{1,10}", text) or not least <= int(text) <= most:
        raise ValueError(f"{text[:60]!r} is not a number from {least} to {most}")
    return int(text)


def _unquoted(value: str) -> tuple[bool, str]:
    """Returns whether a quoted value is negated, and its text with the escapes still in it."""
    if not (match := re.fullmatch(rf"(!?)\s*{_QUOTED}", value)):
        raise ValueError(f"{value[:60]!r} is not one text in quotes; a ; may be missing")
    return bool(match[1]), match[2]


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class _Draft:
    """A rule while it is parsed, to which each option adds."""

    def __init__(self, protocols: tuple[int, ...]) -> None:
        self.protocols = protocols
        self.notes: dict[str, Any] = {}
        self.contents = Contents()
        self.services: list[str] = []
        self.pcres: list[Pcre] = []
        self._fields: dict[str, Ranges] = {}

    def note(self, name: str, value: object) -> None:
        if name in self.notes:
            raise ValueError("it is given twice")
        self.notes[name] = value

    def restrict(self, field: str, ranges: Ranges) -> None:
        self._fields[field] = values.shared(self._fields.get(field, ranges), ranges, _HIGHEST_SIZE)
        if not self._fields[field]:
            raise ValueError("no packet can match")

    def restrict_flags(self, starts: dict[int, int], ranges: Ranges) -> None:
        """Narrows the rule to these TCP flags or ICMP types.

        `starts` has the protocols with this field, and where each one's values start.
        """
        self.protocols = tuple(p for p in starts if p in (self.protocols or starts))
        if not self.protocols:
            raise ValueError("this protocol has no such field")
        at = [starts[protocol] for protocol in self.protocols]
        self.restrict("flags", tuple((n + low, n + high) for n in at for low, high in ranges))

    def restrict_flow(self, value: str) -> None:
        if accepted := flows.parse_flow(value):
            self.restrict("flow", accepted)

    def add_content(self, value: str) -> None:
        is_negated, text = _unquoted(value)
        self.contents.add(content_bytes(_raw(text)), is_negated)

    def require_data(self, value: str) -> None:
        if not (match := _IS_DATA_AT.fullmatch(value)):
            raise ValueError(f"{value[:60]!r} is not a number such as 50 or !1,relative")
        is_negated, place = bool(match[1]), _number(match[2], 0, _HIGHEST_SIZE - 1)
        # Suricata counts from 1 after a content, and from 0 otherwise. Snort's 0 is its 1.
        size = max(1, place) if "relative" in match[3] else place + 1
        if not ("relative" in match[3] and self.contents.require_rest(size, is_negated)):
            self.restrict("size", ((1, size - 1) if is_negated else (size, _HIGHEST_SIZE),))

    def set_threshold(self, value: str, has_type: bool) -> None:
        if "threshold" in self.notes:
            raise ValueError("a rule may have only one threshold or detection_filter")
        self.notes["threshold"] = parse_threshold(value, has_type)

    def add_pcre(self, value: str) -> None:
        is_negated, text = _unquoted(value)
        if not (match := re.fullmatch(r"/(.*)/(\w*)", text)):
            raise ValueError("it is not /PATTERN/FLAGS")
        self.pcres.append(Pcre(_raw(match[1]), match[2], is_negated))
        pcre.check(self.pcres[-1])
        self.contents.note_pcre(is_negated)

    def header(
        self,
        variables: values.Variables,
        contents: tuple[Content, ...],
        src: str,
        sport: str,
        dst: str,
        dport: str,
    ) -> Header:
        header = Header(
            proto=tuple((protocol, protocol) for protocol in self.protocols),
            src=variables.addresses(src),
            sport=variables.ports(sport),
            dst=variables.addresses(dst),
            dport=variables.ports(dport),
            flags=self._fields.get("flags", ()),
            ttl=self._fields.get("ttl", ()),
            size=self._sizes(contents),
            flow=self._fields.get("flow", ()),
        )
        if (header.sport or header.dport) and {ICMP, ICMPV6} & set(self.protocols):
            raise ValueError("ICMP has no ports; write any")
        return header

    def _sizes(self, contents: tuple[Content, ...]) -> Ranges:
        """Returns the sizes of payload that the rule accepts.

        An empty payload matches no content, even a negated one. And where a later fragment's bytes
        lie in the payload is not known, so only a plain content can match there.
        """
        is_plain = not self.pcres and "size" not in self._fields
        is_plain &= all(each == Content(each.text, nocase=each.nocase) for each in contents)
        if is_plain:
            return ((1, const.NO_SIZE),) if contents else ()
        if contents or self.pcres:
            self.restrict("size", ((1, _HIGHEST_SIZE),))
        return self._fields["size"]


def _message(value: str) -> str:
    text = re.sub(r"\\(.)", r"\1", _unquoted(value)[1])[:LONGEST_MESSAGE]
    return _raw(text).decode(errors="backslashreplace")


def _word(value: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", value, re.ASCII):
        raise ValueError(f"{value[:60]!r} is not one word; a ; may be missing")
    return value


def _switch(name: str) -> Callable[[_Draft, str], None]:
    return lambda draft, value: draft.contents.switch_on(name, value)


def _placement(name: str, least: int) -> Callable[[_Draft, str], None]:
    return lambda draft, value: draft.contents.place(name, _number(value, least, _HIGHEST_SIZE))


_ICMP_STARTS = {ICMP: const.ICMP_TYPES, ICMPV6: const.ICMPV6_TYPES}
_READERS: dict[str, Callable[[_Draft, str], None]] = {
    "msg": lambda draft, value: draft.note("msg", _message(value)),
    "sid": lambda draft, value: draft.note("sid", _number(value, 1, HIGHEST_SID)),
    "rev": lambda draft, value: draft.note("rev", _number(value, 0, HIGHEST_SID)),
    "classtype": lambda draft, value: draft.note("classtype", _word(value)),
    "priority": lambda draft, value: draft.note("priority", _number(value, 0, HIGHEST_SID)),
    "content": _Draft.add_content,
    **{name: _switch(name) for name in ("nocase", "startswith", "endswith")},
    "offset": _placement("offset", 0),
    "depth": _placement("depth", 1),
    "distance": _placement("distance", -_HIGHEST_SIZE),
    "within": _placement("within", 1),
    "isdataat": _Draft.require_data,
    "pcre": _Draft.add_pcre,
    "flow": _Draft.restrict_flow,
    "service": lambda draft, value: draft.services.extend(flows.parse_services(value)),
    "threshold": lambda draft, value: draft.set_threshold(value, has_type=True),
    "detection_filter": lambda draft, value: draft.set_threshold(value, has_type=False),
    "dsize": lambda draft, value: draft.restrict("size", values.comparison(value, _HIGHEST_SIZE)),
    "ttl": lambda draft, value: draft.restrict("ttl", values.comparison(value, 255)),
    "flags": lambda draft, value: draft.restrict_flags({TCP: 0}, values.tcp_flags(value)),
    "itype": lambda draft, value: draft.restrict_flags(_ICMP_STARTS, values.comparison(value, 255)),
}
_READERS["tcp.flags"] = _READERS["flags"]
