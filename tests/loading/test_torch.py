"""`make test-torch` installs PyTorch and runs these. They need no TensorFlow."""

import json
import os
import re
import socket
import subprocess
import sys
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
    page = (Path(__file__).parents[2] / "docs/how-to/reading.md").read_text()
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


def test_a_stream_gives_tensors_also_of_ragged_boxes_and_from_a_transform():
    def sample(count):
        objects = Objects(np.tile([0, 0, 0.5, 0.5], (count, 1)), {"label": [1] * count})
        return Sample(Image.from_array(np.zeros((4, 6, 3), np.uint8)), objects=objects)

    def channels_first(example):
        return example | {"image": torch.from_numpy(example["image"]).permute(2, 0, 1)}

    tfrecipes.write(map(sample, range(2)), "out", shuffle=False)
    data = Dataset("out", boxes="xyxy", transform=channels_first)
    (batch,) = data.stream(batch_size=2, size=8, tensors=True, workers=1)
    assert batch["image"].shape == (2, 3, 8, 8) and batch["image"].dtype == torch.uint8
    assert [boxes.tolist() for boxes in batch["boxes"]] == [[], [[0, 0, 4, 4]]]
    assert batch["labels"][1].dtype == torch.int64
    (batch,) = data.stream(batch_size=2)
    assert type(batch["image"]) is np.ndarray


# Added to the manual's loop. It logs each batch, and waits to be killed in the second epoch.
LOG_STEP = """
        state = stream.state_dict()
        pixels = batch["image"].flatten(1).sum(1).tolist()
        with open(f"log-{world_size}-{rank}", "a") as log:
            print([state["epoch"], state["position"], batch["label"].tolist(), pixels], file=log)
        if world_size == 2 and (state["epoch"], state["position"]) == (1, 64):
            dist.barrier()
            os.kill(os.getpid(), 9)
"""


# torchrun's store would listen on every interface, so it is given one that listens on loopback.
TORCHRUN = """
import socket, sys
from torch.distributed import TCPStore, run
socket.getfqdn = lambda name="": "localhost"  # its reports would look this machine's name up
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = TCPStore("127.0.0.1", port, 1, True, multi_tenant=True, master_listen_fd=listener.detach())
addresses = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
run.main([*addresses, *sys.argv[1:]])
"""


def torchrun(processes):
    command = [sys.executable, "-c", TORCHRUN, f"--nproc-per-node={processes}"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return subprocess.run(
        [*command, "train.py", "s3://bucket/data"],
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback},
        capture_output=True,
        text=True,
    )


def logged(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def test_two_ranks_train_from_a_bucket_are_killed_and_resume_as_one(s3):
    page = (Path(__file__).parents[2] / "docs/how-to/training.md").read_text()
    (code,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    Path("train.py").write_text(code.replace("dist.destroy_", f"{LOG_STEP}dist.destroy_"))
    rng = np.random.default_rng(0)
    rows = ({"image": rng.integers(0, 256, (40, 50, 3), np.uint8), "label": n} for n in range(140))
    tfrecipes.write(rows, "s3://bucket/data", shards=3)

    killed = torchrun(2)
    assert killed.returncode and "SIGKILL" in killed.stderr, killed.stderr
    resumed = torchrun(1)
    assert resumed.returncode == 0, resumed.stderr

    shares = zip(logged("log-2-0"), logged("log-2-1"), strict=True)
    steps = [[*one[:2], one[2] + other[2], one[3] + other[3]] for one, other in shares]
    options = {"shuffle": True, "drop_remainder": True, "size": 32, "crop": "random", "flip": True}
    stream = Dataset("s3://bucket/data").stream(batch_size=32, **options)
    unbroken = [
        [epoch, 32 * step, batch["label"].tolist(), batch["image"].sum((1, 2, 3)).tolist()]
        for epoch in range(3)
        for step, batch in enumerate(stream, 1)
    ]
    assert len(steps) == 6 and steps + logged("log-1-0") == unbroken
