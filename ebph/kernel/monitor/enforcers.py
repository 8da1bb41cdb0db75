"""The programs that make a refused access fail, in the best way that this kernel offers."""

import contextlib
import os
import socket
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.access_hooks import CHECKED_FUNCTIONS, ENFORCED_HOOKS
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.objects import CompiledObject
from ebph.kernel.monitor.access_backups import AccessBackups
from ebph.kernel.monitor.access_loader import AccessLoader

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

    Nothing is pinned, so they end with the daemon. `cgroup` holds all that is watched, if any one
    cgroup does.
    """

    def __init__(
        self, loader: AccessLoader, backups: AccessBackups, has_fentry: bool, cgroup: Path | None
    ) -> None:
        self.best: Method = "kill"
        self.bits = 0
        self._loader = loader
        self._backups = backups
        self._code, self._maps = loader.code, loader.maps
        self._links: list[int] = []
        self._has_backups = False
        if has_fentry and (hook := working_hook(self._code)) and self._keep(self._in_hooks(hook)):
            self.best, self.bits = hook, const.ENFORCES_ALL
            for function, link in zip(reversed(CHECKED_FUNCTIONS), self._links[::-1], strict=False):
                backups.follow(function, link)
        elif cgroup and self._keep(self._in_cgroup(cgroup, _INET_HOOKS)):
            self.best, self.bits = "cgroup", const.ENFORCES_INET
            self.bits |= const.ENFORCES_UNIX * self._keep(self._in_cgroup(cgroup, _UNIX_HOOKS))

    def attach_backups(self) -> None:
        if self._has_backups or self.bits != const.ENFORCES_ALL:
            return
        self._has_backups = True
        self._links += filter(None, map(self._backups.attach, CHECKED_FUNCTIONS))
        if self.best == "fmod_ret":
            with contextlib.suppress(OSError):
                link = self._loader.on_probes("on_not_enforced", self._functions(), is_return=True)
                self._links.append(link)

    def _functions(self) -> list[str]:
        return list(filter(self._code.description["functions"].get, ENFORCED_HOOKS))

    def _keep(self, links: Iterator[int]) -> bool:
        """Keeps all the links, or none."""
        before = len(self._links)
        try:
            self._links.extend(links)
        except OSError:
            while len(self._links) > before:
                os.close(self._links.pop())
        return len(self._links) > before

    def _in_hooks(self, method: Method) -> Iterator[int]:
        for function in self._functions():
            yield _on_function(self._code, "enforce", self._maps, method, function)
        for function, name in CHECKED_FUNCTIONS.items():
            yield self._loader.on_function(name, libbpf.ATTACH_FENTRY, function)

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
        self._backups.drop(CHECKED_FUNCTIONS.__contains__)
        # Each takes the kernel a grace period to remove, and those can overlap.
        with ThreadPoolExecutor(len(self._links) or 1) as pool:
            pool.map(os.close, self._links)
