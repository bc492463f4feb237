"""Writes the images of records back to files, with a table of everything else."""

import base64
import csv
import io
import itertools
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.schemas.reading import Reading
from tfrecipes.imaging import pillow
from tfrecipes.imaging.formats import SUFFIXES, Encoding, canonical
from tfrecipes.loading.records import ReadRecord
from tfrecipes.model.features import Feature, Floats, Steps
from tfrecipes.model.image import Image
from tfrecipes.model.sample import images_of
from tfrecipes.storage import paths

TABLE = "features.csv"
_LONGEST_NAME = 160  # bytes, which leaves room for what is added


def extract(records: Iterable[ReadRecord], folder: Path) -> int:
    """Returns the number of image files. `folder` is empty, so nothing in it can lead elsewhere."""
    columns: dict[str, None] = {}
    written, repeats = 0, itertools.count(2)
    with tempfile.TemporaryFile("w+") as rows:  # the columns are known only at the end
        for number, record in enumerate(records):
            row, files = _extract_record(record, number, folder, repeats)
            written += files
            columns.update(dict.fromkeys(row))
            rows.write(json.dumps(row) + "\n")
        if columns:
            rows.seek(0)
            with open(folder / TABLE, "w", newline="", encoding="utf-8") as file:
                table = csv.DictWriter(file, list(columns))
                table.writeheader()
                table.writerows(map(json.loads, rows))
    return written


def _extract_record(
    record: ReadRecord, number: int, folder: Path, repeats: Iterator[int]
) -> tuple[dict[str, str], int]:
    item, features, sample, _ = record
    assert features is not None and sample is not None
    if isinstance(sample.origin, Reading):
        groups = {slot.key: slot.images for slot in sample.origin.slots}
    else:
        groups = {"image": list(images_of(sample))}
    name = _safe(paths.name((sample.name or "").replace("\\", "/"))) or f"{number:08d}"
    row: dict[str, str] = {}
    for key, images in groups.items():
        # The main image keeps its name. Masks and other images go into a folder for their key.
        place = folder / _safe(item.split) / (_safe(key) if row else "")
        saved = [str(_save(image, place, name, repeats).relative_to(folder)) for image in images]
        row[key if row else "image"] = saved[0] if len(saved) == 1 else json.dumps(saved)
    row["split"] = item.split
    for key, feature in sorted(features.items()):
        if key not in groups:
            column = key.encode("utf-8", "replace").decode()
            row[f"{column}_original" if column in row else column] = _cell(feature)
    return row, sum(map(len, groups.values()))


def _safe(name: str) -> str:
    plain = re.sub(r'[/\\:*?"<>|\x00-\x1f\x7f]', "_", name).strip(". ")
    return to_bytes(plain)[-_LONGEST_NAME:].decode("utf-8", "ignore").strip(". ")


def _save(image: Image, folder: Path, name: str, repeats: Iterator[int]) -> Path:
    data, kind = _content(image)
    stem, ending = name, paths.suffix(name)
    if ending in SUFFIXES:
        stem, ending = name[: -len(ending)], name[-len(ending) :]
    if canonical(ending) != kind:
        ending = ".jpg" if kind == "jpeg" else f".{kind}"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}{ending}"
    while path.exists():  # another record had this name
        path = folder / f"{stem}-{next(repeats)}{ending}"
    path.write_bytes(data)
    return path


def _content(image: Image) -> tuple[bytes, str]:
    """Encoded images byte for byte; raw pixels in a format that loses nothing."""
    if image.format != "raw":
        return image.data, image.format
    pixels = image.pixels()
    if pixels.dtype in (np.uint8, np.uint16) and image.channels <= 4:
        return pillow.encode(pixels, Encoding("png", png_level=6)), "png"
    stream = io.BytesIO()
    np.save(stream, pixels)
    return stream.getvalue(), "npy"


def _cell(feature: Feature) -> str:
    values = _values(feature)
    return (
        ""
        if not values
        else str(values[0])
        if len(values) == 1
        else json.dumps(values, ensure_ascii=False)
    )


def _values(feature: Feature) -> list[Any]:
    if type(feature) is Steps:
        return list(map(_values, feature))
    if type(feature) is Floats:
        return [float(str(np.float32(value))) for value in feature]
    return [_text(value) if isinstance(value, bytes) else value for value in feature or ()]


def _text(value: bytes) -> str:
    try:
        if b"\0" not in value:
            return value.decode()
    except UnicodeDecodeError:
        pass
    return "base64:" + base64.b64encode(value).decode()
