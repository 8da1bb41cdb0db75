"""What is on the screen, and what each key does."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from ebph.client import Client
from ebph.events.types import LoggedEvent
from ebph.firewall.results import Entry, RemovedEntries
from ebph.footprints.results import ServiceFootprint, ServiceRow
from ebph.incidents.results import IncidentRow
from ebph.profiles.results import (
    Inspection,
    Profile,
)

from .. import explain, footprint_page
from ..common import typed
from .feed import Feed
from .pages import PairsPage, TextPage
from .panes import Pane, all_panes, summary
from .text import Line, clip

_Row: TypeAlias = "IncidentRow | Profile | ServiceRow | Entry | LoggedEvent"

_LEAST_SIZE = (40, 14)
_FAR = 10**6
_MOVES = {
    **dict.fromkeys(("up", "k"), (-1, 0)),
    **dict.fromkeys(("down", "j"), (1, 0)),
    **{"left": (0, -1), "right": (0, 1), "page up": (-10, 0), "page down": (10, 0)},
    **{"home": (-_FAR, -_FAR), "end": (_FAR, 0)},
}
_KEYS = {
    "incidents": "e:explain p:pairs a:accept",
    "profiles": "e:explain p:pairs n:normalize t:tolerize",
    "services": "e:footprint n:normalize t:tolerize",
    "held": "e:explain p:pairs t:tolerize",
    "alerts": "e:explain p:pairs a:accept t:tolerize",
    "bans": "u:unblock",
}
# The most of the height that each takes.
_SHARES = {"incidents": 0.25, "services": 0.15, "held": 0.1, "alerts": 0.2, "bans": 0.12}
_HIDDEN_IF_EMPTY = ("incidents", "services", "held")


class App:
    """The state of ebph-top's screen. It gives the lines to draw and takes keys, without curses."""

    def __init__(self, feed: Feed) -> None:
        self.is_done = False
        self._feed = feed
        self._panes = all_panes()
        self._focus = self._panes[0 if feed.snapshot.incidents else 1]
        self._filter = ""
        self._is_typing = False
        self._note = ""
        self._question: tuple[str, Callable[[Client], str]] | None = None
        self._page: TextPage | PairsPage | None = None
        self._subject: _Row | None = None  # the row that the page is about

    def lines(self, width: int, height: int) -> list[Line]:
        if width < _LEAST_SIZE[0] or height < _LEAST_SIZE[1]:
            return [clip([("The window is too small", "")], width)]
        body = self._page.lines(width, height - 1) if self._page else self._lists(width, height - 1)
        padded = body + [[]] * (height - 1 - len(body))
        return [clip(line, width) for line in (*padded, self._footer())]

    def _lists(self, width: int, height: int) -> list[Line]:
        snapshot = self._feed.snapshot
        lines = summary(snapshot)
        for pane in self._panes:
            pane.update(snapshot, self._filter)
        room = height - len(lines)
        heights = {p.name: self._height(p, room) for p in self._panes if p.name in _SHARES}
        heights["profiles"] = max(0, room - sum(heights.values()))
        for pane in self._panes:
            if heights[pane.name]:
                lines += pane.lines(width, heights[pane.name], pane is self._focus)
        return lines[:height]

    def _height(self, pane: Pane[Any], room: int) -> int:
        if pane.name in _HIDDEN_IF_EMPTY and not pane.rows and pane is not self._focus:
            return 0
        return min(1 + len(pane.rows), max(2, round(room * _SHARES[pane.name])))

    def _footer(self) -> Line:
        if self._question:
            return [("y/n ", "focus"), (f" {self._question[0]}?", "bold")]
        if self._is_typing:
            return [("Filter: ", "bold"), (f"{self._filter}_", "")]
        if note := self._note or self._feed.snapshot.problem:
            return [(note, "probation")]
        keys = _KEYS[self._focus.name]
        keys = f"{keys} q:back" if self._page else f"Tab:list /:filter {keys} q:quit"
        pairs = (each.split(":") for each in keys.split())
        line = [piece for key, does in pairs for piece in ((key, "bold"), (f" {does}  ", "dim"))]
        return [(f"[{self._filter}] ", "probation")] * bool(self._filter and not self._page) + line

    def press(self, key: str) -> None:
        """Acts on one key, which is a character or a name such as `enter`."""
        self._note = ""
        if self._question:
            (_, action), self._question = self._question, None
            if key in ("y", "Y"):
                self._do(action)
        elif self._is_typing:
            self._type(key)
        elif key in _MOVES:
            self._page.move(*_MOVES[key]) if self._page else self._focus.move(_MOVES[key][0])
        elif key in ("q", "escape"):
            self.is_done = key == "q" and not self._page
            self._filter, self._page = self._filter if self._page else "", None
        elif key in ("tab", "back tab") and not self._page:
            self._move_focus(1 if key == "tab" else -1)
        elif key == "/" and not self._page:
            self._is_typing = True
        else:
            self._act("e" if key == "enter" else key)

    def _type(self, key: str) -> None:
        self._is_typing = key not in ("enter", "escape")
        if key in ("escape", "backspace"):
            self._filter = self._filter[:-1] if key == "backspace" else ""
        elif len(key) == 1 and key.isprintable():
            self._filter += key
        for pane in self._panes:
            pane.update(self._feed.snapshot, self._filter)

    def _move_focus(self, step: int) -> None:
        shown = [
            p for p in self._panes if p.name not in _HIDDEN_IF_EMPTY or p.rows or p is self._focus
        ]
        self._focus = shown[(shown.index(self._focus) + step) % len(shown)]

    def _act(self, key: str) -> None:
        row = self._subject if self._page else self._focus.selected
        if not row or f" {key}:" not in f" {_KEYS[self._focus.name]}":
            self._note = "That key is for another list; Tab moves on" * (key in set("epantu"))
            return
        if isinstance(row, IncidentRow) and key in "ep":
            self._open(row, partial(_incident_page, row.id, key == "p"))
        elif key in "pnt" and not _key_of(row) and not isinstance(row, ServiceRow):
            self._note = "This alert belongs to no profile"
        elif key in "ep":
            self._open(row, self._explanation if key == "e" else self._pairs)
        else:
            self._question = _change(key, row)

    def _explanation(self, client: Client, row: _Row) -> TextPage:
        if isinstance(row, ServiceRow):
            footprint = typed(client.footprint(service=row.name), ServiceFootprint)
            return TextPage(footprint_page.lines(footprint))
        explained = (
            client.explain(row["id"]) if isinstance(row, dict) else client.explain(key=_key_of(row))
        )
        return TextPage(explain.lines(explained))

    def _pairs(self, client: Client, row: _Row) -> PairsPage:
        key = _key_of(row)
        of_profile = [each for each in self._feed.snapshot.alerts if each.get("key") == key]
        alerts = [row] if isinstance(row, dict) and "pairs" in row else of_profile
        return PairsPage(typed(client.inspect(key=key), Inspection), alerts)

    def _open(self, row: _Row, make: Callable[[Client, _Row], TextPage | PairsPage]) -> None:
        focus = self._focus

        def request(client: Client) -> None:
            page = make(client, row)
            if focus is self._focus:
                self._subject, self._page, self._note = row, page, ""

        self._note = "Asking ebphd..."
        self._feed.ask(request, self._tell)

    def _do(self, action: Callable[[Client], str]) -> None:
        def request(client: Client) -> None:
            self._tell(action(client))
            self._feed.hurry()

        self._page, self._note = None, "Asking ebphd..."
        self._feed.ask(request, self._tell)

    def _tell(self, note: str) -> None:
        self._note = note


