"""Tables: rich on a terminal, plain in a pipe. Every cell is taken as hostile text."""

import sys
from collections.abc import Collection, Sequence

from ebph._text import printable

_STYLES = {
    "training": "cyan",
    "frozen": "blue",
    "normal": "green",
    "probation": "yellow",
    "ok": "green",
    "warning": "yellow",
    "failed": "red",
}
_MOST_STYLED_ROWS = 2000  # rich takes about a second for each thousand


def print_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    numeric: Collection[str] = (),
    wrap_last: bool = False,
) -> None:
    """Prints a table. A row too wide for the terminal runs on, unless `wrap_last` is set."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
    if sys.stdout.isatty() and len(rows) <= _MOST_STYLED_ROWS:
        _print_rich(headers, cells, numeric, None if wrap_last else 2 * sum(widths) + len(widths))
        return
    for row in (headers, *cells):
        padded = (
            cell.rjust(width) if header in numeric else cell.ljust(width)
            for cell, header, width in zip(row, headers, widths, strict=True)
        )
        print(" ".join(padded).rstrip())


def _print_rich(
    headers: Sequence[str], cells: list[list[str]], numeric: Collection[str], width: int | None
) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(
            header,
            justify="right" if header in numeric else "left",
            overflow="fold",
            no_wrap=header != headers[-1],
        )
    for row in cells:
        styles = (
            _STYLES.get(c, "") if h == "STATUS" else "" for c, h in zip(row, headers, strict=True)
        )
        table.add_row(*map(Text, row, styles))
    Console(width=width).print(table)
