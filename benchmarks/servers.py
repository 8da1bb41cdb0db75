"""Debian's servers, each configured for the loopback of a private namespace."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

NGINX_PORT, REDIS_PORT, SSH_PORT = 8080, 6390, 2222
Process = subprocess.Popen[bytes]


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


@contextlib.contextmanager
def running(*command: str | Path, environment: Mapping[str, str] = {}) -> Iterator[Process]:
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(
        command,
        stdin=quiet,
        stdout=quiet,
        env={**os.environ, **environment},
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def nginx_command(folder: Path, access_log: bool) -> list[str | Path]:
    home = folder / "nginx"
    (home / "www/docs").mkdir(parents=True)
    for name, size in {"index.html": 600, "style.css": 9000, "docs/big.bin": 400_000}.items():
        (home / "www" / name).write_bytes((b"Some words to serve. " * size)[:size])
    temporary = "client_body proxy fastcgi uwsgi scgi"
    (home / "nginx.conf").write_text(
        f"""daemon off; user root; worker_processes 1;
        env STAGED_FILE; pid {home}/pid; error_log {home}/error.log;
        events {{}}
        http {{
            {" ".join(f"{kind}_temp_path {home}/{kind};" for kind in temporary.split())}
            access_log {home / "access.log" if access_log else "off"};
            sendfile on; gzip on; gzip_types text/css; types {{ text/css css; text/html html; }}
            server {{ listen 127.0.0.1:{NGINX_PORT}; root {home}/www; }}
        }}"""
    )
    return ["nginx", "-e", home / "error.log", "-c", home / "nginx.conf"]


def redis_command(folder: Path) -> list[str | Path]:
    home = folder / "redis"
    home.mkdir()
    settings = f'bind 127.0.0.1\nport {REDIS_PORT}\ndir {home}\nlogfile {home}/redis.log\nsave ""\n'
    (home / "redis.conf").write_text(settings)
    return ["redis-server", home / "redis.conf"]


def sshd_command(folder: Path) -> list[str | Path]:
    """It takes only the key that this makes, and needs /run/sshd."""
    home = folder / "ssh"
    home.mkdir()
    for key in ("host", "user", "stranger"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True
        )
    (home / "sshd_config").write_text(
        f"""ListenAddress 127.0.0.1:{SSH_PORT}
        HostKey {home}/host
        PidFile none
        AuthorizedKeysFile {home}/user.pub
        AuthenticationMethods publickey
        StrictModes no
        PermitUserRC no
        SetEnv HOME={home}
        """
    )
    return ["/usr/sbin/sshd", "-D", "-E", home / "sshd.log", "-f", home / "sshd_config"]
