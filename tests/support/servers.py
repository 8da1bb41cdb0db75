"""A real TCP server with a hidden branch, and its clients on the site's peer."""

import socket

from tests.support.harness import PATIENCE
from tests.support.network import HOST, PEER


class Server:
    def __init__(self, site, program, style, listener, marker, **options):
        self.site, self.program, self.marker = site, program, marker
        self.address = listener.getsockname()
        descriptors = [listener.fileno(), *options.pop("also_inherits", ())]
        self.process = program.start(style, descriptors[0], marker, pass_fds=descriptors, **options)

    def connect(self, source=PEER[4]):
        if isinstance(self.address, str):
            client = socket.socket(socket.AF_UNIX)
            client.settimeout(PATIENCE)
            self.site.peer.sockets.append(client)
            client.connect(self.address)
        else:
            client = self.site.peer.socket(source, socket.SOCK_STREAM)
            client.connect((HOST[6 if ":" in source else 4], self.address[1]))
        return client

    def ask(self, request, source=PEER[4]):
        with self.connect(source) as client:
            client.send(request)
            assert client.recv(1) == b"."
            assert client.recv(1) == b""
            return client.getsockname()[1] if client.family != socket.AF_UNIX else None

    def train(self, requests=b"h", source=PEER[4], **response):
        for request in requests:
            for _ in range(12):
                self.ask(bytes([request]), source)
        self.site.daemon.normalize(exe=self.program)
        self.site.configure(response={"ban_peer": "10m"} | response)
        return self

    def alert(self, type="anomaly"):
        return self.site.daemon.event(type, exe=self.program, severity="high")

    def bans(self):
        """Once any decision on the alerts so far has been made."""
        self.alert()
        self.site.daemon.why(PEER[4])
        return self.site.daemon.events("ban", exe=self.program)
