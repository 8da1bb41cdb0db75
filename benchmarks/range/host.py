"""A throwaway host: private mounts, a network with only loopback, and a cgroup for each unit."""

import contextlib
import ctypes
import os
import pwd
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import servers
from benchmarks.bench import enter_private_network
from ebph import _cgroups

SRV = Path("/srv")
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
_COPIED_ON_WRITE = ("/etc", "/usr", "/var/lib", "/var/cache")
_EMPTY = ("/srv", "/var/log", "/var/spool", "/dev/shm", "/etc/cron.d", "/run")
_NEW_MOUNT_NAMESPACE, _BIND = 0x20000, 0x1000
_PATIENCE = 60
_libc = ctypes.CDLL(None, use_errno=True)


def run(*command: object, user: str | None = None, input: str = "", check: bool = True) -> str:
    """Runs a command as an administrator would, outside every service."""
    done = subprocess.run(
        list(map(str, command)),
        user=user,
        input=input,
        env=ENVIRONMENT,
        cwd="/",
        text=True,
        capture_output=True,
        timeout=_PATIENCE,
    )
    if check and done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return done.stdout


def write(path: str | Path, text: str, mode: int = 0o644) -> Path:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def add_user(name: str, shell: str = "/usr/sbin/nologin") -> Path:
    """Returns the new user's home."""
    run("useradd", "--system", "--password=*", f"--home-dir={SRV / name}", f"--shell={shell}", name)
    (SRV / name).mkdir()
    shutil.chown(SRV / name, name)
    return SRV / name


def until(condition: Callable[[], object], what: str, seconds: float = _PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {what}")
        time.sleep(0.1)


def _mount(source: object, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    if _libc.mount(str(source).encode(), target.encode(), kind.encode(), flags, options.encode()):
        raise OSError(ctypes.get_errno(), f"cannot mount on {target}")


def _end_all_in(cgroup: Path) -> None:
    (cgroup / "cgroup.kill").write_text("1")
    until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), f"{cgroup} to empty")


@contextlib.contextmanager
def private_host(scratch: Path) -> Iterator[Path]:
    """Yields the cgroup that holds all units. This process must have a private mount namespace."""
    enter_private_network()
    os.umask(0o022)
    scratch.mkdir()
    _mount("tmpfs", str(scratch), "tmpfs")
    for number, folder in enumerate(_COPIED_ON_WRITE):
        (upper := scratch / f"upper{number}").mkdir()
        (work := scratch / f"work{number}").mkdir()
        layers = f"lowerdir={folder},upperdir={upper},workdir={work}"
        _mount("overlay", folder, "overlay", options=layers)
    for folder in _EMPTY:
        _mount("tmpfs", folder, "tmpfs", options="mode=1777" if "shm" in folder else "mode=755")
    top = (_cgroups.mount_point() or Path("/sys/fs/cgroup")) / f"ebph-range-{os.getpid()}"
    top.mkdir()
    try:
        yield top
    finally:
        _end_all_in(top)
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)
        run("umount", "--lazy", scratch)


@dataclass
class Unit:
    """A server that is started as systemd would: in its own cgroup, and with a private /tmp."""

    top: Path
    name: str
    command: list[str | Path]
    port: int | None = None
    user: str = "root"
    environment: Mapping[str, str] = field(default_factory=dict)
    reload_signal: signal.Signals | None = signal.SIGHUP
    stop_signal: signal.Signals = signal.SIGTERM

    def _enter(self) -> None:
        account = pwd.getpwnam(self.user)
        _libc.unshare(_NEW_MOUNT_NAMESPACE)
        (self.top / self.name / "cgroup.procs").write_text("0")
        _mount("tmpfs", "/tmp", "tmpfs")
        if self.command[0] == "runc":  # It must make its cgroups below ours, and nowhere else.
            _mount(self.top, "/sys/fs/cgroup", flags=_BIND)
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)

    def start(self) -> None:
        (self.top / self.name).mkdir(exist_ok=True)
        with open(f"/var/log/{self.name}.out", "a") as output:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env={**ENVIRONMENT, "HOME": pwd.getpwnam(self.user).pw_dir, **self.environment},
                start_new_session=True,
                preexec_fn=self._enter,
            )
        try:
            if self.port:
                servers.wait_for_port(self.port)
        except TimeoutError as error:
            raise TimeoutError(Path(output.name).read_text()) from error

    def reload(self) -> None:
        if self.reload_signal:
            self.process.send_signal(self.reload_signal)

    def stop(self) -> None:
        self.process.send_signal(self.stop_signal)
        self.process.wait(_PATIENCE)
        _end_all_in(self.top / self.name)

    def restart(self) -> None:
        self.stop()
        self.start()
