"""Fleets of real daemons, each in a network namespace and a cgroup of its own."""

import contextlib
import copy
import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ebph import _cgroups
from tests.support.footprints import Actor
from tests.support.harness import PATIENCE, Daemon, inside, wait_for
from tests.support.jails import append, fail, stamp
from tests.support.lan import SERVER_PROGRAMS, Lan, Servers
from tests.support.network import is_readable


class Host(Daemon):
    """It has the jails `all` and `ssh`, which ban at the first failure."""

    def __init__(self, fleet, name, profiling):
        super().__init__(fleet.folder / name, fleet.workshop)
        self.fleet, self.name, self.profiling = fleet, name, profiling
        self.network, self.addresses = fleet.lan.add_host()
        self.cgroup = fleet.cgroup / name
        self.cgroup.mkdir()
        self.logs = {jail: self.paths.root / f"{jail}.log" for jail in ("all", "ssh")}
        for log in self.logs.values():
            log.touch()
        self.credentials = fleet.servers.credentials(name)[0] if fleet.servers else None

    def write_settings(self, fleet=(), firewall=(), jail=(), **sections):
        usual = {"filter": "sshd", "maxretry": 1, "bantime": "10m"} | dict(jail)
        jails = {name: usual | {"file": log} for name, log in self.logs.items()}
        jails["ssh"]["ports"] = [22]
        joined = {"servers": self.fleet.servers and self.fleet.servers.urls}
        settings = {
            "profiles": {"enabled": self.profiling},
            "firewall": {"interfaces": ["wan0"], **dict(firewall)},
            "jails": jails,
            "fleet": joined | {"credentials": self.credentials} | dict(fleet),
        }
        self.write_config(**json.loads(json.dumps(settings | sections, default=str)))
        return self

    def change(self, **settings):
        self.write_settings(**settings).reload()

    def run(self, action="start"):
        self.close()
        with self.network.entered():
            self.last = self.cli("ebphd", action, "--cgroup", self.cgroup)
        return self

    def link(self):
        return self.status()["fleet"]

    def joined(self, patience=PATIENCE * 3):
        wait_for(lambda: self.link()["server"], f"{self.name} to join", patience)
        return self

    def fail(self, *addresses, jail="all"):
        append(self.logs[jail], *(fail(each, stamp=stamp()) for each in addresses))

    def banned(self):
        return {row["address"]: row["origin"] for row in self.lists() if row["source"] == "fleet"}

    def awaits_ban(self, address, patience=PATIENCE):
        def entries():
            return [each for each in self.why(address)["entries"] if each["origin"]]

        return wait_for(entries, f"{self.name} to ban {address}", patience)[0]

    def awaits_unban(self, address):
        wait_for(lambda: not self.why(address)["entries"], f"{self.name} to unban {address}")

    def is_reached_by(self, source, port=0):
        """Sends one SYN, and waits until it is answered or counted."""

        def dropped():
            return sum(self.status()["firewall"]["dropped"].values())

        before, switch = dropped(), self.fleet.lan.switch
        listener = self.network.listen(self.addresses[6 if ":" in source else 4], port)
        with listener, switch.socket(source, listener.type) as sender:
            sender.setblocking(False)
            sender.connect_ex(listener.getsockname())
            wait_for(lambda: is_readable(listener) or dropped() > before, "a verdict")
            return is_readable(listener)

    def serve(self, actor, **options):
        """Starts this host's own copy of a service, which has the same path on every host."""
        own = copy.copy(actor)
        own.daemon, own.network, own._seen = self, self.network, 0
        return own.start(**inside(self.cgroup) | options)


class Fleet:
    def __init__(self, folder, workshop, cgroup, cleanup):
        self.folder, self.workshop, self.cgroup = folder, workshop, cgroup
        self.lan = cleanup.enter_context(contextlib.closing(Lan(PATIENCE)))
        self.servers, self.hosts, self._cleanup = None, [], cleanup
        cleanup.callback(self._stop_hosts)

    def start_servers(self, count=1, release="debian12"):
        if not SERVER_PROGRAMS[release].exists():
            pytest.skip("needs nats-server; run scripts/test.sh")
        self.servers = Servers(
            self.lan.switch, self.folder / "fleet", count, SERVER_PROGRAMS[release]
        )
        self._cleanup.callback(self.servers.kill)
        self.servers.start()
        return self

    def add(self, name, profiling=False):
        self.hosts.append(Host(self, name, profiling))
        return self.hosts[-1]

    def join(self, *names, profiling=False, **settings):
        hosts = [self.add(name, profiling).write_settings(**settings) for name in names]
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda host: host.run().joined(), hosts))

    def _stop_hosts(self):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(Daemon.stop, self.hosts))
        for host in self.hosts:
            host.check_events()
            log = host.paths.log.read_text() if host.paths.log.exists() else ""
            assert "Traceback" not in log, log


@pytest.fixture
def fleet(tmp_path, workshop, cgroup):
    """A network, with no server or host yet."""
    with contextlib.ExitStack() as cleanup:
        yield Fleet(tmp_path, workshop, cgroup, cleanup)


@pytest.fixture(scope="module")
def pair(tmp_path_factory, workshop):
    """Two hosts and a server that the module's tests share. Each test has addresses of its own."""
    with contextlib.ExitStack() as cleanup:
        cgroup = Path(tempfile.mkdtemp(prefix="ebph-test-", dir=_cgroups.mount_point()))
        for folder in (cgroup, cgroup / "web-1.example.org", cgroup / "web-2"):
            cleanup.callback(folder.rmdir)
        fleet = Fleet(tmp_path_factory.mktemp("fleet"), workshop, cgroup, cleanup)
        yield fleet.start_servers().join("web-1.example.org", "web-2")


@pytest.fixture
def shop(build, srv, started):
    """A service that has not been started. Give it to a host's `serve`."""
    home = Path(tempfile.mkdtemp(dir=srv))
    home.chmod(0o755)
    yield Actor(None, build("actor"), home, None, started)
    shutil.rmtree(home)
