"""The size of photos in each way of storing them: `python -m benchmarks.sizes PHOTOS`."""

import io
import sys
import tempfile
import zlib
from pathlib import Path

from PIL import Image

import tfrecipes
from benchmarks import inputs
from tfrecipes.builtin.containers.tfrecord import framing
from tfrecipes.model.records import example
from tfrecipes.model.records.features import as_feature


def raw_record(photo: bytes) -> bytes:
    """Return a record of decoded pixels, as most conversion scripts write it."""
    image = Image.open(io.BytesIO(photo)).convert("RGB")
    values = {"image_raw": image.tobytes(), "height": image.height, "width": image.width}
    return framing.frame(example.serialize({k: as_feature(v) for k, v in values.items()}))


def main(source: Path) -> None:
    photos = inputs.read_photos(source)[:200]
    records = b"".join(map(raw_record, photos))
    with tempfile.TemporaryDirectory() as name:
        files = inputs.class_folders(Path(name, "files"), photos, len(photos))
        (raw := Path(name, "train.tfrecord")).write_bytes(records)
        sizes = {
            "JPEG files": sum(map(len, photos)),
            "The files as records": tfrecipes.run(input=files, output=Path(name, "records")).bytes,
            "Raw pixels": len(records),
            "Raw pixels, with gzip": len(zlib.compress(records)),
        }
        for format in ("png", "jpeg"):
            result = tfrecipes.run("shrink", input=raw, output=Path(name, format), format=format)
            sizes[f"`shrink` to {format}"] = result.bytes
    print("| | kB a photo | Over the files |\n|---|--:|--:|")
    for title, size in sizes.items():
        print(f"| {title} | {size / len(photos) / 1e3:.1f} | {size / sizes['JPEG files']:.3f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
