"""Drawing with curses, and reading keys."""

import contextlib
import curses
import locale
import os
import select
import sys

from ebph._errors import Failure

from .app import App
from .text import Line

_TICK_MILLISECONDS = 50
_COLOURS = {
    "training": curses.COLOR_CYAN,
    "frozen": curses.COLOR_BLUE,
    "normal": curses.COLOR_GREEN,
    "probation": curses.COLOR_YELLOW,
    "low": curses.COLOR_YELLOW,
    "high": curses.COLOR_RED,
    "focus": curses.COLOR_CYAN,
}
_EMPHASIS = {
    "bold": curses.A_BOLD,
    "dim": curses.A_DIM,
    "frozen": curses.A_BOLD,
    "high": curses.A_BOLD,
    "heading": curses.A_BOLD | curses.A_UNDERLINE,
    "focus": curses.A_BOLD | curses.A_REVERSE,
    "selected": curses.A_REVERSE,
}
_KEY_NAMES: dict[int | str, str] = {
    **dict.fromkeys(["\n", "\r", curses.KEY_ENTER], "enter"),
    **dict.fromkeys(["\b", "\x7f", curses.KEY_BACKSPACE], "backspace"),
    "\t": "tab",
    "\x1b": "escape",
    curses.KEY_BTAB: "back tab",
    curses.KEY_UP: "up",
    curses.KEY_DOWN: "down",
    curses.KEY_LEFT: "left",
    curses.KEY_RIGHT: "right",
    curses.KEY_PPAGE: "page up",
    curses.KEY_NPAGE: "page down",
    curses.KEY_HOME: "home",
    curses.KEY_END: "end",
}
_IN_ASCII = str.maketrans("━·■", "=.#")


def run(app: App) -> None:
    with contextlib.suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, "")
    try:
        curses.setupterm()
        if not curses.tigetstr("cup"):
            raise curses.error
    except curses.error:
        raise Failure(f"cannot draw on TERM={os.environ.get('TERM', '')}; try TERM=xterm") from None
    curses.wrapper(_loop, app)


def _styles() -> dict[str, int]:
    styles = dict(_EMPHASIS)
    with contextlib.suppress(curses.error):  # not every terminal has colours
        if not os.environ.get("NO_COLOR"):
            curses.use_default_colors()
            for number, (name, colour) in enumerate(_COLOURS.items(), 1):
                curses.init_pair(number, colour, -1)
                styles[name] = styles.get(name, 0) | curses.color_pair(number)
    return styles


def _loop(window: curses.window, app: App) -> None:
    with contextlib.suppress(curses.error):
        curses.curs_set(0)
    curses.set_escdelay(_TICK_MILLISECONDS)
    window.timeout(_TICK_MILLISECONDS)
    styles, drawn = _styles(), None
    while not app.is_done and not _has_hung_up():
        height, width = window.getmaxyx()
        if (lines := app.lines(width, height)) != drawn:
            _draw(window, drawn := lines, styles)
        try:
            key = window.get_wch()
        except curses.error:
            continue
        if key in (curses.KEY_RESIZE, "\f"):
            window.clear()
            drawn = None
        else:
            app.press(_KEY_NAMES.get(key, key if isinstance(key, str) else "other"))


def _has_hung_up() -> bool:
    """Returns whether the terminal has gone.

    Without SIGHUP, as under sudo or nohup, reading would fail at once and for ever.
    """
    poller = select.poll()
    poller.register(sys.stdin, select.POLLHUP)
    return bool(poller.poll(0))


def _draw(window: curses.window, lines: list[Line], styles: dict[str, int]) -> None:
    is_unicode = window.encoding.lower().replace("-", "") == "utf8"
    window.erase()
    for row, line in enumerate(lines):
        with contextlib.suppress(curses.error):  # raised for the screen's last cell
            window.move(row, 0)
            for text, style in line:
                plain = text.translate(_IN_ASCII).encode("ascii", "replace").decode()
                window.addstr(text if is_unicode else plain, styles.get(style, 0))
    window.refresh()
