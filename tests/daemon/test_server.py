"""The socket, and clients that misbehave on it."""

import contextlib
import json
import socket
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebph._paths import socket_address
from ebph.daemon.server import LARGEST_REQUEST, MOST_CLIENTS
from tests.support.harness import PATIENCE

pytestmark = pytest.mark.host_only
STATUS = b'{"jsonrpc": "2.0", "id": 1, "method": "status"}\n'


def connect(daemon):
    connection = socket.socket(socket.AF_UNIX)
    with socket_address(daemon.paths.socket) as address:
        connection.connect(address)
    connection.settimeout(PATIENCE)
    return connection


def exchange(daemon, request):
    with connect(daemon) as connection, connection.makefile("rb") as replies:
        with contextlib.suppress(BrokenPipeError):
            connection.sendall(request + b"\n")
        return json.loads(replies.readline())


def test_the_socket_is_for_root_alone(ebph):
    assert ebph.paths.socket.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("request_line", "code"),
    [
        (b"{", -32700),
        (b"\xff\xfe\x00", -32700),
        (b"[" * 100000, -32700),
        (b'{"jsonrpc": "2.0", "id": NaN, "method": "status"}', -32700),
        (b"[]", -32600),
        (b"7", -32600),
        (b'{"id": 1, "method": "status"}', -32600),
        (b"x" * (LARGEST_REQUEST + 1), -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "__init__"}', -32601),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "get", "params": ["x"]}', -32602),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "reset", "params": {"pid": true}}', -32602),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "reset", "params": {}}', -32602),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "reset", "params": {"key": "none"}}', -32000),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_requests_get_the_standard_codes(ebph, request_line, code):
    assert exchange(ebph, request_line)["error"]["code"] == code


def test_batches_and_notifications(ebph):
    change = {"jsonrpc": "2.0", "method": "set", "params": {"key": "log.keep", "value": 7}}
    read = {"jsonrpc": "2.0", "id": "x", "method": "get", "params": {"key": "log.keep"}}
    reply = exchange(ebph, json.dumps([change, read]).encode())
    assert reply == [{"jsonrpc": "2.0", "id": "x", "result": 7}]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
PARAMETERS = st.sampled_from(["pid", "key", "exe", "unit", "value", "profile", "threads", "format"])


@settings(max_examples=300)
@given(
    method=st.sampled_from(["inspect", "get", "set", "export", "import", "trust", "processes"]),
    params=st.dictionaries(PARAMETERS, VALUES, max_size=2),
)
def test_no_parameters_cause_an_internal_error(module_daemon, method, params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    reply = exchange(module_daemon, json.dumps(request).encode())
    assert "result" in reply or reply["error"]["code"] in (-32602, -32000)


def test_silent_slow_and_deaf_clients_stall_nobody(ebph):
    with contextlib.ExitStack() as cleanup:
        for _ in range(MOST_CLIENTS + 50):
            cleanup.enter_context(connect(ebph))
        cleanup.enter_context(connect(ebph)).send(STATUS[:10])
        deaf = cleanup.enter_context(connect(ebph))
        deaf.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                deaf.send(STATUS.replace(b"status", b"get") * 100)
        assert exchange(ebph, STATUS)["result"]["running"]
        assert ebph.status()["running"]


def test_commands_are_logged_with_the_callers_login_uid(ebph, program):
    program.run()
    code = (
        "import sys; from ebph.client import Client;"
        "open('/proc/self/loginuid', 'wb', 0).write(b'1234');"
        "Client(sys.argv[1]).normalize(exe=sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", code, ebph.paths.root, program], check=True)
    event = ebph.event("command", command="normalize")
    assert (event["login_uid"], event["uid"], event["params"]) == (1234, 0, {"exe": str(program)})
    assert f"login uid 1234: normalize exe={program}" in ebph.paths.log.read_text()
