"""The client behind real proxies, and among a real server's threads."""

import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.harness import PATIENCE, REPOSITORY, wait_for
from tests.support.namespace import Namespace

pytestmark = pytest.mark.host_only
INTRUDER, BYSTANDER = "127.0.0.66", "127.0.0.7"
SERVER = """
import http.server, sys, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        how, _, name = self.path[1:].partition("?")
        if how == "handed":
            (helper := threading.Thread(target=self.read, args=[name])).start()
            helper.join()
        elif how != "after":
            self.read(name)
        time.sleep(how == "slow")
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
        if how == "after":
            time.sleep(0.3)
            self.read(name)
    def read(self, name):
        try:
            open(name).close()
        except OSError:
            pass
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""
NGINX = """
daemon off; master_process off; pid {0}/pid; error_log {0}/errors; events {{}}
http {{ access_log off; upstream shop {{ server 127.0.0.1:8000; keepalive 4; }}
  server {{ listen 80; proxy_http_version 1.1; proxy_set_header Connection "";
    location / {{ proxy_pass http://shop; }} }} }}
"""


class Shop:
    """A server with a thread for each connection, on port 8000, and nginx before it on 80."""

    def __init__(self, daemon, home, network, spawn):
        self.daemon, self.network = daemon, network
        for name in ("www/index.html", ".ssh/id_rsa"):
            (home / name).parent.mkdir(parents=True)
            (home / name).touch()
        (home / "nginx.conf").write_text(NGINX.format(home))
        (home / "shop.py").write_text(SERVER)
        # The tests' own interpreter is ignored.
        shutil.copy(Path(sys.executable).resolve(), home / "python3")
        with network.entered():
            spawn(home / "python3", home / "shop.py", cwd=home, stderr=subprocess.DEVNULL)
            spawn("/usr/sbin/nginx", "-e", home / "errors", "-c", home / "nginx.conf")
        wait_for(lambda: self.ask("page?www/index.html", BYSTANDER) == 200, "the servers")
        self.name = wait_for(
            lambda: next(
                (s["name"] for s in daemon.services() if f"{home}/shop" in s["name"]), None
            )
        )
        self.ask("handed?www/index.html", BYSTANDER)
        daemon.normalize(service=self.name)

    def ask(self, path, source, port=80):
        with self.network.entered(), contextlib.suppress(OSError):
            line = http.client.HTTPConnection("127.0.0.1", port, PATIENCE, (source, 0))
            with contextlib.closing(line):
                line.request("GET", f"/{path}", headers={"X-Forwarded-For": BYSTANDER})
                return line.getresponse().status

    def peer(self):
        return self.daemon.event("new_access", service=self.name, severity="high")["peer"]


@pytest.fixture
def shop(ebph, srv, spawn, request):
    home = srv / request.node.name.replace("[", "-").rstrip("]")
    with contextlib.closing(Namespace(PATIENCE)) as network:
        yield Shop(ebph, home, network, spawn)


def test_the_incident_names_the_client_the_proxy_and_the_request(ebph, shop):
    shop.ask("page?.ssh/id_rsa", INTRUDER)
    peer = shop.peer()
    assert (peer["address"], peer["local_port"], peer["certain"]) == (INTRUDER, 80, True)
    assert (peer["via"], peer["request"]) == ("/usr/sbin/nginx", "GET /page")
    incident = ebph.event("new_access", service=shop.name, severity="high")["incident"]
    page = ebph.admin("explain", incident).stdout
    assert "through /usr/sbin/nginx" in page and "GET /page\n" in page


def test_the_request_is_left_out_with_command_lines(ebph, shop):
    ebph.configure(log={"command_lines": False})
    shop.ask("page?.ssh/id_rsa", INTRUDER)
    assert shop.peer()["certain"] and "request" not in shop.peer()


def test_without_tracing_the_peer_is_the_proxy(ebph, shop):
    ebph.configure(profiles={"trace_clients": False})
    shop.ask("page?.ssh/id_rsa", INTRUDER)
    assert shop.peer()["address"] == "127.0.0.1" and "via" not in shop.peer()


@pytest.mark.parametrize("how", ["page", "handed"])
def test_among_several_clients_only_a_threads_own_is_certain(ebph, shop, how):
    shop.network.socket(BYSTANDER, socket.SOCK_STREAM).connect(("127.0.0.1", 8000))
    time.sleep(0.1)
    shop.ask(f"{how}?.ssh/id_rsa", INTRUDER, port=8000)
    peer = shop.peer()
    if how == "page":
        assert (peer["address"], peer["certain"]) == (INTRUDER, True)
    else:
        assert not peer["certain"] and {INTRUDER, BYSTANDER} <= set(peer["suspects"])


def test_work_after_the_answer_is_not_the_next_clients(shop):
    shop.ask("after?.ssh/id_rsa", INTRUDER)
    shop.ask("page?www/index.html", BYSTANDER)
    assert not (shop.peer()["certain"] and shop.peer()["address"] == BYSTANDER)


def test_a_slow_request_is_reported_at_once_and_banned_once_it_is_answered(ebph, shop):
    ebph.configure(response={"ban_peer": "1m"})
    shop.ask("slow?.ssh/id_rsa", INTRUDER)
    assert (shop.peer()["address"], shop.peer()["doubt"]) == (INTRUDER, "unconfirmed")
    # Loopback is never banned, but the decision shows that the client was confirmed.
    assert ebph.event("ban_withheld", address=INTRUDER)


@pytest.mark.beside
@pytest.mark.timeout(600)
def test_behind_every_proxy_nobody_else_is_blamed(workshop, tmp_path):
    report = tmp_path / "counts.json"
    only = "nginx|apache/(php-unix|threads-kept)|haproxy/php-tcp|caddy/threads-tcp"
    options = ["--tries", "12", "--only", only, "--cache", workshop, "--json", report]
    subprocess.run(
        [sys.executable, "-m", "benchmarks.clients", *options], cwd=REPOSITORY, check=True
    )
    for name, counts in json.loads(report.read_text()).items():
        assert (counts["others_blamed"], counts["failed"]) == (0, 0), name
        if "event-loop" in name or name.startswith(("haproxy", "caddy")):
            assert counts["suspected"] + counts["named"], name
        else:
            assert counts["named"] >= 10 and counts["with_request"], name
            assert counts["dropped"], name
