"""Compiling rules into the bit vectors that bpf/firewall/rules.c intersects."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, repeat

from ebph._addresses import BITS, Span
from ebph._errors import BadInput
from ebph.firewall.rules import ICMP, ICMPV6, Rule
from ebph.firewall.trie import append_trie, require_room
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import Image

Ranges = Iterable[tuple[int, int]]
_ACTIONS = {"pass": const.ACTION_PASS, "drop": const.ACTION_DROP, "limit": const.ACTION_LIMIT}
_AS_DIGITS = bytes.maketrans(b"\0\1", b"01")
_LONGEST_TOLERANCE = 1 << 62
_MOST_PATHS = 1 << 18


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
        parts = const.NAMES_ROUTE * bool(rule.traffic or rule.out_interface)
        parts += const.NAMES_STATE * bool(rule.state)
        image.words.extend((_ACTIONS[rule.action], interval, tolerance, parts))

    vectors = Vectors(image, len(rules))
    vectors.by_address(const.FIELD_SOURCE, const.SOURCE_ROOT, [rule.src for rule in rules])
    vectors.by_address(const.FIELD_DESTINATION, const.DESTINATION_ROOT, [r.dst for r in rules])
    vectors.by_value(const.FIELD_PROTOCOL, 255, [[(n, n) for n in rule.proto] for rule in rules])
    vectors.by_value(const.FIELD_SOURCE_PORT, const.NO_PORT, [rule.sport for rule in rules])
    vectors.by_value(const.FIELD_DESTINATION_PORT, const.NO_PORT, [rule.dport for rule in rules])
    vectors.by_value(const.FIELD_FLAGS, const.ICMPV6_TYPES + 255, _flag_ranges(rules))
    _append_paths(image, vectors, rules)


def _by_name(names: Sequence[Sequence[str]]) -> tuple[int, dict[str, int]]:
    """Returns the rules that accept any interface, and those that accept each one that is named."""
    wildcards = _wildcards(names)
    accepting: dict[str, int] = defaultdict(lambda: wildcards)
    for rule, interfaces in enumerate(names):
        for name in interfaces:
            accepting[name] |= 1 << rule
    return wildcards, accepting


def _append_paths(image: Image, vectors: "Vectors", rules: Sequence[Rule]) -> None:
    """Adds a table of paths for each incoming interface, to be built into its own program."""
    names_routes = any(rule.traffic or rule.out_interface for rule in rules)
    names_states = any(rule.state for rule in rules)
    anywhere, incoming = _by_name([rule.interface for rule in rules])
    if not (names_routes or names_states or incoming):
        return
    image.parameters[const.RULES_NAME_ROUTES] = names_routes
    image.parameters[const.RULES_NAME_STATES] = names_states
    unnamed, outgoing = _by_name([rule.out_interface for rule in rules])
    image.named_routes = {name: n for n, name in enumerate(outgoing, const.FIRST_NAMED_ROUTE)}
    forwarded = _wildcards([rule.traffic == "local" for rule in rules])
    every = (1 << len(rules)) - 1
    routes = [every, _wildcards([rule.is_for_forwarded for rule in rules])]
    routes += [forwarded & accepting for accepting in (unnamed, *outgoing.values())]
    states = [every] + [
        _wildcards([rule.state not in (None, state) for rule in rules])
        for state in ("new", "established", None)
    ]
    paths = [route & state for route in routes for state in states]
    if len(incoming) * len(paths) > _MOST_PATHS:
        raise BadInput("the rules name too many interfaces and out_interfaces together; name fewer")

    def append_table(accepting: int) -> int:
        offsets = [vectors.place(accepting & path) for path in paths]
        image.words.extend(offsets)
        return len(image.words) - len(offsets)

    image.parameters[const.FIELD_TABLES + const.FIELD_PATH] = append_table(anywhere)
    image.path_tables = {name: append_table(accepting) for name, accepting in incoming.items()}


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


def _wildcards(fields: Sequence[object]) -> int:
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
