"""Compiling rules into the bit vectors that bpf/firewall/rules.c intersects."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, repeat

from ebph._addresses import BITS, Span
from ebph.firewall.rules import ICMP, ICMPV6, Rule
from ebph.firewall.trie import append_trie, require_room
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import Image

Ranges = Iterable[tuple[int, int]]
_ACTIONS = {"pass": const.ACTION_PASS, "drop": const.ACTION_DROP, "limit": const.ACTION_LIMIT}
_AS_DIGITS = bytes.maketrans(b"\0\1", b"01")
_LONGEST_TOLERANCE = 1 << 62


def append_rules(image: Image, rules: Sequence[Rule]) -> None:
    if not rules:
        return
    image.rules = len(rules)
    image.parameters[const.RULES_DROP] = any(rule.action != "pass" for rule in rules)
    image.parameters[const.RULE_ACTIONS] = len(image.words)
    for rule in rules:
        interval = rule.rate.interval if rule.rate else 0
        burst = rule.burst or (rule.rate.packets if rule.rate else 1)
        tolerance = min(interval * (burst - 1), _LONGEST_TOLERANCE)
        image.words.extend((_ACTIONS[rule.action], interval, tolerance))

    vectors = Vectors(image, len(rules))
    vectors.by_address(const.FIELD_SOURCE, const.SOURCE_ROOT, [rule.src for rule in rules])
    vectors.by_address(const.FIELD_DESTINATION, const.DESTINATION_ROOT, [r.dst for r in rules])
    vectors.by_value(const.FIELD_PROTOCOL, 255, [[(n, n) for n in rule.proto] for rule in rules])
    vectors.by_value(const.FIELD_SOURCE_PORT, const.NO_PORT, [rule.sport for rule in rules])
    vectors.by_value(const.FIELD_DESTINATION_PORT, const.NO_PORT, [rule.dport for rule in rules])
    vectors.by_value(const.FIELD_FLAGS, const.ICMPV6_TYPES + 255, _flag_ranges(rules))
    vectors.by_interface([rule.interface for rule in rules])


def _flag_ranges(rules: Sequence[Rule]) -> list[Sequence[tuple[int, int]]]:
    @cache
    def ranges(flags: tuple[str, ...], no_flags: tuple[str, ...]) -> list[tuple[int, int]]:
        accepts = Rule("pass", flags=flags, no_flags=no_flags).accepts_flags
        runs = (list(run) for accepted, run in groupby(range(256), accepts) if accepted)
        return [(run[0], run[-1]) for run in runs] if flags or no_flags else []

    def icmp_ranges(rule: Rule) -> list[tuple[int, int]]:
        starts = {ICMP: const.ICMP_TYPES, ICMPV6: const.ICMPV6_TYPES}
        return [(at + n, at + n) for proto, at in starts.items() for n in rule.icmp_numbers(proto)]

    return [ranges(rule.flags, rule.no_flags) or icmp_ranges(rule) for rule in rules]


def _wildcards(fields: Sequence[Sequence[object]]) -> int:
    return int("".join("0" if field else "1" for field in reversed(fields)), 2)


def _sweep(
    wildcards: int, fields: Iterable[Ranges], highest: int
) -> Iterator[tuple[int, int, int]]:
    """Cuts the values from 0 to `highest` into ranges, each with the rules that accept it."""
    toggles: dict[int, list[int]] = defaultdict(list)
    for rule, ranges in enumerate(fields):
        reached = -1
        for first, last in sorted(ranges):
            if last > reached:  # a rule's own ranges may overlap
                toggles[max(first, reached + 1)].append(rule)
                toggles[last + 1].append(rule)
                reached = last
    start, accepting = 0, wildcards
    for edge in sorted({*toggles, highest + 1}):
        if edge > start:
            yield start, edge - 1, accepting
        start = edge
        for rule in toggles[edge]:
            accepting ^= 1 << rule


class Fields:
    """Builds the tables that lead from a field's value to the rules that accept it.

    `tables` is the first of their parameters.
    """

    def __init__(self, image: Image, tables: int) -> None:
        self._image = image
        self._tables = tables

    def place(self, accepting: int) -> int:
        """Returns the word that stands for this set of rules."""
        return accepting

    def by_value(
        self, field: int, highest: int, ranges: Sequence[Sequence[tuple[int, int]]]
    ) -> None:
        if not any(ranges):
            return
        offsets = array("Q")
        for first, last, accepting in _sweep(_wildcards(ranges), ranges, highest):
            offsets.extend(repeat(self.place(accepting), last - first + 1))
        require_room(self._image.words, len(offsets))
        self._image.parameters[self._tables + field] = len(self._image.words)
        self._image.words.extend(offsets)

    def by_address(self, field: int, roots: int, spans: Sequence[Sequence[Span]]) -> None:
        if not any(spans):
            return
        wildcards = _wildcards(spans)
        self._image.parameters[self._tables + field] = self.place(wildcards)
        for root, (version, bits) in enumerate(BITS.items(), roots):
            ranges = ([(s.first, s.last) for s in each if s.version == version] for each in spans)
            firsts, lasts, offsets = [], [], []
            for first, last, accepting in _sweep(wildcards, ranges, (1 << bits) - 1):
                if accepting != wildcards:
                    firsts.append(first)
                    lasts.append(last)
                    offsets.append(self.place(accepting))
            words = self._image.words
            self._image.parameters[root] = append_trie(words, version, firsts, lasts, offsets)


class Vectors(Fields):
    """Builds the field tables with bit vectors, for more rules than a word has bits."""

    def __init__(self, image: Image, rules: int) -> None:
        super().__init__(image, const.FIELD_TABLES)
        self._words = image.parameters[const.RULE_WORDS] = (rules + 63) // 64
        self._offsets: dict[bytes, int] = {}

    def place(self, accepting: int) -> int:
        packed = accepting.to_bytes(8 * self._words, "little")
        if packed not in self._offsets:
            table, vector = self._image.words, array("Q", packed)
            require_room(table, len(vector))
            summary = int(bytes(map(bool, vector)).translate(_AS_DIGITS)[::-1], 2)
            self._offsets[packed] = len(table)
            table.frombytes(summary.to_bytes((self._words + 63) // 64 * 8, "little") + packed)
        return self._offsets[packed]

    def by_interface(self, names: Sequence[Sequence[str]]) -> None:
        """Adds a vector for each interface that rules name, to be built into its own program."""
        if not any(names):
            return
        wildcards = _wildcards(names)
        accepting: dict[str, int] = defaultdict(lambda: wildcards)
        for rule, interfaces in enumerate(names):
            for name in interfaces:
                accepting[name] |= 1 << rule
        self._image.parameters[const.FIELD_TABLES + const.FIELD_INTERFACE] = self.place(wildcards)
        self._image.interface_vectors = {n: self.place(bits) for n, bits in accepting.items()}
