"""The signature chain in the kernel: its program, its modules and its maps."""

import contextlib
import ctypes
import mmap
import os
import re
from array import array
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass, field
from pathlib import Path

from ebph._errors import Failure
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.linker import caller_of, calls_a_function, load_linked
from ebph.kernel.loader.maps import Map, RingBuffer
from ebph.kernel.loader.objects import CompiledObject, compiled
from ebph.kernel.network.packet_filter import FilterMaps, Image, create_table, read_counts

TALLIES = {
    name.removeprefix("TALLY_").lower(): number
    for name, number in vars(const).items()
    if name.startswith("TALLY_")
}
_MODULE_CALLS = range(const.FIRST_MODULE_CALL, const.FIRST_MODULE_CALL + const.MAX_MODULES)
_MODULE_START = "signatures/module.c"
_COPIES_BYTES = 4 << 20
_LEAST_MATCHES = 2048


def compile_chain(cache: Path, may_write: bool = True) -> CompiledObject:
    return compiled("chain", "signatures/chain.c", cache, may_write=may_write, for_any_kernel=True)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@dataclass
class ChainImage(Image):
    """A compiled signature set, ready to be loaded. bpf/signatures/signatures.h has the layout."""

    parameters: list[int] = field(default_factory=lambda: [0] * const.CHAIN_PARAMETERS)
    automaton: "array[int]" = field(default_factory=lambda: array("I"))
    marks: int = 0
    signatures: int = 0
    queue_state: int | None = None  # the map that it shares with the holder of packets


class KernelModule:
    """A user's compiled C function for inspecting packets, and the maps that it declares."""

    def __init__(self, code: CompiledObject, maps: dict[str, int]) -> None:
        self._code = code
        self._maps = maps

    @classmethod
    def build(cls, name: str, text: str, cache: Path, may_write: bool) -> "KernelModule":
        try:
            code = compiled(name, _MODULE_START, cache, may_write=may_write, users_text=text)
        except Failure as error:
            errors = re.findall(r"^.*\berror: .*", str(error), re.MULTILINE)
            raise Failure("; ".join(errors[:5]) or str(error)) from error
        with contextlib.ExitStack() as cleanup:
            module = cleanup.enter_context(contextlib.closing(cls(code, {})))
            for each in set(code.map_names) - {"ebph_works"}:
                module._maps[each] = code.create_map(each)
            cleanup.pop_all()
        return module

    def share(self) -> "KernelModule":
        return KernelModule(self._code, {name: os.dup(d) for name, d in self._maps.items()})

    def instructions(self, works: int) -> bytes:
        return self._code.instructions("ebph_module", self._maps | {"ebph_works": works})

    def verify(self, works: int) -> None:
        """Puts the module through the verifier alone, so that a refusal has a culprit."""
        first, code = const.FIRST_MODULE_CALL, self.instructions(works)
        if calls_a_function(code):
            raise Failure(
                "it lacks int inspect(const struct ebph_packet *), or calls a function that is not"
                " its own and static, such as memcmp"
            )
        try:
            os.close(load_linked("ebph_module", caller_of(first), {first: code}, set()))
        except libbpf.Refused as error:
            hint = "; a module has no global variables" * ("access 'scalar'" in error.verdict)
            raise Failure(f"the verifier refuses it: {error.verdict}{hint}") from error

    def close(self) -> None:
        while self._maps:
            os.close(self._maps.popitem()[1])


