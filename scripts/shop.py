#!/usr/bin/python3
"""The demo's web server. It serves the files in www/, and does not notice a `..` in a path."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Pages(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        content = Path(f"www{self.path}").read_bytes()
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(content)


HTTPServer(("127.0.0.1", 8080), Pages).serve_forever()
