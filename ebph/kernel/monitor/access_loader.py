"""Loading the programs of footprints, and attaching each to one kind of hook."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ebph.kernel.loader import libbpf, perf
from ebph.kernel.loader.access_hooks import (
    ENTERED_FUNCTIONS,
    OPEN_FUNCTIONS,
    URING_FUNCTION,
    open_tracepoints,
)
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.linker import load_linked
from ebph.kernel.loader.objects import CompiledObject
from ebph.kernel.monitor.skips import hook_parameters

Hooks = Iterable[tuple[str, Callable[[], int | None]]]  # each one's name, and what makes its link


class AccessLoader:
    """Loads each program with the functions that it calls. The `on_` methods return a link."""

    def __init__(self, code: CompiledObject, maps: Mapping[str, int]) -> None:
        self.code = code
        self.maps = maps

    def load(
        self,
        name: str,
        kind: int = libbpf.PROGRAM_RAW_TRACEPOINT,
        hook: tuple[int, int] | None = None,
        parameters: Sequence[int] = hook_parameters(),
    ) -> int:
        code = partial(self.code.instructions, maps=self.maps, parameters=parameters)
        numbers = {
            each: getattr(const, f"FN_{each.upper()}", 0)
            for each in self.code.description["programs"]
        }
        functions = {number: code(each) for each, number in numbers.items() if number}
        return load_linked(name, code(name), functions, kind=kind, hook=hook)

    def load_backup(self, name: str, primary_place: int = 0) -> int:
        parameters = hook_parameters(True, primary_place)
        return self.load(name, libbpf.PROGRAM_TRACEPOINT, parameters=parameters)

    def _link(self, program: int, tracepoint: str | None) -> int:
        return libbpf.attach_and_close(program, partial(libbpf.attach, tracepoint=tracepoint))

    def on_raw_tracepoint(self, name: str, tracepoint: str) -> int:
        return self._link(self.load(name), tracepoint)

    def on_function(self, name: str, attachment: int, function: str) -> int:
        hook = attachment, self.code.description["functions"][function]
        return self._link(self.load(name, libbpf.PROGRAM_TRACING, hook), None)

    def on_tracepoint(self, name: str, tracepoint: str, primary_place: int = 0) -> int:
        """Attaches the program as a backup."""
        program = self.load_backup(name, primary_place)
        return libbpf.attach_and_close(program, partial(perf.attach_to_tracepoint, tracepoint))

    def on_probes(
        self, name: str, functions: Sequence[str], is_return: bool, primary_place: int = 0
    ) -> int:
        """Attaches the program as a backup."""
        hook, parameters = (libbpf.ATTACH_PROBES, 0), hook_parameters(True, primary_place)
        program = self.load(name, libbpf.PROGRAM_UPROBE, hook, parameters)
        return libbpf.attach_and_close(
            program, partial(libbpf.attach_to_probes, functions, is_return)
        )

    def fentry_hooks(self) -> Hooks:
        ids = self.code.description["functions"]
        opener = max(OPEN_FUNCTIONS, key=ids.get)
        yield opener, partial(self.on_function, "on_file_opened", libbpf.ATTACH_FEXIT, opener)
        for function, name in ENTERED_FUNCTIONS.items():
            yield function, partial(self.on_function, name, libbpf.ATTACH_FENTRY, function)

    def tracepoint_hooks(self) -> Hooks:
        program = self.load("on_open_returned", libbpf.PROGRAM_TRACEPOINT)
        try:
            for each in open_tracepoints():
                yield Path(each).name, partial(perf.attach_to_tracepoint, each, program)
        finally:
            os.close(program)
        if self.code.description["functions"][URING_FUNCTION]:
            yield (
                "on_uring_done",
                partial(self.on_raw_tracepoint, "on_uring_done", "io_uring_complete"),
            )
