"""Patterns for paths, in the form in which bpf/footprints/patterns.c matches them all at once."""

import fnmatch
import os
import re
from collections.abc import Iterable

from ebph.kernel.loader.layout import const

_BITS = 64 * const.PATTERN_WORDS
_PART = re.compile(rb"\[!?+\]?+[^]]*\]|.", re.DOTALL)


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Returns the daemon's own way to match them, in which a * also matches a /."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def _fitting(part: bytes) -> Iterable[int]:
    if len(part) == 1 and part != b"?":
        return part
    return (byte for byte in range(256) if fnmatch.fnmatchcase(bytes([byte]), part))


def pattern_rows(patterns: Iterable[tuple[int, str]]) -> tuple[list[bytes], int]:
    """Returns the kernel's `patterns`, and how many found no room. Each has an enum path_class."""
    rows, used, left_out = [0] * const.PATTERN_ROWS, 0, 0
    for path_class, pattern in patterns:
        parts = _PART.findall(os.fsencode(pattern))
        if used + 1 + len(parts) > _BITS:
            left_out += 1
            continue
        rows[const.ROW_STARTS] |= 1 << used
        for part in parts:
            if part == b"*":
                rows[const.ROW_STARS] |= 1 << used
                continue
            used += 1
            for byte in _fitting(part):
                rows[byte] |= 1 << used
        rows[const.ROW_ENDS + path_class] |= 1 << used
        used += 1
    return [row.to_bytes(_BITS // 8, "little") for row in rows], left_out
