"""Run lengths, compared with pycocotools."""

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from tfrecipes.model.records.run_lengths import parse_run_lengths, run_lengths_of, runs_fit


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (300, 200)])
@pytest.mark.parametrize("density", [0, 0.001, 0.5, 1])
def test_the_text_of_pycocotools_gives_the_runs_of_its_mask(size, density):
    mask = np.random.default_rng(0).random(size) < density
    text = coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"]
    assert parse_run_lengths(text) == run_lengths_of(mask)
    assert runs_fit(run_lengths_of(mask), size)


@pytest.mark.parametrize("text", [b"", b"a cat", b"35P", b"P" * 20 + b"1"])
def test_other_text_has_no_runs(text):
    assert parse_run_lengths(text) == []


@pytest.mark.parametrize("runs", [[], [5], [3, 4], [8, -2]])
def test_runs_must_cover_the_mask_exactly(runs):
    assert not runs_fit(runs, (2, 3))
