"""The programs that make a refused access fail, in the best way that this kernel offers."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.access_hooks import CHECKED_FUNCTIONS, ENFORCED_HOOKS
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.objects import CompiledObject

Method = Literal["lsm", "fmod_ret", "cgroup", "kill", "report"]
_PROBED = "security_socket_create"
# Each kind of program, with its attachments: connect, bind and sendmsg, and then socket.
_INET_HOOKS = {
    libbpf.PROGRAM_CGROUP_ADDRESS: (8, 9, 10, 11, 14, 15),
    libbpf.PROGRAM_CGROUP_SOCKET: (2,),
}
_UNIX_HOOKS = {libbpf.PROGRAM_CGROUP_ADDRESS: (49, 50)}  # from Linux 6.7


def methods_by_action(best: Method) -> dict[str, Method]:
    """Returns what stops each action, where this is the best that the kernel offers."""
    in_hooks: Method = best if best in ("lsm", "fmod_ret") else "report"
    on_sockets: Method = "report" if best == "kill" else best
    return {
        "exec": "kill" if best == "cgroup" else best,
        "read": in_hooks,
        "write": in_hooks,
        "connect": on_sockets,
        "listen": on_sockets,
        "privilege": in_hooks,
    }


def _on_function(
    code: CompiledObject, name: str, maps: Mapping[str, int], method: Method, function: str
) -> int:
    ids = code.description["functions"]
    kind, hook = (
        (libbpf.PROGRAM_LSM, (libbpf.ATTACH_LSM, ids[ENFORCED_HOOKS[function]]))
        if method == "lsm"
        else (libbpf.PROGRAM_TRACING, (libbpf.ATTACH_MODIFY_RETURN, ids[function]))
    )
    program = libbpf.load_program(name, kind, code.instructions(name, maps), hook)
    return libbpf.attach_and_close(program, partial(libbpf.attach, tracepoint=None))


def working_hook(code: CompiledObject) -> Method | None:
    """Returns the kind of hook by which this kernel really refuses a call, if it has one."""
    methods: tuple[Method, ...] = ("lsm", "fmod_ret")
    for method in methods:
        with contextlib.suppress(OSError):
            link = _on_function(code, "refuse_probe", {}, method, _PROBED)
            try:
                socket.socket(proto=const.PROBE_PROTOCOL).close()
            except PermissionError:
                return method
            finally:
                os.close(link)
    return None


def has_cgroup_hooks(code: CompiledObject, maps: Mapping[str, int]) -> bool:
    kind, name = libbpf.PROGRAM_CGROUP_ADDRESS, "enforce_in_cgroup"
    with contextlib.suppress(OSError):
        instructions = code.instructions(name, maps)
        os.close(libbpf.load_program(name, kind, instructions, (_INET_HOOKS[kind][0], 0)))
        return True
    return False


class Enforcers:
    """Attaches them, and has their `best` method and their `bits` of enum enforcer.

    Nothing is pinned, so they end with the daemon. `on_entry` attaches a check to a function, and
    is None without fentry. `cgroup` holds all that is watched, if any one cgroup does.
    """

    def __init__(
        self,
        code: CompiledObject,
        maps: Mapping[str, int],
        on_entry: Callable[[str, str], int] | None,
        cgroup: Path | None,
    ) -> None:
        self.best: Method = "kill"
        self.bits = 0
        self._code = code
        self._maps = maps
        self._links: list[int] = []
        if on_entry and (hook := working_hook(code)) and self._keep(self._in_hooks(hook, on_entry)):
            self.best, self.bits = hook, const.ENFORCES_ALL
        elif cgroup and self._keep(self._in_cgroup(cgroup, _INET_HOOKS)):
            self.best, self.bits = "cgroup", const.ENFORCES_INET
            self.bits |= const.ENFORCES_UNIX * self._keep(self._in_cgroup(cgroup, _UNIX_HOOKS))

    def _keep(self, links: Iterator[int]) -> bool:
        """Keeps all the links, or none."""
        before = len(self._links)
        try:
            self._links.extend(links)
        except OSError:
            while len(self._links) > before:
                os.close(self._links.pop())
        return len(self._links) > before

    def _in_hooks(self, method: Method, on_entry: Callable[[str, str], int]) -> Iterator[int]:
        for function in filter(self._code.description["functions"].get, ENFORCED_HOOKS):
            yield _on_function(self._code, "enforce", self._maps, method, function)
        for function, name in CHECKED_FUNCTIONS.items():
            yield on_entry(name, function)

    def _in_cgroup(self, cgroup: Path, hooks: Mapping[int, tuple[int, ...]]) -> Iterator[int]:
        name = "enforce_in_cgroup"
        instructions, folder = (
            self._code.instructions(name, self._maps),
            os.open(cgroup, os.O_RDONLY),
        )
        try:
            for kind, attachments in hooks.items():
                for attachment in attachments:
                    program = libbpf.load_program(name, kind, instructions, (attachment, 0))
                    yield libbpf.attach_and_close(
                        program, partial(libbpf.attach_to_cgroup, folder, attachment)
                    )
        finally:
            os.close(folder)

    def close(self) -> None:
        # Each takes the kernel a grace period to remove, and those can overlap.
        with ThreadPoolExecutor(len(self._links) or 1) as pool:
            pool.map(os.close, self._links)
