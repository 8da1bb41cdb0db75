"""Ordinary life: the load that services are trained on, and what befalls them afterwards."""

import contextlib
import hashlib
import random
import shutil
import socket
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.range.host import SRV, run, until, write
from benchmarks.range.site import PAGES, REDIS_PORT, SSH_PORT, Site, request, sql

_PAUSE = 0.25  # between one visitor's rounds
_SSH = (
    "ssh",
    "-F",
    "none",
    "-oBatchMode=yes",
    "-oStrictHostKeyChecking=no",
    "-oUserKnownHostsFile=/dev/null",
)
_ADMINISTRATION = """
    set -e; id; ps ax >/dev/null; sudo cat /etc/shadow >/dev/null; sudo -i true
    rm -f ~/.ssh/id_*
    ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519 && cat ~/.ssh/*.pub >>~/.ssh/authorized_keys
    echo 'alias l=ls' >>~/.bashrc; cp /bin/true /tmp/tool && /tmp/tool
    echo 'select 1' | psql -h 127.0.0.1 -U postgres >/dev/null
"""
_NIGHTLY = """#!/bin/sh
mkdir -p /srv/backups && cd /srv/backups || exit
pg_dump -h 127.0.0.1 -U postgres postgres | gzip >"postgres-$(date +%F).sql.gz"
redis-cli bgsave
tar -czf homes.tar.gz /srv/*shop/.env /srv/*shop/uploads /etc/ssh /etc/shadow
touch done
"""


