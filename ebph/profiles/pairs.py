"""A profile's two sets of pairs, and their way into and out of the kernel's tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ebph.kernel.layout import const, set_bytes, struct
from ebph.kernel.tables import Tables

ROWS: int = const.TILE_ROWS
COLUMNS: int = const.TILE_COLUMNS
CELLS: int = const.TILE_CELLS


@dataclass(frozen=True)
class Pairs:
    """Square matrices over `calls`: a row for the current call, a column for the earlier one."""

    calls: tuple[int, ...] = ()
    train: bytes = b""
    test: bytes = b""

    def cells(self, matrix: bytes) -> Iterator[tuple[int, int, int]]:
        """Current call, earlier call, and a bit for each distance."""
        for position, distances in enumerate(matrix):
            if distances:
                row, column = divmod(position, len(self.calls))
                yield self.calls[row], self.calls[column], distances


def distances_in(bits: int) -> list[int]:
    return [slot + 1 for slot in range(const.WINDOW) if bits >> slot & 1]


def _tile_places(indexes_used: int) -> Iterator[tuple[int, int]]:
    for row in range(indexes_used // ROWS + 1):
        for column in range(indexes_used // COLUMNS + 1):
            yield row, column


def read_pairs(tables: Tables, profile: int) -> Pairs:
    raw = tables.pairs.get(profile)
    if raw is None:
        return Pairs()
    by_index = {index: call for call, index in enumerate(raw.index[:]) if index}
    indexes = sorted(by_index)
    highest = max(indexes, default=0)
    tiles = {}
    for place in _tile_places(highest):
        tile = raw.first if place == (0, 0) else tables.tiles.get(struct.tile_key(profile, *place))
        tiles[place] = bytes(tile or struct.tile())

    def read_row(which: int, index: int) -> bytes:
        start = which * CELLS + index % ROWS * COLUMNS
        across = range(highest // COLUMNS + 1)
        row = b"".join(tiles[index // ROWS, column][start : start + COLUMNS] for column in across)
        return row[1 : highest + 1] if highest == len(indexes) else bytes(row[i] for i in indexes)

    train, test = (b"".join(read_row(which, index) for index in indexes) for which in (0, 1))
    return Pairs(tuple(by_index[index] for index in indexes), train, test)


def write_pairs(tables: Tables, profile: int, pairs: Pairs) -> None:
    """Only for a profile that no thread can reach yet."""
    size = len(pairs.calls)
    raw = struct.pairs(indexes_used=size)
    for index, call in enumerate(pairs.calls, 1):
        raw.index[call] = index
    # The kernel relies on train holding all of test, which a copy taken mid-change may not.
    train = (int.from_bytes(pairs.train) | int.from_bytes(pairs.test)).to_bytes(size * size)
    for place in _tile_places(size):
        tile: Any = raw.first if place == (0, 0) else struct.tile()
        cells = _cut_tile(train, size, *place) + _cut_tile(pairs.test, size, *place)
        set_bytes(tile.cells, cells)
        if place != (0, 0) and cells.count(0) != len(cells):
            tables.tiles[struct.tile_key(profile, *place)] = tile
    tables.pairs[profile] = raw


def _cut_tile(matrix: bytes, size: int, tile_row: int, tile_column: int) -> bytes:
    cells = bytearray(CELLS)
    first, last = max(1, tile_column * COLUMNS), min(size + 1, (tile_column + 1) * COLUMNS)
    for index in range(max(1, tile_row * ROWS), min(size + 1, (tile_row + 1) * ROWS)):
        source, target = (index - 1) * size + first - 1, index % ROWS * COLUMNS + first % COLUMNS
        cells[target : target + last - first] = matrix[source : source + last - first]
    return bytes(cells)
