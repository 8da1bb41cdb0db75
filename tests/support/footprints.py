"""A service that does what a test tells it to, and what the daemon says of it."""

import os
import shutil
import subprocess
import time
from socket import SOCK_STREAM

from tests.support.harness import Running, wait_for


class Actor:
    """A copy of tests/support/programs/actor.c in a network namespace, with a home of its own."""

    def __init__(self, daemon, built, home, network, started):
        self.daemon, self.home, self.network = daemon, home, network
        self.path = home / "bin/shop"
        self.name = str(self.path)
        self._started = started
        self._seen = 0
        self.file("bin/shop")
        shutil.copy(built, self.path)

    def file(self, name, mode=0o644, text=""):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def start(self, command=None, **options):
        with self.network.entered():
            options = {"cwd": self.home, "stderr": subprocess.DEVNULL} | options
            self.process = Running(command or [self.path], **options)
        self._started.append(self.process)
        self.pid = self.process.pid
        return self

    def attempt(self, *words):
        """Takes one step, and returns its errno."""
        self.process.stdin.write(b"\t".join(os.fsencode(str(word)) for word in words) + b"\n")
        return int(self.process.stdout.readline())

    def do(self, *words):
        assert (error := self.attempt(*words)) == 0, f"{words}: {os.strerror(error)}"
        return self

    def listen(self, port=8000):
        self.do("listen", port)
        wait_for(self.row, "the service")
        return self

    def serve(self):
        return self.listen().accept()

    def accept(self):
        with self.network.socket("127.0.0.1", SOCK_STREAM) as client:
            client.connect(("127.0.0.1", 8000))
            return self.do("accept")

    def rest(self):
        """Waits until its bursts have been reported, so that the next step is other work."""
        time.sleep(1.3)
        return self

    def row(self):
        return next((row for row in self.daemon.services() if self.pid in row["pids"]), None)

    def footprint(self):
        return self.daemon.footprint(service=self.name)

    def known(self, action):
        return {each["target"] for each in self.footprint()["known"] if each["action"] == action}

    def normalize(self):
        self.daemon.normalize(service=self.name)
        return self

    def news(self):
        """Returns the service's `new_access` events since this was last called."""
        self.daemon.services()  # It reads what the kernel has sent.
        events = self.daemon.events("new_access", service=self.name)
        seen, self._seen = self._seen, len(events)
        return events[seen:]

    def verdicts(self, *words):
        """Takes a step, and returns the action, target and severity of each of its events."""
        self.news()
        self.attempt(*words)
        return [(each["action"], each["target"], each["severity"]) for each in self.news()]

    def alarm(self, *words):
        """Takes a step, and returns the one high event that it caused."""
        self.news()
        self.attempt(*words)
        high = [each for each in self.news() if each["severity"] == "high"]
        assert len(high) == 1, [each["why"] for each in high]
        return high[0]
