"""A changed byte in a header gives a named error, or else images of the same bytes."""

import io
import random
import struct

import numpy as np
import pytest
from helpers import save
from scanning import scan

from tfrecipes import DataError, Error
from tfrecipes.builtin.readers.arrays import NumPy
from tfrecipes.builtin.readers.cifar import Cifar
from tfrecipes.builtin.readers.mnist import Mnist

PIXELS, LABELS = np.arange(6 * 35, dtype=np.uint8).reshape(6, 5, 7), np.arange(6, dtype=np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def saved(function, *arrays, **named):
    stream = io.BytesIO()
    function(stream, *arrays, **named)
    return stream.getvalue()


IDX = {"t10k-images-idx3-ubyte": idx(PIXELS), "t10k-labels-idx1-ubyte": idx(LABELS)}
NPY = {"x.npy": saved(np.save, PIXELS), "y.npy": saved(np.save, LABELS)}
NPZ = {"a.npz": saved(np.savez, x=PIXELS, y=LABELS)}
CIFAR = {"data_batch_1.bin": bytes(3073 * 6), "batches.meta.txt": b"cat\n"}


@pytest.mark.filterwarnings("ignore")  # NumPy's, about what a header has become
@pytest.mark.parametrize(
    ("reader", "files", "header"),
    [(Mnist, IDX, 16), (NumPy, NPY, 72), (NumPy, NPZ, 900), (Cifar, CIFAR, 1)],
)
def test_mutated_headers_give_clear_errors(reader, files, header):
    rng, refused = random.Random(0), 0
    for _ in range(250):
        victim = rng.choice([name for name in files if not name.endswith(".txt")])
        data = bytearray(files[victim])
        for _ in range(rng.choice([1, 1, 3])):
            value = rng.choice([0, 255, rng.randrange(16), rng.choice(b"-(),'0129fOUV")])
            data[rng.randrange(min(header, len(data)))] = value
        if rng.random() < 0.1:
            del data[rng.randrange(header) :]
        for name, content in (files | {victim: bytes(data)}).items():
            save(f"in/{name}", content)
        try:
            scanned = scan(reader=reader)
        except Error as error:
            assert error.message.startswith("in"), error
            refused += 1
        else:
            assert len(scanned.items) == 6
            assert sum(item.size for item in scanned.items) in (PIXELS.size, 3073 * 6)
    assert refused > 50


def test_four_billion_images_of_no_pixels_are_refused_at_once():
    header = {"descr": "|u1", "fortran_order": False, "shape": (2**32, 0, 0)}
    with pytest.raises(DataError, match=r"x\.npy: its header claims"):
        scan(save("x.npy", saved(np.lib.format.write_array_header_1_0, header)))


def test_two_cifar_sets_do_not_share_one_list_of_names():
    save("in/ten/data_batch_1.bin", bytes(3073)), save("in/hundred/train.bin", bytes(3074))
    with pytest.raises(Error, match="several CIFAR sets"):
        scan()
