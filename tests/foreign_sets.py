"""Writes tars, Parquet files and dataset cards as other people's tools do."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from helpers import encode, manifest, picture, save

import tfrecipes

HALF = {"resize": {"size": 20}}  # pictures are 40 high and 60 wide
IMAGE, PETS = {"_type": "Image"}, {"_type": "ClassLabel", "names": ["cat", "dog"]}
STRIPES = (np.indices((40, 60))[1] // 7 % 2 * 9).astype(np.uint8)
MASK = encode(STRIPES, "PNG")


def run(input, output, recipe=None, **settings):
    return tfrecipes.run(recipe, input=input, output=output, **settings)


def jpeg(seed=0):
    return encode(picture(40, 60, seed))


def cell(data):
    return {"bytes": data, "path": "picture"}


def tar_bytes(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def tar(path, members):
    save(path, tar_bytes(members))


def samples(*rows):
    return {f"{n}.{end}": data for n, row in enumerate(rows) for end, data in row.items()}


def table(path, rows, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(metadata), save(path, b""))


def pets(path, count=2):
    rows = [{"image": cell(jpeg(n)), "label": n % 2} for n in range(count)]
    table(path, rows, image=IMAGE, label=PETS)


def card(body="", **head):
    save("in/README.md", f"---\n{yaml.safe_dump(head)}---\n{body}")


def shards(folder="out"):
    return [Path(folder, shard["name"]) for shard in manifest(folder)["shards"]]


def rows(folder="out"):
    return [row for shard in shards(folder) for row in pq.read_table(shard).to_pylist()]


def members(folder="out"):
    found = {}
    for shard in shards(folder):
        with tarfile.open(shard) as archive:
            found |= {member.name: archive.extractfile(member).read() for member in archive}
    return found
