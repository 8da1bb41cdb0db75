"""The kinds of noise. Each goes on for as long as its context lasts."""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.callers import CALM, UNUSED, copy_of, trained
from ebph._paths import Paths
from ebph.client import Client, Error

NOBODY = 65534
MOST_BANS = 500_000
# With the numbers that the other ABIs leave unused, some 500 in all.
_WIDE = [
    *UNUSED,
    *(f"i386:{number}" for number in range(480, 639)),
    *(f"x32:{number}" for number in (*map(int, UNUSED), *range(480, 512))),
]


@dataclass
class Scene:
    """A daemon, and a folder that any user can reach. It needs a mount namespace of its own."""

    daemon: Client
    paths: Paths
    folder: Path
    caller: Path

    def home(self, name: str) -> Path:
        """Returns a new folder of the user nobody's."""
        (home := self.folder / name).mkdir()
        os.chown(home, NOBODY, NOBODY)
        return home

    def log(self, jail: str) -> Path:
        return self.folder / ("mounted/server.log" if jail == "mounted" else f"{jail}.log")

    def jails(self) -> dict[str, dict[str, object]]:
        plain = {"regex": "^bad <ADDR>$", "maxretry": 1, "bantime": "1h"}
        jails = {
            name: {**plain, "file": str(self.log(name))} for name in ("quiet", "flooded", "mounted")
        }
        costly = {"regex": r"^(?:a+)+ <ADDR>$", "file": str(self.log("costly"))}
        return {**jails, "costly": {**costly}}


def _wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the noise did not begin"
        time.sleep(0.02)


@contextmanager
def in_child(job: Callable[[], object], user: int = NOBODY) -> Iterator[int]:
    """Runs the job in a process group of its own, and yields its pid."""
    if not (pid := os.fork()):
        try:
            os.setsid()
            os.setuid(user)
            job()
        finally:
            os._exit(0)
    try:
        yield pid
    finally:
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)


def _run(program: Path, *words: str) -> None:
    os.waitpid(os.posix_spawn(program, [str(program), *words], {}), 0)


def forks(scene: Scene) -> AbstractContextManager[int]:
    """A normal program forks in a tight loop, and each child makes 10 odd calls."""
    program = copy_of(scene.caller, scene.home("forks") / "forker")
    trained(scene.daemon, program, "repeat", "20", "{", "fork", "{", UNUSED[0], "}", "}")
    script = ["repeat", "2000000000", "{", "fork", "{", *UNUSED[1:11], "}", "}"]
    return in_child(lambda: _run(program, *script))


def replacements(scene: Scene) -> AbstractContextManager[int]:
    """A user touches and runs a program of their own, under a long path."""
    (folder := scene.home("replacements").joinpath(*["x" * 200] * 4)).mkdir(parents=True)
    program = copy_of(scene.caller, folder / "own", NOBODY)

    def loop() -> None:
        for moment in itertools.count():
            os.utime(program, (moment, moment))
            _run(program)

    return in_child(loop)


def links(scene: Scene, rounds: int = 2**60, user: int = NOBODY) -> AbstractContextManager[int]:
    """A user runs 70 programs under 1,000 hard links each, and deletes each link."""
    home = scene.home("links")
    programs = [copy_of(scene.caller, home / f"linked{number}", user) for number in range(70)]

    def loop() -> None:
        for number, program in enumerate(p for _ in range(rounds) for p in programs * 1000):
            os.link(program, link := home / f"link{number}")
            _run(link)
            link.unlink()

    return in_child(loop, user)


def run_wide(programs: Iterable[Path]) -> None:
    chance = random.Random(1)
    for program in programs:
        _run(program, *_WIDE, *chance.sample(_WIDE, len(_WIDE)))


def tiles(scene: Scene, rounds: int = 2**60, user: int = NOBODY) -> AbstractContextManager[int]:
    """A user runs 250 programs that each make 500 different calls, enough for every tile."""
    home = scene.home("tiles")
    programs = [copy_of(scene.caller, home / f"wide{number}", user) for number in range(250)]
    return in_child(lambda: run_wide(each for _ in range(rounds) for each in programs), user)


