"""The built-in filters for web servers, on the logs that the real servers write."""
# ruff: noqa: E501  (the servers' settings stay whole)

import contextlib
import os
import socket

import pytest

from ebph.jails.filters import find_filter
from tests.support.filters import matches
from tests.support.harness import PATIENCE, wait_for
from tests.support.namespace import Namespace

pytestmark = pytest.mark.host_only
CLIENT, FORGED = "127.0.0.7", "198.51.100.9"
PROBES = ["/.env", "/a/.git/config", "/wp-login.php", "/phpMyAdmin/index.php", "/cgi-bin/x?a=1"]
# The first is served, and none of the others is a probe.
HARMLESS = ["/xmlrpc.php", "/favicon.ico", "/.well-known/x", "/a?q=/.env", "/wp-admin/a.css"]
NGINX = """daemon off; pid {0}/pid; user root; events {{}}
http {{
    log_format vhost '$host:$server_port $remote_addr - $remote_user [$time_local] "$request" $status 0';
    log_format json escape=json
        '{{"time_iso8601":"$time_iso8601","remote_addr":"$remote_addr","request":"$request","status":"$status"}}';
    access_log {0}/combined.log; access_log {0}/vhost.log vhost; access_log {0}/json.log json;
    limit_req_zone $binary_remote_addr zone=one:1m rate=1r/m;
    server {{ listen 127.0.0.1:80; root {0}; location /limited {{ limit_req zone=one; }} }}
}}"""
CADDY = """{{\nadmin off\n}}\nhttp://:80 {{\nroot * {0}\nfile_server\nlog {{\noutput file {0}/json.log\n}}\n}}"""


def ask(host, path):
    with host.socket(CLIENT, socket.SOCK_STREAM) as client:
        if client.connect_ex(("127.0.0.1", 80)):
            return b""
        agent = f'" 404 0 "/.env", "remote_ip":"{FORGED}", client: {FORGED}, server: '
        client.sendall(
            f"GET {path} HTTP/1.0\r\nHost: {FORGED}\r\nUser-Agent: {agent}\r\n\r\n".encode()
        )
        return client.recv(100)


def found(name, log, lines):
    wait_for(lambda: log.read_bytes().count(b"\n") >= lines)
    return [(m.address, bool(m.time)) for m in matches(find_filter(name, None), log.read_bytes())]


@pytest.mark.parametrize("server", ["nginx", "caddy"])
def test_probes_and_refused_requests_count_and_nothing_else(workshop, tmp_path, spawn, server):
    (config := tmp_path / "config").write_text(
        {"nginx": NGINX, "caddy": CADDY}[server].format(tmp_path)
    )
    (tmp_path / "xmlrpc.php").touch()
    flags = {
        "nginx": [
            "-c",
            config,
            "-e",
            tmp_path / "errors",
            "-g",
            f"master_process off; error_log {tmp_path}/errors;",
        ],
        "caddy": ["run", "--adapter", "caddyfile", "--config", config],
    }
    with contextlib.closing(Namespace(PATIENCE)) as host:
        with host.entered():
            spawn(server, *flags[server], env=os.environ | {"HOME": str(tmp_path)})
        wait_for(lambda: ask(host, "/"))
        for path in (*PROBES, *HARMLESS, *["/limited"] * 3):
            ask(host, path)
    logs = list(tmp_path.glob("*.log"))
    assert len(logs) == {"nginx": 3, "caddy": 1}[server]
    for log in logs:
        assert found("web-probes", log, 14) == [(CLIENT, True)] * len(PROBES), log
    if server == "nginx":
        assert found("nginx-limit-req", tmp_path / "errors", 2) == [(CLIENT, True)] * 2
