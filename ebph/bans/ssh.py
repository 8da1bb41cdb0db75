"""Where administrators are logged in from."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ebph._addresses import Span, parse_address

_ESTABLISHED = "01"
_MOST_ANCESTORS = 64


class Login(NamedTuple):
    client: Span
    client_port: int
    server: Span | None
    server_port: int


def _stat(pid: int) -> tuple[bytes, int]:
    """The process's name and its parent."""
    start, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")
    return start.partition(b"(")[2], int(rest.split()[1])


def _login_in_environment(pid: int) -> Login | None:
    with contextlib.suppress(OSError, ValueError):
        items = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
        environment = {name: value for name, _, value in (item.partition("=") for item in items)}
        if connection := environment.get("SSH_CONNECTION"):
            client, client_port, server, port = connection.split()
            return Login(parse_address(client), int(client_port), parse_address(server), int(port))
        client, client_port, port = environment.get("SSH_CLIENT", "").split()
        return Login(parse_address(client), int(client_port), None, int(port))
    return None


def logins_behind(pid: int) -> set[Login]:
    """Looks at the ancestors too, since sudo clears the environment."""
    found = set()
    with contextlib.suppress(OSError, IndexError):
        for _ in range(_MOST_ANCESTORS):
            found.add(_login_in_environment(pid))
            pid = _stat(pid)[1]
    return set(filter(None, found))


def open_logins(login_uid: int | None = None) -> set[Login]:
    """Those of everyone, or of one user. A user can write anything in an environment, so each must
    match a connection."""
    processes = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            processes[int(folder.name)] = _stat(int(folder.name))
    named = {pid: parent for pid, (name, parent) in processes.items() if name.startswith(b"sshd")}
    of_root = set(filter(_runs_as_root, named))
    # A user's session is served by a child of root's sshd.
    servers = {pid for pid, parent in named.items() if pid in of_root or parent in of_root}
    claimed = {
        login
        for pid, (_, parent) in processes.items()
        if parent in servers and _belongs_to(pid, login_uid)
        if (login := _login_in_environment(pid))
    }
    connections = set(_established()) if claimed else set()
    return {login for login in claimed if _as_in_proc(login) in connections}


def _runs_as_root(pid: int) -> bool:
    try:
        return b"\nUid:\t0\t0\t" in Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return False


def _belongs_to(pid: int, login_uid: int | None) -> bool:
    try:
        return login_uid is None or int(Path(f"/proc/{pid}/loginuid").read_text()) == login_uid
    except OSError:
        return False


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
