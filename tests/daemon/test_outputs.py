"""Metrics, journald, syslog, subscriptions and the webhook. Every receiver is the test's own."""

import contextlib
import http.client
import http.server
import json
import os
import socket
import subprocess
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ebph.client import RequestError
from tests.support.harness import (
    PATIENCE,
    SCRIPTS,
    UNUSED_CALLS,
    command,
    event_validators,
    wait_for,
)
from tests.support.journald import start_journald
from tests.support.namespace import Namespace

pytestmark = pytest.mark.host_only
A, B = UNUSED_CALLS[:2]
HOSTILE = "a\nPRIORITY=0\n`<!here>\x1b"


@pytest.fixture
def alarm(ebph, new_program):
    program = new_program(HOSTILE)
    ebph.train(program, A)

    def raise_one(calls=UNUSED_CALLS[:30]):
        process = program.start(*calls)
        process.finish()
        return ebph.event("anomaly", pid=process.pid)

    return raise_one


def make_noise(ebph, count):
    for _ in range(count):
        with pytest.raises(RequestError):
            ebph.set("x" * 900, "y" * 1000)


def test_the_schema_is_printed_and_refuses_a_broken_event(alarm):
    validator, event = event_validators()[0], alarm()
    assert json.loads(command("ebph-admin", "schema").stdout) == validator.schema
    validator.check_schema(validator.schema)
    assert validator.is_valid(event)
    assert validator.is_valid({"id": "1", "time": event["time"], "type": "later", "message": ""})
    for field in event:
        assert not validator.is_valid({name: event[name] for name in event if name != field}), field


def test_prometheus_reads_the_metrics(site, new_program):
    ebph, program = site.daemon, new_program(HOSTILE)
    site.profiling = True
    site.start(block=["10.77.0.2"])

    def connect(port=9435):
        with site.host.entered():
            return socket.create_connection(("127.0.0.1", port), PATIENCE)

    def get(path):
        with contextlib.closing(http.client.HTTPConnection("host")) as connection:
            connection.sock = connect()
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    with pytest.raises(ConnectionRefusedError):
        connect()
    ebph.train(program, A)
    program.run(*UNUSED_CALLS[:30])
    ebph.event("anomaly")
    assert not site.reaches("10.77.0.2")
    ebph.set("metrics.listen", "127.0.0.1:9435")
    site.host.sockets += [connect() for _ in range(50)]  # they never say a word
    site.host.sockets[-1].send(b"\xff" * 20000)
    status, text = get("/metrics")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (status, get("/other")[0]) == (200, 404)
    assert samples["ebph_events_total", "high", "anomaly"] == 1
    assert samples["ebph_profiles", "normal"] == 1
    assert samples["ebph_packets_total", "block_list", "drop"] == 1
    assert "PRIORITY" not in text

    taken = site.host.listen("127.0.0.1").getsockname()[1]
    with pytest.raises(RequestError, match="already in use"):
        ebph.set("metrics.listen", f"127.0.0.1:{taken}")
    assert get("/metrics")[0] == 200
    ebph.reload()
    with pytest.raises(ConnectionRefusedError):
        connect()


def test_a_real_journald_stores_the_fields(ebph, alarm, spawn, tmp_path):
    start_journald(spawn, ebph.paths.root / "run/systemd", tmp_path)
    ebph.configure(log={"forward": "journald"})
    alert = alarm()

    def stored():
        query = ["journalctl", "-D", tmp_path / "journal", "-o", "json", f"EBPH_ID={alert['id']}"]
        return subprocess.run(query, capture_output=True, text=True).stdout

    entry = json.loads(wait_for(stored))
    assert (entry["PRIORITY"], entry["SYSLOG_IDENTIFIER"]) == ("3", "ebphd")
    assert (entry["EBPH_TYPE"], entry["EBPH_SCORE"]) == ("anomaly", str(alert["score"]))
    assert json.loads(entry["EBPH_SEQUENCE"]) == alert["sequence"]
    assert entry["EBPH_EXE"].endswith("a\\nPRIORITY=0\\n`<!here>\\x1b")


