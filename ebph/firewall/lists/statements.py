"""Entries in the configuration of firewalls, web servers and routers."""

import ipaddress
import re
from collections.abc import Callable
from functools import cached_property

from ebph._addresses import Span, parse_span
from ebph.firewall.lists.continuations import Continuations
from ebph.firewall.lists.sets import verdicts_of_sets
from ebph.firewall.lists.verdicts import Listed, Verdict, verdict_of_name, verdict_of_word

_DEEPEST = 4
_ONE = r"!?[\da-fA-F\[:][\da-fA-F.:/\[\]-]*+"
_SOME = rf"(?P<addresses>{_ONE}(?:[ ,]+{_ONE})*?)"
_IN_BRACES = rf"(?:\{{ ?)?{_SOME}(?:,? ?\}})?"
_SOURCE = rf"(?:-s|--source|--src|-m iprange --src-range) {_SOME}"
_TARGET = r"-j (?P<verdict>\w+)(?: --reject-with \S+)?"
_IPTABLES = (
    r"(?:\[\d+:\d+\] )?(?:\S*ip6?tables )?(?:-w )?(?:-t \w+ )?-[AI] \S+(?: \d+)?(?: -p all)?"
)
_COUNTERS = r"(?: (?:timeout|expires|packets|bytes) \w+| counter| log| -exist)*"
_STATEMENTS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?:ipset )?(?:-\S+ )*(?:add|-A) (?P<set>\S+) (?P<addresses>{_ONE}){_COUNTERS}"
        rf"(?: (?P<verdict>nomatch))?{_COUNTERS}",
        rf"{_IPTABLES} {_SOURCE} {_TARGET}",
        rf"{_IPTABLES} {_TARGET} {_SOURCE}",
        rf"(?:nft )?(?:(?:add|insert) rule (?:\S+ ){{2,3}})?ip6? saddr {_IN_BRACES}"
        rf"{_COUNTERS} (?P<verdict>drop|accept|return|reject)(?: with .*)?",
        rf"(?:access-list \S+ |\d+ )?(?P<verdict>deny|permit) (?:ip(?:v6)? )?(?:host )?"
        rf"(?P<addresses>{_ONE})(?: (?P<wildcard>0\.[\d.]+))?(?: any)?(?: log)?",  # Cisco
        # nginx, Apache 2.2, ufw, pf, and lists with a verdict in the first column.
        rf"(?:ufw (?:insert \d+ |prepend )?)?(?P<verdict>[a-z_]+)[:,]?(?: drop)?(?: in)?(?: quick)?"
        rf"(?P<from> from)?[ ,:]{_IN_BRACES}(?: to any)?",
        rf"(?:\[ ?\d+\] )?Anywhere(?: \(v6\))? (?P<verdict>[a-z]+)(?: IN)? {_SOME}",  # ufw status
        rf"(?:\d+\w? )*(?P<verdict>[a-z]+) (?:all|0) (?:-- )?(?:\* \* )?(?P<addresses>{_ONE})"
        r" (?:0\.0\.0\.0/0|::/0|anywhere)(?: reject-with \S+)?",  # iptables -L
        rf"Require (?P<is_not>not )?(?P<require>ip) {_SOME}",
        rf"(?:ALL|\w+d) ?: ?{_SOME}(?: EXCEPT (?P<exceptions>[^:]+?))?(?: : ?(?P<verdict>\w+))?",
        rf"(?:ip (?:-6 )?)?route (?:add |replace )?(?P<verdict>[a-z]+) {_SOME}",
        rf"route {_SOME} (?P<verdict>\w+)",  # BIRD
        r"(?::do \{ ?)?(?:/ip\S* firewall address-list )?add(?=.* address=(?P<addresses>\S+))"
        r"(?=.* list=(?P<set>\S+))(?: (?!disabled=yes)\S+=\S*)+(?: \} on-error=\S*)?",  # RouterOS
        rf"rule (?:family=\S+ )?source address=\"?{_SOME}\"? (?P<verdict>\w+)",  # firewalld
        r"<entry>(?P<addresses>[^<]*)</entry>",
        r"ExitAddress (?P<addresses>\S+) .*",  # Tor
        r"[^:]*:(?P<addresses>[\d.]+-[\d.]+)",  # PeerGuardian
        rf"- [\"']?(?P<addresses>{_ONE})[\"']?",  # YAML
        rf"(?=!){_SOME}",
    )
]
_ELEMENTS = re.compile(
    r"(?:(?:nft )?add element (?:\S+ )?\S+ (?P<set>\S+)|define (?P<defined>\S+) ?=|elements ?="
    r"|table <(?P<table>\S+)>[a-z ]*)? ?['\\]?\{(?P<rest>.*)"
)
# A setting or an ACL is read only if its name says what becomes of its addresses.
_SETTING = re.compile(
    r"""(?:export |acl )?"?(?P<name>[\w.$-]+)"?(?: ?= ?|: (?=\[)| ?(?=\{))"""
    r"""(?P<opening>[\[({"']?)(?P<rest>.*)"""
)
_CLOSINGS = {"{": "}", "[": "]", "(": ")", '"': '"', "'": "'", "": "\n"}
_HEADING = re.compile(
    r"(?:set|map|geo|Name:) (?:\S+ )*?(\S+?)(?: ?\{)?|\[([a-zA-Z][\w .-]*)\]|([\w-]+(?: \w+)?):"
    r"|<?((?i:white|allow|black|block|deny)[ _-]?(?i:list)\w*)>?"
)
_BLOCK = re.compile(r"((?:set|map|geo|chain|table|location|server)\b[^{<]*\{) ?(.+)")
# What these formats hold besides addresses.
_OTHER = re.compile(
    r"""(?:ipset\ |nft\ |\S*ip6?tables\ )?(?:create|flush|destroy|swap|add|-[AIFNPXt])\ .*
    | (?:table|chain|type|typeof|flags|size|timeout|policy|gc-interval|ip6?|tcp|udp|ct|meta|iif\w*
      | jump|default|ranges|order|satisfy|location|server
      | target\ prot|pkts|Status|To\ Action|ExitNode|Published|LastStatus)\b.*
    | (?:deny|allow)(?:\ from)?\ all | (?:deny|permit)\ ip\ any\ any | require\ all\ \w+
    | (?:Type|Revision|Header|Size\ in\ memory|References|Number\ of\ entries):.*
    | \*\w+ | :\S+\ \S+\ \[\d+:\d+\] | COMMIT | auto-merge | counter | [{}]*
    | /ip\S*\ firewall.* | --- | </?(?:ipset|option|short|description|\?xml).*
    | </?(?:Require\w+|Limit\w*|Directory|Location|Files|IfModule).*""",
    re.VERBOSE | re.IGNORECASE,
)
_HAS_ADDRESS = re.compile(r"\d\.\d+\.\d|[0-9a-fA-F]::|::[0-9a-fA-F]|(?:[0-9a-fA-F]{1,4}:){7}")
_QUOTED_COMMENT = re.compile(
    r"""(?: -m comment)? (?:--)?comment[ =]("(?:[^"\\]|\\.){0,999}"|'[^']{0,999}'|\S+)"""
)
_PARTIAL = re.compile(r"\d{1,3}(?:\.\d{1,3}){0,2}\.?")


