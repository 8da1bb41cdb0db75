"""A site whose host is a router, with a third namespace behind it."""

import select
import socket

from tests.support.harness import PATIENCE, wait_for
from tests.support.namespace import Namespace
from tests.support.network import HOST, is_readable

# By the router's interface: its own addresses there, and those of a host behind it.
GATEWAYS = {"lan0": {4: "10.78.0.1", 6: "fd78::1"}, "dmz0": {4: "10.79.0.1", 6: "fd79::1"}}
INSIDE = {"lan0": {4: "10.78.0.2", 6: "fd78::2"}, "dmz0": {4: "10.79.0.2", 6: "fd79::2"}}
INTERFACES = ["wan0", *GATEWAYS]


class Router:
    def __init__(self, site):
        self.site, self.inside = site, Namespace(PATIENCE)
        site.host.run("sysctl", "-qw", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
        # Or the first IPv6 packets would wait a second for the link-local addresses.
        for side in (site.host, self.inside):
            side.run("sysctl", "-qw", "net.ipv6.conf.default.accept_dad=0")
        for name in GATEWAYS:
            self.plug(name)
        for version, network in ((4, "10.78.0.0/15"), (6, "fd78::/15")):
            site.peer.ip(f"route add {network} via {HOST[version]}")
            self.inside.ip(f"route add default via {GATEWAYS['lan0'][version]}")

    def plug(self, name):
        self.site.host.ip(f"link add {name} type veth peer name {name} netns {self.inside.path}")
        for side, addresses in ((self.site.host, GATEWAYS[name]), (self.inside, INSIDE[name])):
            side.ip(
                f"address add {addresses[4]}/24 dev {name}",
                f"address add {addresses[6]}/64 dev {name} nodad",
                f"link set {name} up",
            )
        wait_for(lambda: self.inside.link(name)["operstate"] == "UP", "the link")

    def connects(self, client_side, source, server_side, address, port):
        """Whether a connection opens and carries data both ways, or else its SYN is dropped."""
        before = self.site.dropped()
        with (
            server_side.listen(address, port) as listener,
            client_side.socket(source, socket.SOCK_STREAM) as client,
        ):
            client.setblocking(False)
            client.connect_ex((address, port))
            wait_for(lambda: is_readable(listener) or self.site.dropped() > before, "a verdict")
            if not is_readable(listener):
                return False
            with listener.accept()[0] as served:
                for sender, receiver in ((client, served), (served, client)):
                    sender.send(b"?")
                    assert select.select([receiver], [], [], PATIENCE)[0] and receiver.recv(1)
        return True
