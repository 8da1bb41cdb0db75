"""Real daemons and real programs for the tests."""

import contextlib
import ctypes
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import yaml

from benchmarks import callers
from ebph import _procfs
from ebph._paths import Paths
from ebph.client import Client
from ebph.daemon import instance
from ebph.events.reader import EventReader
from ebph.kernel.loader.calls import call_names
from ebph.kernel.monitor.footprints import compile_footprints
from ebph.kernel.monitor.programs import compile_monitor
from ebph.kernel.network.chains import compile_chain
from ebph.kernel.network.packet_filter import compile_filter
from tests.support import siem

REPOSITORY = Path(__file__).parents[2]
SCRIPTS = Path(sys.executable).parent
COMMANDS = ["bpfbench", "ebphd", "ebph-admin", "ebph-notify", "ebph-ps", "ebph-replay", "ebph-top"]
IN_GUEST = bool(os.environ.get("EBPH_TEST_GUEST"))
PATIENCE = 120 if IN_GUEST else 15
NO_HISTORY = "needs the git history, which holds the latest release"
NUMBERS = {name: number for number, name in enumerate(call_names()) if ":" not in name}
KEYWORDS = {"pause", "fork", "listen"}  # the caller's own words that are calls too
UNUSED_CALLS = [f"syscall_{number}" for number in callers.UNUSED]
# The daemons follow the test run itself, which must be neither judged nor stopped.
IGNORE_PYTHON = {"exe": [sys.executable, os.path.abspath(sys.argv[0])], "mode": "ignore"}


_BUILDS = {
    "actor": ("actor.c", "-static"),
    "caller": ("caller.c", "-static"),
    "dynamic_caller": ("caller.c",),
    "server": ("server.c",),
    "tcp_server": ("tcp_server.c", "-static"),
    "threaded": ("threaded.c", "-pthread"),
    "toucher": ("toucher.c", "-static"),
}


def build_program(workshop, name):
    output = Path(workshop, name)
    if not output.exists():
        callers.compile_to(output, *_BUILDS[name])
    return output


def build_all(workshop):
    for name in _BUILDS:
        build_program(workshop, name)
    for compile in (compile_filter, compile_chain, compile_monitor, compile_footprints):
        compile(Path(workshop))


