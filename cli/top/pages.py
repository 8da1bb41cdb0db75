"""What opens over the lists: an explanation, or the picture of a profile's pairs."""

import textwrap
from collections import Counter

from ebph._text import printable
from ebph.events.types import LoggedEvent
from ebph.profiles.results import (
    Inspection,
    PairDistances,
)

from .text import Line, fit

_Cells = dict[tuple[str, str], set[int]]
_LABEL_WIDTH = 16
_LABEL_HEIGHT = 4
_MARKS = {"new": ("X", "high"), "learned": ("+", "probation"), "normal": ("■", "normal")}


class TextPage:
    """A page of text that scrolls, such as an explanation."""

    def __init__(self, text: list[str]) -> None:
        self._text = list(map(printable, text))
        self._top = 0

    def move(self, down: int, _right: int) -> None:
        self._top += down

    def lines(self, width: int, height: int) -> list[Line]:
        lines: list[Line] = []
        for line, following in zip(self._text, [*self._text[1:], ""], strict=True):
            is_title = not lines or (not line.startswith(" ") and following.startswith(" "))
            pieces = textwrap.wrap(line, width - 1, subsequent_indent=" " * 6) or [""]
            lines += [[(piece, "bold" if is_title else "")] for piece in pieces]
        self._top = max(0, min(self._top, len(lines) - height))
        shown = lines[self._top : self._top + height]
        if len(lines) > self._top + height:
            shown[-1] = [("(more below)", "dim")]
        return shown


def _cells(listed: list[PairDistances]) -> _Cells:
    return {(cell.call, cell.earlier): set(cell.distances) for cell in listed}


def _without(cells: _Cells, others: _Cells) -> _Cells:
    return {cell: left for cell in cells if (left := cells[cell] - others.get(cell, set()))}


class PairsPage:
    """A page that draws a profile's pairs: a row for each call, a column for each earlier one.

    Calls with new pairs come first.
    """

    def __init__(self, profile: Inspection, alerts: list[LoggedEvent]) -> None:
        reported = _Cells()
        for alert in alerts:
            for call, row in alert.get("pairs", {}).items():
                for earlier, distances in row.items():
                    reported.setdefault((call, earlier), set()).update(distances)
        normal = _cells(profile.test)
        learned = _without(_without(_cells(profile.train), normal), reported)
        self._sets = {"new": _without(reported, normal), "learned": learned, "normal": normal}
        novelty = Counter(call for cell in self._sets["new"] for call in cell)
        every = {call for cells in self._sets.values() for cell in cells for call in cell}
        self._calls = sorted(every, key=lambda call: (-novelty[call], call))
        self._title = f"Pairs of {profile.exe} ({profile.status})"
        self._row = self._column = self._top = self._left = 0

    def move(self, down: int, right: int) -> None:
        last = len(self._calls) - 1
        self._row = max(0, min(self._row + down, last))
        self._column = max(0, min(self._column + right, last))

    def _mark(self, row: int, column: int) -> tuple[str, str]:
        cell = (self._calls[row], self._calls[column])
        kinds = (kind for kind, cells in self._sets.items() if cell in cells)
        mark, style = _MARKS.get(next(kinds, ""), ("·", "dim"))
        return mark, "selected" if (row, column) == (self._row, self._column) else style

    def _selection(self) -> str:
        cell = (self._calls[self._row], self._calls[self._column])
        states = [
            f"{kind} at {','.join(map(str, sorted(cells[cell])))}"
            for kind, cells in self._sets.items()
            if cell in cells
        ]
        apart = f"{'; '.join(states)} calls apart" if states else "never seen"
        return f"{cell[0]} after {cell[1]}: {apart}"

    def lines(self, width: int, height: int) -> list[Line]:
        lines: list[Line] = [[(self._title, "bold")]]
        if not self._calls:
            return [*lines, [("It has no pairs yet.", "")]]
        lines.append([(f"{mark} {kind}   ", style) for kind, (mark, style) in _MARKS.items()])
        gap = " " * (2 * len(self._calls) <= width - _LABEL_WIDTH)
        across, down = (width - _LABEL_WIDTH) // len(f"x{gap}"), height - _LABEL_HEIGHT - 3
        self._top = max(self._row - down + 1, min(self._top, self._row))
        self._left = max(self._column - across + 1, min(self._left, self._column))
        columns = range(len(self._calls))[self._left : self._left + across]
        for place in range(_LABEL_HEIGHT):
            letters = (fit(self._calls[column][place : place + 1], 1) + gap for column in columns)
            corner = "call \\ earlier" if place == _LABEL_HEIGHT - 1 else ""
            lines.append([(fit(corner, _LABEL_WIDTH) + "".join(letters), "dim")])
        for row in range(len(self._calls))[self._top : self._top + down]:
            marks = (piece for c in columns for piece in (self._mark(row, c), (gap, "")))
            label = fit(self._calls[row], _LABEL_WIDTH - 1) + " "
            lines.append([(label, "bold" if row == self._row else ""), *marks])
        return [*lines, *[[]] * (height - len(lines) - 1), [(self._selection(), "bold")]]
