"""Joining functions that BCC compiled one by one into one XDP program, in which they call each
other. Each is declared global, so the verifier checks it once, and apart from its callers."""

import contextlib
import os
import struct
from array import array
from collections.abc import Iterator, Mapping, Set
from ctypes import c_size_t, c_void_p

from ebph.kernel.loader import libbpf

_INSTRUCTION = struct.Struct("<BBhi")
_CALL, _OF_A_FUNCTION = 0x85, 1 << 4
_SET, _EXIT = 0xB7, 0x95
_RETURNS_ZERO = _INSTRUCTION.pack(_SET, 0, 0, 0)
_SIGNED, _GLOBAL = 1, 1


def caller_of(function: int) -> bytes:
    """Returns the code of an entry point that only calls this function, with 0."""
    steps = ((_SET, 1, 0, 0), (_CALL, 0, 0, function), (_EXIT, 0, 0, 0))
    return b"".join(_INSTRUCTION.pack(*step) for step in steps)


def calls_a_function(code: bytes) -> bool:
    """Returns whether the code calls another BPF function.

    BCC leaves such a call with no target.
    """
    return any(each[:2] == (_CALL, _OF_A_FUNCTION) for each in _INSTRUCTION.iter_unpack(code))


def load_linked(name: str, entry: bytes, functions: Mapping[int, bytes], absent: Set[int]) -> int:
    """Loads the entry point and the functions that it calls as one XDP program.

    A function is called as if it were the helper with its number, and takes one u64.
    """
    code, starts = bytearray(entry), dict[int, int]()
    at = 0
    while at < len(code):  # which grows by each function that is called, and so by no other
        operation, _, _, number = _INSTRUCTION.unpack_from(code, at)
        if operation == _CALL and number in functions:
            if number not in starts:
                starts[number] = len(code) // 8
                code += functions[number]
            _INSTRUCTION.pack_into(code, at, _CALL, _OF_A_FUNCTION, 0, starts[number] - at // 8 - 1)
        elif operation == _CALL and number in absent:
            code[at : at + 8] = _RETURNS_ZERO
        at += 8
    with _declarations(name) as (types, of_entry, of_others):
        places = array("I", [0, of_entry])
        for start in starts.values():
            places.extend((start, of_others))
        return libbpf.load_program(name, libbpf.PROGRAM_XDP, bytes(code), functions=(types, places))


@contextlib.contextmanager
def _declarations(name: str) -> Iterator[tuple[int, int, int]]:
    """Yields loaded BTF, and its types for the entry point and for every other function."""
    library = libbpf.library()
    library.btf__new_empty.restype = c_void_p
    btf = c_void_p(library.btf__new_empty())
    try:
        result = library.btf__add_int(btf, b"int", c_size_t(4), _SIGNED)
        item = library.btf__add_int(btf, b"u64", c_size_t(8), 0)
        frame = library.btf__add_ptr(btf, library.btf__add_struct(btf, b"xdp_md", 0))
        types = []
        for function, argument in ((name, frame), (f"in_{name}", item)):
            prototype = library.btf__add_func_proto(btf, result)
            library.btf__add_func_param(btf, b"argument", argument)
            types.append(library.btf__add_func(btf, os.fsencode(function), _GLOBAL, prototype))
        libbpf.checked(library.btf__load_into_kernel(btf), f"declare the functions of {name}")
        yield library.btf__fd(btf), types[0], types[1]
    finally:
        library.btf__free(btf)
