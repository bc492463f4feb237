"""Reading YOLO's descriptions and label files."""

import fsspec
import numpy as np
import pytest
from helpers import save
from labelled import CAT, CAT_MASK, DEEP, by_key, objects_of, source_ids
from scanning import JPEG, images, scan

from tfrecipes import DataError, Input
from tfrecipes.builtin.readers.yolo import Yolo
from tfrecipes.storage import remote

ROW = "0 0.3 0.5 0.4 0.5"


def labelled(*names, row=ROW):
    for name in names:
        images(f"{name}.jpg"), save(f"in/{name}.txt".replace("images/", "labels/"), row)


def dataset(yaml, row=ROW):
    labelled("train/images/a", "valid/images/a", row=row), save("in/data.yaml", yaml)


def by_split(scanned):
    pairs = zip(scanned.items, scanned.samples, strict=True)
    return sorted((item.split, objects_of(sample)) for item, sample in pairs)


@pytest.mark.parametrize(
    "name, files",
    [
        ("a", {"classes.txt": "cat"}),
        ("train/a", {"train/_darknet.labels": "cat"}),
        ("images/a", {"classes.txt": "cat", "notes.json": '{"categories": [{"id": 0}]}'}),
        ("obj/a", {"obj.names": "cat", "train.txt": "D:\\darknet\\data\\obj\\a.jpg"}),
        (
            "obj_train_data/a",
            {
                "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n",
                "obj.names": "cat",
                "train.txt": "data/obj_train_data/a.jpg",
            },
        ),
    ],
    ids=["labelimg", "roboflow", "label_studio", "darknet", "cvat"],
)
def test_it_needs_no_yaml(name, files):
    labelled(name)
    for path, text in files.items():
        save(f"in/{path}", text)
    scanned = scan()
    assert (by_split(scanned), scanned.labels) == ([("train", [CAT])], {1: "cat"})


@pytest.mark.parametrize(
    "image, label", [("JPEGImages/a.jpg", "labels/a.txt"), ("images/a.jpg", "images/a.txt")]
)
def test_labels_are_found_where_darknet_looks(image, label):
    images(image), save(f"in/{label}", ROW), save("in/labels/classes.txt", "cat")
    assert by_key(scan()) == {image: [CAT]}


def test_classes_with_no_names_go_by_their_numbers():
    labelled("a", row="2 .3 .5 .4 .5")
    scanned = scan()
    assert scanned.labels == {1: "0", 2: "1", 3: "2"} and "reader.labels" in scanned.notes


def test_captions_are_no_labels():
    labelled("a", row="2 cats on 1 mat")
    assert not Yolo.detect(Input("in"))


@pytest.mark.parametrize("start", ["../", "in/", "/notebook/pets/", "C:\\pets\\"])
def test_paths_from_elsewhere_give_every_split_that_is_here(start):
    folders = {"train": "train", "val": "valid", "test": "test"}
    dataset("".join(f"{key}: {start}{to}/images\n" for key, to in folders.items()) + "nc: 1")
    images("images/stray.jpg")
    scanned = scan()
    assert by_split(scanned) == [(split, [("0", CAT[1])]) for split in ("train", "validation")]
    assert "no test split" in scanned.notes


def test_a_list_never_takes_another_folders_image():
    labelled("images/south/1", "images/1")
    save("in/train.txt", "/far/images/north/1.jpg\n/far/images/south/1.jpg")
    scanned = scan()
    assert len(scanned.samples) == 1 and "images/north/1.jpg" in scanned.errors[0]


def test_source_ids_are_unique():
    labelled("images/train/clip1/1", "images/train/clip2/1", "images/train/clip2/2")
    save("in/data.yaml", "train: images/train\nnames: [cat]")
    assert source_ids(scan()) == ["2.jpg", "images/train/clip1/1.jpg", "images/train/clip2/1.jpg"]


@pytest.mark.parametrize(
    "shape, points, visibility",
    [
        ("kpt_shape: [3, 3]", "0.2 0.3 2 0.4 0.7 1 0 0 0", [2, 1, 0]),
        ("kpt_shape: [3, 2]", "0.2 0.3 0.4 0.7 0 0", [2, 2, 0]),
        ("", "0.2 0.3 2 0.4 0.7 1", [2, 1]),
    ],
)
def test_poses(shape, points, visibility):
    dataset(f"train: train/images\nnames: [cat]\n{shape}", f"{ROW} {points}")
    (sample,) = scan().samples
    columns = sample.objects.columns
    assert objects_of(sample) == [CAT]
    assert (columns["keypoint/visibility"], columns["keypoint/num"]) == (visibility, [2])
    assert sample.objects.points["keypoint"][0, :2].tolist() == [[0.2, 0.3], [0.4, 0.7]]


def test_a_pose_of_another_shape_names_its_line():
    dataset("train: train/images\nnames: [cat]\nkpt_shape: [3, 3]", f"{ROW} .1 .1 2")
    assert "a.txt: line 1 has 3 numbers after its box" in scan().errors[0]


def test_an_outline_gives_its_mask():
    labelled("a", row="0 .1 .25 .5 .25 .5 .75 .1 .75"), save("in/classes.txt", "cat")
    scanned = scan(masks=True)
    assert by_key(scanned) == {"a.jpg": [CAT]}
    assert np.array_equal(scanned.samples[0].objects.masks[0].pixels()[..., 0], CAT_MASK)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80))


@pytest.mark.parametrize(
    "yaml",
    [
        "train: train/images\nnames: " + "[" * DEEP + "]" * DEEP,
        ALIASES + "train: train/images\nnames: *a80",
        ALIASES + "train: *a80\nnames: [cat]",
        "train: train/images\nnames: &loop [*loop]",
        "train: train/images\nnames: {0: cat, 0: dog}",
        "train: train/images\nnc: 999999999",
        "train: train/gone\nval: valid/images\nnames: [cat]",
    ],
    ids=["deep", "aliased_names", "aliased_paths", "loop", "twice", "endless", "no_train"],
)
def test_a_faulty_yaml_is_refused_by_name(yaml):
    dataset(yaml)
    with pytest.raises(DataError, match=r"in/data\.yaml"):
        scan()


@pytest.mark.parametrize("given, train", [("", "images"), ("/data.yaml", "train.txt")])
def test_a_remote_image_costs_one_request_to_list(given, train, monkeypatch, tmp_path):
    root, call, calls = f"memory://{tmp_path.name}", remote._with_retries, []
    monkeypatch.setattr(
        remote, "_with_retries", lambda *arguments: calls.append(1) or call(*arguments)
    )
    requests = []
    for size in (10, 30):
        files = {f"images/{n}/a.jpg": JPEG for n in range(size)}
        files["train.txt"] = "\n".join(files).encode()
        files |= {f"labels/{n}/a.txt": ROW.encode() for n in range(size)}
        files["data.yaml"] = f"train: {train}\nnames: [cat]".encode()
        fsspec.filesystem("memory").pipe({f"{root}/{name}": data for name, data in files.items()})
        calls.clear()
        items = Yolo().scan(Input(root + given)).items
        assert [len(item.data.shapes) for item in items] == [1] * size
        requests.append(len(calls))
    assert requests[1] - requests[0] == 20