def enter_private_mount_namespace():
    """What the tests mount and pin then ends with them, however they end."""
    if ctypes.CDLL(None, use_errno=True).unshare(0x20000):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def wait_for(condition, what="", patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(0.05 if IN_GUEST else 0.01)
    return result


@functools.cache
def event_validators():
    """Returns one for this build's schema, and then one for each release's."""
    from jsonschema import Draft202012Validator

    from ebph.daemon.features import EVENTS
    from ebph.events.schema import json_schema

    surfaces = sorted(REPOSITORY.glob("tests/data/releases/*/surface.json"))
    released = (json.loads(path.read_text())["schema"] for path in surfaces)
    return list(map(Draft202012Validator, (json_schema(EVENTS), *released)))


def process_state(pid):
    return (process := _procfs.stat(pid)) and process.state


def is_stopped(pid):
    return process_state(pid) == "T"


def command(name, *arguments, check=True, **options):
    done = subprocess.run(
        [SCRIPTS / name, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE * 4,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def words(*script):
    """The caller's arguments, from text in which calls have names."""
    spelled = " ".join(map(str, script)).split()
    return [word if word in KEYWORDS else str(NUMBERS.get(word, word)) for word in spelled]


class Program:
    """A copy of tests/support/programs/caller.c, which therefore has a profile of its own."""

    def __init__(self, built, path, started):
        self.path = path
        self._started = started
        shutil.copy(built, path)

    def __fspath__(self):
        return os.fspath(self.path)

    def __str__(self):
        return str(self.path)

    def run(self, *script, **options):
        """To its end, through every pause."""
        with open("/dev/zero", "r+b") as zero:
            return self.start(*script, stdin=zero, stdout=zero, **options).wait(PATIENCE * 2)

    def start(self, *script, **options):
        process = Running([self.path, *words(*script)], **options)
        self._started.append(process)
        return process


class Running(subprocess.Popen):
    def __init__(self, arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        super().__init__(arguments, **pipes | options)

    def paused(self):
        """Waits until the program has reached `pause` and sleeps in its read."""
        assert self.stdout.read(1) == b"."
        tasks = Path(f"/proc/{self.pid}/task")
        wait_for(lambda: all(process_state(t.name) in "STZ" for t in tasks.iterdir()), "a pause")
        return self

    def go_on(self):
        self.stdin.write(b".")
        return self

    def finish(self):
        self.stdin.close()
        return self.wait(PATIENCE)

    def end(self):
        self.kill()
        self.wait()
        for pipe in (self.stdin, self.stdout):
            if pipe:
                pipe.close()


class Daemon(Client):
    def __init__(self, root, cache):
        super().__init__(root, timeout=PATIENCE * 4)
        self.paths = Paths(root)
        self.paths.config.parent.mkdir(parents=True)
        self.paths.cache.parent.mkdir(parents=True)
        self.paths.cache.symlink_to(cache)
        self.write_config()

    def write_config(self, programs=(), **sections):
        settings = {"programs": [IGNORE_PYTHON, *programs], **sections}
        self.paths.config.write_text(yaml.safe_dump(settings))

    def configure(self, **settings):
        self.write_config(**settings)
        self.reload()

    def cli(self, name, *arguments, **options):
        return command(name, "--root", self.paths.root, *arguments, **options)

    def on_terminal(self, name, *arguments):
        """What the command prints on a terminal of 80 columns."""
        ours, theirs = os.openpty()
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
        invocation = [SCRIPTS / name, "--root", self.paths.root, *arguments]
        with subprocess.Popen(invocation, stdout=theirs, env=environment):
            os.close(theirs)
            output = b""
            with contextlib.suppress(OSError):  # EIO is how a terminal ends
                while piece := os.read(ours, 65536):
                    output += piece
        os.close(ours)
        return output.decode()

    def admin(self, *arguments, **options):
        return self.cli("ebph-admin", *arguments, **options)

    def start(self, *flags, **options):
        scoped = {"--follow", "--cgroup"} & set(flags)
        scope = () if scoped else ("--follow", os.getpid())
        self.cli("ebphd", "start", *scope, *flags, **options)
        return self

    def start_on_whole_host(self):
        assert IN_GUEST
        self.cli("ebphd", "start")
        return self

    def stop(self):
        self.close()
        self.cli("ebphd", "stop")

    def restart_cold(self, *flags):
        self.stop()
        self.start(*flags)

    @property
    def pid(self):
        return instance.holder(self.paths)

    def crash(self):
        os.kill(self.pid, signal.SIGKILL)
        wait_for(lambda: self.pid is None, "the daemon's death")
        self.close()

    @contextlib.contextmanager
    def paused(self):
        os.kill(pid := self.pid, signal.SIGSTOP)
        try:
            wait_for(lambda: all(map(is_stopped, _procfs.tids(pid))))
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def profile(self, program):
        return self.inspect(exe=program)

    def pairs(self, program, which="train"):
        return pairs_in(self.profile(program), which)

    def events(self, type=None, **fields):
        lines = self.paths.events.read_bytes().split(b"\n")[:-1]
        wanted = {key: str(v) if key == "exe" else v for key, v in fields.items()}
        wanted |= {"type": type} if type else {}
        return [e for e in map(json.loads, lines) if wanted.items() <= e.items()]

    def check_events(self):
        """Each shape of event that it wrote fits its schema, each release's, ECS and OCSF."""
        if IN_GUEST or not self.paths.events.is_file():
            return
        events = EventReader(self.paths.events, from_start=True).read()
        shapes = {(e["type"], *map(type, e.values())): e for e in events}
        for event in shapes.values():
            assert event["type"] in event_validators()[0].schema["$defs"]
            for validator in event_validators():
                validator.validate(event)
            siem.check(event)

    def event(self, type, **fields):
        return wait_for(lambda: self.events(type, **fields), f"a {type} event with {fields}")[0]

    def process(self, pid):
        return next((row for row in self.processes() if row["pid"] == pid), None)

    def train(self, program, *script):
        assert program.run(*script) == 0
        self.normalize(exe=program)


def pairs_in(profile, which="train"):
    return {
        (cell["call"], cell["earlier"], distance)
        for cell in profile[which]
        for distance in cell["distances"]
    }


def inside(cgroup):
    """Options that start a process in this cgroup."""
    cgroup.mkdir(parents=True, exist_ok=True)
    return {"preexec_fn": lambda: (cgroup / "cgroup.procs").write_text("0")}
