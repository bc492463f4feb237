"""Counts the requests and bytes of reading from S3: `python -m benchmarks.bucket [CONTAINER...]`.

The bucket is moto's, on loopback, and holds 90 MB in four shards.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import tfrecipes
from benchmarks import inputs

T = TypeVar("T")

_RECORDS = 2600


@contextmanager
def counting_bucket() -> Iterator[list[int]]:
    """Serve `s3://bucket`, and yield a list that gets the size of each response's body."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = import_module("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    app, sizes = server._server.app, []

    def counted(request: dict[str, Any], start_response: Any) -> list[bytes]:
        body = b"".join(app(request, start_response))
        sizes.append(len(body))
        return [body]

    server._server.app = counted
    os.environ["AWS_ENDPOINT_URL"] = "http://{}:{}".format(*server.get_host_and_port())
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy")
    os.environ.update(AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    import_module("s3fs").S3FileSystem().mkdir("bucket")
    try:
        yield sizes
    finally:
        server.stop()


def report(container: str, local: Path, sizes: list[int]) -> None:
    """Print a row for each way of reading a dataset."""
    stored = sum(path.stat().st_size for path in local.glob("train-*"))
    store, cache = import_module("s3fs").S3FileSystem(), local.with_name("cache")

    def upload(name: str) -> str:  # to a new place, so that nothing is remembered of it
        store.put(f"{local}/", f"bucket/{container}/{name}", recursive=True)
        return f"s3://bucket/{container}/{name}"

    def count(title: str, action: Callable[[], T]) -> T:
        sizes.clear()
        result, requests, fetched = action(), len(sizes), sum(sizes)
        figures = fetched / 1e6, fetched / stored, fetched / max(1, requests) / 2**20
        print(f"| {container} | {title} | {requests} |", *(f"{figure:.2f} |" for figure in figures))
        return result

    def epoch(data: tfrecipes.Dataset, cache: Path | None = None) -> object:
        return list(data.stream(batch_size=64, shuffle=True, cache=cache))

    count("`inspect`", partial(tfrecipes.inspect, upload("inspected")))
    data = count("Opening", partial(tfrecipes.Dataset, upload("indexed")))
    count("The first record", lambda: data[0])
    url = upload("streamed")
    count("A shuffled epoch", partial(epoch, tfrecipes.Dataset(url, keys=["label"])))
    epoch(tfrecipes.Dataset(url, keys=["label"]), cache)
    count("A cached epoch", partial(epoch, tfrecipes.Dataset(url, keys=["label"]), cache))
    store.rm(f"bucket/{container}", recursive=True)


def main(*containers: str) -> None:
    print("| Container | | Requests | MB | Over the dataset | MiB a request |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name, counting_bucket() as sizes:
        photos = Path(name, "photos")
        inputs.class_folders(photos, inputs.training_photos(100), _RECORDS, classes=10)
        for container in containers or ("tfrecord", "webdataset", "parquet", "arrayrecord"):
            local = Path(name, container)
            tfrecipes.run(input=photos, output=local, container=container, shards=4)
            report(container, local, sizes)


if __name__ == "__main__":
    main(*sys.argv[1:])
