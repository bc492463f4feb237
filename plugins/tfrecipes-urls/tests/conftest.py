"""A web server on loopback, which is the only thing that these tests contact."""

import contextlib
import io
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import PIL.Image
import pytest

from tfrecipes.builtin.executors import Local


@cache
def picture(number, format="JPEG"):
    stream = io.BytesIO()
    image = PIL.Image.new("RGB", (40 + number % 50, 32), (number % 256, number // 256 * 40, 99))
    image.save(stream, format)
    return stream.getvalue()


class Handler(BaseHTTPRequestHandler):
    """Serves /KIND/NUMBER. A query adds headers, and `wait` or `fail` (so many times)."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        kind, number = path.split("/")[1:3]
        number, headers = int(number.partition(".")[0]), dict(parse_qsl(query))
        with server.lock:
            server.requests[path] += 1
            server.log.append((path, time.monotonic(), self.client_address, self.headers))
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        time.sleep(float(headers.pop("wait", 0)))
        if kind == "held":
            server.release.wait(60)
        with server.lock:
            server.open -= 1
        if kind == "status" and server.requests[path] <= int(headers.pop("fail", 999)):
            self.answer(number, b"no", headers)
        elif kind == "redirect":
            self.answer(302, b"", {"Location": self.path} | headers)
        elif kind == "html":
            self.answer(200, b"<!DOCTYPE html><html>Not here</html>", headers)
        elif kind in ("drip", "endless"):
            self.stream(*((b"\xff", 0.02) if kind == "drip" else (bytes(2**16), 0)))
        else:
            self.answer(200, picture(number, "PNG" if kind == "png" else "JPEG"), headers)

    def answer(self, status, body, headers):
        self.send_response(status)
        usual = {"Content-Type": "image/jpeg", "Content-Length": len(body)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, chunk, pause):
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        while not self.server.release.wait(pause):
            self.wfile.write(chunk)

    def log_message(self, *details):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512
    picture = staticmethod(picture)

    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.lock, self.release = threading.Lock(), threading.Event()
        self.requests, self.log, self.open, self.most_open = Counter(), [], 0, 0


@pytest.fixture
def start_server():
    servers = []

    def start(host="127.0.0.1"):
        servers.append(server := Server(host))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.release.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(autouse=True)
def quick_jobs(tmp_path, monkeypatch):
    """Jobs run in their own folder and in this process, unless they ask for several workers."""
    real = Local.open
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfrecipes.base.retries._FIRST_PAUSE", 0.01)
    monkeypatch.setattr("tfrecipes.engine.fitting.usable_cores", lambda ranks_here: 1)
    monkeypatch.setattr(Local, "open", lambda s, n: real(s, n) if n > 1 else ThreadPoolExecutor(1))
