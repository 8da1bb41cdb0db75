"""A profile's two sets of pairs, and their way into and out of the kernel's tiles."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import compress
from struct import unpack

from ebph.kernel.loader.headers import set_bytes
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.programs import Monitor
from ebph.kernel.monitor.tables import Tables, blank_pairs

ROWS: int = const.TILE_ROWS
COLUMNS: int = const.TILE_COLUMNS
Cells = dict[tuple[int, int], int]  # by current and earlier call, a bit for each distance


@dataclass(frozen=True)
class Pairs:
    """A profile's two sets of pairs, `train` and `test`.

    Each is a square matrix over `calls`: a row for the current call, a column for the earlier one.
    """

    calls: tuple[int, ...] = ()
    train: bytes = b""
    test: bytes = b""
    ignored: tuple[int, ...] = ()  # calls that are left out of every window

    def cells(self, matrix: bytes) -> Iterator[tuple[int, int, int]]:
        """Yields each pair's current call and earlier call, with a bit for each distance."""
        for position, distances in enumerate(matrix):
            if distances:
                row, column = divmod(position, len(self.calls))
                yield self.calls[row], self.calls[column], distances

    def normal_distances(self, call: int, earlier: int) -> int:
        if call not in self.calls or earlier not in self.calls:
            return 0
        return self.test[self.calls.index(call) * len(self.calls) + self.calls.index(earlier)]

    def is_normal_call(self, call: int) -> bool:
        row = self.calls.index(call) * len(self.calls) if call in self.calls else len(self.test)
        return any(self.test[row : row + len(self.calls)])

    def as_cells(self, matrix: bytes) -> Cells:
        return {(call, earlier): distances for call, earlier, distances in self.cells(matrix)}


def distances_in(bits: int) -> list[int]:
    return [slot + 1 for slot in range(const.WINDOW) if bits >> slot & 1]


def _tile_grid(size: int) -> tuple[int, int]:
    """Returns how many tiles down and across hold the indexes from 0 to `size`."""
    return size // ROWS + 1, size // COLUMNS + 1


def _split(data: bytes, width: int) -> tuple[bytes, ...]:
    return unpack(f"{width}s" * (len(data) // width), data) if width else ()


def read_pairs(tables: Tables, profile: int) -> Pairs:
    raw = tables.pairs.get(profile)
    if raw is None:
        raw = tables.blank_pairs[0]
    index_of = raw.index[:]
    calls = sorted(compress(range(const.CALL_IDS), index_of), key=index_of.__getitem__)
    ignored = tuple(call for call in calls if index_of[call] == const.IGNORED_INDEX)
    del calls[len(calls) - len(ignored) :]
    indexes = [index_of[call] for call in calls]
    size = max(indexes, default=0)
    down, across = _tile_grid(size)

    train: list[bytes] = []
    test: list[bytes] = []
    for row in range(down):
        keys = (struct.tile_key(profile, row, column) for column in range(across))
        tiles = (tables.tiles.get(key) if key.row or key.column else raw.first for key in keys)
        pieces = (_split(bytes(tile or struct.tile()), COLUMNS) for tile in tiles)
        rows = list(map(b"".join, zip(*pieces, strict=True)))
        train += rows[:ROWS]
        test += rows[ROWS:]

    def compacted(rows: list[bytes]) -> bytes:
        if size == len(indexes):
            return b"".join([row[1 : size + 1] for row in rows[1 : size + 1]])
        return bytes(rows[row][column] for row in indexes for column in indexes)

    return Pairs(tuple(calls), compacted(train), compacted(test), ignored)


def set_ignored(monitor: Monitor, profile: int, calls: Collection[int]) -> None:
    """Sets the calls that a profile ignores.

    Call it only around a reset: what a profile has learned holds for one such set alone.
    """
    for call in set(calls).symmetric_difference(read_pairs(monitor.tables, profile).ignored):
        monitor.control(const.CONTROL_IGNORE, profile, call, call in calls)


def write_pairs(tables: Tables, profile: int, pairs: Pairs) -> None:
    """Writes a profile's pairs into the kernel. No thread may be able to reach the profile yet."""
    size = len(pairs.calls)
    raw = blank_pairs(pairs.ignored)
    raw.indexes_used = size
    index_of = memoryview(raw.index).cast("B").cast("H")
    for index, call in enumerate(pairs.calls, 1):
        index_of[call] = index
    # The kernel relies on train holding all of test, which a copy taken mid-change may not.
    train = (int.from_bytes(pairs.train) | int.from_bytes(pairs.test)).to_bytes(size * size)
    halves = zip(_cut_into_tiles(train, size), _cut_into_tiles(pairs.test, size), strict=True)
    for position, (train_cells, test_cells) in enumerate(halves):
        tile = struct.tile() if position else raw.first
        set_bytes(tile.cells, train_cells + test_cells)
        if position and any(train_cells):
            tables.tiles[struct.tile_key(profile, *divmod(position, _tile_grid(size)[1]))] = tile
    tables.pairs[profile] = raw


def _cut_into_tiles(matrix: bytes, size: int) -> Iterator[bytes]:
    down, across = _tile_grid(size)
    width = across * COLUMNS
    # Row 0 and column 0 stay empty.
    padded = bytes(width + 1) + bytes(width - size).join(_split(matrix, size))
    for band in _split(padded.ljust(down * ROWS * width, b"\0"), ROWS * width):
        if across == 1:
            yield band
        else:
            pieces = _split(band, COLUMNS)
            yield from (b"".join(pieces[column::across]) for column in range(across))