def _span(text: str, may_be_partial: bool) -> Span:
    """Apache and hosts.deny write 10.1.0.0/16 as `10.1` and `10.1.`."""
    if may_be_partial and _PARTIAL.fullmatch(text):
        octets = text.rstrip(".").split(".")
        text = f"{'.'.join([*octets, '0', '0', '0'][:4])}/{8 * len(octets)}"
    return parse_span(re.sub(r"^\[(.*)\](/\d+)$", r"\1\2", text))


class StatementReader:
    """Reads statements, and remembers the set or section that they stand in."""

    def __init__(self, whole_text: Callable[[], str]) -> None:
        self.verdict: Verdict = None
        self._continuations = Continuations()
        self._closing = ""  # What ends the elements that are being read.
        self._indent = self._indent_of_setting = 0
        self._keys: list[tuple[int, Verdict]] = []
        self._whole_text = whole_text
        self._is_negated = False

    @property
    def is_open(self) -> bool:
        """Returns whether the next line goes on with a statement."""
        return bool(self._closing) or self._continuations.is_waiting

    @property
    def is_cut_short(self) -> bool:
        return self.is_open and self._closing != "\n"

    def start_line(self, indent: int) -> None:
        """A setting without brackets goes on for as long as its lines are indented."""
        self._indent = indent
        if self._closing == "\n" and indent <= self._indent_of_setting:
            self._closing, self.verdict = "", None

    @cached_property
    def _verdicts_of_sets(self) -> dict[str, Verdict]:
        return verdicts_of_sets(self._whole_text())

    def _verdict_of_set(self, name: str) -> Verdict:
        return self._verdicts_of_sets.get(name.strip('"')) or verdict_of_name(name)

    def read(self, line: str) -> list[Listed]:
        """Raises ValueError for a line that it does not understand."""
        line = line if self._closing else self._continuations.whole(line)
        comment = _QUOTED_COMMENT.search(line)
        note = comment[1].strip("\"'") if comment else ""
        code = re.split("#| //", _QUOTED_COMMENT.sub("", line))[0].removeprefix("sudo ")
        entries: list[Listed] = []
        for text in (" ".join(each.split()) for each in code.split(";")):
            # After an entry, a semicolon may as well start a comment.
            if not entries or _HAS_ADDRESS.search(text) or text == "}":
                entries += self._statement(text)
        return [each._replace(note=note) for each in entries]

    def _statement(self, text: str) -> list[Listed]:
        if self._closing:
            return self._elements(text)
        for _ in range(_DEEPEST):
            if "{" in text and (block := _BLOCK.fullmatch(text)):
                self._note_context(block[1])
                text = block[2]
        text = re.sub(r"(?<=\d): (?=allow$|deny$)", " : ", text) if ": " in text else text
        if text != "{" and (opening := _ELEMENTS.fullmatch(text)):
            if name := opening["set"] or opening["defined"] or opening["table"]:
                self.verdict = self._verdict_of_set(name)
            self._closing = "}"
            return self._elements(opening["rest"])
        if (setting := _SETTING.fullmatch(text)) and (verdict := verdict_of_name(setting["name"])):
            self.verdict, self._closing = verdict, _CLOSINGS[setting["opening"]]
            self._indent_of_setting = self._indent
            return self._elements(setting["rest"])
        if not _HAS_ADDRESS.search(text) and self._note_context(text):
            return []
        for form in _STATEMENTS:
            if (found := form.fullmatch(text)) and (entries := self._entries(found.groupdict())):
                return entries
        if _is_rule(text.split()):
            raise ValueError("this rule depends on more than its source address, so it is left out")
        raise ValueError(f"{text[:60]!r} is not an address, a prefix or a range")

    def _note_context(self, text: str) -> bool:
        """Returns whether the line is one of those that hold no entry."""
        if text.lower() in ("<requirenone>", "</requirenone>"):
            self._is_negated = "/" not in text
        elif (heading := _HEADING.fullmatch(text)) and text != "Members:":
            self.verdict = self._verdict_of_set("".join(filter(None, heading.groups())))
            if heading[3]:  # In YAML, a key is under those that are less indented.
                self._keys = [each for each in self._keys if each[0] < self._indent][-_DEEPEST:]
                self.verdict = self.verdict or (self._keys[-1][1] if self._keys else None)
                self._keys.append((self._indent, self.verdict))
        elif text.endswith("}"):
            self.verdict = None
        return bool(_HEADING.fullmatch(text) or _OTHER.fullmatch(text))

    def _entries(self, parts: dict[str, str | None]) -> list[Listed]:
        verdict = verdict_of_word(word := parts.get("verdict") or "")
        if word and not verdict:
            return []
        if parts.get("require"):
            verdict = "block" if bool(parts["is_not"]) != self._is_negated else "allow"
        elif not verdict:
            verdict = self._verdict_of_set(name) if (name := parts.get("set")) else self.verdict
        addresses = re.sub(r" (?=255\.[\d.]+(?: |$))", "/", parts["addresses"] or "")
        if wildcard := parts.get("wildcard"):
            addresses += f"/{ipaddress.IPv4Address(~int(ipaddress.IPv4Address(wildcard)) % 2**32)}"
        items = [*re.split("[ ,]+", addresses), *(f"!{e}" for e in _words(parts.get("exceptions")))]
        is_apache = bool(parts.get("require")) or "exceptions" in parts or parts.get("from")
        return [_item(each, verdict, bool(is_apache)) for each in items]

    def _elements(self, text: str) -> list[Listed]:
        """Reads what stands between the brackets of a set or a setting."""
        inside, closing, _ = text.partition(self._closing)
        around, entries = self.verdict, []
        if closing:
            self._closing, self.verdict = "", None
        for words in map(str.split, inside.replace("\\", "").split(",")):
            stated = verdict_of_word(words[-1]) if ":" in words else None
            if "." in words or (not stated and _is_rule(words)):
                raise ValueError("this element is more than an address, so it is left out")
            addresses = filter(_HAS_ADDRESS.search, words)
            entries += [_item(each, stated or around) for each in addresses]
        return entries


def _is_rule(words: list[str]) -> bool:
    return any(map(verdict_of_word, words)) and any(map(_HAS_ADDRESS.search, words))


def _words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _item(text: str, verdict: Verdict, may_be_partial: bool = False) -> Listed:
    span = _span(text.removeprefix("!").strip("\"'"), may_be_partial)
    return Listed(span, "exception" if text.startswith("!") else verdict)
