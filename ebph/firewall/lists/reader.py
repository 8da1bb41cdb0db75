"""Reading a whole list: quickly where it is plain, and with its exceptions cut out."""

import io
import json
import marshal
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, repeat

from ebph._addresses import Span
from ebph._errors import BadInput
from ebph._files import as_text, blocks_of_lines
from ebph.firewall.lists.lines import LineReader
from ebph.firewall.lists.plain import FileEntry, PlainBlock, plain_block, plain_entry
from ebph.firewall.lists.records import findings_in
from ebph.firewall.lists.verdicts import Listed
from ebph.firewall.spans import Columns, columns_of

LARGEST_LIST = 256 << 20
LARGEST_DOCUMENT = 64 << 20
_MOST_CUTS = 5_000_000
# The first line of JSON Lines is no part of something larger.
_DOCUMENT = re.compile(r'\s*(?:\[\s*["{\[]|\{\s*"(?![^\r\n]*[^\s,:\[{][ \t]*[\r\n]+\s*\{"))')
_NOT_BLANK = re.compile(r"\S")
_BLOCK_BYTES = 8192
Complain = Callable[[int, str], None]
_Batch = PlainBlock | list[FileEntry]


def _entries_of(batch: _Batch) -> Iterable[FileEntry]:
    return batch.entries() if isinstance(batch, PlainBlock) else batch


def _has_only_addresses(batch: _Batch) -> bool:
    if isinstance(batch, PlainBlock):
        return batch.firsts == batch.lasts
    return all(each[1] == each[2] for each in batch)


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
        return chain.from_iterable(map(_entries_of, self._final_batches()))

    def columns(self) -> Iterator[Columns]:
        """Yields the same addresses as `entries`, much more quickly."""
        for batch in self._final_batches():
            yield from [batch[:3]] if isinstance(batch, PlainBlock) else columns_of(batch)

    def _final_batches(self) -> Iterator[_Batch]:
        # An exception may stand anywhere, so from the first prefix on, entries wait for the end.
        waiting: list[PlainBlock | bytes] = []
        for batch in self._batches():
            if not waiting and _has_only_addresses(batch):
                yield batch
            else:  # Packed, entries take a tenth of their size as objects.
                waiting.append(batch if isinstance(batch, PlainBlock) else marshal.dumps(batch))
        exceptions = sorted(self._exceptions)
        for kept in waiting:
            batch = marshal.loads(kept) if isinstance(kept, bytes) else kept
            if exceptions:
                batch = [rest for e in _entries_of(batch) for rest in self._without(exceptions, e)]
            yield batch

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

    def _batches(self) -> Iterator[_Batch]:
        if (document := self._document()) is not None:
            yield list(self._kept(_read_document(*document, self._complain)))
            return
        reader, start = LineReader(lambda: as_text(self._content)), 1
        pieces = iter(partial(io.BytesIO(self._content).read, _BLOCK_BYTES), b"")
        for lines in blocks_of_lines(pieces, LARGEST_LIST):
            numbers = range(start, start := start + len(lines))
            is_plain = reader.is_plain and not self._exceptions
            block = plain_block(lines, numbers.start) if is_plain else None
            yield block or self._read_lines(reader, zip(numbers, lines, strict=True))
        if reader.is_cut_short:
            self._complain(start - 1, "the file ends inside a rule or an open bracket")

    def _read_lines(self, reader: LineReader, lines: Iterable[tuple[int, str]]) -> list[FileEntry]:
        batch, is_plain = [], reader.is_plain
        for number, line in lines:
            if is_plain and not self._exceptions and (entry := plain_entry(line, number)):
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
