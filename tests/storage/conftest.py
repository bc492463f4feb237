"""A loopback web server that can be made to misbehave."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest


class WebServer(ThreadingHTTPServer):
    """Serves the folder `www`. A test sets the attributes."""

    ranges = states_length = True
    version_header = "ETag"  # or "Last-Modified", or None
    accepts = None  # a function of a request's path, query and headers; any other gets a 403

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failures = []  # for the next requests: a status, or "stall"
        self.sent = []  # the size of each body
        self.stopped = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, (name, _, query) = self.server, self.path.partition("?")
        if server.failures:
            failure = server.failures.pop(0)
            return server.stopped.wait() if failure == "stall" else self.send_error(failure)
        if server.accepts and not server.accepts(name, query, self.headers):
            return self.send_error(403)
        path = Path("www" + unquote(name) + (query if query.startswith("id=") else ""))
        if not path.is_file():
            return self.send_error(404)
        data = body = path.read_bytes()
        span = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span:
            start, body = int(span[1]), data[int(span[1]) : int(span[2]) + 1]
            self.send_response(206 if body else 416)
            sent = f"{start}-{start + len(body) - 1}" if body else "*"
            self.send_header("Content-Range", f"bytes {sent}/{len(data)}")
        else:
            self.send_response(200)
        if server.states_length:
            self.send_header("Content-Length", len(body))
        if server.version_header:
            self.send_header(server.version_header, f'"{hashlib.md5(data).hexdigest()}"')
        self.end_headers()
        server.sent.append(len(body))
        return self.wfile.write(body)


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr("tfrecipes.base.retries._FIRST_PAUSE", 0)
    with WebServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.stopped.set()
        server.shutdown()
