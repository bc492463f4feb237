"""Small generated datasets, for a run with no input."""

import io
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

_CLASSES = ("blue", "green", "red")
_SPLITS = {"train": 12, "validation": 6}


def _samples(count: int) -> Iterator[tuple[str, bytes, int, str]]:
    """Yield the key, JPEG, label and caption of each sample."""
    import PIL.Image

    for number in range(count):
        label, stream = number % len(_CLASSES), io.BytesIO()
        image = PIL.Image.new("RGB", (160, 120), _CLASSES[label])
        image.paste("white", (10 * number, 40, 10 * number + 40, 80))
        image.save(stream, "JPEG")
        yield f"{number:06d}", stream.getvalue(), label, f"a white square on {_CLASSES[label]}"


def write_tars(folder: Path) -> None:
    """Write a WebDataset tar for each split."""
    for split, count in _SPLITS.items():
        with tarfile.open(folder / f"{split}-000000.tar", "w") as archive:
            for key, image, label, caption in _samples(count):
                for extension, data in (
                    ("cls", b"%d" % label),
                    ("jpg", image),
                    ("txt", caption.encode()),
                ):
                    member = tarfile.TarInfo(f"{key}.{extension}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def write_parquet(folder: Path) -> None:
    """Write a Parquet file for each split, with Hugging Face's metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": _CLASSES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, count in _SPLITS.items():
        rows = [
            {"image": {"bytes": image, "path": f"{key}.jpg"}, "label": label, "caption": caption}
            for key, image, label, caption in _samples(count)
        ]
        table = pa.Table.from_pylist(rows).replace_schema_metadata(metadata)
        pq.write_table(table, folder / f"{split}-00000-of-00001.parquet", row_group_size=5)