def _incident_page(id: str, with_pairs: bool, client: Client, _row: _Row) -> TextPage:
    return TextPage(explain.lines(client.explain(id), with_pairs))


def _key_of(row: _Row) -> str:
    """Returns the key of the row's profile, which is empty if it has none."""
    if isinstance(row, dict):
        return row.get("key", "")
    return row.key if isinstance(row, Profile) else ""


def _change(key: str, row: _Row) -> tuple[str, Callable[[Client], str]]:
    """Returns the question to ask first, and the change. The row is fixed now, since lists move."""
    if isinstance(row, IncidentRow):
        return f"Accept incident {row.id} as normal for {row.subject}", partial(_accept, row.id)
    if isinstance(row, Entry):
        return f"Unblock {row.address}", partial(_unblock, str(row.address))
    if isinstance(row, ServiceRow):
        method = "normalize" if key == "n" else "tolerize"
        question = f"{method.title()} {row.name} and all its programs"
        return question, partial(_switch_service, method, row.name)
    if isinstance(row, dict) and key == "a":
        whom = row.get("service") or row.get("comm")
        question = f"Accept {row['severity']} alert {row['id']} as normal for {whom}"
        return question, partial(_accept, row["id"])
    if isinstance(row, Profile) and key == "n":
        question = f"Normalize {row.comm} now, after {row.train_count:,} calls"
        return question, partial(_switch, "normalize", row.key)
    comm = row["comm"] if isinstance(row, dict) else row.comm
    question = f"Tolerize {comm}: no alerts until it is normal again"
    return question, partial(_switch, "tolerize", _key_of(row))


def _accept(id: str, client: Client) -> str:
    result = explain.describe_acceptance(client.accept(id), undo=False)
    return "; ".join([*result.warnings, result.line])


def _unblock(address: str, client: Client) -> str:
    warnings = typed(client.unblock(address), RemovedEntries).warnings
    return "; ".join([f"Unblocked {address}", *warnings])


def _switch(method: str, key: str, client: Client) -> str:
    (profile,) = typed(client.call(method, key=key), list[Profile])
    return f"The status of {profile.comm} is now {profile.status}"


def _switch_service(method: str, name: str, client: Client) -> str:
    client.call(method, service=name)
    return f"The status of {name} is now {client.footprint(service=name)['status']}"
