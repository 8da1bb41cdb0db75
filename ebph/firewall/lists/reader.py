"""Reading a whole list: quickly where it is plain, and with its exceptions cut out."""

import io
import json
import marshal
import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, repeat
from socket import AF_INET, AF_INET6, inet_pton

from ebph._addresses import BITS, Span
from ebph._errors import BadInput
from ebph._files import as_text, blocks_of_lines
from ebph.firewall.lists.lines import LineReader
from ebph.firewall.lists.records import findings_in
from ebph.firewall.lists.verdicts import Listed

LARGEST_LIST = 256 << 20
LARGEST_DOCUMENT = 64 << 20
_MOST_CUTS = 5_000_000
# The first line of JSON Lines is no part of something larger.
_DOCUMENT = re.compile(r'\s*(?:\[\s*["{\[]|\{\s*"(?![^\r\n]*[^\s,:\[{][ \t]*[\r\n]+\s*\{"))')
_NOT_BLANK = re.compile(r"\S")
_BLOCK_BYTES = 8192
_PLAIN_IPV4 = re.compile(r"^([0-9.]+)(?:[ \t,][0-9]+)?$", re.MULTILINE)
_IPV4, _IPV6 = (
    (version, family, {str(n): (1 << BITS[version] - n) - 1 for n in range(BITS[version] + 1)})
    for version, family in ((4, AF_INET), (6, AF_INET6))
)

# The family, the first and last address, the line's number, and what the list says of the entry.
FileEntry = tuple[int, int, int, int, str]
Complain = Callable[[int, str], None]


class ListReader:
    """Reads a list for one purpose. What it lists for the other is cut out of wider entries."""

    def __init__(self, content: bytes, purpose: str, complain: Complain) -> None:
        self._content = content
        self._purpose = purpose
        self._complain = complain
        self._exceptions: set[Span] = set()
        self._has_complained = False
        self._cuts = 0

    def entries(self) -> Iterator[FileEntry]:
        # An exception may stand anywhere, so from the first prefix on, entries wait for the end.
        waiting: list[bytes] = []
        for batch in self._batches():
            if isinstance(batch, list) or waiting:
                waiting.append(marshal.dumps(list(batch)))  # a tenth of their size as objects
            else:
                yield from batch
        entries: Iterator[FileEntry] = chain.from_iterable(map(marshal.loads, waiting))
        if exceptions := sorted(self._exceptions):
            entries = chain.from_iterable(self._without(exceptions, each) for each in entries)
        yield from entries

    def _kept(self, found: Iterable[tuple[int, Listed]]) -> Iterator[FileEntry]:
        for number, (span, verdict, note) in found:
            if verdict in (None, self._purpose):
                yield from [(*span, number, note)] * (span not in self._exceptions)
                continue
            self._exceptions.add(span)
            if verdict != "exception" and not self._has_complained:
                self._has_complained = True
                left_out = f"it and any others like it are not on the {self._purpose} list"
                self._complain(number, f"{span} is listed to {verdict}, so {left_out}")

    def _batches(self) -> Iterator[list[FileEntry] | Iterator[FileEntry]]:
        """Yields the entries some at a time. Those that come in no list are single addresses."""
        if (document := self._document()) is not None:
            yield list(self._kept(_read_document(*document, self._complain)))
            return
        reader, start = LineReader(lambda: as_text(self._content)), 1
        pieces = iter(partial(io.BytesIO(self._content).read, _BLOCK_BYTES), b"")
        for lines in blocks_of_lines(pieces, LARGEST_LIST):
            numbers = range(start, start := start + len(lines))
            if reader.is_plain and not self._exceptions and (addresses := _plain_ipv4(lines)):
                yield zip(repeat(4), addresses, addresses, numbers, repeat(""))
            else:
                batch = self._read_lines(reader, zip(numbers, lines, strict=True))
                yield iter(batch) if all(each[1] == each[2] for each in batch) else batch
        if reader.is_cut_short:
            self._complain(start - 1, "the file ends inside a rule or an open bracket")

    def _read_lines(self, reader: LineReader, lines: Iterable[tuple[int, str]]) -> list[FileEntry]:
        batch, is_plain = [], reader.is_plain
        for number, line in lines:
            if is_plain and not self._exceptions and (entry := _plain_entry(line, number)):
                batch.append(entry)
                continue
            try:
                found = reader.read(line, partial(self._complain, number))
                batch += self._kept(zip(repeat(number), found))
            except ValueError as error:
                self._complain(number, str(error))
            is_plain = reader.is_plain
        return batch

    def _document(self) -> tuple[str, object] | None:
        """Returns the text and its value, if the whole file is one JSON document."""
        if not _DOCUMENT.match(as_text(self._content[:_BLOCK_BYTES])):
            return None
        if len(self._content) > LARGEST_DOCUMENT:
            return "", ValueError(f"a JSON document may hold {LARGEST_DOCUMENT >> 20} MiB")
        text = as_text(self._content).replace("\r\n", "\n")
        values, rest, decoder = [], 0, json.JSONDecoder()
        try:
            while more := _NOT_BLANK.search(text, rest):
                value, rest = decoder.raw_decode(text, more.start())
                values.append(value)
        except (ValueError, RecursionError) as error:
            if values and isinstance(values[0], dict) and "\n" not in text[:rest].strip():
                return None  # It is a list of lines after all.
            # Half of a download must not take the place of the whole list.
            return text, ValueError(f"it is not whole JSON: {error}")
        return text, values

    def _without(self, exceptions: list[Span], entry: FileEntry) -> Iterator[FileEntry]:
        """Yields what is left of an entry, without each narrower exception that starts in it."""
        version, first, last, number, note = entry
        rest = first
        for place in range(bisect_left(exceptions, (version, first)), len(exceptions)):
            cut, self._cuts = exceptions[place], self._cuts + 1
            if self._cuts > _MOST_CUTS:
                raise BadInput(f"a list has over {_MOST_CUTS:,} exceptions inside its entries")
            if (cut.version, cut.first) > (version, last):
                break
            if cut.first > first or cut.last < last:
                yield from [(version, rest, cut.first - 1, number, note)] * (rest < cut.first)
                rest = max(rest, cut.last + 1)
        yield from [(version, rest, last, number, note)] * (rest <= last)


