"""Checks for a container: round trips, deterministic bytes, and detection of damage."""

import random
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import google_crc32c
import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import using
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.contracts.file_formats import Container, ContainerMembers, NewShard, Part
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Bytes, Floats, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.local import scratch
from tfrecipes.testing._common import check_and_copy, pillow_encode, require

_LABELS = {0: "cat", 1: "dog"}


def check_container(container: Container) -> None:
    """Check that records come back unchanged, that damage shows, and that parts affect no byte.

    Records must come back in any order, and a streamed shard must have the same bytes. An empty
    shard must read as empty. A cut file or a flipped bit must give a `DataError`, and never a wrong
    record. Raises `AssertionError` at the first broken promise.
    """
    records = [_example_record(number) for number in range(7)]
    if with_records := ContainerMembers.of(check_and_copy(container, "container")).with_records:
        container = with_records(iter(records))
        again = with_records(iter(records))
        require(repr(container) == repr(again), "the same records give it another `repr`")
    container = check_and_copy(container, "container")
    with tempfile.TemporaryDirectory() as root, using(scratch, f"{root}/scratch"):
        shard = _write_shard(container, records, [0, 7], Path(root, "whole"))
        for cuts in ([0, 7], [0, 1, 1, 5, 7]):
            other = _write_shard(container, records, cuts, Path(root, f"in {len(cuts)}"))
            why = "differ from run to run" if len(cuts) == 2 else "depend on where parts were cut"
            require(other.read_bytes() == shard.read_bytes(), f"the bytes of a shard {why}")
        if ContainerMembers.of(container).assemble_stream:
            streamed = _write_shard(container, records, None, Path(root, "streamed"))
            is_same = _files_in(streamed.parent) == _files_in(shard.parent)
            require(is_same, "`assemble_stream` and `assemble` give different files")
        _check_reading(container, shard, records)
        empty = _write_shard(container, [], [0, 0], Path(root, "empty"))
        require(
            _read_shard(container, empty) == [], "a shard without records does not read as empty"
        )
        _check_damage(container, shard, records, Path(root))


def _example_record(number: int) -> Record:
    """Return a record with a dotted name, a mask, lists that may be empty, and binary bytes."""
    rng = np.random.default_rng(number)
    kind, count = ("jpeg", "png")[number % 2], number % 3
    corners = np.sort(rng.random((count, 2, 2)), axis=1).reshape(-1, 4)
    sample = Sample(
        Image.from_bytes(pillow_encode(rng.integers(0, 256, (20, 30, 3), np.uint8), kind)),
        f"é/a.v{number // 2}.{kind}",
        number % 2,
        _LABELS[number % 2],
        {"score": Floats([number / 10]), "ids": Ints([2**62] * count), "raw": Bytes([b"\xff\0"])},
        Objects(corners, {"label": Ints([1] * count)}),
        {"mask": Image.from_bytes(pillow_encode(rng.integers(0, 3, (20, 30, 1), np.uint8), "png"))},
    )
    features = Auto().write(sample)
    return Record(features=features, layout=Auto().feature_roles(sample, features))


def _write_shard(
    container: Container, records: Sequence[Record], cuts: Sequence[int] | None, folder: Path
) -> Path:
    """Write a shard from parts cut at the record numbers `cuts`, or stream it. Return its path."""
    work, optional = folder.with_name(f"{folder.name} parts"), ContainerMembers.of(container)
    work.mkdir()
    # The layout is left out, as it is when a job copies records without parsing them.
    packed = [container.pack(Record(record.payload)) for record in records]
    name = f"train-00000-of-00001{optional.suffix}"
    shard = NewShard(name, "train", _LABELS, "none")
    if cuts is None:
        assert optional.assemble_stream
        assembled = optional.assemble_stream(iter(packed), shard, str(work / "shard"))
    else:
        parts = []
        for number, (start, stop) in enumerate(pairwise(cuts)):
            (part := work / str(number)).write_bytes(data := b"".join(packed[start:stop]))
            sizes = list(map(len, packed[start:stop]))
            parts.append(Part(str(part), sizes, google_crc32c.value(data)))
        assembled = container.assemble(parts, shard)
    data = Path(assembled.path).read_bytes()
    require(assembled.crc32c in (None, google_crc32c.value(data)), "its crc32c is not the file's")
    for path, content in {name: data, **assembled.side_files}.items():
        is_inside = not PurePosixPath(path).is_absolute() and ".." not in path.split("/")
        require(is_inside, f"the side file {path} lies outside the output")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder / name


def _files_in(folder: Path) -> dict[Path, bytes]:
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def _read_shard(container: Container, path: Path) -> list[Any]:
    """Return the payload of each record in a shard, or the error in its place."""
    shards = container.find_shards(Input(path.parent))
    actual = [shard.file.name for shard in shards]
    require(actual == [path.name], f"`find_shards` gives {actual} for a folder of one shard")
    items = list(container.list_records(shards[0], whole=True))
    intact = iter(container.read([item for item in items if not isinstance(item.data, DataError)]))
    return [_payload(i.data if isinstance(i.data, DataError) else next(intact)) for i in items]


def _payload(record: Record | DataError) -> Any:
    """Return a record's features serialised canonically, for comparison. An error is unchanged."""
    return record if isinstance(record, DataError) else Record(features=record.features).payload


def _check_reading(container: Container, path: Path, records: Sequence[Record]) -> None:
    wanted = [record.payload for record in records]
    require(_read_shard(container, path) == wanted, "records do not come back as they were written")
    source, optional = Input(path.parent), ContainerMembers.of(container)
    require(not optional.detect or optional.detect(source), "it does not detect its own shard")
    (shard,) = container.find_shards(source)
    items = list(container.list_records(shard, whole=False))
    keys = [f"{shard.key}#{number}" for number in range(len(records))]
    require([item.key for item in items] == keys, "the key of an item must be SHARD#NUMBER")
    require(all(item.size is not None for item in items), "the item of a record needs a size")
    order = random.Random(0).sample(range(len(items)), len(items))
    together = list(map(_payload, container.read([items[n] for n in order])))
    alone = [_payload(record) for n in order for record in container.read([items[n]])]
    require(together == alone == [wanted[n] for n in order], "records cannot be read in any order")
    if optional.sample:
        sampled, total = optional.sample([shard], 0, 100)
        actual = [_payload(record) for record in container.read(sampled)]
        require(actual and all(one in wanted for one in actual), "`sample` gives invalid items")
        require(total > 0, "`sample` says that there are no records")


def _check_damage(container: Container, path: Path, records: Sequence[Record], root: Path) -> None:
    data, image = path.read_bytes(), records[3].features["image/encoded"]
    assert type(image) is Bytes
    middle = data.find(image[0][200:232])  # unless the shard is compressed
    middle = len(data) // 2 if middle < 0 else middle
    damaged = {
        "is cut short": data[:middle],
        "is cut after five bytes": data[:5],
        "has a flipped bit": data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :],
    }
    wanted = {record.payload for record in records}
    for how, damaged_data in damaged.items():
        (root / how).mkdir()
        (root / how / path.name).write_bytes(damaged_data)
        actual = _read_shard(container, root / how / path.name)
        intact = [one for one in actual if not isinstance(one, DataError)]
        require(len(intact) < len(actual), f"a shard that {how} gives no DataError")
        require(wanted.issuperset(intact), f"a shard that {how} gives a wrong record")