class Chain:
    """One signature set's program and maps in the kernel.

    Making one raises OSError unless the verifier accepts it. It runs once it is in the filter's
    slot.
    """

    def __init__(
        self,
        code: CompiledObject,
        shared: FilterMaps,
        image: ChainImage,
        modules: Sequence[KernelModule],
        replay: bool = False,
    ) -> None:
        self._code = code
        self._signatures = image.signatures
        self._parameters = list(image.parameters)
        self._parameters[const.IS_REPLAY] = replay
        with contextlib.ExitStack() as self._cleanup:
            self._maps = shared.descriptors | {"works": shared.open_works()}
            self._create_tables(image)
            for name in ("rule_counts", "rule_clocks"):
                self._create(name, entries=image.signatures)
            self._create("tallies")
            self._create("end_lists", entries=libbpf.possible_cpus())
            self._create("tracked", entries=0 if image.parameters[const.HAS_THRESHOLDS] else 1)
            if image.queue_state is None:
                for name in ("queue_state", "stamps", "next_mark"):
                    self._create(name, entries=1)
            else:
                self._maps["queue_state"] = image.queue_state
            self._create_rings(image)
            self.program = self._keep(self._load(modules))
            self._cleanup = self._cleanup.pop_all()

    def _keep(self, descriptor: int) -> int:
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _create(self, name: str, **sizes: int) -> int:
        self._maps[name] = self._keep(self._code.create_map(name, **sizes))
        return self._maps[name]

    def _create_tables(self, image: ChainImage) -> None:
        parameters = self._parameters
        table, size = create_table(self._code, "table", image.words)
        self._maps["table"], parameters[const.TABLE_MASK] = self._keep(table), size // 8 - 1
        table, size = create_table(self._code, "automaton", image.automaton)
        self._maps["automaton"] = self._keep(table)
        parameters[const.AUTOMATON_MASK] = size - const.ROW_BYTES
        marks = _power_of_two(image.marks)
        self._create("key_marks", entries=libbpf.possible_cpus(), value_bytes=8 * marks)
        parameters[const.MARK_MASK] = marks - 1

    def _create_rings(self, image: ChainImage) -> None:
        """Creates the rings of matches and of packet copies.

        One packet may match every signature.
        """
        room = max(image.signatures + 1, _LEAST_MATCHES) * (ctypes.sizeof(struct.match) + 8)
        self._matches = RingBuffer(os.dup(self._create("matches", entries=_power_of_two(room))))
        self._cleanup.callback(self._matches.close)
        workers = range(image.parameters[const.WORKERS])
        self.rings = [self._create("copies", entries=_COPIES_BYTES) for _ in workers]
        model = self._create("copies", entries=mmap.PAGESIZE)
        rings = Map(self._create("worker_rings", inner=model), c_uint32, c_uint32)
        for worker, ring in enumerate(self.rings):
            rings[worker] = c_uint32(ring)

    def _load(self, modules: Sequence[KernelModule]) -> int:
        def instructions(name: str) -> bytes:
            return self._code.instructions(name, self._maps, self._parameters)

        own = set(self._code.description["programs"]) - {"ebph_chain"}
        functions = {getattr(const, f"CALL_{name.upper()}"): instructions(name) for name in own}
        for number, module in zip(_MODULE_CALLS, modules, strict=False):
            functions[number] = module.instructions(self._maps["works"])
        return load_linked("ebph_chain", instructions("ebph_chain"), functions, set(_MODULE_CALLS))

    @property
    def ring_of_matches(self) -> int:
        return self._matches.descriptor

    def matches(self, most: int) -> list[tuple[int, int, bytes]]:
        """Returns the waiting matches: the signature's number, the verdict and the headers."""
        read = map(struct.match.from_buffer_copy, self._matches.read(most))
        return [(match.signature, match.verdict, bytes(match.headers)) for match in read]

    def counts(self) -> list[tuple[int, int]]:
        """Returns how many packets each signature matched, and how many of those it dropped."""
        return read_counts(self._maps["rule_counts"])[: self._signatures]

    def tally(self, name: str) -> int:
        per_cpu = c_uint64 * libbpf.possible_cpus()
        return sum(Map(self._maps["tallies"], c_uint32, per_cpu)[TALLIES[name]])

    def close(self) -> None:
        """Closes the descriptors. The program goes on for as long as it is in the slot."""
        self._cleanup.close()
