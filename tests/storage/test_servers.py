"""Servers that keep only part of the usual bargain."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import encode, picture, records, write_records

import tfrecipes
from tfrecipes.base.errors import ForbiddenError
from tfrecipes.storage import remote

ROWS = [{"image": encode(picture(seed=n)), "label": n} for n in range(3)]


@pytest.mark.parametrize("states_length", [True, False])
def test_a_server_that_ignores_ranges_is_read_whole(states_length):
    data = write_records("train.tfrecord", ROWS).read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/train.tfrecord":
                return self.send_error(404)
            self.send_response(200)
            if states_length:
                self.send_header("Content-Length", len(data))
            self.end_headers()
            return self.wfile.write(data * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            tfrecipes.run(
                input=f"http://127.0.0.1:{server.server_port}/train.tfrecord", output="out"
            )
        finally:
            server.shutdown()
    assert [record["label"] for record in records("out")] == [[0], [1], [2]]


def test_a_bracketed_folder_of_a_bucket_is_taken_literally(s3):
    s3.pipe("bucket/rec[v2]/train-0", write_records("train-0", ROWS).read_bytes())
    assert tfrecipes.run(input="s3://bucket/rec[v2]/train-*", output="out").records == 3


def test_a_named_shard_needs_no_right_to_list(s3, monkeypatch):
    s3.pipe("bucket/d/train-0", write_records("train-0", ROWS).read_bytes())
    call = remote._call

    def only_that_object(url, action):
        if not url.endswith("/train-0"):
            raise ForbiddenError(f"{url}: Access Denied")
        return call(url, action)

    monkeypatch.setattr(remote, "_call", only_that_object)
    result = tfrecipes.run(input="s3://bucket/d/train-0", output="out")
    assert result.records == 3 and "may not be listed" in " ".join(result.warnings)
