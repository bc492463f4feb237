"""`make test-torch` installs PyTorch and runs these. They need no TensorFlow."""

import re
from pathlib import Path

import numpy as np
import pytest

import tfrecipes
from tfrecipes import Dataset, Image, Objects, Sample

torch = pytest.importorskip("torch")


def test_a_loader_with_spawned_workers_batches_ragged_boxes():
    def sample(count):
        objects = Objects(np.tile([0, 0, 0.5, 0.5], (count, 1)), {"label": [1] * count})
        image = Image.from_array(np.full((4, 6, 3), count, np.uint8))
        return Sample(image, f"{count}.png", count, objects=objects, features={"weight": 0.5})

    tfrecipes.write(map(sample, range(4)), "out", shuffle=False)
    data = Dataset("out")
    loader = torch.utils.data.DataLoader(
        data, 2, num_workers=1, collate_fn=data.collate, multiprocessing_context="spawn"
    )
    first, second = loader
    assert first["image"].shape == (2, 4, 6, 3) and first["image"].dtype == torch.uint8
    assert second["label"].tolist() == [2, 3] and first["weight"].dtype == torch.float32
    assert [boxes.tolist() for boxes in first["image/object/bbox/xmax"]] == [[], [0.5]]
    assert first["image/filename"] == [b"0.png", b"1.png"]


def test_tensors_can_be_written_and_mirrored_arrays_collated():
    image = torch.arange(24, dtype=torch.uint8).reshape(4, 6)
    tfrecipes.write([{"image": image, "label": torch.tensor(3), "v": torch.ones(2)}], "out")
    data = Dataset(
        "out", transform=lambda e: (e["image"][:, ::-1], torch.tensor(e["v"]), e["label"])
    )
    images, vectors, labels = data.collate([data[0]] * 2)
    assert torch.equal(images[1, ..., 0], image.flip(1))
    assert vectors.tolist() == [[1, 1]] * 2 and labels.tolist() == [3, 3]


def test_the_manuals_ranks_cover_the_records_between_them():
    page = (Path(__file__).parents[2] / "docs/reading.md").read_text()
    (code,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    rows = ({"image": np.zeros((8, 8), np.uint8), "label": n} for n in range(10))
    tfrecipes.write(rows, "small")
    seen = []
    for rank in range(2):
        scope = {"tfrecipes": tfrecipes, "rank": rank, "world_size": 2}
        exec(code, scope)
        assert scope["images"].shape == (5, 3, 8, 8)
        seen += scope["labels"].tolist()
    assert sorted(seen) == [*range(10)]
