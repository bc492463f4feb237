"""Random histories of a dataset, each checked against a simple model of the right answer.

Set TFRECIPES_SEEDS to try more of them.
"""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from crashes import killed_at
from helpers import encode, manifest, save

import tfrecipes

SOURCES = ("folders", "nameless rows", "merge")
CONTAINERS = ("tfrecord", "webdataset", "parquet", "arrayrecord")
HALVES = {"train": 0.5, "validation": 0.5}
SPLIT_SETTINGS = ({}, {}, {"splits": HALVES}, {"splits": {"train": 0.6, "test": 0.4}}, {"limit": 5})
PLAIN = {"m": (0, "m"), "n": (1, "n"), "p": (2, "p")}  # the classes of the first build


def with_target(sample):
    return sample.replace(features={"target": sample.label})


def select(classes):
    return {"transforms": ["select"], "select": {"classes": classes}}


def relabel(classes):
    return {"transforms": ["relabel"], "relabel": {"classes": classes}}


# Settings, and the number and name that they give each of the first classes.
TRANSFORMS = (
    ({}, PLAIN),
    (select(["m", "p"]), {"m": (0, "m"), "p": (2, "p")}),
    (select([1, 2]), {"n": (1, "n"), "p": (2, "p")}),
    (relabel({"n": "q", "p": "m"}), PLAIN | {"n": (1, "q"), "p": (0, "m")}),
    (relabel({0: 1, 1: 0}), PLAIN | {"m": (1, "m"), "n": (0, "n")}),
    (relabel({1: 3}), PLAIN | {"n": (3, "n")}),
    ({"transforms": [with_target]}, PLAIN),
)


def pixels(number, version):
    return np.full((4, 4, 3), (number, version, 0), np.uint8)


class Input:
    """Numbered samples, each with a class and a version of its image."""

    def __init__(self, source, rng):
        self.source, self.rng = source, rng
        self.present = {number: ("mmnnpp"[number % 6], 0) for number in range(12)}
        self.removed = {}

    def edit(self):
        rng, present = self.rng, self.present
        for number in [number for number in self.removed if rng.random() < 0.5]:
            present[number] = self.removed.pop(number)
        for number in rng.sample(sorted(present), 2):
            self.removed[number] = present.pop(number)
        for number in rng.sample(sorted(present), 2):
            name, version = present[number]
            # A sample that changed both its name and its image would be another one.
            if number % 2:
                present[number] = rng.choice("amnpz"), version
            elif self.source != "nameless rows":
                present[number] = name, version + 1
        for _ in range(rng.randrange(1, 4)):
            present[len(present) + len(self.removed)] = rng.choice("aamz"), 0

    def convert(self, **settings):
        if self.source == "nameless rows":
            rows = [
                {"image": pixels(n, v), "label": c} for n, (c, v) in sorted(self.present.items())
            ]
            return tfrecipes.write(rows[::-1], **settings)
        self._write_files()
        if self.source == "merge":
            return tfrecipes.run(input=["in/0", "in/1"], join_classes=True, **settings)
        return tfrecipes.run(input="in/0", **settings)

    def _write_files(self):
        files = {}
        for number, (name, version) in self.present.items():
            part = int(self.source == "merge" and number % 6 > 2)
            files[Path(f"in/{part}/{name}/{number}.png")] = encode(pixels(number, version), "PNG")
        for path in set(Path("in").glob("*/*/*")) - files.keys():
            path.unlink()
        for path, data in files.items():
            if not path.exists() or path.read_bytes() != data:
                save(path, data)
        for folder in Path("in").glob("*/*"):
            if not any(folder.iterdir()):
                shutil.rmtree(folder)


def read_output(folder):
    """Yield the number, image version, split and features of each record."""
    for split, counts in manifest(folder)["splits"].items():
        if counts["records"]:
            for example in tfrecipes.Dataset(folder, split):
                number, version, _ = example["image"][0, 0].tolist()
                yield number, version, split, example


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFRECIPES_SEEDS", 7))))
def test_an_update_equals_a_fresh_build_with_pinned_splits_and_classes(seed):
    rng = random.Random(seed)
    source = Input(SOURCES[seed % len(SOURCES)], rng)
    transform, first_classes = TRANSFORMS[seed % len(TRANSFORMS)]
    classes, splits = dict(first_classes), {}
    output, container = "v0", CONTAINERS[seed % len(CONTAINERS)]
    for week in range(4):
        job = {"splits": HALVES}
        if week:
            source.edit()
            job = dict(rng.choice(SPLIT_SETTINGS))
            if rng.random() < 0.3:
                job["previous"], output = output, f"v{week}"
                container = rng.choice(CONTAINERS)
            else:
                job["update"] = True
        job |= transform | {"output": output, "container": container, "shards": rng.choice([1, 2])}
        if week and rng.random() < 0.3:
            with killed_at(rng.randrange(50)):
                source.convert(**job)
        ranks = [{}] if rng.random() < 0.7 else [{"rank": r, "world_size": 2} for r in (1, 0)]
        for rank in ranks:
            source.convert(**job, **rank)

        labels, seen = manifest(output)["labels"], []
        for number, version, split, example in read_output(output):
            name, label = source.present[number][0], int(example["label"])
            seen.append(number)
            assert version == source.present[number][1]
            assert split == splits.setdefault(number, split)
            if name not in classes:  # a new class takes a number that no other has had
                assert label not in [known for known, _ in classes.values()]
            assert (label, labels[str(label)]) == classes.setdefault(name, (label, name))
            if transform.get("transforms") == [with_target]:
                assert example["target"] == label
        wanted = first_classes if "select" in transform else "amnpz"
        expected = [number for number, (name, _) in source.present.items() if name in wanted]
        if "limit" in job:
            assert set(seen) <= set(expected)
        else:
            assert sorted(seen) == sorted(expected)