def costly_lines(scene: Scene) -> AbstractContextManager[int]:
    """One jail gets 600 lines every few seconds, each of which takes its pattern long."""

    def loop() -> None:
        while True:
            with scene.log("costly").open("a") as log:
                log.write(f"{'a' * 60} b \n" * 600)
            time.sleep(3)

    return in_child(loop, 0)


@contextmanager
def bans(scene: Scene) -> Iterator[None]:
    """One jail bans more addresses than the table holds."""
    with scene.log("flooded").open("a") as log:
        for number in range(MOST_BANS + 1000):
            log.write(f"bad 240.{number >> 16}.{number >> 8 & 255}.{number & 255}\n")
    yield


@contextmanager
def mounted(folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Mounts a FUSE filesystem that caches nothing, and yields its server."""
    for each in (folder, behind := folder.with_suffix(".behind")):
        each.mkdir(exist_ok=True)
    options = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
    with subprocess.Popen(["bindfs", "-f", "-o", options, behind, folder]) as server:
        try:
            _wait_for(folder.is_mount)
            yield server
        finally:
            server.kill()
            server.wait()
            subprocess.run(["umount", "--lazy", "--no-canonicalize", folder], check=True)


@contextmanager
def stopped(server: subprocess.Popen[bytes]) -> Iterator[None]:
    server.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send_signal(signal.SIGCONT)


@contextmanager
def hung_script(scene: Scene) -> Iterator[None]:
    """A script has run from a mount, whose server is then stopped."""
    with mounted(scene.folder / "scripts") as server:
        (script := scene.folder / "scripts/job").write_text("#!/bin/sh\n:\n")
        script.chmod(0o755)
        subprocess.run([script], check=True)
        scene.daemon.inspect(exe=str(script))
        subprocess.run([script], check=True)
        with stopped(server):
            yield


@contextmanager
def hung_jail(scene: Scene) -> Iterator[None]:
    """One jail's log is on a mount whose server is stopped."""
    with mounted(scene.log("mounted").parent) as server:
        scene.log("mounted").write_text("first\n")
        _wait_for(lambda: any(j["name"] == "mounted" and j["lines"] for j in scene.daemon.jails()))
        with stopped(server):
            yield


@contextmanager
def on_own_disk(folder: Path, image: Path, *options: str) -> Iterator[None]:
    """Mounts a new ext4 filesystem on the folder. `options` are for mkfs."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mkfs.ext4", "-q", *options, image, "400M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def frozen(folder: Path) -> Iterator[None]:
    assert folder.is_mount(), "only a filesystem of our own is ever frozen"
    subprocess.run(["fsfreeze", "--freeze", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", folder], check=True)


def frozen_log(scene: Scene) -> AbstractContextManager[None]:
    """The log's filesystem is frozen."""
    return frozen(scene.paths.log.parent)


def anchors(depth: int = 12) -> str:
    """Returns some 500 bytes of YAML that stand for billions of values."""
    levels = (f"&a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 8)}]" for n in range(depth))
    return f"[{', '.join(levels)}]"


def bombs(scene: Scene) -> AbstractContextManager[int]:
    """`set` is given nested anchors, ten times a second."""

    def loop() -> None:
        with Client(scene.paths.root) as client:
            while True:
                with contextlib.suppress(Error):
                    client.set("jails.quiet.regex", anchors())
                time.sleep(0.1)

    return in_child(loop, 0)


def settings(scene: Scene, **others: object) -> str:
    for jail in ("quiet", "flooded", "costly"):
        scene.log(jail).touch()
    # The first keeps the programs normal, and the second has scripts looked at every second.
    profiles = {"anomaly_limit": "never", "upgrade_probation": "10s"}
    return json.dumps({"profiles": profiles, "jails": scene.jails(), **others})


KINDS: dict[str, Callable[[Scene], AbstractContextManager[object]]] = {
    each.__name__: each
    for each in (forks, replacements, links, tiles, costly_lines, bans, hung_script, hung_jail)
}
KINDS |= {"bombs": bombs, "frozen_log": frozen_log}


def alerter(scene: Scene) -> Path:
    return trained(scene.daemon, copy_of(scene.caller, scene.folder / "alerter"), *CALM)
