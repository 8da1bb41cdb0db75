"""Address lists as they are published: reading one, and the entries in it."""

import gzip
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ebph import _lookups
from ebph._errors import explain_os_error
from ebph._files import Damaged, Unpacked
from ebph.firewall.lists.plain import FileEntry
from ebph.firewall.lists.reader import LARGEST_LIST, Complain, ListReader
from ebph.firewall.spans import Columns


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

    def entries(
        self, complain: Complain = lambda line, problem: None, purpose: str = "block"
    ) -> Iterator[FileEntry]:
        """Yields the entries for a list that is to `allow` or to `block`."""
        return ListReader(self.content(), purpose, complain).entries()

    def columns(self, complain: Complain, purpose: str) -> Iterator[Columns]:
        return ListReader(self.content(), purpose, complain).columns()


def _read_bounded(path: Path) -> bytes:
    _lookups.require_answer(path)
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise UnreadableList(f"{path} is not a regular file")
        return Unpacked(file).read(LARGEST_LIST + 1)
