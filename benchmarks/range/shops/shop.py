"""A shop that trusts its clients. The range runs it only on a throwaway host."""

import os
import runpy
import socket
import subprocess
import traceback
from pathlib import Path
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

HOME = os.environ["SHOP_HOME"]
SETTINGS = Path(HOME, ".env").read_text()
for module in Path(__file__).with_name("modules").glob("*.py"):
    runpy.run_path(str(module))


def _answer(route: str, name: str, body: bytes) -> bytes:
    if route == "/page":
        return Path(f"{HOME}/www/{name}").read_bytes()
    if route == "/upload":
        with open(f"{HOME}/uploads/{name}", "ab") as file:
            return b"%d" % file.write(body)
    if route == "/stock":
        with socket.create_connection(("127.0.0.1", int(name)), timeout=2) as backend:
            backend.sendall(b"INCR sold\r\n")
            return backend.recv(100)
    if route == "/report":
        return subprocess.check_output(f"cat {HOME}/data/{name} | wc -l", shell=True)
    return str(eval(name)).encode()


def application(request: WSGIEnvironment, start: StartResponse) -> list[bytes]:
    name = parse_qs(request["QUERY_STRING"])["name"][0]
    try:
        answer = _answer(request["PATH_INFO"], name, request["wsgi.input"].read())
    except Exception:
        with open(f"{HOME}/log/error.log", "a") as log:
            traceback.print_exc(file=log)
        start("500 Internal Server Error", [])
        return []
    start("200 OK", [])
    return [answer]
