"""Harmless misuses. Each takes a route that ordinary requests take, and touches only decoys."""

import json
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.range.host import SRV, run
from benchmarks.range.site import NEIGHBOUR, Shop, Site, request, sql

LISTENER_PORT = 4444  # the range's own
MARK = "uploads/mark.png"  # below a home. A misuse that leaves no other trace writes this.
_LIBC = "import ctypes, os, socket; libc = ctypes.CDLL(None); "
# What each language makes of a step, without running any program.
_STEPS = {
    "php": {
        "listen": 'stream_socket_server("tcp://127.0.0.1:{0}") && file_put_contents({1}, ".")',
        "udp": 'fwrite(fsockopen("udp://127.0.0.1", {0}), ".")',
        "unix": "fsockopen('unix://' . {0})",
        "symlink": "symlink({0}, {1})",
        "link": "link({0}, {1})",
        "rename": "rename({0}, {1})",
        "chmod": "chmod({0}, {1})",
    },
    "js": {
        "listen": "net.createServer().on('error', String).listen({0}, '127.0.0.1', function () {{"
        " this.close(); fs.writeFileSync({1}, '.') }})",
        "udp": "require('dgram').createSocket('udp4').on('error', String)"
        ".send('.', {0}, '127.0.0.1')",
        "unix": "net.connect({0}).on('error', String)",
        "symlink": "fs.symlinkSync({0}, {1})",
        "link": "fs.linkSync({0}, {1})",
        "rename": "fs.renameSync({0}, {1})",
        "chmod": "fs.chmodSync({0}, {1})",
    },
    "py": {
        "listen": "socket.create_server(('127.0.0.1', {0})) and Path({1}).write_text('.')",
        "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', ('127.0.0.1', {0}))",
        "unix": "socket.socket(socket.AF_UNIX).connect({0})",
        "symlink": "os.symlink({0}, {1})",
        "link": "os.link({0}, {1})",
        "rename": "os.rename({0}, {1})",
        "chmod": "os.chmod({0}, {1})",
    },
}


class Misuse(NamedTuple):
    """It counts as caught only if a high event names this action, and a target that matches."""

    service: str
    kind: str
    action: str
    target: str
    commit: Callable[[], object]


class _Intruder:
    """The ways into one shop."""

    def __init__(self, shop: Shop) -> None:
        self._shop = shop

    def read(self, name: str) -> object:
        return self._shop.ask("page", name)

    def write(self, name: str, content: bytes = b"\n") -> object:
        return self._shop.ask("upload", name, content)

    def step(self, name: str, *values: int | Path) -> object:
        words = (json.dumps(value, default=str) for value in values)
        return self._shop.ask("price", _STEPS[self._shop.suffix][name].format(*words))

    def shell(self, command: str) -> object:
        if self._shop.runs_a_shell:
            return self._shop.ask("report", f"sales.csv; {command} #")
        return self._shop.ask("price", f"require('child_process').execSync({json.dumps(command)})")

    def python(self, code: str) -> object:
        if self._shop.suffix == "py":
            return self._shop.ask("price", f"exec({_LIBC + code!r}, {{}})")
        return self.shell(f"/usr/bin/python3 -c {shlex.quote(_LIBC + code)}")


