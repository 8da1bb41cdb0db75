"""Compiled BPF code: made by BCC in a child, cached, and loaded through libbpf."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ebph import _lookups
from ebph._errors import Failure
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.btf import VMLINUX
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.sources import expanded, with_includes

PROGRAM_START = re.compile(r"^int (\w+)\(", re.MULTILINE)
_COMPILER_MODULES = ("access_hooks.py", "bcc_compiler.py", "btf.py", "calls.py", "offsets.py")
_COMPILE_SECONDS = 900
_LOAD_CONSTANT = 0x18
_PARAMETER_MARK = const.PARAMETER_MARK.to_bytes(4, "little")


@dataclass(frozen=True)
class CompiledObject:
    """The maps and programs that BCC made of one source file, ready to be created and loaded."""

    build: str
    description: dict[str, Any]

    @property
    def map_names(self) -> list[str]:
        return list(self.description["maps"])

    def create_map(
        self, name: str, *, entries: int = 0, value_bytes: int = 0, inner: int = 0
    ) -> int:
        """Creates one of the maps, and returns its descriptor.

        The sizes override those in the source. A map of maps holds ones like `inner`.
        """
        kind, key_size, value_size, size, flags = self.description["maps"][name]
        return libbpf.create_map(
            name, kind, key_size, value_bytes or value_size, entries or size, flags, inner
        )

    def pinned_map(self, name: str, path: Path) -> int:
        """Opens the map that is pinned at this path, or creates it and pins it there."""
        if path.exists():
            return libbpf.open_pinned(path)
        descriptor = self.create_map(name)
        libbpf.pin(descriptor, path)
        return descriptor

    def instructions(
        self, name: str, maps: Mapping[str, int], parameters: Sequence[int] = ()
    ) -> bytes:
        program = self.description["programs"][name]
        code = bytearray.fromhex(program["code"])
        if parameters:
            _fill_in(code, parameters)
        for at, map_name in program["maps"]:
            code[at + 4 : at + 8] = maps[map_name].to_bytes(4, "little")
        return bytes(code)

    def load(
        self, name: str, kind: int, maps: Mapping[str, int], parameters: Sequence[int] = ()
    ) -> int:
        is_lsm = kind == libbpf.PROGRAM_LSM
        hook = (libbpf.ATTACH_LSM, self.description["exec_hook"]) if is_lsm else None
        return libbpf.load_program(name, kind, self.instructions(name, maps, parameters), hook)


def _fill_in(code: bytearray, parameters: Sequence[int]) -> None:
    """Writes the parameters' values over their placeholders in the code.

    A 64-bit constant is loaded by two instructions, each with half of it at its end.
    """
    for at in range(0, len(code), 8):
        if code[at] == _LOAD_CONSTANT and code[at + 12 : at + 16] == _PARAMETER_MARK:
            value = parameters[int.from_bytes(code[at + 4 : at + 8], "little")].to_bytes(
                8, "little"
            )
            code[at + 4 : at + 8], code[at + 12 : at + 16] = value[:4], value[4:]


def compiled(
    name: str,
    file: str,
    cache: Path,
    cold: Set[str] = frozenset(),
    may_write: bool = True,
    users_text: str = "",
    for_any_kernel: bool = False,
) -> CompiledObject:
    """Returns the file's compiled code, from the cache if that is up to date.

    The `cold` programs run seldom. They are compiled with less care, on a second core. `users_text`
    is C that follows the file. Code that reads none of the kernel's structs is `for_any_kernel`,
    and so is ready at the first boot of a new one.
    """
    build = _fingerprint(file, users_text, for_any_kernel)
    cached = cache / f"{name}.bpf"
    body = _read_cache(cached, build)
    if body is None:
        body = _compile_halves(file, cold, users_text)
        with contextlib.suppress(OSError):  # without a cache, the next start compiles again
            if may_write:
                _write_cache(cached, _seal(build, body) + b"\n" + body)
    return CompiledObject(build, json.loads(body))


def _fingerprint(file: str, users_text: str, for_any_kernel: bool) -> str:
    try:
        with VMLINUX.open("rb") as types:
            digest = hashlib.sha256() if for_any_kernel else hashlib.file_digest(types, "sha256")
    except FileNotFoundError:
        raise Failure(f"{VMLINUX} is missing; boot a kernel with CONFIG_DEBUG_INFO_BTF") from None
    digest.update(expanded("common/shim.h", file).encode())
    digest.update(users_text.encode())
    for module in _COMPILER_MODULES:
        digest.update(Path(__file__).with_name(module).read_bytes())
    return digest.hexdigest()[:16]


def _seal(build: str, body: bytes) -> bytes:
    return hashlib.sha256(build.encode() + body).hexdigest().encode()


def _read_cache(path: Path, build: str) -> bytes | None:
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            seal, _, body = file.read().partition(b"\n")
    except OSError:
        return None
    only_ours = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return body if only_ours and seal == _seal(build, body) else None


def _write_cache(path: Path, content: bytes) -> None:
    _lookups.require_writable(path.parent)
    for folder in reversed(path.parent.parents):  # `parents` would leave their modes to the umask.
        folder.mkdir(mode=0o755, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


def _compile_halves(file: str, cold: Set[str], users_text: str) -> bytes:
    # A file may include another folder's for its helpers, and has no use for its programs.
    own = (
        text for name, text in with_includes(file).items() if Path(name).parent == Path(file).parent
    )
    programs = set(PROGRAM_START.findall("".join(own)))
    if not cold:
        return json.dumps(_run_compiler("hot", programs, file, users_text)).encode()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            _run_compiler, ["hot", "cold"], [programs - cold, cold], [file] * 2
        )
    first["programs"] |= second["programs"]
    return json.dumps(first).encode()


def _run_compiler(heat: str, programs: Set[str], file: str, users_text: str = "") -> Any:
    command = [sys.executable, "-P", "-m", "ebph.kernel.loader.bcc_compiler"]
    command += [heat, ",".join(programs), file, *["-"] * bool(users_text)]
    try:
        done = subprocess.run(
            command,
            input=users_text.encode(),
            capture_output=True,
            timeout=_COMPILE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"BCC did not finish within {_COMPILE_SECONDS} s") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()[-2000:]
        raise Failure(reason or f"BCC ended with status {done.returncode}")
    return json.loads(done.stdout)
