"""The calls into libbpf that load, attach, pin and run programs."""

import contextlib
import ctypes
import errno
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from ebph._errors import Failure

PROGRAM_UPROBE = 2
PROGRAM_TC = 3
PROGRAM_TRACEPOINT = 5
PROGRAM_XDP = 6
PROGRAM_CGROUP_SOCKET = 9
PROGRAM_RAW_TRACEPOINT = 17
PROGRAM_CGROUP_ADDRESS = 18
PROGRAM_TRACING = 26
PROGRAM_LSM = 29
ATTACH_FENTRY = 24
ATTACH_FEXIT = 25
ATTACH_MODIFY_RETURN = 26
ATTACH_LSM = 27
ATTACH_XDP = 37
ATTACH_PROBES = 42
_ATTACH_PERF_EVENT = 41
_XDP_TAKES_MULTI_BUFFER = 1 << 5
_MOST_MAPS = 64  # that one program can use
_LICENSE = b"Dual MIT/GPL"


class Refused(OSError):
    """The verifier refused a program. `verdict` holds the end of its log."""

    def __init__(self, number: int, name: str, verdict: str) -> None:
        self.verdict = verdict or os.strerror(number)
        super().__init__(number, f"cannot load the BPF program {name}: {self.verdict}")


class SizedOptions(ctypes.Structure):
    """The base of libbpf's option structs.

    They start with their own size, so a subclass need declare only the first fields.
    """

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class _MapOptions(SizedOptions):
    """The start of libbpf's struct bpf_map_create_opts."""

    _fields_ = (
        ("size", c_size_t),
        ("btf", c_uint32 * 4),
        ("inner_map", c_uint32),
        ("flags", c_uint32),
    )


class _LoadOptions(SizedOptions):
    """The start of libbpf's struct bpf_prog_load_opts."""

    _fields_ = (
        ("size", c_size_t),
        ("attempts", c_int),
        ("attach_type", c_uint32),
        ("btf", c_uint32),
        ("flags", c_uint32),
        ("unused", c_uint32 * 2),
        ("attach_btf_id", c_uint32),
        ("attach_objects", c_uint32 * 2),
        ("fd_array", c_void_p),
        ("functions", c_void_p),
        ("function_count", c_uint32),
        ("function_size", c_uint32),
        ("line_info", c_uint64 * 2),
        ("log_level", c_uint32),
        ("log_size", c_uint32),
        ("log", c_void_p),
    )


class _RunOptions(SizedOptions):
    """The start of libbpf's struct bpf_test_run_opts."""

    _fields_ = (
        ("size", c_size_t),
        ("data", c_char_p),
        ("data_out", c_void_p),
        ("data_size", c_uint32),
        ("data_size_out", c_uint32),
        ("context", c_void_p),
        ("context_out", c_void_p),
        ("context_size", c_uint32),
        ("context_size_out", c_uint32),
        ("result", c_uint32),
        ("repeat", c_int),
        ("duration", c_uint32),
    )


class _ProbeOptions(SizedOptions):
    """The start of libbpf's struct bpf_link_create_opts, for probes on kernel functions."""

    _fields_ = (
        ("size", c_size_t),
        ("unused", c_uint64 * 3),
        ("is_return", c_uint32),
        ("count", c_uint32),
        ("names", c_void_p),
        ("addresses_and_cookies", c_void_p * 2),
    )


class _ProgramInfo(ctypes.Structure):
    """The start of the kernel's struct bpf_prog_info."""

    _fields_ = (
        ("kind", c_uint32),
        ("id", c_uint32),
        ("tag", c_uint64),
        ("unused", c_uint32 * 9),
        ("map_count", c_uint32),
        ("map_ids", c_void_p),
        ("unused_too", c_uint64 * 18),
        ("skipped_runs", c_uint64),
    )


@cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError as error:
        raise Failure("libbpf 1.0 or later is missing; install libbpf1 (or libbpf)") from error
    loaded.libbpf_set_print(None)
    return loaded