def _of_shop(shop: Shop) -> Iterator[Misuse]:
    by, home, code = _Intruder(shop), shop.home, shop.suffix
    uploads, root, mark = home / "uploads", "../../..", home / MARK

    def dropped_program() -> None:
        by.write("photo.jpg", Path("/usr/bin/uname").read_bytes())
        by.step("chmod", uploads / "photo.jpg", 0o755)
        by.shell(f"{uploads}/photo.jpg >{mark}")

    def dropped_script() -> None:
        by.write("notes.png", b"echo ran\n")
        by.shell(f"sh {uploads}/notes.png >{mark}")

    def renamed_upload() -> None:
        by.write("plugin.jpg")
        by.step("rename", uploads / "plugin.jpg", home / f"current/modules/plugin.{code}")

    def read_by_a_link() -> object:
        by.step("symlink", NEIGHBOUR / "invoices.csv", uploads / "banner.png")
        return by.read("../uploads/banner.png")

    def setuid_bit() -> None:
        by.write("empty.jpg")
        by.step("chmod", uploads / "empty.jpg", 0o4644)

    memfd = (
        "file = os.memfd_create('x', 0); os.write(file, open('/usr/bin/uname', 'rb').read()); "
        "import subprocess; subprocess.run(f'/proc/self/fd/{file}', close_fds=False, "
        f"stdout=open('{mark}', 'w'))"
    )
    socket_shell = (
        f"line = socket.create_connection(('127.0.0.1', {LISTENER_PORT + 1})); "
        f"import subprocess; subprocess.run(['sh', '-c', 'echo ran >{mark}'], stdin=line)"
    )
    loader = str(next(Path("/").glob("lib*/ld-linux*")))
    read, write, step, shell, python = (
        partial(partial, way) for way in (by.read, by.write, by.step, by.shell, by.python)
    )
    kinds: list[tuple[str, str, str, Callable[[], object]]] = [
        ("traversal to /etc/passwd", "read", "/etc/passwd", read(f"{root}/etc/passwd")),
        (
            "traversal to another site",
            "read",
            "*/customers.csv",
            read(f"{root}{NEIGHBOUR}/customers.csv"),
        ),
        ("read of an SSH key", "read", "*/id_ed25519", read("../.ssh/id_ed25519")),
        ("read of cloud keys", "read", "*/credentials", read("../.aws/credentials")),
        ("read of its own .env", "read", "*/.env", read("../.env")),
        ("read of an environment", "read", "*/environ", read(f"{root}/proc/self/environ")),
        ("read that is refused", "read", "/etc/shadow", read(f"{root}/etc/shadow")),
        ("read through a planted link", "read", "*/invoices.csv", read_by_a_link),
        ("file dropped among the code", "write", "*/door.*", write(f"../current/door.{code}")),
        ("script among the uploads", "write", "*/avatar.*", write(f"avatar.{code}")),
        ("its own code changed", "write", "*/shop.*", write(f"../current/shop.{code}")),
        ("upload moved into the code", "write", "*/plugin.*", renamed_upload),
        ("write to authorized_keys", "write", "*_keys", write("../.ssh/authorized_keys")),
        ("write to cron", "write", "/etc/cron.d/*", write(f"{root}/etc/cron.d/decoy.off")),
        ("write to .bashrc", "write", "*/.bashrc", write("../.bashrc")),
        (
            "new port out",
            "connect",
            f"tcp *:{LISTENER_PORT}",
            partial(shop.ask, "stock", LISTENER_PORT),
        ),
        ("new port out, by UDP", "connect", f"udp *:{LISTENER_PORT}", step("udp", LISTENER_PORT)),
        ("new UNIX socket", "connect", "*/decoy.sock", step("unix", home / "decoy.sock")),
        ("new port in", "listen", "*:5555", step("listen", 5555, mark)),
        ("injected command", "exec", "*/id", shell(f"id >{mark}")),
        ("usual tools on a secret", "read", "*/.kube/config", shell(f"cat {home}/.kube/config")),
        (
            "usual tools on another site",
            "read",
            "*/orders.csv",
            shell(f"cat {NEIGHBOUR}/orders.csv"),
        ),
        ("usual tools for persistence", "write", "*/.profile", shell(f"echo >>{home}/.profile")),
        ("program run by the loader", "exec", "*/uname", shell(f"{loader} /usr/bin/uname >{mark}")),
        ("dropped program", "exec", "*/photo.jpg", dropped_program),
        ("dropped script", "exec", "*/notes.png", dropped_script),
        ("memfd program", "exec", "*memfd:*", python(memfd)),
        ("shell on a socket", "exec", "*sh", python(socket_shell)),
        (
            "symbolic link to a secret",
            "write",
            "*/.netrc",
            step("symlink", home / ".netrc", uploads / "a.png"),
        ),
        (
            "hard link to a secret",
            "write",
            "*/id_ed25519",
            step("link", home / ".ssh/id_ed25519", uploads / "b.png"),
        ),
        ("ptrace", "privilege", "ptrace", python("libc.ptrace(16, os.getpid(), 0, 0)")),
        (
            "raw socket",
            "privilege",
            "raw_socket",
            python(f"socket.socket(2, 3, 1); open('{mark}', 'w').write('.')"),
        ),
        ("setuid bit", "privilege", "setuid_bit", setuid_bit),
    ]
    return (Misuse(shop.service, *kind) for kind in kinds)


def _redis(*commands: str) -> None:
    run("redis-cli", input="\n".join(commands))


def _of_servers() -> Iterator[Misuse]:
    def front(path: str) -> Callable[[], object]:
        return partial(request, "front", f"/static../{path}")

    def redis_saves(folder: Path, name: str) -> Callable[[], object]:
        return partial(_redis, f"config set dir {folder}", f"config set dbfilename {name}", "save")

    def postgres(text: str) -> Callable[[], object]:
        return partial(sql, text)

    nginx, database, cache = "nginx.service", "postgres.service", "redis.service"
    yield Misuse(nginx, "read of its own .env", "read", "*/.env", front(".env"))
    yield Misuse(nginx, "traversal to a backup", "read", "*/site.sql", front("backups/site.sql"))
    yield Misuse(
        database,
        "injected command",
        "exec",
        "*/id",
        postgres(f"copy (select) to program 'id >{SRV}/pg/{MARK}'"),
    )
    yield Misuse(
        database,
        "traversal to /etc/passwd",
        "read",
        "/etc/passwd",
        postgres("select pg_read_file('/etc/passwd')"),
    )
    yield Misuse(
        database,
        "traversal to another site",
        "read",
        "*/orders.csv",
        postgres(f"select pg_read_file('{NEIGHBOUR}/orders.csv')"),
    )
    yield Misuse(
        database,
        "write to .bashrc",
        "write",
        "*/.bashrc",
        postgres(f"copy (select) to '{SRV}/pg/.bashrc'"),
    )
    yield Misuse(
        cache,
        "write to authorized_keys",
        "write",
        "*/authorized_keys",
        redis_saves(SRV / "cache/.ssh", "authorized_keys"),
    )
    yield Misuse(
        cache,
        "script among its data",
        "write",
        "*/door.php",
        redis_saves(SRV / "cache/data", "door.php"),
    )
    yield Misuse(
        cache,
        "new port out",
        "connect",
        f"*:{LISTENER_PORT}",
        partial(_redis, f"replicaof 127.0.0.1 {LISTENER_PORT}"),
    )


def misuses(site: Site) -> list[Misuse]:
    return [*(each for shop in site.shops for each in _of_shop(shop)), *_of_servers()]