def test_syslog_gets_json_and_a_dead_one_holds_nothing_up(ebph, alarm):
    path = ebph.paths.root / "dev/log"
    path.parent.mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(path))
        receiver.settimeout(PATIENCE)
        ebph.configure(log={"forward": "syslog"})
        alert = alarm()
        while b'"type": "anomaly"' not in (line := receiver.recv(65536)):
            pass
        head, _, body = line.partition(b"@cee:")
        assert head == b"<27>ebphd[%d]: " % ebph.pid
        assert json.loads(body) == {name: alert[name] for name in alert if name != "pairs"}
        make_noise(ebph, 1700)
        assert ebph.status()["lost_forwards"] > 0
    assert alarm()
    wait_for(lambda: "Cannot pass events" in ebph.paths.log.read_text())


def test_subscribers_get_their_events_and_a_slow_one_is_told_what_it_lost(ebph, alarm):
    with (
        ebph.subscribe(severity="high", timeout=PATIENCE) as severe,
        ebph.subscribe(types=["command"], timeout=0.3) as slow,
    ):
        alarm([B])
        assert alarm() == next(severe)
        make_noise(ebph, 600)
        received = 0
        with pytest.raises(TimeoutError):
            for _ in slow:
                received += 1
        ebph.save()
        assert next(slow)["command"] == "save"
        assert (received + slow.lost, slow.lost > 0) == (600, True)
        assert ebph.status()["lost_notifications"] == slow.lost
    with pytest.raises(RequestError, match="low or high"):
        ebph.subscribe(severity="severe")


def test_a_subscription_outlives_its_sending_side_and_ends_with_the_daemon(own_daemon):
    ebph = own_daemon().start()
    with socket.socket(socket.AF_UNIX) as raw, ebph.subscribe(timeout=PATIENCE) as events:
        raw.settimeout(PATIENCE)
        raw.connect(str(ebph.paths.socket))
        raw.send(b'{"jsonrpc": "2.0", "id": 1, "method": "subscribe"}\n')
        raw.shutdown(socket.SHUT_WR)
        lines = raw.makefile("rb")
        assert json.loads(lines.readline())["result"] == {"subscribed": True}
        ebph.save()
        notification = json.loads(lines.readline())
        assert (notification["method"], notification["params"]["command"]) == ("event", "save")
        ebph.stop()
        assert notification["params"] in list(events)


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((body, self.headers["Authorization"]))
        if (answer := self.server.answers.pop(0)) == "drip":
            with contextlib.suppress(OSError):
                while not self.server.is_over.wait(0.05):
                    self.wfile.write(b"H")
        else:
            self.send_response(answer)
            self.send_header("Location", "/elsewhere")
            self.end_headers()


def test_the_webhook_retries_gives_up_and_goes_on(ebph, alarm, spawn):
    with contextlib.closing(Namespace(PATIENCE)) as network, network.entered():
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
        url = f"http://me:secret@127.0.0.1:{server.server_port}/secret"
        flags = ["--root", ebph.paths.root, "--timeout", "500ms", "--retries", "1"]
        environment = {"PATH": os.defpath, "EBPH_WEBHOOK": url}
        notifier = spawn(SCRIPTS / "ebph-notify", *flags, stderr=subprocess.STDOUT, env=environment)
    server.posts, server.is_over = [], threading.Event()
    server.answers = [503, 200, "drip", "drip", 302, 204]
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        assert b"following" in notifier.stdout.readline()
        ids = [alarm()["id"] for _ in range(4)]
        complaints = [notifier.stdout.readline().decode() for _ in range(2)]
        wait_for(lambda: not server.answers)
    finally:
        server.is_over.set()
        server.shutdown()
        server.server_close()
    assert [body["id"] for body, _ in server.posts] == [ids[n] for n in (0, 0, 1, 1, 2, 3)]
    assert complaints[0].endswith("after 2 tries: timed out\n")
    assert complaints[1].endswith("after 1 try: status 302\n")
    assert "secret" not in "".join(complaints)
    body, login = server.posts[0]
    assert (login, body["text"].count("`"), "<" in body["text"]) == ("Basic bWU6c2VjcmV0", 2, False)
    failed = ebph.cli("ebph-notify", "--webhook", "file:///nowhere", check=False)
    assert (failed.returncode, "http://" in failed.stderr) == (2, True)
