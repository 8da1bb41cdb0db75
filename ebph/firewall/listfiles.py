"""Address lists as they are published: reading one, and the entries in it."""

import gzip
import io
import json
import os
import re
import stat
import sys
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from socket import AF_INET, AF_INET6, inet_pton

from ebph import _lookups
from ebph._addresses import BITS, Span, parse_span
from ebph._errors import explain_os_error
from ebph._files import Damaged, Unpacked, blocks_of_lines

LARGEST_LIST = 256 << 20
LONGEST_LINE = 4096
_COMMENT = re.compile(r"[#;]|//")
_COLUMN = re.compile(r"""[^\s,|"']+(?:\s*[-\u2013]\s*[0-9a-fA-F]*[.:][0-9a-fA-F.:]*[.:]\w*)?""")
_STRAY_PART = re.compile(r"/.*|- ?[0-9]+")
_HOSTS_FILE_ADDRESSES = ("0.0.0.0", "127.0.0.1")
_JSON_ADDRESSES = ("cidr", "ip", "address", "network", "prefix")
_LONGEST_NOTE = 200
_BLOCK_BYTES = 8192
_PLAIN_IPV4 = re.compile(r"^([0-9.]+)(?:[ \t,][0-9]+)?$", re.MULTILINE)
_IPV4, _IPV6 = (
    (version, family, {str(n): (1 << BITS[version] - n) - 1 for n in range(BITS[version] + 1)})
    for version, family in ((4, AF_INET), (6, AF_INET6))
)

# The family, the first and last address, the line's number, and what the list says of the entry.
FileEntry = tuple[int, int, int, int, str]
Complain = Callable[[int, str], None]


class UnreadableList(Exception):
    """A file cannot be read, or holds nothing of use."""


@dataclass(frozen=True)
class Snapshot:
    """A file's text at one moment. It is held compressed, since a list can be large."""

    compressed: bytes

    @classmethod
    def take(cls, path: Path) -> "Snapshot":
        try:
            content = _read_bounded(path)
        except Damaged as error:
            raise UnreadableList(f"{path} is damaged: {error}") from error
        except OSError as error:
            raise UnreadableList(f"cannot read {explain_os_error(error)}") from error
        if len(content) > LARGEST_LIST:
            raise UnreadableList(f"{path} holds over {LARGEST_LIST >> 20} MiB")
        return cls(gzip.compress(content, compresslevel=1, mtime=0))

    def content(self) -> bytes:
        return gzip.decompress(self.compressed)

    def entries(self, complain: Complain = lambda line, problem: None) -> Iterator[FileEntry]:
        start, pieces = 1, iter(partial(io.BytesIO(self.content()).read, _BLOCK_BYTES), b"")
        for lines in blocks_of_lines(pieces, LARGEST_LIST):
            numbers = range(start, start := start + len(lines))
            if addresses := _plain_ipv4(lines):
                yield from zip(repeat(4), addresses, addresses, numbers, repeat(""))
                continue
            for number, line in zip(numbers, lines, strict=True):
                try:
                    if entry := _plain_entry(line, number) or _parse_line(line, number, complain):
                        yield entry
                except ValueError as error:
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
    """Parses a lone address or prefix, in a quarter of the time that `_parse_line` takes."""
    written, slash, length = line.rstrip().partition("/")
    version, family, host_bits = _IPV6 if ":" in written else _IPV4
    try:
        address = int.from_bytes(inet_pton(family, written))
        rest = host_bits[length] if slash else 0
    except (OSError, ValueError, KeyError):
        return None
    may_be_mapped = version == 6 and not address >> 48
    return None if may_be_mapped else (version, address & ~rest, address | rest, number, "")


def _read_bounded(path: Path) -> bytes:
    _lookups.require_answer(path)
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise UnreadableList(f"{path} is not a regular file")
        return Unpacked(file).read(LARGEST_LIST + 1)


def _parse_line(line: str, number: int, complain: Complain) -> FileEntry | None:
    if len(line) >= LONGEST_LINE:
        raise ValueError(f"the line is over {LONGEST_LINE} characters")
    line = line.replace("\ufeff", "").strip()  # files that were joined keep their BOMs
    if line.startswith("{"):
        return _parse_json(line, number)
    data, *comment = _COMMENT.split(line, maxsplit=1)
    if not (columns := _COLUMN.findall(data)):
        return None
    span = parse_span(columns[0])
    if _STRAY_PART.fullmatch(" ".join(columns[1:])):
        raise ValueError(f"{' '.join(columns)[:60]!r} is neither ADDRESS/LENGTH nor FIRST-LAST")
    if columns[0] in _HOSTS_FILE_ADDRESSES and len(columns) > 1 and "." in columns[1]:
        raise ValueError("this is a line of a hosts file; ebpH blocks addresses, not names")
    if len(columns) > 1 and (second := _as_span(columns[1])):
        # DShield's form: the first address, the last, and the prefix length.
        whole = Span(span.version, span.first, second.last)
        if second.version == span.version and columns[2:3] == [str(whole.length)]:
            span = whole
        else:
            complain(number, f"only {span} is read; write one entry a line, and a range as A-B")
    return *span, number, comment[0].strip()[:_LONGEST_NOTE] if comment else ""


def _as_span(column: str) -> Span | None:
    try:
        return None if column.isalnum() else parse_span(column)
    except ValueError:
        return None


def _parse_json(line: str, number: int) -> FileEntry | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("the line starts like JSON, but is not one whole object") from None
    for key in _JSON_ADDRESSES:
        if isinstance(text := record.get(key), str):
            note = str(record.get("sblid") or record.get("reason") or "")[:_LONGEST_NOTE]
            return *parse_span(text), number, note.encode(errors="replace").decode()
    if record.get("type") == "metadata":
        return None
    raise ValueError(f"the object has none of the keys {', '.join(_JSON_ADDRESSES)}")
