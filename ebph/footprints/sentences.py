"""A new access, said in one sentence."""

from ebph.footprints.access import Access
from ebph.footprints.entries import PRIVILEGES, Action
from ebph.footprints.footprint import Footprint
from ebph.footprints.severity import Rating
from ebph.kernel.loader.layout import const

# What it did, what it tried, and the nouns for doing it and for an entry.
_WORDS: dict[Action, tuple[str, str, str, str]] = {
    "exec": ("ran", "run", "run", "program"),
    "read": ("read", "read", "read", "place"),
    "write": ("wrote", "write", "write", "place"),
    "connect": ("connected to", "connect to", "connection", "destination"),
    "listen": ("listened on", "listen on", "start", "address"),
}
_DANGERS = {
    "own_file": "a file that it wrote itself",
    "socket_shell": "a shell whose input is a network socket",
    "persistence": "a place that gives persistence",
    "secret": "a sensitive target",
    "code": "as code or among code",
    "own_program": "its own executable",
    "far_read": "far from all that it reads",
}


def _counted(amount: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{amount:,} {noun}{plural * (amount != 1)}"


def _deed(access: Access) -> str:
    exact = access.exact
    if exact.action == "privilege":
        return PRIVILEGES[exact.target]
    if access.has(const.TRAIT_REFUSED):
        return f"was refused when it tried to {_WORDS[exact.action][1]} {exact.show()}"
    if access.has(const.IS_STOPPED):
        verb = "remove" if access.has(const.IS_DELETION) else _WORDS[exact.action][1]
        return f"tried to {'link to' if access.has(const.IS_LINK_TARGET) else verb} {exact.show()}"
    if access.has(const.IS_LINK_TARGET):
        return f"made a link to {exact.show()}"
    verb = "removed" if access.has(const.IS_DELETION) else _WORDS[exact.action][0]
    return f"{verb} {exact.show()}"


def _history(footprint: Footprint, access: Access, count: int) -> str:
    action = access.exact.action
    if access.exact in footprint.entries:
        return "which it has never done this way" + " for a client" * access.serves
    known = sum(1 for _ in footprint.of_action(action))
    if action in ("privilege", "listen") or not known or count < known:
        return "which it never has"
    *_, doing, thing = _WORDS[action]
    return f"which it never has in {_counted(count, doing)} of {_counted(known, thing)}".replace(
        "connections of", "connections to"
    )


def sentence(footprint: Footprint, access: Access, rating: Rating, count: int) -> str:
    """Returns the event's `why`. `count` is how often the service has done this action before."""
    parts = [f"{footprint.identity.name} {_deed(access)}"]
    if access.has(const.IN_NO_FOLDER):
        parts.append("a program that is only in memory")
    elif rating.danger in _DANGERS:
        parts.append(_DANGERS[rating.danger])
    if footprint.status != "training":
        parts.append(_history(footprint, access, count))
    if access.has(const.IS_STOPPED):
        parts.append("and was stopped")
    return ", ".join(parts) + (f"; but {rating.excuse}" if rating.excuse else "")
