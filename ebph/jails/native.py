"""The jails' hot loops, in libjails.so."""

import ctypes
import time
from collections.abc import Iterable, Iterator
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from importlib.resources import files
from typing import Any

from ebph._errors import BadInput, Failure
from ebph._times import SECOND
from ebph.bans.keys import Range, merged
from ebph.jails import dates, envelopes, patterns
from ebph.jails.definitions import Filter, Jail
from ebph.kernel.loader.headers import c_string, read_header

const, struct = read_header(files("ebph.jails").joinpath("records.h").read_text())
_MILLISECOND = SECOND // 1000
# Failures that were on their way when the ban began must not count toward the next.
_QUIET = 2 * SECOND
# Anchored, since the text of a message can hold these words too.
_REPEATED = r"^\s*(?:\S+ )?\S+: (?P<_cut>message repeated (?P<_times>[0-9]+) times: \[ ?)"
_SIGNATURES = {
    "dates_add_zone": (None, c_char_p, c_int),
    "scanner_new": (c_void_p, c_uint32, c_int),
    "scanner_add": (c_bool, c_void_p, c_uint32, c_char_p, c_char_p, c_size_t, c_char_p, c_size_t),
    "scanner_add_name": (c_bool, c_void_p, c_uint32, c_char_p),
    "scanner_scan": (c_uint32, c_void_p, c_char_p, c_size_t, c_void_p, c_uint64, c_bool, c_void_p),
    "scanner_free": (None, c_void_p),
    "counter_new": (c_void_p, *[c_uint64] * 4),
    "counter_use_spans": (None, c_void_p, c_uint32, c_char_p, c_size_t),
    "counter_add": (
        *(c_size_t, c_void_p, c_void_p, c_size_t, c_void_p),
        *(c_char_p, c_uint64, c_uint32, c_void_p, c_size_t),
    ),
    "counter_forget": (None, c_void_p, c_char_p),
    "counter_save": (c_size_t, c_void_p, c_uint64, c_void_p),
    "counter_load": (None, c_void_p, c_uint64, c_char_p, c_size_t),
    "counter_free": (None, c_void_p),
    "hub_new": (c_void_p, c_int),
    "hub_take": (c_bool, c_void_p, c_void_p),
    "hub_wait": (c_bool, c_void_p, c_int, c_uint64),
    "hub_stop_receiving": (None, c_void_p),
}


@cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(files("ebph").joinpath("libjails.so")))
    except OSError as error:
        raise Failure(f"{error}; reinstall ebpH") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    for zone in dates.ZONES:
        loaded.dates_add_zone(zone.encode(), dates.parse_zone(zone))
    return loaded


def now() -> int:
    """Returns the time in milliseconds since 1970."""
    return time.time_ns() // _MILLISECOND


def _totals(layout: Any, handle: int) -> dict[str, int]:
    """Returns the totals that each object in the library starts with."""
    totals = layout.from_address(handle)
    return {name: getattr(totals, name) for name, _ in layout._fields_}


def _allocated(handle: int | None) -> int:
    if not handle:
        raise MemoryError
    return handle


