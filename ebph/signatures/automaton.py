"""The Aho-Corasick automaton that bpf/signatures/scan.c runs, and the keys that it looks for."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from typing import NamedTuple

from ebph._errors import BadInput
from ebph.kernel.loader.layout import const

_FOLD = bytes(byte % const.SYMBOLS for byte in range(256))
_MOST_STATES = 1 << 20


class Key(NamedTuple):
    """The short piece of a content that the automaton looks for, and where in it that starts."""

    symbols: bytes
    start: int  # in the content


def _windows(text: bytes) -> list[bytes]:
    folded = text.translate(_FOLD)
    starts = range(max(1, len(text) - const.KEY_BYTES + 1))
    return [folded[start : start + const.KEY_BYTES] for start in starts]


def choose_keys(texts: Collection[bytes]) -> dict[bytes, Key]:
    """Returns each text's key: the piece of it that the fewest other texts share.

    Of several such, it takes the most varied, since payloads are full of runs.
    """
    sharing = Counter(window for text in texts for window in set(_windows(text)))

    def best(text: bytes) -> Key:
        keys = (Key(window, start) for start, window in enumerate(_windows(text)))
        return min(keys, key=lambda key: (sharing[key.symbols], -len(set(key.symbols))))

    return {text: best(text) for text in texts}


class Automaton:
    """The table of states that finds every key in one pass over a payload."""

    def __init__(self, numbers: Mapping[bytes, int], triggers: Set[bytes]) -> None:
        """Builds the table. `numbers` has a number above 0 for each key."""
        self.rows = array("I", [0] * const.SYMBOLS)
        self.longest_key = array("Q", [0])  # that ends in each state
        self.suffixes: dict[int, int] = {}  # the next longest key that ends where this one does
        self._numbers, self._triggers = numbers, triggers
        states = {b"": (0, 0)}
        for length in range(1, const.KEY_BYTES + 1):
            prefixes = {key[:length] for key in numbers if len(key) >= length}
            if len(self.longest_key) + len(prefixes) > _MOST_STATES:
                most = _MOST_STATES * const.ROW_BYTES >> 20
                raise BadInput(f"the signatures' contents compile to over {most} MiB; use fewer")
            states = self._add_level(sorted(prefixes), states)

    def _add_level(
        self, prefixes: Iterable[bytes], parents: Mapping[bytes, tuple[int, int]]
    ) -> dict[bytes, tuple[int, int]]:
        """Adds a state for each of these prefixes, and returns each one's state and fallback.

        A state's row starts as a copy of its fallback's: that of its longest proper suffix. So the
        rows of one level are made only once those above have their steps.
        """
        rows, states = self.rows, {}
        for prefix in prefixes:
            place = parents[prefix[:-1]][0] * const.SYMBOLS + prefix[-1]
            parents_fallback = parents[prefix[:-1]][1]
            inherited = rows[parents_fallback * const.SYMBOLS + prefix[-1]] if prefix[1:] else 0
            fallback, flags = divmod(inherited, const.ROW_BYTES)
            state, key = len(self.longest_key), self._numbers.get(prefix, 0)
            if key:
                self.suffixes[key] = self.longest_key[fallback]
                flags |= const.ENDS_KEY | const.ENDS_TRIGGER * (prefix in self._triggers)
            self.longest_key.append(key or self.longest_key[fallback])
            rows[place] = state * const.ROW_BYTES | flags
            states[prefix] = (state, fallback)
        for _, fallback in states.values():
            rows += rows[fallback * const.SYMBOLS : (fallback + 1) * const.SYMBOLS]
        return states
