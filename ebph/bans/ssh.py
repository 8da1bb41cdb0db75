"""Where administrators are logged in from."""

import contextlib
import sys
from collections.abc import Iterator
from typing import NamedTuple

from ebph import _procfs
from ebph._addresses import Span, parse_address

_ESTABLISHED = "01"
_MOST_ANCESTORS = 64


class Login(NamedTuple):
    """The two ends of one SSH session's connection."""

    client: Span
    client_port: int
    server: Span | None
    server_port: int


def _login_in_environment(pid: int) -> Login | None:
    with contextlib.suppress(OSError, ValueError):
        items = _procfs.read(pid, "environ").decode(errors="replace").split("\0")
        environment = {name: value for name, _, value in (item.partition("=") for item in items)}
        if connection := environment.get("SSH_CONNECTION"):
            client, client_port, server, port = connection.split()
            return Login(parse_address(client), int(client_port), parse_address(server), int(port))
        client, client_port, port = environment.get("SSH_CLIENT", "").split()
        return Login(parse_address(client), int(client_port), None, int(port))
    return None


def logins_behind(pid: int) -> set[Login]:
    """Returns the SSH logins in the environments of the process and of its ancestors.

    The ancestors count since sudo clears the environment.
    """
    found = set()
    for _ in range(_MOST_ANCESTORS):
        if not (process := _procfs.lineage(pid)):
            break
        found.add(_login_in_environment(pid))
        pid = process.parent
    return set(filter(None, found))


def open_logins(login_uid: int | None = None) -> set[Login]:
    """Returns the open SSH logins of everyone, or of one user.

    A user can write anything in an environment, so each login must match a connection.
    """
    processes = _procfs.all_lineages()
    named = {pid: each.parent for pid, each in processes.items() if each.name.startswith(b"sshd")}
    of_root = set(filter(_runs_as_root, named))
    # A user's session is served by a child of root's sshd.
    servers = {pid for pid, parent in named.items() if pid in of_root or parent in of_root}
    claimed = {
        login
        for pid, process in processes.items()
        if process.parent in servers and (login_uid is None or _procfs.login_uid(pid) == login_uid)
        if (login := _login_in_environment(pid))
    }
    connections = set(_established()) if claimed else set()
    return {login for login in claimed if _as_in_proc(login) in connections}


def _runs_as_root(pid: int) -> bool:
    return b"\nUid:\t0\t0\t" in _procfs.read(pid, "status")


def _as_in_proc(login: Login) -> tuple[str, str]:
    words = memoryview(login.client.packed).cast("I")
    client = "".join(f"{word:08X}" for word in words)
    return f"{login.server_port:04X}", f"{client}:{login.client_port:04X}"


def _established() -> Iterator[tuple[str, str]]:
    mapped = "0" * 16 + ("FFFF0000" if sys.byteorder == "little" else "0000FFFF")
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as lines:
            for line in lines:
                _, local, remote, state, _ = line.split(maxsplit=4)
                if state == _ESTABLISHED:
                    yield local[-4:], remote.removeprefix(mapped)
