"""A daemon with jails and no monitor, and the logs that the tests write for it."""

import itertools
import json
import time

from tests.support.harness import Daemon, wait_for

_NUMBERS = itertools.count()


def fail(address, user=b"root", stamp="Aug 14 11:59:00", program="sshd[71]"):
    start = f"{stamp} box {program}: Failed password for ".encode()
    return start + user + f" from {address} port 4001 ssh2\n".encode()


def stamp(seconds_from_now=0):
    return time.strftime("%b %e %H:%M:%S", time.localtime(time.time() + seconds_from_now))


def append(path, *lines):
    with path.open("ab") as file:
        file.write(b"".join(lines))


def daemon_for_jails(tmp_path_factory, workshop):
    daemon = Daemon(tmp_path_factory.mktemp("root"), workshop)
    daemon.write_config(profiles={"enabled": False})
    yield daemon.start()
    daemon.stop()
    daemon.check_events()
    assert "Internal error" not in daemon.paths.log.read_text()


class Jail:
    """Has a name of its own, so that it starts with no history in a daemon that tests share."""

    def __init__(self, daemon, folder, **fields):
        self.daemon, self.name = daemon, f"jail{next(_NUMBERS)}"
        self.log = folder / f"{self.name}.log"
        self.log.touch()
        source = {"filter": "sshd", "file": self.log}
        given = {name: value for name, value in (source | fields).items() if value is not None}
        self.section = {self.name: json.loads(json.dumps(given, default=str))}

    def start(self, *others, **settings):
        jails = {name: fields for jail in (self, *others) for name, fields in jail.section.items()}
        self.daemon.configure(profiles={"enabled": False}, jails=jails, **settings)
        return self

    def write(self, *lines):
        append(self.log, *lines)

    def status(self):
        return next(jail for jail in self.daemon.jails() if jail["name"] == self.name)

    def reaches(self, **counts):
        """Waits for the counts, and fails if one goes past."""
        wait_for(
            lambda: all(self.status()[name] >= count for name, count in counts.items()), counts
        )
        assert {name: self.status()[name] for name in counts} == counts

    def banned(self):
        return sorted(row["address"] for row in self.daemon.lists() if row["jail"] == self.name)

    def ban(self, **fields):
        return self.daemon.event("ban", jail=self.name, **fields)

    def warnings(self):
        texts = (event["message"] for event in self.daemon.events("warning"))
        return [text for text in texts if f" {self.name} " in text]
