"""The shapes, byte orders and kinds of labels that the NumPy reader accepts or refuses."""

import numpy as np
import pytest

from tfrecipes import ConfigError, DataError
from tfrecipes.builtin.readers.arrays import NumPy
from tfrecipes.storage.input import Input

IMAGES = np.zeros((2, 6, 6), np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(reader=None, **arrays):
        np.savez(tmp_path / "set.npz", **arrays)
        reader = reader or NumPy()
        return [reader.read(item) for item in reader.scan(Input(str(tmp_path))).items]

    return read


@pytest.mark.parametrize("labels", [["dog", "cat"], [b"dog", b"cat"], [[0, 1], [1, 0]], [1.0, 0.0]])
def test_names_one_hot_rows_and_whole_floats_become_class_numbers(read, labels):
    assert [sample.label for sample in read(x=IMAGES, y=labels)] == [1, 0]


def test_big_endian_pixels_keep_their_values(read):
    sample, _ = read(x=np.full((2, 6, 6), 258, ">u2"))
    assert (sample.image.pixels() == 258).all()


def test_flat_rows_become_square_images(read):
    (sample,) = read(NumPy(images="x"), x=np.arange(4, dtype=np.uint8)[None])
    assert sample.image.pixels()[..., 0].tolist() == [[0, 1], [2, 3]]


def test_one_colour_image_is_not_taken_for_many_narrow_ones(read):
    assert [sample.image.size for sample in read(x=np.zeros((8, 6, 3), np.uint8))] == [(8, 6)]


def test_leading_channels_are_moved_last(read):
    (sample,) = read(x=np.zeros((1, 3, 8, 6), np.uint8))
    assert sample.image.pixels().shape == (8, 6, 3)


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ({"x": np.asfortranarray(IMAGES)}, DataError, "Fortran order"),
        ({"x": IMAGES.astype(complex)}, DataError, "is not images"),
        ({"x": IMAGES, "y": [0.5, 1]}, DataError, "labels must be whole numbers"),
        ({"x": IMAGES, "y": [[1, 1], [0, 1]]}, DataError, "one-hot rows"),
        ({"x": IMAGES, "a": [0, 1], "b": [1, 0]}, ConfigError, "could be"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(read, arrays, error, message):
    with pytest.raises(error, match=message):
        read(**arrays)
