"""A threaded web service to profile: a thread for each connection, a pool, a database and a log.

Takes a folder and a port. SIGHUP rereads its settings and reopens its log.
"""

import hashlib
import json
import logging
import signal
import sqlite3
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

home = Path(sys.argv[1])
database = sqlite3.connect(":memory:", check_same_thread=False)
database_lock = threading.Lock()
pool = ThreadPoolExecutor(4)
settings: dict[str, Any] = {}


def digest(size: int) -> str:
    return hashlib.sha256(zlib.compress(bytes(size), 1)).hexdigest()


def answer(route: str, size: int) -> bytes:
    if route == "file":
        return (home / "settings.json").read_bytes()
    if route == "work":
        return " ".join(pool.map(digest, [size] * 3)).encode()
    if route == "slow":
        time.sleep(size / 1e8)
    with database_lock:
        database.execute("REPLACE INTO notes VALUES (?, ?)", (size % 100, bytes(size % 5000)))
        (count,) = database.execute("SELECT count(*) FROM notes").fetchone()
    return json.dumps({"notes": count, "filler": "x" * size, **settings}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        route, _, size = self.path[1:].partition("/")
        if not size.isdigit():
            self.send_error(404)
            return
        body = answer(route, int(size))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        logging.info(format, *arguments)


def reload(*_: object) -> None:
    settings.update(json.loads((home / "settings.json").read_text()))
    logging.basicConfig(filename=home / "service.log", level=logging.INFO, force=True)


if __name__ == "__main__":
    database.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, body BLOB)")
    reload()
    signal.signal(signal.SIGHUP, reload)
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
