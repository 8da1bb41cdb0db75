"""Joining the lines of a rule, whose verdict may stand on any of them."""

import re

from ebph._errors import BadInput

_MOST_LINES = 250_000
_ADDRESSES_IN_BRACES = re.compile(r"\b(?:[sd]addr|from|to) ?(?:!= ?|vmap )?$")
_COMMENT = re.compile(r'^((?:[^"#]|"[^"]*+")*+)#.*')
_BEFORE_BRACE = re.compile(r"(?:define \S+|elements) ?=")


class Continuations:
    """Holds the start of a rule until its end comes."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._is_in_braces = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._lines)

    def whole(self, line: str) -> str:
        """Returns the rule that this line ends, or nothing if it goes on."""
        code = _COMMENT.sub(r"\1", line).rstrip()
        before, brace, after = code.rpartition("{")
        if "}" in after:
            self._is_in_braces = False
        elif brace and _ADDRESSES_IN_BRACES.search(before[-20:]):
            self._is_in_braces = True
        # The elements of a set are read as they come, so that each keeps its line number.
        is_wrapped = code.endswith("\\") and ("}" in after or not brace)
        if not (self._is_in_braces or is_wrapped or _BEFORE_BRACE.fullmatch(code)):
            rule, self._lines = "".join([*self._lines, line]), []
            return rule
        if len(self._lines) >= _MOST_LINES:
            raise BadInput(f"a rule in a list goes on for over {_MOST_LINES:,} lines")
        # RouterOS breaks a line between a name and its value.
        self._lines.append(code.removesuffix("\\") + ("" if code.endswith("=\\") else " "))
        return ""