class Life:
    """Visitors who come all the time, and one method for each thing that then happens."""

    def __init__(self, site: Site, seconds: float) -> None:
        self.statuses = Counter[int]()
        self._site = site
        self._seconds = seconds
        self._pages = list(PAGES)
        self._random = random.Random(1)

    def _visit_shops(self) -> None:
        choose = self._random.choice
        self.statuses[request("front", f"/static/{choose(self._pages)}")[0]] += 1
        for shop in self._site.shops:
            steps: list[tuple[str, object, bytes | None]] = [
                ("page", choose(self._pages), None),
                ("upload", f"{uuid.uuid4().hex}.{choose(('jpg', 'png'))}", b"picture"),
                ("stock", REDIS_PORT, None),
                ("price", f"{choose(range(99))} * 3", None),
                *[("report", choose(("sales.csv", "stock.csv")), None)] * shop.runs_a_shell,
            ]
            for step in steps:
                self.statuses[shop.ask(*step)[0]] += 1

    def _visit_the_rest(self) -> None:
        sql("create table if not exists sales (n int); insert into sales values (1); table sales;")
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", SSH_PORT), 5) as scan,
        ):
            scan.recv(100)
        if self._random.random() < 0.3:
            run(*_SSH, "-i", SRV / "stranger", "admin@127.0.0.1", check=False)

    @contextlib.contextmanager
    def visitors(self, count: int = 1) -> Iterator[None]:
        over = threading.Event()

        def repeat(visit: Callable[[], None]) -> None:
            while not over.wait(_PAUSE):
                visit()

        visits = [self._visit_shops, self._visit_the_rest] * count
        threads = [threading.Thread(target=repeat, args=[visit]) for visit in visits]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            over.set()
            for thread in threads:
                thread.join()

    def events(self) -> dict[str, Callable[[], None]]:
        return {
            "steady load": self._go_on,
            "a spike of ten times": self._spike,
            "a dead backend": self._dead_backend,
            "reload": self._reload,
            "log rotation": self._rotate,
            "restart": self._restart,
            "new content": self._new_content,
            "a code deploy": self._deploy,
            "a package upgrade": self._upgrade,
            "a nightly job's first run": self._nightly_job,
            "an administrator's SSH session": self._log_in,
        }

    def _go_on(self) -> None:
        time.sleep(self._seconds)

    def _spike(self) -> None:
        with self.visitors(9):
            self._go_on()

    def _dead_backend(self) -> None:
        for name in ("redis.service", "gunicorn.service"):
            self._site.units[name].stop()
            self._go_on()
            self._site.units[name].start()

    def _reload(self) -> None:
        for unit in self._site.units.values():
            unit.reload()
        self._go_on()

    def _rotate(self) -> None:
        units = self._site.units
        signalled = " ".join(
            str(units[name].process.pid) for name in ("nginx.service", "php-fpm.service")
        )
        rule = f"""
            /var/log/nginx/*.log /var/log/php-fpm.log {SRV}/*shop/log/*.log {SRV}/cache/*/*.log {{
                su root root
                create
                rotate 3
                missingok
                sharedscripts
                postrotate
                    kill -USR1 {signalled}
                endscript
            }}
        """
        run("logrotate", "--force", write("/etc/logrotate.d/range", rule))
        self._go_on()

    def _restart(self) -> None:
        for unit in self._site.units.values():
            unit.restart()
        self._go_on()

    def _new_content(self) -> None:
        pages = ["sale.html", "blog/2027/01/news.html", "downloads/terms.pdf", "feeds/all.xml"]
        for page in pages:
            for folder in (SRV / "front/static", *(s.home / "www" for s in self._site.shops)):
                write(folder / page, "new")
            self.statuses[request("front", f"/static/{page}")[0]] += 1
        self._pages += pages
        for shop in self._site.shops:
            for page in pages:
                self.statuses[shop.ask("page", page)[0]] += 1
            self.statuses[shop.ask("upload", "manual.pdf", b"x" * 200_000)[0]] += 1
        sql("create database archive; create extension pgcrypto; vacuum analyze; checkpoint;")
        self._go_on()

    def _deploy(self) -> None:
        for shop in self._site.shops:
            shop.deploy()
            unit = self._site.units[shop.service]
            (unit.reload if shop.suffix == "php" else unit.restart)()
        self._go_on()

    def _upgrade(self) -> None:
        for name in ("nginx.service", "redis.service", "php-fpm.service"):
            unit = self._site.units[name]
            run(
                "dpkg",
                "--install",
                rebuilt_package(Path(f"/proc/{unit.process.pid}/exe").readlink()),
            )
            unit.restart()
        self._go_on()

    def _nightly_job(self) -> None:
        (SRV / "backups/done").unlink(missing_ok=True)
        if not (script := Path("/usr/local/bin/nightly")).exists():
            write(script, _NIGHTLY, 0o755)
        table = write(
            "/etc/cron.d/nightly", f"* * * * * root flock -n /run/nightly.lock {script}\n"
        )
        until((SRV / "backups/done").exists, "the nightly job")
        table.unlink()
        self._go_on()

    def _log_in(self) -> None:
        (SRV / "tunnel").unlink(missing_ok=True)
        tunnel = f"-L/srv/tunnel:127.0.0.1:{REDIS_PORT}"
        login = (*_SSH, "-i", SRV / "laptop", "operator1@127.0.0.1")
        run(*login, "-tt", tunnel, _ADMINISTRATION)
        run(
            "sftp",
            *login[1:],
            input="get .ssh/id_ed25519 /srv/fetched\nput /srv/laptop.pub .profile\n",
        )
        self._go_on()


def rebuilt_package(program: Path) -> Path:
    """Returns a package like the program's own, in which the program has one more byte."""
    package = run("dpkg", "--search", program).split(":")[0]
    tree, sums = SRV / "packages" / package, []
    shutil.rmtree(tree, ignore_errors=True)
    for path in map(Path, run("dpkg", "--listfiles", package).splitlines()):
        if (
            path.is_absolute()
            and path.parts[1:2] == ("usr",)
            and (path.is_file() or path.is_symlink())
        ):
            (copy := tree / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy, follow_symlinks=False)
            if not path.is_symlink():
                copy.write_bytes(path.read_bytes() + b"\0" * (path == program))
                sums.append(
                    f"{hashlib.md5(copy.read_bytes()).hexdigest()}  {path.relative_to('/')}\n"
                )
    fields = ("Package", "Version", "Architecture", "Maintainer", "Provides")
    control = run(
        "dpkg-query",
        "--show",
        "--showformat",
        "".join(f"{name}: ${{{name}}}\n" for name in fields),
        package,
    )
    write(tree / "DEBIAN/control", f"{control}Description: rebuilt\n".replace("Provides: \n", ""))
    write(tree / "DEBIAN/md5sums", "".join(sums))
    run("dpkg-deb", "-Znone", "--build", tree)
    return Path(f"{tree}.deb")
