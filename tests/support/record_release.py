"""Records the public surface of the installed build, and a sample of each format that it stores.

Run it as root at a release, with the release's name. The tests hold later builds to what it saves.
"""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile

from ebph.client import Reporter
from tests.support.harness import (
    Daemon,
    Program,
    build_program,
    command,
    enter_private_mount_namespace,
    words,
)
from tests.support.network import Site
from tests.support.surface import CALM, EVERY_SETTING, FOLDER, RELEASES, Tour, stored_answers


def save(path, value, indent=None):
    path.write_text(json.dumps(value, indent=indent, sort_keys=True) + "\n")


def record_wire():
    """Returns the datagrams in which libebph reports an address and a line."""
    (FOLDER / "wire/run").mkdir(parents=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as hub:
        hub.bind(str(FOLDER / "wire/run/ebph-reports.sock"))
        hub.listen()
        with Reporter("app", FOLDER / "wire", transport="socket") as reporter:
            reporter.address("192.0.2.40")
            reporter.line("denied 192.0.2.41 again")
            reporter.flush()
        with hub.accept()[0] as writer:
            return [datagram.hex() for datagram in iter(lambda: writer.recv(1 << 20), b"")]


def record(folder, workshop):
    caller, started = build_program(workshop, "caller"), []
    program, other = (Program(caller, FOLDER / name, started) for name in ("program", "other"))
    with contextlib.closing(Site(Daemon(FOLDER / "root", workshop))) as site:
        daemon, tour = site.daemon, Tour(site, program).start()
        tour.use_profiles()
        tour.use_other_profile(other)
        tour.use_network()
        tour.use_the_rest()
        site.ebphd("stop")
        (folder / "state/profiles").mkdir(parents=True)
        for name in (f"profiles/{tour.key}.json", "lists.sqlite", "jails.sqlite", "baselines.json"):
            shutil.copy(daemon.paths.state / name, folder / "state" / name)
        shutil.copy(daemon.paths.events, folder)
        site.ebphd("start")
        save(folder / "answers.json", stored_answers(daemon, tour.key, tour.alert["id"]))

        daemon.paths.config.write_text("log: {keep: 7}\nfirewall: {rules: [{action: pass}]}")
        daemon.reload()
        shutil.copy(EVERY_SETTING, daemon.paths.config)
        daemon.reload(confirm_within="1h")
        shutil.copy(daemon.paths.state / "unconfirmed.json", folder)
        shutil.copy(EVERY_SETTING, folder / "ebph.yaml")
        tour.finish()
        save(folder / "surface.json", tour.surface(), indent=0)
    run = ["--save", folder / "bpfbench.json", "--", program, *words(CALM)]
    command("bpfbench", "--root", FOLDER / "root", *run)
    save(folder / "wire.json", record_wire())


if __name__ == "__main__":
    enter_private_mount_namespace()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", FOLDER], check=True)
    with tempfile.TemporaryDirectory() as workshop:
        record(RELEASES / sys.argv[1], workshop)
