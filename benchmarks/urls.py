"""Times lists of URLs against a server on loopback, whose photos each answer after 0.1 s.

python -m benchmarks.urls PHOTOS            against a script with 64 urllib threads a core
python -m benchmarks.urls PHOTOS --memory   ten million rows, until the first shard
"""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.planning import first_shard
from benchmarks.run import ours
from benchmarks.timing import Contest, hold
from benchmarks.url_script import THREADS
from tfrecipes.config.registry import entries

_DELAY_SECONDS = 0.1


@contextlib.contextmanager
def serving(photos: list[bytes]) -> Iterator[str]:
    """Serve photo N at /N.jpg, as cheaply as possible, since the server shares the cores."""
    responses = [b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(p), p) for p in photos]
    loop = asyncio.new_event_loop()

    class Connection(asyncio.Protocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            assert isinstance(transport, asyncio.Transport)
            self.transport, self.request = transport, b""

        def data_received(self, data: bytes) -> None:
            self.request += data
            if self.request.endswith(b"\r\n\r\n"):
                number, self.request = int(self.request[5 : self.request.index(b".")]), b""
                response = responses[number % len(responses)]
                loop.call_later(_DELAY_SECONDS, self.transport.write, response)

    server = loop.run_until_complete(loop.create_server(Connection, "127.0.0.1", 0, backlog=4096))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)


def write_list(path: Path, url: str, rows: int) -> Path:
    with open(path, "w") as table:
        table.write("url,caption,similarity\n")
        table.writelines(f"{url}/{n}.jpg,a photo of thing {n},0.{n % 97}\n" for n in range(rows))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--rows", type=int, help="3,000, or ten million with --memory")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows = arguments.rows or (10**7 if arguments.memory else 3000)
    limit = THREADS * len(os.sched_getaffinity(0))  # as many open requests as the script has
    settings = ["+recipe=urls", "container=webdataset", "resize.size=256", "quality=90"]
    settings += ["reader.allow=[127.0.0.1]", f"reader.per_host={limit}"]
    settings += [f"reader.connections={limit}"]
    photos = inputs.read_photos(arguments.photos)
    with serving(photos) as url, tempfile.TemporaryDirectory() as name:
        source = write_list(Path(name, "list.csv"), url, rows)
        if arguments.memory:
            plugins = "tfrecipes-urls,tfrecipes-datasets"
            seconds, peak = first_shard(Path(__file__).parents[1], source, settings, plugins)
            print(f"{rows:,} rows: {seconds:.0f} s, and {peak:.0f} MB in the largest process")
            return
        codecs = [f"codec={codec}" for codec in ("turbo", "opencv") if codec in entries("codec")]
        settings += [f"shards={limit // THREADS}"]  # as many tars as the script writes
        commands = {codec: ours(source, *settings, codec) for codec in codecs}
        commands["script"] = [sys.executable, "-m", "benchmarks.url_script", str(source), "out"]
        contest = Contest(f"{rows:,} URLs to tars at 256", commands, ours=tuple(codecs))
        hold(contest, Path(name), arguments.rounds)


if __name__ == "__main__":
    main()
