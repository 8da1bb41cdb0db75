"""Signatures in a daemon, and datagrams for them over veth."""

import hashlib

from tests.support.harness import wait_for
from tests.support.network import HOST, PEER, is_readable

PORT = 5353


class Bench:
    def __init__(self, site, folder):
        self.site, self.daemon, self.folder = site, site.daemon, folder
        self.receivers = {version: site.host.socket(HOST[version], port=PORT) for version in HOST}
        self.senders = {}

    def module(self, sid, name, text, **fields):
        (self.folder / name).write_text(text)
        digest = hashlib.sha256(text.encode()).hexdigest()
        return {"sid": sid, "file": self.folder / name, "sha256": digest, "dport": PORT} | fields

    def section(self, *rules, **settings):
        (self.folder / "a.rules").write_text("\n".join(rules))
        return {"files": [self.folder / "a.rules"], **settings}

    def configure(self, *rules, **settings):
        return self.site.configure(signatures=self.section(*rules, **settings))

    def send(self, payload, source=PEER[4], times=1):
        if source not in self.senders:
            self.senders[source] = self.site.peer.socket(source)
        for _ in range(times):
            self.senders[source].sendto(payload, (HOST[6 if ":" in source else 4], PORT))

    def arrives(self, payload, source=PEER[4]):
        receiver, before = self.receivers[6 if ":" in source else 4], self.site.dropped()
        self.send(payload, source)
        wait_for(lambda: is_readable(receiver) or self.site.dropped() > before, "a verdict")
        return is_readable(receiver) and receiver.recv(9999) == payload

    def counts(self, sid):
        return next(
            (r["matched"], r["dropped"]) for r in self.daemon.signatures() if r["sid"] == sid
        )

    def status(self):
        return self.daemon.status()["signatures"]
