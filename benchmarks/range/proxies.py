"""Four proxies, each in front of the same backends. A request's Host header names the backend."""

import textwrap
from pathlib import Path
from typing import NamedTuple

from benchmarks.range.host import Unit, write
from benchmarks.range.site import Shop, newest

PACKAGES = {"apache2": "apache2-bin", "caddy": "caddy", "haproxy": "haproxy"}
_APACHE_MODULES = ("mpm_event", "authz_core", "proxy", "proxy_http", "proxy_fcgi")


class Backend(NamedTuple):
    """One way to a shop. Its place is a port, or the path of a UNIX socket."""

    name: str
    shop: Shop
    place: int | str
    is_kept_alive: bool = False

    @property
    def script(self) -> Path | None:
        return self.shop.home / "current/shop.php" if self.shop.suffix == "php" else None

    def address(self, before_path: str) -> str:
        return (
            f"127.0.0.1:{self.place}" if isinstance(self.place, int) else before_path + self.place
        )


def backends_in(top: Path) -> tuple[list[Backend], list[Unit]]:
    php, python, node = shops = (
        Shop("phpshop", "php", 9000, True, "php-fpm.service"),
        Shop("pyshop", "py", 8000, True, "gunicorn.service"),
        Shop("nodeshop", "js", 3000, False, "node.service"),
    )
    for shop in shops:
        shop.install()
    php_socket, python_socket = (f"{shop.home}/log/socket" for shop in (php, python))
    pools = (
        f"[pool{number}]\nuser = {php.user}\nlisten = {place}\nlisten.mode = 0666\nclear_env = no\n"
        "pm = static\npm.max_children = 24\n"
        for number, place in enumerate((f"127.0.0.1:{php.port}", php_socket))
    )
    settings = write("/etc/php/range.conf", "[global]\nerror_log = /var/log/php\n" + "".join(pools))
    threaded = [
        "gunicorn",
        "--threads",
        "8",
        "--keep-alive",
        "300",
        "--umask",
        "0",
        "--graceful-timeout",
        "1",
    ]
    threaded += [f"--bind=127.0.0.1:{python.port}", f"--bind=unix:{python_socket}"]
    commands: list[list[str | Path]] = [
        [newest("/usr/sbin/php-fpm[0-9]*"), "-F", "-y", settings],
        [*threaded, "--chdir", python.home / "current", "shop:application"],
        ["node", node.home / "current/shop.js"],
    ]
    units = [
        Unit(top, each.service, command, each.port, each.user, each.environment)
        for each, command in zip(shops, commands, strict=True)
    ]
    units[0].user = "root"
    return [
        Backend("php-tcp", php, php.port),
        Backend("php-unix", php, php_socket),
        Backend("threads-tcp", python, python.port),
        Backend("threads-unix", python, python_socket),
        Backend("threads-kept", python, python.port, is_kept_alive=True),
        Backend("event-loop", node, node.port),
    ], units


def _nginx(port: int, backends: list[Backend]) -> list[str | Path]:
    def server(each: Backend) -> str:
        passing = (
            f"include fastcgi_params; fastcgi_param SCRIPT_FILENAME {each.script}; fastcgi_pass "
            if each.script
            else 'proxy_http_version 1.1; proxy_set_header Connection "";' * each.is_kept_alive
            + "proxy_pass http://"
        )
        kept = "keepalive 8;" * each.is_kept_alive
        return f"""
            upstream {each.name} {{ server {each.address("unix:")}; {kept} }}
            server {{ listen {port}; server_name {each.name};
                location / {{ {passing}{each.name}; }} }}"""

    text = f"""daemon off; user www-data; worker_processes 2; pid /run/nginx.pid; events {{}}
        http {{ access_log /var/log/nginx.log; {"".join(map(server, backends))} }}"""
    return ["nginx", "-e", "/var/log/nginx.err", "-c", write("/etc/nginx/range.conf", text)]


def _apache(port: int, backends: list[Backend]) -> list[str | Path]:
    def host(each: Backend) -> str:
        scheme = "fcgi" if each.script else "http"
        is_tcp = isinstance(each.place, int)
        url = (
            f"{scheme}://{each.address('')}/"
            if is_tcp
            else f"unix:{each.place}|{scheme}://{each.name}/"
        )
        script = f'ProxyFCGISetEnvIf true SCRIPT_FILENAME "{each.script}"' * bool(each.script)
        reuse = "on" if each.is_kept_alive else "off"
        return f"""
            <VirtualHost *:{port}>
            ServerName {each.name}
            ProxyPass / "{url}" enablereuse={reuse}
            {script}
            </VirtualHost>"""

    lines = [f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so" for m in _APACHE_MODULES]
    lines += [f"Listen {port}", "ServerName range", "User www-data", "Group www-data"]
    lines += ["PidFile /run/apache.pid", "ErrorLog /var/log/apache.log", "DefaultRuntimeDir /run"]
    lines += ["KeepAliveTimeout 300", *map(host, backends)]
    return ["apache2", "-DFOREGROUND", "-d/srv", "-f", write("/etc/apache.conf", "\n".join(lines))]


def _caddy(port: int, backends: list[Backend]) -> list[str | Path]:
    def site(each: Backend) -> str:
        transport = (
            f"fastcgi {{\nenv SCRIPT_FILENAME {each.script}\n}}"
            if each.script
            else "http {\n" + "keepalive off\n" * (not each.is_kept_alive) + "}"
        )
        proxy = f"reverse_proxy {each.address('unix/')} {{\ntransport {transport}\n}}"
        return f"http://{each.name}:{port} {{\n{proxy}\n}}\n"

    text = "{\nadmin off\n}\n" + "".join(map(site, backends))
    return ["caddy", "run", "--adapter=caddyfile", "--config", write("/etc/Caddyfile", text)]


def _haproxy(port: int, backends: list[Backend]) -> list[str | Path]:
    script = next(each.script for each in backends if each.script)
    text = textwrap.dedent(f"""
        global
          maxconn 500
        defaults
          mode http
          timeout connect 30s
          timeout client 300s
          timeout server 30s
        fcgi-app php
          docroot /
          no option keep-conn
          set-param SCRIPT_FILENAME {script}
        frontend all
          bind :{port}
          use_backend %[req.hdr(host)]
    """)
    for each in backends:
        reuse = "http-reuse always" if each.is_kept_alive else "option http-server-close"
        text += f"backend {each.name}\n {reuse}\n" + " use-fcgi-app php\n" * bool(each.script)
        text += f" server one {each.address('')}{' proto fcgi' * bool(each.script)}\n"
    return ["haproxy", "-db", "-f", write("/etc/haproxy.cfg", text)]


def proxies_in(top: Path, backends: list[Backend]) -> dict[str, Unit]:
    commands = {"nginx": _nginx, "apache": _apache, "haproxy": _haproxy, "caddy": _caddy}
    homes = {"XDG_DATA_HOME": "/run/caddy", "XDG_CONFIG_HOME": "/run/caddy"}
    return {
        name: Unit(top, f"{name}.service", command(port, backends), port, environment=homes)
        for port, (name, command) in enumerate(commands.items(), 81)
    }
