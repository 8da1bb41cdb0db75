"""Settings on trial, which are rolled back unless an administrator confirms them in time.

A note on disk keeps a crash or a reboot from putting in force what nobody confirmed.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec

from ebph import _lookups
from ebph._errors import BadInput, Failure
from ebph._times import rfc3339
from ebph.config.schema import Config
from ebph.daemon.features import SCHEMA

ROLLED_BACK = (
    "The reloaded settings were not confirmed, so the earlier ones are back. The file still holds"
    " the new ones; mend it before the next reload"
)
_VERSION = 1


class _Note(msgspec.Struct):
    """The content of unconfirmed.json: a digest of the settings on trial, and the earlier ones."""

    version: int
    unconfirmed: str
    earlier: dict[str, object]


def _changes(config: Config) -> dict[str, object]:
    """Returns the settings that are not defaults, so that a release with more settings agrees."""
    defaults = SCHEMA.defaults()
    return {
        key: SCHEMA.show(config, key) for key, value in config.items() if value != defaults[key]
    }


def _digest(settings: Config) -> str:
    return hashlib.sha256(json.dumps(_changes(settings), sort_keys=True).encode()).hexdigest()


class Trial:
    """Tracks whether a reload awaits confirmation, until when, and which settings to go back to."""

    def __init__(self, state: Path, when_overdue: Callable[[], object]) -> None:
        self.rolled_back = False
        self._note = state / "unconfirmed.json"
        self._when_overdue = when_overdue
        self._earlier: Config | None = None
        self._timer: asyncio.TimerHandle | None = None

    def _remaining(self) -> float | None:
        return self._timer.when() - asyncio.get_running_loop().time() if self._timer else None

    def confirm_by(self) -> str | None:
        remaining = self._remaining()
        return None if remaining is None else rfc3339(time.time() + remaining)

    @contextlib.asynccontextmanager
    async def covering(
        self, new: Config, current: Config, seconds: float | None
    ) -> AsyncIterator[bool]:
        """Goes around a reload, and gives whether it begins a trial.

        A reload with no `seconds`, from cron perhaps, confirms nothing.
        """
        earlier = self._earlier or (current if seconds else None)
        if earlier:
            await asyncio.to_thread(self._write_note, new, earlier)
        yield bool(earlier and not self._earlier)
        self._earlier, self.rolled_back = earlier, False
        if seconds:
            self.cancel()
            self._timer = asyncio.get_running_loop().call_later(seconds, self._when_overdue)
        elif not earlier:
            await asyncio.to_thread(self._remove_note)

    async def confirm(self) -> None:
        if not self._timer:
            late = "; they were rolled back, so reload again" if self.rolled_back else ""
            raise Failure(f"no settings await confirmation{late}")
        await asyncio.to_thread(self._remove_note)
        self.cancel()
        self._earlier = None

    def overdue(self) -> Config | None:
        """Returns what to go back to, unless it was confirmed or prolonged in the meantime."""
        remaining = self._remaining()
        return None if remaining is None or remaining > 0.001 else self._earlier

    def note_rollback(self) -> None:
        self._earlier, self._timer, self.rolled_back = None, None, True

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def settings_instead_of(self, from_file: Config) -> Config | None:
        """Returns the earlier settings, if those in the file are ones that were never confirmed."""
        with contextlib.suppress(OSError, ValueError, msgspec.ValidationError, BadInput):
            note = msgspec.convert(json.loads(self._note.read_bytes()), _Note)
            if note.version == _VERSION and note.unconfirmed == _digest(from_file):
                text = json.dumps(note.earlier, ensure_ascii=False)
                earlier = SCHEMA.parse(text.encode(), str(self._note))
                self.rolled_back = True
                return earlier
        return None

    def _write_note(self, new: Config, earlier: Config) -> None:
        note = msgspec.to_builtins(_Note(_VERSION, _digest(new), _changes(earlier)))
        _lookups.require_writable(self._note.parent)
        self._note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._note.with_suffix(".new")
        with draft.open("w", encoding="utf-8") as file:
            json.dump(note, file, ensure_ascii=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._note)

    def _remove_note(self) -> None:
        if self._note.exists():
            _lookups.require_writable(self._note.parent)
            self._note.unlink()
