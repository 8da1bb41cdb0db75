"""Hosts on a bridge, and real NATS servers there. None has a link to the outside."""

import asyncio
import contextlib
import json
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import nats
from nats.aio.client import Client

from ebph.fleet.access import FleetAccess
from ebph.fleet.credentials import read_credentials
from ebph.fleet.provisioning import FleetFolder
from ebph.fleet.settings import ServerAddress
from tests.support.namespace import Namespace

_T = TypeVar("_T")
PEERS = Path(__file__).parents[2] / ".peers"
SERVER_PROGRAMS = {
    "debian12": PEERS / "nats-server/usr/sbin/nats-server",
    "debian13": PEERS / "nats-server-trixie/usr/sbin/nats-server",
}
SERVER_ADDRESSES = [f"10.79.0.{number}" for number in (201, 202, 203)]
# The bridge's own namespace sends from these, and no host spares them.
ATTACKERS = {4: "198.18.0.0/15", 6: "2001:db8::/32"}


class Lan:
    """The servers and the attackers are in `switch`. Each host has a namespace of its own."""

    def __init__(self, timeout: float | None = None) -> None:
        self.switch, self._timeout = Namespace(timeout), timeout
        self.hosts: list[Namespace] = []
        self.switch.run("sysctl", "-q", "net.ipv6.ip_nonlocal_bind=1")
        self.switch.ip(
            "link add name lan type bridge",
            "link set lan address 02:00:00:00:79:01 up",
            *(f"address add {each}/24 dev lan" for each in ("10.79.0.254", *SERVER_ADDRESSES)),
            "address add fd79::254/64 dev lan nodad",
            *(f"route add local {each} dev lo" for each in ATTACKERS.values()),
        )

    def add_host(self) -> tuple[Namespace, dict[int, str]]:
        """Returns it, and its address of each version."""
        self.hosts.append(host := Namespace(self._timeout))
        number = len(self.hosts)
        addresses = {4: f"10.79.0.{number}", 6: f"fd79::{number}"}
        self.switch.ip(
            f"link add port{number} type veth peer name wan0 netns {host.path}",
            f"link set port{number} master lan up",
        )
        host.ip(
            "link set wan0 up",
            f"address add {addresses[4]}/24 dev wan0",
            f"address add {addresses[6]}/64 dev wan0 nodad",
            "route add default via 10.79.0.254",
            "route add default via fd79::254",
        )
        return host, addresses

    def set_plugged(self, host: Namespace, is_plugged: bool) -> None:
        """An unplugged host keeps its carrier, and its packets silently go nowhere."""
        place = "master lan" if is_plugged else "nomaster"
        self.switch.ip(f"link set port{self.hosts.index(host) + 1} {place}")

    def close(self) -> None:
        for each in (*self.hosts, self.switch):
            each.close()


class Servers:
    """The servers of a folder that `fleet init` has written."""

    def __init__(
        self,
        network: Namespace,
        folder: Path,
        count: int,
        program: Path = SERVER_PROGRAMS["debian12"],
    ) -> None:
        self.network, self.folder, self._program = network, folder, program
        self.addresses = list(map(ServerAddress, SERVER_ADDRESSES[:count]))
        # They share a namespace, so each has a port of its own.
        self.addresses = [each._replace(port=4222 + n) for n, each in enumerate(self.addresses)]
        self.urls = list(map(str, self.addresses))
        self.administrator = folder / "admin.creds"
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self._files = list(FleetFolder(folder, self.addresses).provision([], []).servers.values())

    def credentials(self, *names: str) -> list[Path]:
        return list(map(Path, FleetFolder(self.folder, []).provision(names, []).hosts.values()))

    def start(self, numbers: Sequence[int] | None = None) -> "Servers":
        for number in range(len(self._files)) if numbers is None else numbers:
            command = [str(self._program), "-c", self._files[number]]
            with self.network.entered(), open(f"{self._files[number]}.log", "a") as log:
                self.processes[number] = subprocess.Popen(command, stderr=log)
            # Servers that start in the same instant can take a minute to learn of each other.
            time.sleep(0.2 * (len(self._files) > 1))
        return self

    def kill(self, *numbers: int) -> None:
        for number in numbers or list(self.processes):
            (process := self.processes.pop(number)).kill()
            process.wait()

    close = kill

    def talk(
        self, work: Callable[[Client], Awaitable[_T]], file: Path | None = None, **options: Any
    ) -> _T:
        """Connects as any client of NATS would, by default as the administrator."""
        credentials = read_credentials(file := file or self.administrator)
        tls = FleetAccess((), "", credentials, credentials.authority).tls_context()

        async def run() -> _T:
            url = self.urls[min(self.processes)]
            client = await nats.connect(
                url, user_credentials=str(file), tls=tls, allow_reconnect=False, **options
            )
            try:
                return await work(client)
            finally:
                with contextlib.suppress(OSError):
                    await client.close()

        with self.network.entered():
            return asyncio.run(run())

    def api(self, call: str, **body: object) -> Any:
        data = json.dumps(body).encode() if body else b""
        return json.loads(self.talk(lambda c: c.request(f"$JS.API.{call}", data, 10)).data)

    def leader(self, stream: str) -> int:
        return int(self.api(f"STREAM.INFO.{stream}")["cluster"]["leader"].rpartition("-")[2]) - 4222
