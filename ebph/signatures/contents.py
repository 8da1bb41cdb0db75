"""A rule's contents, and the keywords that say where in the payload they must be."""

import re
from typing import Any

from ebph.kernel.loader.layout import const
from ebph.signatures.model import Content

_FROM_THE_START, _RELATIVE = {"offset", "depth", "startswith"}, {"distance", "within"}
_AFTER_A_PCRE = "it would be relative to a pcre, which runs only after the contents"


def content_bytes(written: bytes) -> bytes:
    def decode(piece: re.Match[bytes]) -> bytes:
        if piece[1] is not None and re.fullmatch(rb"(?: *[0-9a-fA-F]{2})+ *", piece[1]):
            return bytes.fromhex(piece[1].decode())
        if piece[2] and piece[2] in b'";:\\|':
            return piece[2]
        raise ValueError(
            f"{piece[0][:40]!r} is neither pairs of hex digits in |bars| nor an escape"
        )

    return re.sub(rb"\|([^|]*)\||\\(.)|\|", decode, written)


class Contents:
    """The contents of a rule while it is parsed. Each method raises ValueError for a mistake."""

    def __init__(self) -> None:
        self._contents: list[Content] = []
        self._modified: set[str] = set()
        # Whether a pcre was the last to match: now, and when the latest content came.
        self._is_after_pcre = self._latest_is_after_pcre = False

    def add(self, text: bytes, is_negated: bool) -> None:
        if not 0 < len(text) <= const.EBPH_PAYLOAD:
            raise ValueError(f"it must have from 1 to {const.EBPH_PAYLOAD} bytes")
        if len(self._contents) == const.MAX_CONTENTS:
            raise ValueError(f"a rule may have {const.MAX_CONTENTS} at most")
        self._contents.append(Content(text, is_negated))
        self._modified.clear()
        self._latest_is_after_pcre = self._is_after_pcre
        self._is_after_pcre &= is_negated

    def note_pcre(self, is_negated: bool) -> None:
        self._is_after_pcre |= not is_negated

    def switch_on(self, name: str, value: str) -> None:
        """Applies `nocase`, `startswith` or `endswith`."""
        if value:
            raise ValueError("it takes no value; a ; may be missing")
        length = len(self._contents[-1].text) if self._contents else 0
        changes = {"nocase": True}, {"depth": length}, {"most_rest": 0}
        self._modify(name, changes[("nocase", "startswith", "endswith").index(name)])

    def place(self, name: str, number: int) -> None:
        """Applies `offset`, `depth`, `distance` or `within`."""
        self._modify(name, {name: number})

    def _modify(self, name: str, changes: dict[str, Any]) -> None:
        if not self._contents:
            raise ValueError("no content comes before it")
        if name in self._modified:
            raise ValueError("it is given twice")
        self._modified.add(name)
        if self._modified & _FROM_THE_START and self._modified & _RELATIVE:
            raise ValueError("a content is placed from the start or from another, but not both")
        if "startswith" in self._modified and self._modified & {"offset", "depth"}:
            raise ValueError("startswith does not go with offset or depth")
        if name in _RELATIVE and self._latest_is_after_pcre:
            raise ValueError(_AFTER_A_PCRE)
        content = self._contents[-1] = self._contents[-1]._replace(**changes)
        if (content.depth or content.within or const.EBPH_PAYLOAD) < len(content.text):
            raise ValueError("it is less than the content's length")
        if content.offset + (content.distance or 0) + len(content.text) > const.EBPH_PAYLOAD:
            raise ValueError(f"only the first {const.EBPH_PAYLOAD} bytes are inspected")

    def require_rest(self, size: int, is_negated: bool) -> bool:
        """Applies a relative `isdataat`. Returns False if no content has matched before it."""
        if self._is_after_pcre:
            raise ValueError(_AFTER_A_PCRE)
        places = [at for at, each in enumerate(self._contents) if not each.is_negated]
        if places:
            content = self._contents[places[-1]]
            most = size - 1 if content.most_rest is None else min(content.most_rest, size - 1)
            self._contents[places[-1]] = (
                content._replace(most_rest=most)
                if is_negated
                else content._replace(least_rest=max(content.least_rest, size))
            )
        return bool(places)

    def finished(self) -> tuple[Content, ...]:
        """Returns them. One that has none to be relative to is placed from the start."""
        contents = list(self._contents)
        for at, content in enumerate(self._contents):
            if content.is_relative:
                distance = content.distance or 0
                depth = content.within and content.within + min(0, distance)
                if depth is not None and depth < len(content.text):
                    raise ValueError("its first content would begin before the payload")
                contents[at] = content.without_link()._replace(offset=max(0, distance), depth=depth)
            if not content.is_negated:
                break
        return tuple(contents)
