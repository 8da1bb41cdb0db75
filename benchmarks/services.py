"""Four real services, and a varied load for each, with idle spells, reloads and log rotation."""

import contextlib
import http.client
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import servers

PACKAGES = {
    "nginx": "nginx-light", "wrk": "wrk", "redis-server": "redis-server", "ssh": "openssh-client",
    "redis-benchmark": "redis-tools", "sshd": "openssh-server",
}  # fmt: skip
_PYTHON_PORT = 8090


def _quietly(*command: object) -> None:
    quiet = subprocess.DEVNULL
    subprocess.run(list(map(str, command)), stdin=quiet, stdout=quiet, stderr=quiet, timeout=60)


class Service:
    name: str
    port: int
    process: servers.Process

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def command(self) -> list[str | Path]:
        raise NotImplementedError

    def serve(self, chance: random.Random) -> None:
        raise NotImplementedError

    def reload(self) -> None:
        self.process.send_signal(signal.SIGHUP)

    def rotate_log(self) -> None:
        for log in (self.folder / self.name).glob("*.log"):
            log.replace(log.with_suffix(".old"))
        self.reopen_log()

    def reopen_log(self) -> None:
        self.reload()

    def send(self, request: bytes) -> None:
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.port), 5) as line,
        ):
            line.sendall(request)
            line.recv(4096)

    def stage(self, number: int) -> None:
        self.send(b"GET /STAGE-%d HTTP/1.0\r\n\r\n" % number)

    def act(self, chance: random.Random) -> None:
        roll = chance.random()
        if roll < 0.04:
            time.sleep(chance.uniform(0.2, 1.5))
        elif roll < 0.10:
            self.reload()
            time.sleep(0.4)  # old workers have gone by the next
            servers.wait_for_port(self.port)
        elif roll < 0.16:
            self.rotate_log()
            time.sleep(0.1)
        elif roll < 0.22:
            self.send(
                chance.choice([b"\r\n\r\n", b"nonsense\r\n\r\n", b"\xff" * 300 + b"\r\n\r\n"])
            )
        else:
            self.serve(chance)

    def fetch(self, chance: random.Random, paths: list[str]) -> None:
        def visit(visits: list[tuple[str, str]]) -> None:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
            with (
                contextlib.suppress(OSError, http.client.HTTPException),
                contextlib.closing(connection),
            ):
                for path, encoding in visits:
                    connection.request("GET", path, headers={"Accept-Encoding": encoding})
                    connection.getresponse().read()

        clients = [
            [
                (chance.choice(paths), chance.choice(["gzip", ""]))
                for _ in range(chance.randint(1, 9))
            ]
            for _ in range(chance.randint(1, 8))
        ]
        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(visit, clients))


class Nginx(Service):
    name, port = "nginx", servers.NGINX_PORT

    def command(self) -> list[str | Path]:
        return servers.nginx_command(self.folder, access_log=True)

    def reopen_log(self) -> None:
        self.process.send_signal(signal.SIGUSR1)

    def serve(self, chance: random.Random) -> None:
        paths = ["/", "/style.css", "/docs/big.bin", "/docs/", "/docs", "/missing"]
        if chance.random() < 0.1:
            url = f"http://127.0.0.1:{self.port}{chance.choice(paths)}"
            _quietly("wrk", "-t1", "-d1s", f"-c{chance.randint(1, 40)}", url)
        else:
            self.fetch(chance, paths)


class Redis(Service):
    name, port = "redis", servers.REDIS_PORT

    def command(self) -> list[str | Path]:
        return servers.redis_command(self.folder)

    def reload(self) -> None:
        self.send(b"CONFIG SET maxclients 5000\r\nCONFIG REWRITE\r\n")

    def reopen_log(self) -> None:
        """It opens its log for every line."""

    def serve(self, chance: random.Random) -> None:
        if chance.random() < 0.25:
            self.send(chance.choice([b"BGSAVE\r\n", b"INFO\r\n", b"FLUSHALL ASYNC\r\n"]))
            return
        sizes = {"-n": (200, 3000), "-c": (1, 30), "-d": (1, 3000), "-P": (1, 3), "-r": (1, 2000)}
        options = [word for flag, span in sizes.items() for word in (flag, chance.randint(*span))]
        test = chance.choice(["set", "get", "incr", "sadd", "hset", "ping_inline"])
        _quietly("redis-benchmark", "-p", self.port, "-t", test, *options)

    def stage(self, number: int) -> None:
        self.send(b"ECHO STAGE-%d\r\n" % number)


class Sshd(Service):
    name, port = "ssh", servers.SSH_PORT

    def command(self) -> list[str | Path]:
        return servers.sshd_command(self.folder)

    def _log_in(self, key: str, terminal: str, remote: str) -> None:
        options = ["BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
        options += ["KexAlgorithms=curve25519-sha256", f"RequestTTY={terminal}"]
        flags = ["-F/dev/null", f"-i{self.folder}/ssh/{key}", f"-p{self.port}"]
        _quietly("ssh", *flags, *(f"-o{each}" for each in options), "root@127.0.0.1", remote)

    def serve(self, chance: random.Random) -> None:
        remote = chance.choice(["true", "ls -l /usr", "head -c 300000 /dev/zero", "exit 3"])
        self._log_in(
            chance.choice(["user"] * 4 + ["stranger"]), chance.choice(["force", "no"]), remote
        )

    def stage(self, number: int) -> None:
        """It reads a stranger's greeting a byte at a time, so this goes in a session's output."""
        self._log_in("user", "no", f"printf 'STAGE%s\\n' -{number}")


class Python(Service):
    name, port = "python", _PYTHON_PORT

    def command(self) -> list[str | Path]:
        home = self.folder / self.name
        home.mkdir()
        (home / "settings.json").write_text('{"greeting": "hello"}')
        # A copy, since the benchmark's own interpreter is ignored.
        interpreter = shutil.copy(os.path.realpath(sys.executable), home / "python")
        return [interpreter, Path(__file__).with_name("threaded_service.py"), home, str(self.port)]

    def serve(self, chance: random.Random) -> None:
        routes = ("file", "work", "slow", "note", "note")
        self.fetch(
            chance, ["/missing", *(f"/{r}/{int(10 ** chance.uniform(1, 5.7))}" for r in routes)]
        )


SERVICES = (Nginx, Redis, Sshd, Python)
