"""Reading one rule. docs/signatures.md lists what is supported; anything else makes it Unusable."""

import re
from collections.abc import Callable
from typing import Any

from ebph.firewall.rules import ICMP, ICMPV6, SCTP, TCP, UDP
from ebph.kernel.loader.layout import const
from ebph.signatures import pcre, values
from ebph.signatures.model import ACTIONS, Content, Header, Ranges, Signature, Unusable
from ebph.signatures.modules import HIGHEST_SID, LONGEST_MESSAGE
from ebph.signatures.pcre import Pcre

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
_ONLY = {"gid": "1", "flow": "stateless"}
_STUB = re.compile(r"\b(engine shared|soid)\b")
_OPTION = re.compile(r'\s*+([\w.-]++)\s*+(?::\s*+((?:[^";\\]|\\.|"(?:[^"\\]|\\.)*+")*+))?(?:;|\Z)')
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
        header = draft.header(variables, *words[2:4], *words[5:])
    except ValueError as error:
        raise Unusable(str(error)) from None
    if "sid" not in draft.notes:
        raise Unusable("it has no sid", "sid")
    if action == "pass" and draft.pcres:
        raise Unusable("pcre: a worker sees a packet too late to pass it", "pcre")
    headers = tuple(dict.fromkeys([header, header.reversed()][: 1 + (words[4] == "<>")]))
    contents, pcres = tuple(draft.contents), tuple(draft.pcres)
    return Signature(
        action=action, headers=headers, origin=origin, contents=contents, pcres=pcres, **draft.notes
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
    if not re.fullmatch(r"[0-9]{1,10}", text) or not least <= int(text) <= most:
        raise ValueError(f"{text[:60]!r} is not a number from {least} to {most}")
    return int(text)


def _unquoted(value: str) -> tuple[bool, str]:
    """Returns whether a quoted value is negated, and its text with the escapes still in it."""
    if not (match := re.fullmatch(rf"(!?)\s*{_QUOTED}", value)):
        raise ValueError(f"{value[:60]!r} is not one text in quotes; a ; may be missing")
    return bool(match[1]), match[2]


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _content_bytes(text: str) -> bytes:
    def decode(piece: re.Match[bytes]) -> bytes:
        if piece[1] is not None and re.fullmatch(rb"(?: *[0-9a-fA-F]{2})+ *", piece[1]):
            return bytes.fromhex(piece[1].decode())
        if piece[2] and piece[2] in b'";:\\|':
            return piece[2]
        raise ValueError(
            f"{piece[0][:40]!r} is neither pairs of hex digits in |bars| nor an escape"
        )

    return re.sub(rb"\|([^|]*)\||\\(.)|\|", decode, _raw(text))


class _Draft:
    """A rule while it is parsed, to which each option adds."""

    def __init__(self, protocols: tuple[int, ...]) -> None:
        self.protocols = protocols
        self.notes: dict[str, Any] = {}
        self.contents: list[Content] = []
        self.pcres: list[Pcre] = []
        self._fields: dict[str, Ranges] = {}
        self._modified: set[str] = set()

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

    def add_content(self, value: str) -> None:
        is_negated, text = _unquoted(value)
        content = Content(_content_bytes(text), is_negated)
        if not 0 < len(content.text) <= const.EBPH_PAYLOAD:
            raise ValueError(f"it must have from 1 to {const.EBPH_PAYLOAD} bytes")
        if len(self.contents) == const.MAX_CONTENTS:
            raise ValueError(f"a rule may have {const.MAX_CONTENTS} at most")
        self.contents.append(content)
        self._modified.clear()

    def modify(self, name: str, value: Any) -> None:
        if not self.contents:
            raise ValueError("no content comes before it")
        if name in self._modified or (name == "nocase" and value):
            raise ValueError("it is given twice, or with a value that it does not take")
        self._modified.add(name)
        changes: dict[str, Any] = {name: True if name == "nocase" else value}
        content = self.contents[-1] = self.contents[-1]._replace(**changes)
        if content.depth is not None and content.depth < len(content.text):
            raise ValueError("it is less than the content's length")
        if content.offset + len(content.text) > const.EBPH_PAYLOAD:
            raise ValueError(f"only the first {const.EBPH_PAYLOAD} bytes are inspected")

    def add_pcre(self, value: str) -> None:
        is_negated, text = _unquoted(value)
        if not (match := re.fullmatch(r"/(.*)/(\w*)", text)):
            raise ValueError("it is not /PATTERN/FLAGS")
        self.pcres.append(Pcre(_raw(match[1]), match[2], is_negated))
        pcre.check(self.pcres[-1])

    def header(
        self, variables: values.Variables, src: str, sport: str, dst: str, dport: str
    ) -> Header:
        header = Header(
            proto=tuple((protocol, protocol) for protocol in self.protocols),
            src=variables.addresses(src),
            sport=variables.ports(sport),
            dst=variables.addresses(dst),
            dport=variables.ports(dport),
            flags=self._fields.get("flags", ()),
            ttl=self._fields.get("ttl", ()),
            size=self._sizes(),
        )
        if (header.sport or header.dport) and {ICMP, ICMPV6} & set(self.protocols):
            raise ValueError("ICMP has no ports; write any")
        return header

    def _sizes(self) -> Ranges:
        """Returns the sizes of payload that the rule accepts.

        An empty payload matches no content, even a negated one. And where a later fragment's bytes
        lie in the payload is not known, so only a plain content can match there.
        """
        is_plain = not self.pcres and "size" not in self._fields
        is_plain &= not any(each.is_negated or each.offset or each.depth for each in self.contents)
        if is_plain:
            return ((1, const.NO_SIZE),) if self.contents else ()
        if self.contents or self.pcres:
            self.restrict("size", ((1, _HIGHEST_SIZE),))
        return self._fields["size"]


def _message(value: str) -> str:
    text = re.sub(r"\\(.)", r"\1", _unquoted(value)[1])[:LONGEST_MESSAGE]
    return _raw(text).decode(errors="backslashreplace")


def _word(value: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", value, re.ASCII):
        raise ValueError(f"{value[:60]!r} is not one word; a ; may be missing")
    return value


_ICMP_STARTS = {ICMP: const.ICMP_TYPES, ICMPV6: const.ICMPV6_TYPES}
_READERS: dict[str, Callable[[_Draft, str], None]] = {
    "msg": lambda draft, value: draft.note("msg", _message(value)),
    "sid": lambda draft, value: draft.note("sid", _number(value, 1, HIGHEST_SID)),
    "rev": lambda draft, value: draft.note("rev", _number(value, 0, HIGHEST_SID)),
    "classtype": lambda draft, value: draft.note("classtype", _word(value)),
    "priority": lambda draft, value: draft.note("priority", _number(value, 0, HIGHEST_SID)),
    "content": _Draft.add_content,
    "nocase": lambda draft, value: draft.modify("nocase", value),
    "offset": lambda draft, value: draft.modify("offset", _number(value, 0, _HIGHEST_SIZE)),
    "depth": lambda draft, value: draft.modify("depth", _number(value, 1, _HIGHEST_SIZE)),
    "pcre": _Draft.add_pcre,
    "dsize": lambda draft, value: draft.restrict("size", values.comparison(value, _HIGHEST_SIZE)),
    "ttl": lambda draft, value: draft.restrict("ttl", values.comparison(value, 255)),
    "flags": lambda draft, value: draft.restrict_flags({TCP: 0}, values.tcp_flags(value)),
    "itype": lambda draft, value: draft.restrict_flags(_ICMP_STARTS, values.comparison(value, 255)),
}
_READERS["tcp.flags"] = _READERS["flags"]
