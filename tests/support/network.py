"""A host and its peer, in namespaces of the tests' own, with a daemon on the host."""

import json
import os
import select
import socket

from tests.support.harness import PATIENCE, wait_for
from tests.support.namespace import Namespace

_OTHER_SECTIONS = {
    "response",
    "programs",
    "jails",
    "fail2ban_dir",
    "reports",
    "fleet",
    "flood",
    "signatures",
}
HOST = {4: "10.77.0.1", 6: "fd77::1"}
PEER = {4: "10.77.0.2", 6: "fd77::2"}
OTHER = {4: "10.77.0.3", 6: "fd77::3"}
# On another network, which the host reaches through OTHER.
FAR = {4: "198.51.100.149", 6: "2001:db8:5::149"}


def is_readable(end):
    return bool(select.select([end], [], [], 0)[0])


class Site:
    def __init__(self, daemon, profiling=False):
        self.daemon = daemon
        self.profiling = profiling
        self.host, self.peer = Namespace(PATIENCE), Namespace(PATIENCE)
        self.plug()

    def add_pair(self, name, mtu=1500):
        end = f"name {name} mtu {mtu}"
        self.host.ip(
            f"link add {end} type veth peer {end} netns {self.peer.path}",
            f"link set {name} up",
        )
        self.peer.ip(f"link set {name} up")

    def plug(self, mtu=1500):
        self.add_pair("wan0", mtu)
        for side, hosts in ((self.host, [HOST]), (self.peer, [PEER, OTHER, FAR])):
            side.ip(
                *(f"address add {each[4]}/24 dev wan0" for each in hosts),
                *(f"address add {each[6]}/64 dev wan0 nodad" for each in hosts),
            )
        self.host.ip(*(f"route add default via {OTHER[version]}" for version in (4, 6)))
        for side in (self.host, self.peer):
            wait_for(lambda side=side: side.link("wan0")["operstate"] == "UP", "the link")

    def write_config(self, **section):
        """Keys of the firewall's section, and any other sections."""
        section = json.loads(json.dumps({"interfaces": ["wan0"]} | section, default=str))
        others = {key: section.pop(key) for key in _OTHER_SECTIONS & section.keys()}
        self.daemon.write_config(profiles={"enabled": self.profiling}, firewall=section, **others)

    def configure(self, **section):
        """Returns the warnings."""
        self.write_config(**section)
        return self.daemon.call("reload")["warnings"]

    def start(self, **section):
        self.write_config(**section)
        return self.ebphd("start")

    def ebphd(self, action, **options):
        self.daemon.close()
        with self.host.entered():
            self.last = self.daemon.cli("ebphd", action, "--follow", os.getpid(), **options)
        return self

    def reset(self):
        for side in (self.host, self.peer):
            side.close_sockets()
        for entry in self.daemon.lists():
            if entry["added"]:
                undo = {"allow": "disallow", "block": "unblock"}[entry["list"]]
                self.daemon.call(undo, addresses=[entry["address"]])
        self.configure()
        assert "Internal error" not in self.daemon.paths.log.read_text()

    def status(self):
        return self.daemon.status()["firewall"]

    def modes(self):
        return {each["name"]: each["mode"] for each in self.status()["interfaces"]}

    def dropped(self):
        return sum(self.status()["dropped"].values())

    def reaches(self, source, port=0, kind="udp"):
        """Sends one datagram or SYN to the host, and waits until it arrives or is counted."""
        address = HOST[6 if ":" in source else 4]
        before = self.dropped()
        if kind == "udp":
            receiver, sender = self.host.socket(address, port=port), self.peer.socket(source)
            sender.sendto(b"knock", receiver.getsockname())
        else:
            receiver = self.host.listen(address, port)
            sender = self.peer.socket(source, socket.SOCK_STREAM)
            sender.setblocking(False)
            sender.connect_ex(receiver.getsockname())
        with receiver, sender:
            wait_for(lambda: is_readable(receiver) or self.dropped() > before, "a verdict")
            return is_readable(receiver)

    def connect(self, version, outward=False):
        """A TCP connection: the host's end, and the peer's."""
        sides = [(self.host, HOST[version]), (self.peer, PEER[version])]
        (server, address), (client, source) = reversed(sides) if outward else sides
        listener, caller = server.listen(address), client.socket(source, socket.SOCK_STREAM)
        caller.connect(listener.getsockname())
        accepted, _ = listener.accept()
        accepted.settimeout(PATIENCE)
        server.sockets.append(accepted)
        return (caller, accepted) if outward else (accepted, caller)

    def close(self):
        self.ebphd("stop")
        self.host.close()
        self.peer.close()
        self.daemon.check_events()


def carries(sender, receiver, size=4):
    data = os.urandom(size)
    sender.sendall(data)
    received = b""
    while len(received) < size:
        received += receiver.recv(size)
    return received == data
