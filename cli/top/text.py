"""Lines of styled text that fit a terminal's cells."""

from rich.cells import cell_len, set_cell_size

from ebph._text import printable

Piece = tuple[str, str]  # its text and its style
Line = list[Piece]


def fit(text: object, width: int) -> str:
    """Returns the text made harmless, and cut or padded to exactly `width` cells."""
    shown = printable(str(text)[: 4 * width + 4])
    if cell_len(shown) > width > 1:
        return set_cell_size(shown, width - 1) + "~"
    return set_cell_size(shown, max(0, width))


def clip(line: Line, width: int) -> Line:
    clipped = []
    for text, style in line:
        shown = printable(text)
        clipped.append((fit(shown, width) if cell_len(shown) > width else shown, style))
        width -= cell_len(clipped[-1][0])
    return clipped


def amount(number: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.0f}"
