"""Checks for an exporter: it stores what it claims to, for every sample, and the same each time."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrecipes.config.jobs import prepare
from tfrecipes.config.registry import lookup
from tfrecipes.config.request import from_keywords
from tfrecipes.contracts import file_formats as parts
from tfrecipes.contracts.file_formats import Exporter, ExporterMembers
from tfrecipes.engine.context import Observer
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import as_feature
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.testing._common import check_and_copy, pillow_encode, require
from tfrecipes.tools.extract.run import extract

_SIZE = 40, 60
# Each is a split and a file name. The names clash, and one would lead out of its folder.
_SAMPLES = ("train", "a.png"), ("train", "../A.png"), ("train", "a.png"), ("validation", "a.png")


def check_exporter(exporter: Exporter) -> None:
    """Check that every sample, and each part in `holds`, affects the files, and nothing else does.

    It exports a few records whose names clash, one of them without objects. Two runs must give the
    same files. It cannot tell whether they are right, so also read them back with the format's own
    library. Raises `AssertionError` at the first broken promise.
    """
    exporter = check_and_copy(exporter, "exporter")
    holds, needs = exporter.holds, ExporterMembers.of(exporter).needs
    for name, value in ("holds", holds), ("needs", needs):
        require(not isinstance(value, str), f"`{name}` must be a collection of parts, not a string")
    require(holds is None or set(needs) <= set(holds), "it `needs` a part that it does not hold")
    examples, others = _example_parts(0), _example_parts(1)
    held = [part for part in examples if holds is None or part in holds]
    basics = [part for part in held if part in (parts.LABEL, parts.BOXES, parts.MASK, *needs)]
    # A part of its own is a feature of that name, which this check cannot know more about.
    custom_parts = {key: "text" for key in needs if key not in examples}

    def rows(included: Collection[str]) -> list[dict[str, Any]]:
        features = {key: value for part in included for key, value in examples[part].items()}
        return [
            {"image/encoded": _png(seed), "image/filename": name, **custom_parts, **features}
            for seed, (_, name) in enumerate(_SAMPLES)
        ]

    files = _export(exporter, rows(basics))
    require(files, "it writes no file")
    require(files == _export(exporter, rows(basics)), "its files differ from run to run")
    if any(_png(seed) in files.values() for seed in range(len(_SAMPLES))):
        is_whole = all(_png(seed) in files.values() for seed in range(len(_SAMPLES)))
        require(is_whole, "an image is lost where several have the same name")
    for part in held:
        plain = rows([*basics, part])
        before = files if part in basics else _export(exporter, plain)
        # The boxes of every sample are tried, since one may overwrite another's annotations.
        to_change = range(len(plain)) if part in basics else [0]
        for number in to_change:
            changed = [row | others[part] if n == number else row for n, row in enumerate(plain)]
            message = (
                f"it `holds` {part}, but its files stay the same when sample {number}'s change"
            )
            require(_export(exporter, changed) != before, message)
    if parts.BOXES in held:  # an image with no objects must not make it fail
        first, *rest = rows(basics)
        _export(exporter, [{k: v for k, v in first.items() if "/object/" not in k}, *rest])


def _example_parts(variant: int) -> dict[str, dict[str, Any]]:
    """Return the features of each standard part. Those of the variants 0 and 1 differ."""
    mask = np.zeros((*_SIZE, 1), np.uint8)
    mask[10 : 30 - 10 * variant, 6:30] = 1
    box = {"xmin": 0.1, "ymin": 0.25, "xmax": 0.5 + variant / 4, "ymax": 0.75}
    return {
        parts.LABEL: {"image/class/label": variant, "image/class/text": ("cat", "dog")[variant]},
        parts.MASK: {"image/segmentation/class/encoded": pillow_encode(mask, "png")},
        parts.BOXES: {f"image/object/bbox/{corner}": value for corner, value in box.items()}
        | {"image/object/class/label": 1, "image/object/class/text": "é <b>"},
        parts.OBJECT_MASKS: {"image/object/mask": pillow_encode(mask, "png")},
        parts.KEYPOINTS: {
            "image/object/keypoint/x": [0.2, 0.3 + variant / 10],
            "image/object/keypoint/y": [0.3, 0.7],
            "image/object/keypoint/visibility": [2, 1],
        },
        parts.AREA: {"image/object/area": 400.0 + 50 * variant},
        "is_crowd": {"image/object/is_crowd": variant},
        "difficult": {"image/object/difficult": variant},
        CAPTION: {CAPTION: ("A cat.", "A dog.")[variant]},
    }


def _png(seed: int) -> bytes:
    return pillow_encode(np.random.default_rng(seed).integers(0, 256, (*_SIZE, 3), np.uint8), "png")


def _export(exporter: Exporter, rows: Sequence[Mapping[str, Any]]) -> dict[Path, bytes]:
    """Store a row of features for each of `_SAMPLES`, export them, and return the files."""
    with tempfile.TemporaryDirectory() as root:
        records, folder = Path(root, "records"), Path(root, "export")
        records.mkdir()
        container = lookup("container", "tfrecord").value()
        for (split, _), row in zip(_SAMPLES, rows, strict=True):
            record = Record(features={key: as_feature(value) for key, value in row.items()})
            with open(records / f"{split}.tfrecord", "ab") as shard:
                shard.write(container.pack(record))
        settings = {"input": records, "reader": "tfrecord", "launcher": "none", "workers": 1}
        prepared = prepare(from_keywords(None, settings))
        assert prepared.source
        name = type(exporter).__name__
        result = extract(
            prepared.job, prepared.source, Observer(), folder, exporter=exporter, exporter_name=name
        )
        if result.errors:
            raise result.errors[0]
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
