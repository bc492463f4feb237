"""TFRecords into another container with that format's own writer, one process a core.

python -m benchmarks.container_scripts CONTAINER INPUT OUTPUT
"""

import os
import sys
from collections.abc import Iterator
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any


def _payloads(source: Path) -> Iterator[bytes]:
    """With the light `tfrecord` package, which checks no checksum."""
    from tfrecord import reader

    return map(bytes, reader.tfrecord_iterator(str(source)))


def _samples(source: Path) -> Iterator[tuple[bytes, int, dict[str, Any]]]:
    """The image, the label, and everything else."""
    from tfrecord import example_pb2

    for payload in _payloads(source):
        features = example_pb2.Example.FromString(payload).features.feature
        values = {k: getattr(v, v.WhichOneof("kind")).value[:] for k, v in sorted(features.items())}
        (image,), (label,) = values.pop("image/encoded"), values.pop("image/class/label")
        height, width = values["image/height"][0], values["image/width"][0]
        corners = [values.pop(f"image/object/bbox/{c}") for c in ("xmin", "ymin", "xmax", "ymax")]
        boxes = [
            [x * width, y * height, (right - x) * width, (bottom - y) * height]
            for x, y, right, bottom in zip(*corners, strict=True)
        ]
        objects = {"bbox": boxes, "category": values.pop("image/object/bbox/label")}
        facts = {k: v.decode() if isinstance(v, bytes) else v for k, (v,) in values.items()}
        yield image, label, {**facts, "objects": objects}


def arrayrecord(source: Path, output: Path) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(f"{output / source.name}.array_record", "group_size:1,uncompressed")
    for payload in _payloads(source):
        writer.write(payload)
    writer.close()


def webdataset(source: Path, output: Path) -> None:
    with import_module("webdataset").TarWriter(f"{output / source.name}.tar") as writer:
        for number, (image, label, facts) in enumerate(_samples(source)):
            key = f"{source.name}_{number}"
            writer.write({"__key__": key, "jpg": image, "cls": label, "json": facts})


def parquet(source: Path, output: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = [
        {"image": {"bytes": image, "path": facts["image/filename"]}, "label": label, **facts}
        for image, label, facts in _samples(source)
    ]
    path, table = f"{output / source.name}.parquet", pa.Table.from_pylist(rows)
    pq.write_table(table, path, row_group_size=100, compression="none", use_dictionary=False)


WRITERS = {"arrayrecord": arrayrecord, "webdataset": webdataset, "parquet": parquet}

if __name__ == "__main__":
    name, folder, target = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    target.mkdir()
    with get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(WRITERS[name], [(path, target) for path in sorted(folder.iterdir())], 1)
