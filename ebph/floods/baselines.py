"""How much of each vector a victim usually gets unasked. docs/floods.md gives the rules."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from ebph import _lookups
from ebph._durable import set_aside
from ebph._errors import explain_os_error
from ebph._times import SECOND
from ebph.kernel.loader.layout import struct
from ebph.kernel.network.floods import VECTORS

FORMAT, VERSION = "ebph-baselines", 1
_HALF_LIFE = 7 * 86400
_DOUBLING_TIME = 600  # so that nobody can teach it a flood in a hurry
_LOW, _HIGH = 4, 16  # times the baseline
_LEAST_LOW, _LEAST_HIGH = 0.1, 0.25  # of the hard limit
MOST_VICTIMS = 4096
_LARGEST_FILE = 16 << 20


class Baseline(NamedTuple):
    """One victim's usual peak rate of each vector, and for how long that has been learned."""

    rates: tuple[float, ...] = (0.0,) * len(VECTORS)  # in packets a second, by vector
    seconds: float = 0  # for which it has been learned

    def after(self, rates: list[float], seconds: float, learning_time: int) -> "Baseline":
        """Returns the baseline after one more sample of the rates.

        A peak fades with time, and once it is learned can only grow slowly.
        """
        fading, growth = 0.5 ** (seconds / _HALF_LIFE), 2 ** min(1, seconds / _DOUBLING_TIME)
        is_learned = self.seconds * SECOND >= learning_time
        peaks = (
            max(old * fading, min(new, (old + 1) * growth) if is_learned else new)
            for old, new in zip(self.rates, rates, strict=True)
        )
        return Baseline(tuple(peaks), self.seconds + seconds)

    def expectation(self, vector: int, hard_limit: int, learning_time: int) -> struct.expectation:
        rate = self.rates[vector]
        if self.seconds * SECOND < learning_time:
            return struct.expectation(int(_LOW * rate))
        low = max(_LOW * rate, _LEAST_LOW * hard_limit, 1)
        high = max(_HIGH * rate, _LEAST_HIGH * hard_limit, 1)
        return struct.expectation(int(_LOW * rate), int(low), int(high))


_Amount = Annotated[float, Meta(ge=0, lt=1e12)]


class _SavedVictim(Struct):
    """One baseline in the file. A vector that it does not name has the rate 0."""

    seconds: _Amount
    rates: dict[str, _Amount]


class _SavedBaselines(Struct):
    """The content of baselines.json."""

    format: str
    version: int
    victims: dict[str, _SavedVictim]


class NewerFormat(ValueError):
    """A later release wrote the file."""


def to_text(baselines: dict[str, Baseline]) -> str:
    victims = {
        victim: _SavedVictim(each.seconds, dict(zip(VECTORS, each.rates, strict=True)))
        for victim, each in list(baselines.items())[-MOST_VICTIMS:]
    }
    return json.dumps(msgspec.to_builtins(_SavedBaselines(FORMAT, VERSION, victims))) + "\n"


def from_text(text: bytes) -> dict[str, Baseline]:
    try:
        document = json.loads(text)
        if document["format"] == FORMAT and document["version"] > VERSION:
            raise NewerFormat(f"it has format version {document['version']}")
        victims = msgspec.convert(document, _SavedBaselines).victims
    except (KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"it is not a file of baselines ({error})") from error
    return {
        victim: Baseline(tuple(each.rates.get(vector, 0) for vector in VECTORS), each.seconds)
        for victim, each in victims.items()
    }


class BaselineFile:
    """Loads and saves baselines.json.

    A file that cannot be read, or is from a later release, is never overwritten.
    """

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path = path
        self._warn = warn
        self._is_protected = False

    def load(self) -> dict[str, Baseline]:
        try:
            with self._path.open("rb") as file:
                return from_text(file.read(_LARGEST_FILE))
        except FileNotFoundError:
            pass
        except (NewerFormat, OSError) as error:
            self._is_protected = True
            self._warn(f"{self._path} is left as it is, and not loaded: {error}")
        except ValueError as error:
            try:
                outcome = f"It is set aside as {set_aside(self._path)}"
            except OSError as cause:
                self._is_protected, outcome = True, f"It cannot be moved: {cause.strerror}"
            self._warn(f"{self._path} is damaged: {error}. {outcome}")
        return {}

    def save(self, baselines: dict[str, Baseline]) -> None:
        if self._is_protected:
            return
        draft = self._path.with_suffix(".new")
        try:
            _lookups.require_writable(self._path.parent)
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with draft.open("w") as file:
                file.write(to_text(baselines))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            self._warn(f"Cannot save the baselines: {explain_os_error(error)}")
