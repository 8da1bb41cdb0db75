"""ebph-notify, with a webhook and with a command. Every receiver is the test's own."""

import contextlib
import http.server
import json
import os
import re
import subprocess
import threading

import pytest

from tests.support import siem
from tests.support.harness import PATIENCE, SCRIPTS, UNUSED_CALLS, wait_for
from tests.support.namespace import Namespace

pytestmark = pytest.mark.host_only
A, B = UNUSED_CALLS[:2]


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
        ids = [alarm(UNUSED_CALLS[n : n + 30])["id"] for n in range(4)]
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


@pytest.mark.beside
def test_the_notifier_throttles_and_says_how_many_it_held_back(ebph, new_program, spawn, tmp_path):
    program = new_program("$(touch x)<b>")
    ebph.train(program, A)
    flags = ["--root", ebph.paths.root, "--limit", "2", "--period", "3s"]
    printer = "printf '%s|%s\\n'"
    notifier = spawn(
        SCRIPTS / "ebph-notify", *flags, "--command", printer, stderr=subprocess.STDOUT
    )
    assert b"following" in notifier.stdout.readline()
    program.run(B)
    ebph.paths.events.rename(tmp_path / "rotated elsewhere")
    for start in range(7):
        program.run(*UNUSED_CALLS[start : start + 30])
    delivered = held_back = 0
    while delivered + held_back < 7:
        line = notifier.stdout.readline().decode()
        assert re.match(r"ebpH: incident \w+ \(high\)\|.*/\$\(touch x\)<b> departed", line)
        delivered += 1
        held_back += sum(map(int, re.findall(r"(\d+) more held back", line)))
    assert (delivered + held_back, held_back > 0) == (7, True)


def test_the_webhook_follows_the_format(ebph, alarm, spawn):
    ebph.configure(log={"format": "ocsf"})
    with contextlib.closing(Namespace(PATIENCE)) as network, network.entered():
        server = http.server.HTTPServer(("127.0.0.1", 0), Receiver)
        flags = ["--root", ebph.paths.root, "--webhook", f"http://127.0.0.1:{server.server_port}/"]
        notifier = spawn(SCRIPTS / "ebph-notify", *flags, stderr=subprocess.STDOUT)
    with server:
        server.posts, server.answers, server.timeout = [], [200], PATIENCE
        assert b"following" in notifier.stdout.readline()
        alert = alarm()
        server.handle_request()
    ((body, _),) = server.posts
    siem.check_ocsf(body)
    assert (body["finding_info"]["uid"], body["device"]["hostname"]) == (alert["id"], alert["host"])
