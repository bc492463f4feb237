import numpy as np
from helpers import class_folders

from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


def test_a_probe_does_not_keep_step_with_classes_that_alternate():
    file = File("a.jpg", 1, 0)
    items = [Item(str(n), file, 0, 1, "train", n % 2) for n in range(128)]
    splits = {"train": np.arange(128)}
    reading = ListingSummary(
        Input(class_folders()), items, [], splits, [], {}, frozenset(), [], [], None
    )
    probed = reading.probe("train", 64)
    assert len(probed) == 64
    assert {item.label for item in probed} == {0, 1}