class Scanner:
    """A compiled filter, which finds the failures in log text.

    Making one raises BadInput for a filter that does not compile. Only one thread may ever scan.
    """

    def __init__(self, filter: Filter, zone: int | None = None) -> None:
        self._library = library()
        zone = const.LOCAL_ZONE if zone is None else zone
        self._handle = _allocated(self._library.scanner_new(filter.joined_lines, zone))
        self.failures = (struct.failure * const.MOST_FAILURES)()
        if filter.joined_lines > const.MOST_JOINED_LINES:
            raise BadInput(f"maxlines is over {const.MOST_JOINED_LINES}")
        by_fields = tuple(map(patterns.for_fields, filter.field_failures))
        if not filter.failures and not by_fields:
            raise BadInput("the filter has no pattern for failures")
        for pattern in filter.failures:
            if not patterns.names_a_host(pattern, filter.prefix or ""):
                raise BadInput(f"the pattern {pattern[:200]!r} has no <ADDR> or <HOST>")
        if not all(map(patterns.names_a_host, by_fields)):
            raise BadInput("no field's pattern has <ADDR> or <HOST>")
        try:
            date_regexes = dates.date_regexes(filter.dates)
        except ValueError as error:
            raise BadInput(str(error)) from error
        for role, sources in {
            const.ROLE_DATE: date_regexes,
            const.ROLE_PREFIX: [filter.prefix] if filter.prefix else [],
            const.ROLE_FAILURE: filter.failures,
            const.ROLE_IGNORE: filter.ignores,
            const.ROLE_REPEATED: [_REPEATED],
            const.ROLE_ENVELOPE: [envelopes.ENVELOPE],
            const.ROLE_STAMP: [envelopes.STAMP],
            const.ROLE_FIELDS: by_fields,
        }.items():
            for source in sources:
                self._add(role, source)
        self._add_names(filter)

    def _add_names(self, filter: Filter) -> None:
        slots = list(map(str.split, envelopes.JSON_NAMES))
        slots[const.SLOT_PROGRAM] *= filter.is_for_one_program
        slots += [each.split("|") for each in filter.fields]
        for slot, names in enumerate(slots):
            for name in names:
                text = name.strip().encode(errors="replace")
                if not text or not self._library.scanner_add_name(self._handle, slot, text):
                    limits = "there may be 16 fields, with names of 1 to 200 bytes"
                    raise BadInput(f"cannot match the field {name[:200]!r}; {limits}")

    def _add(self, role: int, source: str) -> None:
        expanded, error = patterns.expand(source), ctypes.create_string_buffer(256)
        hints = patterns.hints(expanded) if role == const.ROLE_FAILURE else b""
        text = patterns.for_pcre2(expanded).replace("\0", r"\x00").encode(errors="replace")
        if not self._library.scanner_add(
            self._handle, role, text, hints, len(hints), error, len(error)
        ):
            raise BadInput(f"cannot compile the pattern {source[:200]!r}: {error.value.decode()}")

    def scan(
        self, text: bytes, start: int, end: int, moment: int, has_dates: bool
    ) -> tuple[int, int]:
        """Fills `failures`. Returns how many, and how far it got, which may be short of the end."""
        at = c_size_t(start)
        found = self._library.scanner_scan(
            self._handle, text, end, byref(at), moment, has_dates, self.failures
        )
        return found, min(at.value, end)

    def totals(self) -> dict[str, int]:
        return _totals(struct.scan_totals, self._handle)

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._library.scanner_free(self._handle)


class Counter:
    """Counts one jail's failures by address, and decides who has failed too often."""

    def __init__(self, jail: Jail) -> None:
        self._library = library()
        times = (jail.findtime // _MILLISECOND, min(jail.bantime, _QUIET) // _MILLISECOND)
        self._handle = _allocated(
            self._library.counter_new(jail.maxretry, *times, jail.ipv6_prefix)
        )
        self._spans: dict[int, bytes] = {}
        self._decisions = ctypes.create_string_buffer(1 << 17)
        self.use_spans(const.SPANS_IGNORED, jail.ignore)

    def use_spans(self, use: int, ranges: Iterable[Range]) -> None:
        spans = merged(ranges)
        self._spans[use] = b"".join(end.to_bytes(16) for span in spans for end in span)
        self._library.counter_use_spans(self._handle, use, self._spans[use], len(spans))

    def add(self, failures: Any, count: int, text: bytes, age: int) -> Iterator[bytes]:
        """Counts the failures, and yields any decisions as runs of `struct decision`."""
        done, output = c_size_t(0), self._decisions
        while done.value < count:
            if size := self._library.counter_add(
                self._handle, failures, count, byref(done), text, now(), age, output, len(output)
            ):
                yield ctypes.string_at(output, size)

    def forget(self, key: bytes) -> None:
        self._library.counter_forget(self._handle, key)

    def save(self) -> bytes:
        moment = now()
        output = ctypes.create_string_buffer(self._library.counter_save(self._handle, moment, None))
        self._library.counter_save(self._handle, moment, output)
        return output.raw

    def load(self, saved: bytes) -> None:
        self._library.counter_load(self._handle, now(), saved, len(saved))

    def totals(self) -> dict[str, int]:
        return _totals(struct.count_totals, self._handle)

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._library.counter_free(self._handle)


class Hub:
    """The receiving end of the reporting API. It lasts as long as the process."""

    def __init__(self, listener: int) -> None:
        self._library = library()
        self._handle = _allocated(self._library.hub_new(listener))
        self.batch = struct.report_batch()

    def wait(self, other: int, seconds: float) -> bool:
        return bool(self._library.hub_wait(self._handle, other, int(seconds * 1000)))

    def take(self) -> tuple[bytes, bytes] | None:
        """Returns the channel and the lines of the next batch. Its addresses are in `batch`."""
        batch = self.batch
        if not self._library.hub_take(self._handle, byref(batch)):
            return None
        return c_string(batch.channel), ctypes.string_at(batch.text, batch.text_size)

    def stop_receiving(self) -> None:
        self._library.hub_stop_receiving(self._handle)

    def totals(self) -> dict[str, int]:
        return _totals(struct.hub_totals, self._handle)
