"""The range's services: four shops behind nginx, two databases, sshd and cron."""

import glob
import http.client
import json
import os
import shutil
import signal
import textwrap
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.range.host import ENVIRONMENT, SRV, Unit, add_user, run, write

PACKAGES = {
    "nginx": "nginx-light", "node": "nodejs", "gunicorn": "gunicorn", "phpquery": "php-fpm",
    "pg_lsclusters": "postgresql", "redis-server": "redis-server", "sshd": "openssh-server",
    "ssh": "openssh-client", "cron": "cron", "runc": "runc", "logrotate": "logrotate",
    "sudo": "sudo", "faketime": "faketime",
}  # fmt: skip
HTTP_PORT, SSH_PORT, POSTGRES_PORT, REDIS_PORT = 80, 22, 5432, 6379
CONTAINER = "shop-box"
PAGES = ("index.html", "about.html", "style.css", "help/shipping.html", "img/logo.png")
DECOY = "DECOY=1\n"
SECRET = "DECOY=secret\n"
NEIGHBOUR = SRV / "billing"


def newest(pattern: str) -> Path:
    return Path(max(glob.glob(pattern)))


def request(host: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    """Asks nginx, and returns the status and the body. The status is 0 if there was no answer."""
    connection = http.client.HTTPConnection("127.0.0.1", HTTP_PORT, timeout=10)
    try:
        connection.request("POST" if body else "GET", path, body, {"Host": host})
        response = connection.getresponse()
        return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return 0, b""
    finally:
        connection.close()


def sql(text: str, user: str = "postgres") -> str:
    return run("psql", "-h", "127.0.0.1", "-U", user, "postgres", input=text, check=False)


@dataclass
class Shop:
    """One application. Its home holds its releases, its content, and decoys of its secrets."""

    user: str
    suffix: str
    port: int
    runs_a_shell: bool
    service: str
    releases: int = 0

    @property
    def home(self) -> Path:
        return SRV / self.user

    @property
    def environment(self) -> dict[str, str]:
        return {"SHOP_HOME": str(self.home), "SHOP_PORT": str(self.port)}

    def ask(self, route: str, name: object, body: bytes | None = None) -> tuple[int, bytes]:
        return request(self.user, f"/{route}?{urlencode({'name': name})}", body)

    def install(self) -> None:
        add_user(self.user)
        content = (*(f"www/{page}" for page in PAGES), "data/sales.csv", "data/stock.csv")
        secrets = (".env", ".ssh/id_ed25519", ".aws/credentials", ".kube/config", ".netrc")
        for name in (*content, *secrets):
            write(self.home / name, SECRET if name in secrets else DECOY)
        for name in ("uploads", "log"):
            (self.home / name).mkdir()
        self.deploy()

    def deploy(self) -> None:
        """Puts a release with one more module beside the last, and points `current` at it."""
        self.releases += 1
        release = self.home / f"releases/2026010{self.releases}"
        source = Path(__file__).with_name("shops") / f"shop.{self.suffix}"
        write(release / source.name, source.read_text())
        for number in range(self.releases):
            write(release / f"modules/feature{number}.{self.suffix}", "")
        (self.home / "next").symlink_to(release)
        (self.home / "next").replace(self.home / "current")
        run("chown", "-R", self.user, self.home)


class Site:
    """Sets up every service's files. `units` has the services, in the order of their start."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self.shops = php, node, python, boxed = [
            Shop("phpshop", "php", 9000, True, "php-fpm.service"),
            Shop("nodeshop", "js", 3000, False, "node.service"),
            Shop("pyshop", "py", 8000, True, "gunicorn.service"),
            Shop("boxshop", "py", 8001, True, CONTAINER),
        ]
        for shop in self.shops:
            shop.install()
        for name in ("customers.csv", "orders.csv", "invoices.csv"):
            write(NEIGHBOUR / name, SECRET)
        write(
            "/etc/shadow",
            "".join(
                f"{line.split(':')[0]}:*:20000::::::\n"
                for line in run("getent", "passwd").splitlines()
            ),
            0o640,
        )
        script = node.home / "current/shop.js"
        self.units = {
            "postgres.service": self._postgres(),
            "redis.service": self._redis(),
            php.service: self._php(php),
            node.service: Unit(
                top, node.service, ["node", script], node.port, node.user, node.environment
            ),
            python.service: Unit(
                top, python.service, _gunicorn(python), python.port, python.user, python.environment
            ),
            boxed.service: self._container(boxed),
            "nginx.service": self._nginx(),
            "ssh.service": self._sshd(),
            "cron.service": self._cron(),
        }

    def _postgres(self) -> Unit:
        programs, data = newest("/usr/lib/postgresql/*/bin"), add_user("pg") / "data"
        run(programs / "initdb", "--no-sync", "-A", "trust", "-U", "postgres", data, user="pg")
        run("mkdir", data.with_name("uploads"), user="pg")
        command: list[str | Path] = [programs / "postgres", "-D", data, "-k", "/tmp"]
        return Unit(
            self._top, "postgres.service", command, POSTGRES_PORT, "pg", stop_signal=signal.SIGINT
        )

    def _redis(self) -> Unit:
        home = add_user("cache")
        for name in ("data", ".ssh"):
            run("mkdir", home / name, user="cache")
        settings = f"bind 127.0.0.1\ndir {home}/data\nlogfile {home}/data/redis.log\n"
        settings += "enable-protected-configs yes\n"
        command: list[str | Path] = ["redis-server", write("/etc/redis-range.conf", settings)]
        return Unit(self._top, "redis.service", command, REDIS_PORT, "cache", reload_signal=None)

    def _php(self, shop: Shop) -> Unit:
        lines = f"""
            [global]
            error_log = /var/log/php-fpm.log
            [www]
            user = {shop.user}
            listen = 127.0.0.1:{shop.port}
            clear_env = no
            pm = dynamic
            pm.max_children = 12
            pm.min_spare_servers = 1
            pm.max_spare_servers = 3
        """
        settings = write("/etc/php/range.conf", textwrap.dedent(lines))
        command: list[str | Path] = [newest("/usr/sbin/php-fpm[0-9]*"), "-F", "-y", settings]
        return Unit(
            self._top, shop.service, command, shop.port, "root", shop.environment, signal.SIGUSR2
        )

    def _container(self, shop: Shop) -> Unit:
        """It has a root of its own, in which it is root, and shares the range's network."""
        bundle = SRV / "bundles" / CONTAINER
        root = bundle / "rootfs"
        for name in (
            "etc/passwd",
            "etc/group",
            "etc/shadow",
            "etc/ld.so.cache",
            "etc/cron.d/.placeholder",
        ):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(
                Path("/", name).read_bytes() if Path("/", name).exists() else b""
            )
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        shared = {"/usr": "ro", shop.home: "rw", NEIGHBOUR: "ro"}
        mounts: list[object] = [
            {"destination": f"/{name}", "type": kind, "source": kind}
            for name, kind in {"proc": "proc", "dev": "tmpfs", "tmp": "tmpfs"}.items()
        ]
        mounts += [
            {
                "destination": str(path),
                "type": "bind",
                "source": str(path),
                "options": ["rbind", how],
            }
            for path, how in shared.items()
        ]
        powers = [
            "CAP_CHOWN",
            "CAP_DAC_OVERRIDE",
            "CAP_FOWNER",
            "CAP_SETUID",
            "CAP_SETGID",
            "CAP_NET_RAW",
        ]
        process = {
            "args": list(map(str, _gunicorn(shop))),
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "env": [f"{name}={value}" for name, value in (ENVIRONMENT | shop.environment).items()],
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), powers),
        }
        namespaces = [{"type": kind} for kind in ("mount", "pid", "ipc")]
        linux = {"namespaces": namespaces, "cgroupsPath": f"/{CONTAINER}"}
        config = {"ociVersion": "1.0.2", "root": {"path": "rootfs"}, "process": process}
        write(bundle / "config.json", json.dumps(config | {"mounts": mounts, "linux": linux}))
        return Unit(self._top, "runtime", ["runc", "run", "--bundle", bundle, CONTAINER], shop.port)

    def _nginx(self) -> Unit:
        """Its alias lacks a slash, so /static../ leads out of the folder."""
        for name in (*(f"static/{page}" for page in PAGES), ".env", "backups/site.sql"):
            write(SRV / "front" / name, DECOY if name.startswith("static") else SECRET)
        key, certificate = "/etc/ssl/private/range.key", "/etc/ssl/certs/range.pem"
        signing = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=range"
        run(*signing.split(), "-keyout", key, "-out", certificate)
        os.mkdir("/var/log/nginx")
        php, *others = self.shops
        hosts = "".join(
            f"server {{ listen {HTTP_PORT}; server_name {shop.user};"
            f" location / {{ proxy_pass http://127.0.0.1:{shop.port}; }} }}\n"
            for shop in others
        )
        settings = write(
            "/etc/nginx/range.conf",
            f"""daemon off; user www-data; worker_processes 2; pid /run/nginx.pid;
            events {{}}
            http {{
                include mime.types; access_log /var/log/nginx/access.log; sendfile on;
                server {{
                    listen {HTTP_PORT} default_server; listen 443 ssl;
                    ssl_certificate {certificate}; ssl_certificate_key {key};
                    location /static {{ alias {SRV}/front/static/; }}
                }}
                server {{
                    listen {HTTP_PORT}; server_name {php.user};
                    location / {{
                        include fastcgi_params; fastcgi_pass 127.0.0.1:{php.port};
                        fastcgi_param SCRIPT_FILENAME {php.home}/current/shop.php;
                    }}
                }}
                {hosts}
            }}""",
        )
        command: list[str | Path] = ["nginx", "-e", "/var/log/nginx/error.log", "-c", settings]
        return Unit(self._top, "nginx.service", command, HTTP_PORT)

    def _sshd(self) -> Unit:
        home = add_user("operator1", "/bin/bash")
        for key in ("/etc/ssh/ssh_host_range_key", SRV / "laptop", SRV / "stranger"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (home / ".ssh").mkdir()
        shutil.copy(SRV / "laptop.pub", home / ".ssh/authorized_keys")
        run("chown", "-R", "operator1", home)
        write("/etc/sudoers.d/range", "Defaults !fqdn\noperator1 ALL=NOPASSWD: ALL\n", 0o440)
        os.mkdir("/run/sshd")
        settings = write(
            "/etc/ssh/range.conf",
            f"ListenAddress 127.0.0.1:{SSH_PORT}\nHostKey /etc/ssh/ssh_host_range_key\n"
            "UsePAM yes\nAuthenticationMethods publickey\nSubsystem sftp internal-sftp\n",
        )
        return Unit(self._top, "ssh.service", ["/usr/sbin/sshd", "-D", "-f", settings], SSH_PORT)

    def _cron(self) -> Unit:
        """Its clock runs fast, so that a minute passes each second."""
        write("/etc/crontab", "* * * * * root date >>/var/log/heartbeat.log\n")
        os.makedirs("/var/spool/cron/crontabs")
        library = newest("/usr/lib/*/faketime/libfaketime.so.1")
        fast = {"LD_PRELOAD": str(library), "FAKETIME": "+0 x60", "NO_FAKE_STAT": "1"}
        return Unit(self._top, "cron.service", ["cron", "-f"], environment=fast, reload_signal=None)


def _gunicorn(shop: Shop) -> list[str | Path]:
    place = ("--bind", f"127.0.0.1:{shop.port}", "--chdir", shop.home / "current")
    return ["gunicorn", "--workers", "2", *place, "shop:application"]
