"""A rule's pcre, run by the system's PCRE2 on a payload's bytes."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import NamedTuple

# From PCRE2's stable ABI. B and O mean nothing where there is one buffer, and one limit.
_OPTIONS = {"i": 0x8, "s": 0x20, "m": 0x400, "x": 0x80, "A": 1 << 31, "E": 0x10, "G": 0x40000}
_OPTIONS |= {"B": 0, "O": 0}
_NEVER_UTF, _JIT_COMPLETE, _NO_MATCH = 0x1000, 1, -1
_MOST_STEPS = 1_000_000  # from each place at which a match may start
_STACK_BYTES = c_size_t(1 << 20)


class Pcre(NamedTuple):
    """A rule's pattern, with the letters that follow it."""

    pattern: bytes
    flags: str
    is_negated: bool


class GaveUp(Exception):
    """The match took too many steps."""


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libpcre2-8.so.0")
    except OSError:
        raise ValueError("PCRE2 is missing; install libpcre2-8-0") from None
    for name in ("compile", "match_data_create", "match_context_create", "jit_stack_create"):
        getattr(library, f"pcre2_{name}_8").restype = c_void_p
    arguments = (c_void_p, c_char_p, c_size_t, c_size_t, c_uint32, c_void_p, c_void_p)
    library.pcre2_match_8.argtypes = arguments
    return library


def _compile(pcre: Pcre) -> c_void_p:
    if unknown := sorted(set(pcre.flags) - _OPTIONS.keys()):
        raise ValueError(f"its flag {unknown[0]} is not supported")
    options = c_uint32(_NEVER_UTF + sum(_OPTIONS[flag] for flag in set(pcre.flags)))
    error, place, size = c_int(), c_size_t(), c_size_t(len(pcre.pattern))
    code = _library().pcre2_compile_8(pcre.pattern, size, options, byref(error), byref(place), None)
    if not code:
        message = ctypes.create_string_buffer(200)
        _library().pcre2_get_error_message_8(error, message, c_size_t(len(message)))
        raise ValueError(f"{message.value.decode()}, at offset {place.value}")
    return c_void_p(code)


def check(pcre: Pcre) -> None:
    """Raises ValueError, in PCRE2's words, if the pattern does not compile."""
    _library().pcre2_code_free_8(_compile(pcre))


@cache
def _workspace() -> tuple[c_void_p, c_void_p]:
    library = _library()
    context = c_void_p(library.pcre2_match_context_create_8(None))
    library.pcre2_set_match_limit_8(context, _MOST_STEPS)
    stack = c_void_p(library.pcre2_jit_stack_create_8(_STACK_BYTES, _STACK_BYTES, None))
    library.pcre2_jit_stack_assign_8(context, None, stack)
    return c_void_p(library.pcre2_match_data_create_8(1, None)), context


class Matcher:
    """A compiled pcre, which is called with a payload and says whether that matches.

    It is for a worker, which has one thread and keeps its matchers for life.
    """

    def __init__(self, pcre: Pcre) -> None:
        self._code = _compile(pcre)
        self._is_negated = pcre.is_negated
        self._match = _library().pcre2_match_8
        self._data, self._context = _workspace()
        _library().pcre2_jit_compile_8(
            self._code, _JIT_COMPLETE
        )  # where it fails, PCRE2 interprets

    def __call__(self, payload: bytes) -> bool:
        result = self._match(self._code, payload, len(payload), 0, 0, self._data, self._context)
        if result < _NO_MATCH:
            raise GaveUp(f"PCRE2 gave up after {_MOST_STEPS} steps, or for lack of stack")
        return bool((result == _NO_MATCH) == self._is_negated)
