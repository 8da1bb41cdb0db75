"""Reading users' files, which may be packed, and may start with a byte-order mark."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import webencodings

from ebph._errors import BadInput, explain_os_error

_PIECE_BYTES = 512  # A codec drops all of the piece in which it meets damage.


class Damaged(Exception):
    """A file is cut short or corrupt."""


class LineTooLong(Exception):
    """The next line of a text is over the reader's limit."""


def open_input(name: str) -> io.BufferedReader:
    """Opens a file that was named on the command line, where `-` is standard input."""
    try:
        return open(0, "rb") if name == "-" else Path(name).open("rb")
    except OSError as error:
        raise BadInput(f"cannot read {explain_os_error(error)}") from error


class Unpacked:
    """The content of a file that is plain, or packed by gzip, bzip2, xz or zstd."""

    def __init__(self, file: IO[bytes]) -> None:
        from xopen import xopen  # It loads every codec, which a daemon with no lists is spared.

        # xopen would believe a name's suffix, but curl may have unpacked list.gz already.
        if isinstance(raw := getattr(file, "raw", None), io.FileIO):
            raw.name = raw.fileno()
        self._stream = cast(io.BufferedReader, xopen(file, "rb", threads=0))

    def read(self, size: int) -> bytes:
        """Returns `size` bytes, or fewer at the end. Raises Damaged once it comes to damage."""
        parts = []
        try:
            # A buffered read would look ahead, and lose what lies just before the damage.
            while size and (part := self._stream.read1(size)):
                parts.append(part)
                size -= len(part)
        except Exception as error:  # Each codec has errors of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            raise Damaged(str(error)) from error
        return b"".join(parts)

    def pieces(self, size: int = _PIECE_BYTES) -> Iterator[bytes]:
        return iter(lambda: self.read(size), b"")


def as_text(content: bytes, errors: str = "replace") -> str:
    """Returns the content as UTF-8, or as whatever its byte-order mark says."""
    return str(webencodings.decode(content, webencodings.UTF8, errors)[0])


def is_utf8(start: bytes) -> bool:
    """Returns whether `as_text` would take a file that starts so for UTF-8."""
    return bool(webencodings.decode(start[:3], webencodings.UTF8)[1] is webencodings.UTF8)


def blocks_of_lines(pieces: Iterator[bytes], longest: int) -> Iterator[list[str]]:
    """Yields the lines of a text some at a time, without their ends, whichever ends they have."""
    ends = io.IncrementalNewlineDecoder(None, translate=True)
    partial, size = list[str](), 0
    for text in webencodings.iter_decode(pieces, webencodings.UTF8)[0]:
        *lines, rest = ends.decode(text).split("\n")
        if lines:
            yield ["".join([*partial, lines[0]]), *lines[1:]]
            partial, size = [], 0
        partial.append(rest)
        if (size := size + len(rest)) > longest:
            raise LineTooLong
    if size or ends.decode("", final=True):  # A last \r has waited for a \n that never came.
        yield ["".join(partial)]
