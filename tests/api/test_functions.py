import re
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, class_folders, decode, manifest, records, rejects, shard_bytes

import tfrecipes
from tfrecipes import ConfigError, DataError

ROWS = [{"image": np.full((8, 8), n, np.uint8), "n": n} for n in range(6)]


def adding(amount):
    return lambda sample: sample.with_pixels(sample.image.pixels() + amount)


def test_functions_run_in_order_among_plugins_in_real_workers():
    def resize(sample, rng):
        if sample.features["n"] == [0]:
            raise tfrecipes.Drop("the first")
        return sample.replace(features={"draw": rng.random(), "side": sample.image.size[0]})

    settings = {"transforms": [adding(10), "resize", resize, adding(1)], "resize": {"size": 4}}
    tfrecipes.write(ROWS, "out", workers=2, **settings)
    found = records("out")
    assert sorted(decode(r["image/encoded"][0]).max() for r in found) == [12, 13, 14, 15, 16]
    assert {r["side"][0] for r in found} == {4} and len({r["draw"][0] for r in found}) == 5
    assert [r["reason"] for r in rejects("out")] == ["the first"]
    assert manifest("out")["config"]["transforms"] == [
        "lambda()",
        "resize",
        "resize()",
        "lambda() 2",
    ]
    tfrecipes.write(ROWS, "again", **settings)
    assert shard_bytes("again") == shard_bytes("out")


def test_a_function_is_part_of_the_job_by_its_code_and_what_it_holds():
    run = partial(tfrecipes.run, input=class_folders(each=1), output="out")
    run(transforms=[adding(1)])
    assert run(transforms=adding(1)).reused == 1
    for other in (adding(2), lambda sample: sample.turn(2)):
        with pytest.raises(ConfigError, match="a different job"):
            run(transforms=[other])
    assert run(transforms=[adding(2)], update=True).reused == 0


def test_the_manuals_transform_object_renames_the_classes():
    class_folders(classes=("circle", "square", "triangle"), each=2)
    page = (ROOT / "docs/reference/plugins/transforms.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {"__name__": "__main__"})
    assert Path("records/labels.txt").read_text().split() == ["0:other", "1:square"]
    classes = [(r["image/class/label"], r["image/class/text"]) for r in records("records")]
    assert sorted(classes) == [([0], [b"other"])] * 4 + [([1], [b"square"])] * 2


class FirstOfEachClass:
    def identity(self, sample):
        return sample.text.encode()

    def __call__(self, sample):
        return sample


class Tagger:
    def __init__(self):
        self.identity = "a name that means something else here"

    def __call__(self, sample):
        return sample


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("transform", "kept"), [(FirstOfEachClass(), 2), (Tagger(), 8)])
def test_an_object_has_the_members_that_its_class_declares(transform, kept, workers):
    settings = {"transforms": [transform], "workers": workers}
    assert tfrecipes.run(input=class_folders(), output="out", **settings).records == kept


def test_a_default_is_not_taken_for_the_rng():
    def tag(sample, value, *, rng):
        return sample.replace(features={**sample.features, "drawn": rng.integers(value, value + 1)})

    transforms = [lambda sample, k=7: sample.replace(features={"k": k}), partial(tag, value=3)]
    tfrecipes.write(ROWS[:1], "out", transforms=transforms)
    assert [(r["k"], r["drawn"]) for r in records("out")] == [([7], [3])]


def test_a_function_that_cannot_work_is_named():
    lock = threading.Lock()
    for function, kind, message in [
        (lambda: None, ConfigError, "cannot be called with a sample"),
        (lambda sample: lock and sample, ConfigError, "cannot be sent to a worker"),
        (dict, ConfigError, "is a class"),
        (lambda sample: None, tfrecipes.Error, "row 0: transform lambda.* returned NoneType"),
        (lambda sample: 1 / 0, DataError, "row 0: transform lambda.* ZeroDivisionError"),
    ]:
        with pytest.raises(kind, match=message):
            tfrecipes.write(ROWS[:1], "out", transforms=[function])