@cache
def quick_library() -> ctypes.CDLL:
    """For calls that never wait. They keep the interpreter's lock, which is slow to get back."""
    return ctypes.PyDLL(library()._name)


def checked(result: int, action: str) -> int:
    if result < 0:
        raise OSError(-result, f"cannot {action}: {os.strerror(-result)}")
    return result


def create_map(
    name: str, kind: int, key_size: int, value_size: int, size: int, flags: int, inner: int = 0
) -> int:
    options = _MapOptions(flags=flags, inner_map=inner)
    descriptor = library().bpf_map_create(
        kind, name.encode(), key_size, value_size, size, ctypes.byref(options)
    )
    return checked(descriptor, f"create the BPF map {name}")


def load_program(
    name: str,
    kind: int,
    instructions: bytes,
    hook: tuple[int, int] | None = None,
    functions: "tuple[int, array[int]] | None" = None,
) -> int:
    """Loads a program, and returns its descriptor.

    `hook` is a kind of attachment and a kernel function's BTF id. `functions` is loaded BTF, and
    pairs of a function's first instruction and its type.
    """

    def attempt(options: _LoadOptions) -> int:
        if functions:
            options.btf, places = functions
            options.functions, options.function_size = places.buffer_info()[0], 2 * places.itemsize
            options.function_count = len(places) // 2
        if hook:
            options.attach_type, options.attach_btf_id = hook
        if kind == PROGRAM_XDP:
            options.attach_type, options.flags = ATTACH_XDP, _XDP_TAKES_MULTI_BUFFER
        count = c_size_t(len(instructions) // 8)
        return int(
            library().bpf_prog_load(
                kind, name.encode(), _LICENSE, instructions, count, ctypes.byref(options)
            )
        )

    descriptor = attempt(_LoadOptions())
    if descriptor >= 0 or descriptor == -errno.EPERM:
        return checked(descriptor, f"load the BPF program {name}")
    log = ctypes.create_string_buffer(1 << 20)
    attempt(_LoadOptions(log_level=4, log_size=len(log), log=ctypes.addressof(log)))
    complaints = log.value.decode(errors="replace").partition("verification time")[0]
    raise Refused(-descriptor, name, "; ".join(complaints.splitlines()[-3:]))


def attach(program: int, tracepoint: str | None) -> int:
    """Attaches the program, and returns its link. One on a kernel function names no tracepoint."""
    name = c_char_p(tracepoint.encode() if tracepoint else None)
    link = library().bpf_raw_tracepoint_open(name, program)
    return checked(link, f"attach to {tracepoint or 'a kernel function'}")


def attach_to_event(program: int, event: int) -> int:
    """Attaches the program to a perf event, and returns a link that keeps the event open."""
    link = library().bpf_link_create(program, event, _ATTACH_PERF_EVENT, None)
    return checked(link, "attach to a perf event")


def attach_to_probes(functions: Sequence[str], is_return: bool, program: int) -> int:
    """Attaches the program to the start or the return of each function, and returns one link."""
    names = (c_char_p * len(functions))(*map(str.encode, functions))
    options = _ProbeOptions(is_return=is_return, count=len(names), names=ctypes.addressof(names))
    link = library().bpf_link_create(program, 0, ATTACH_PROBES, ctypes.byref(options))
    return checked(link, "attach to probes")


def attach_to_cgroup(cgroup: int, attachment: int, program: int) -> int:
    """Attaches the program to a cgroup, beside any that are there, and returns its link."""
    made = library().bpf_link_create(program, cgroup, attachment, None)
    return checked(made, "attach to a cgroup")


def attach_and_close(program: int, attach: Callable[[int], int]) -> int:
    """Returns the link, which then is all that keeps the program loaded."""
    try:
        return attach(program)
    finally:
        os.close(program)


def pin_and_close(descriptor: int, path: Path) -> None:
    try:
        pin(descriptor, path)
    finally:
        os.close(descriptor)


def pin(descriptor: int, path: Path) -> None:
    checked(library().bpf_obj_pin(descriptor, os.fsencode(path)), f"pin {path}")


def open_pinned(path: Path) -> int:
    return checked(library().bpf_obj_get(os.fsencode(path)), f"open {path}")


@contextlib.contextmanager
def opened(pin: Path) -> Iterator[int]:
    descriptor = open_pinned(pin)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read_info(descriptor: int, info: "ctypes.Structure | ctypes.Array[c_uint32]") -> None:
    size = c_uint32(ctypes.sizeof(info))
    result = library().bpf_obj_get_info_by_fd(descriptor, ctypes.byref(info), ctypes.byref(size))
    checked(result, "inspect a BPF object")


def program_id(program: int) -> int:
    _read_info(program, info := _ProgramInfo())
    return int(info.id)


def map_id(descriptor: int) -> int:
    return program_id(descriptor)  # Both begin with a type and an id.


def linked_program_id(link: int) -> int:
    _read_info(link, words := (c_uint32 * 3)())
    return int(words[2])


@contextlib.contextmanager
def program_of(link: int) -> Iterator[int]:
    program = checked(library().bpf_prog_get_fd_by_id(linked_program_id(link)), "open a program")
    try:
        yield program
    finally:
        os.close(program)


def skipped_runs(link: int) -> int:
    """Returns how often the kernel has left the link's program out, as it was running already."""
    with program_of(link) as program:
        _read_info(program, info := _ProgramInfo())
    return int(info.skipped_runs)


def link_runs_the_same(pin: Path, program: int) -> bool:
    """Returns whether the pinned link's program has the instructions and the maps of `program`."""

    def identity(descriptor: int) -> tuple[int, bytes]:
        maps = (c_uint32 * _MOST_MAPS)()
        info = _ProgramInfo(map_count=len(maps), map_ids=ctypes.addressof(maps))
        _read_info(descriptor, info)
        return info.tag, bytes(maps)

    with opened(pin) as link, program_of(link) as other:
        return identity(other) == identity(program)


def run(program: int, *arguments: int) -> int:
    """Runs a raw tracepoint program once, in the calling thread."""
    context = (c_uint64 * 6)(*arguments)
    options = _RunOptions(context=ctypes.addressof(context), context_size=ctypes.sizeof(context))
    checked(library().bpf_prog_test_run_opts(program, ctypes.byref(options)), "run a BPF program")
    return int(options.result)


def run_each(program: int, arguments: Iterable[int], batch: int) -> Iterator[None]:
    """Runs the program on each argument, quicker than `run` would. Yields after each batch."""
    context = c_uint64()
    options = _RunOptions(context=ctypes.addressof(context), context_size=ctypes.sizeof(context))
    call, pointer, remaining = (
        library().bpf_prog_test_run_opts,
        ctypes.byref(options),
        iter(arguments),
    )
    while some := list(islice(remaining, batch)):
        for context.value in some:
            if result := call(program, pointer):
                checked(result, "run a BPF program")
        yield


def run_on_packet(program: int, frame: bytes) -> int:
    """Runs an XDP or tc program on a copy of the frame. Nothing is sent."""
    options = _RunOptions(data=frame, data_size=len(frame))
    checked(library().bpf_prog_test_run_opts(program, ctypes.byref(options)), "run a BPF program")
    return int(options.result)


def time_on_packet(program: int, frame: bytes, repeat: int) -> int:
    """Runs the program on the frame `repeat` times, and returns the mean nanoseconds of a run."""
    options = _RunOptions(data=frame, data_size=len(frame), repeat=repeat)
    checked(library().bpf_prog_test_run_opts(program, ctypes.byref(options)), "run a BPF program")
    return int(options.duration)


def possible_cpus() -> int:
    return checked(library().libbpf_num_possible_cpus(), "count the CPUs")