def _read_document(text: str, value: object, complain: Complain) -> Iterator[tuple[int, Listed]]:
    at, number = 0, 1
    try:
        if isinstance(value, ValueError):
            raise value
        for written, found in findings_in(value):
            # The parser keeps no line numbers, but the entries come in the order of the text.
            if (place := text.find(re.split("[/-]", written)[0], at, at + _BLOCK_BYTES)) >= 0:
                at, number = place + 1, number + text.count("\n", at, place)
            if isinstance(found, ValueError):
                complain(number, str(found))
            else:
                yield number, found
    except (ValueError, RecursionError) as error:
        complain(number, str(error))


def _plain_ipv4(lines: list[str]) -> "array[int] | None":
    """Returns the addresses if each line is one IPv4 address, alone or with a count.

    Most blocks of a long list are like that, and need no loop in Python.
    """
    written = _PLAIN_IPV4.findall("\n".join(lines))
    if len(written) != len(lines):
        return None
    try:
        addresses = array("I", b"".join(map(inet_pton, repeat(AF_INET), written)))
    except OSError:
        return None
    if sys.byteorder == "little":
        addresses.byteswap()
    return addresses


def _plain_entry(line: str, number: int) -> FileEntry | None:
    """Parses a lone address or prefix, in a fraction of the time that a LineReader takes."""
    written, slash, length = line.rstrip().partition("/")
    version, family, host_bits = _IPV6 if ":" in written else _IPV4
    try:
        address = int.from_bytes(inet_pton(family, written))
        rest = host_bits[length] if slash else 0
    except (OSError, ValueError, KeyError):
        return None
    may_be_mapped = version == 6 and not address >> 48
    return None if may_be_mapped else (version, address & ~rest, address | rest, number, "")
