"""Joining functions that BCC compiled one by one into one program, in which they call each other.
Each is declared global, so the verifier checks it once, and apart from its callers. Only a helper's
callback is static, as the kernel demands."""

import contextlib
import os
import struct
from array import array
from collections.abc import Iterator, Mapping, Set
from ctypes import c_size_t, c_void_p

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const

_INSTRUCTION = struct.Struct("<BBhi")
_CALL, _OF_A_FUNCTION, _OF_THE_KERNEL = 0x85, 1 << 4, 2 << 4
_SET, _EXIT = 0xB7, 0x95
_RETURNS_ZERO = _INSTRUCTION.pack(_SET, 0, 0, 0)
_LOAD_CONSTANT, _ADDRESS_OF_FUNCTION = 0x18, 4 << 4
_SIGNED, _STATIC, _GLOBAL = 1, 0, 1


def caller_of(function: int) -> bytes:
    """Returns the code of an entry point that only calls this function, with 0."""
    steps = ((_SET, 1, 0, 0), (_CALL, 0, 0, function), (_EXIT, 0, 0, 0))
    return b"".join(_INSTRUCTION.pack(*step) for step in steps)


def calls_a_function(code: bytes) -> bool:
    """Returns whether the code calls another BPF function.

    BCC leaves such a call with no target.
    """
    return any(each[:2] == (_CALL, _OF_A_FUNCTION) for each in _INSTRUCTION.iter_unpack(code))


def load_linked(
    name: str,
    entry: bytes,
    functions: Mapping[int, bytes],
    absent: Set[int] = frozenset(),
    kind: int = libbpf.PROGRAM_XDP,
    hook: tuple[int, int] | None = None,
) -> int:
    """Loads the entry point and the functions that it calls as one program.

    A function is called as if it were the helper with its number, and takes one u64. A callback's
    address is a constant with its number in the low half, and CALLBACK_MARK in the high one.
    """
    code, starts, callbacks = bytearray(entry), dict[int, int](), set[int]()

    def distance_to(number: int) -> int:
        if number not in starts:
            starts[number] = len(code) // 8
            code.extend(functions[number])
        return starts[number] - at // 8 - 1

    at = 0
    while at < len(code):  # which grows by each function that is called, and so by no other
        operation, registers, _, number = _INSTRUCTION.unpack_from(code, at)
        if operation == _CALL and number in functions:
            _INSTRUCTION.pack_into(code, at, _CALL, _OF_A_FUNCTION, 0, distance_to(number))
        elif operation == _CALL and number > const.KERNEL_FUNCTION_MARK:
            function = number - const.KERNEL_FUNCTION_MARK
            _INSTRUCTION.pack_into(code, at, _CALL, _OF_THE_KERNEL, 0, function)
        elif operation == _CALL and number in absent:
            code[at : at + 8] = _RETURNS_ZERO
        elif operation == _LOAD_CONSTANT and _high_half(code, at) == const.CALLBACK_MARK:
            callbacks.add(number)
            address = (operation, registers | _ADDRESS_OF_FUNCTION, 0, distance_to(number))
            code[at : at + 16] = _INSTRUCTION.pack(*address) + bytes(8)
        at += 8
    context = b"xdp_md" if kind == libbpf.PROGRAM_XDP else b"context"
    with _declarations(name, context) as (types, of_entry, of_global, of_callback):
        places = array("I", [0, of_entry])
        for number, start in starts.items():
            places.extend((start, of_callback if number in callbacks else of_global))
        return libbpf.load_program(name, kind, bytes(code), hook, (types, places))


def _high_half(code: bytearray, at: int) -> int:
    return int(_INSTRUCTION.unpack_from(code, at + 8)[3])


@contextlib.contextmanager
def _declarations(name: str, context: bytes) -> Iterator[tuple[int, ...]]:
    """Yields loaded BTF, and its types for the entry point, a function and a callback."""
    library = libbpf.library()
    library.btf__new_empty.restype = c_void_p
    btf = c_void_p(library.btf__new_empty())
    try:
        result = library.btf__add_int(btf, b"int", c_size_t(4), _SIGNED)
        item = library.btf__add_int(btf, b"u64", c_size_t(8), 0)
        frame = library.btf__add_ptr(btf, library.btf__add_struct(btf, context, 0))
        types = []
        for function, linkage, argument in (
            (name, _GLOBAL if context == b"xdp_md" else _STATIC, frame),
            (f"in_{name}", _GLOBAL, item),
            (f"for_{name}", _STATIC, item),
        ):
            prototype = library.btf__add_func_proto(btf, result)
            library.btf__add_func_param(btf, b"argument", argument)
            types.append(library.btf__add_func(btf, os.fsencode(function), linkage, prototype))
        libbpf.checked(library.btf__load_into_kernel(btf), f"declare the functions of {name}")
        yield library.btf__fd(btf), *types
    finally:
        library.btf__free(btf)
