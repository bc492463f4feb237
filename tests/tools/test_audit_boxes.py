"""Faulty boxes and misspelt classes: what `audit` reports, and what its commands then do."""

import io
import json
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from helpers import encode, picture, save

import tfrecipes
from tfrecipes.builtin.transforms.filters import Filter
from tfrecipes.cli.main import main
from tfrecipes.model.box_faults import duplicate_rows
from tfrecipes.testing import check_transform
from tfrecipes.tools.audit.typos import Typo, find_typos

CAT, DOG = ("cat", [10, 0, 20, 10]), ("dog", [39, 25, 20, 10])


def coco(**splits):
    """Write images of 60×40, each given as a list of (class, [x, y, width, height])."""
    names = sorted({name for images in splits.values() for image in images for name, _ in image})
    for seed, (split, images) in enumerate(splits.items()):
        categories = [{"id": id, "name": name} for id, name in enumerate(names, 1)]
        data = {"images": [], "annotations": [], "categories": categories}
        for id, objects in enumerate(images):
            save(f"in/{split}/{split}{id}.png", encode(picture(40, 60, 100 * seed + id), "PNG"))
            data["images"].append({"id": id, "file_name": f"{split}{id}.png"})
            data["annotations"] += [
                {"image_id": id, "category_id": names.index(name) + 1, "bbox": box}
                for name, box in objects
            ]
        save(f"in/annotations/instances_{split}.json", json.dumps(data).encode())


def audit(path="in"):
    return tfrecipes.audit(path, workers=1)


def follow(found, finding):
    (command,) = (fix.command for fix in found.mends if fix.finding == finding)
    words = shlex.split(command)
    assert main(words[1:]) == 0
    return audit(words[2].removeprefix("output="))


@pytest.mark.parametrize("source", ["in", "records"])
def test_each_fault_is_found_and_its_command_removes_nothing_else(source):
    neighbour, other_class = ("cat", [18, 2, 20, 10]), ("dog", CAT[1])
    dot, just_large_enough = ("dog", [50, 5, 1, 1]), ("dog", [7, 13, 2, 2])
    again = ("cat", [10.5, 0, 20, 10])
    coco(train=[[CAT, neighbour, other_class], [CAT, DOG, again], [just_large_enough, dot], []])
    tfrecipes.run(input="in", output="records", workers=1)
    found = audit(source)
    report = found.as_json()
    assert [(s["name"], s["boxes"]) for s in report["duplicate_boxes"]] == [("train1.png", [2])]
    assert [(s["name"], s["boxes"]) for s in report["tiny_boxes"]] == [("train2.png", [1])]
    assert [s["name"] for s in report["empty"]] == ["train3.png"]
    assert "train0" not in str(found) and "train2.png (train): box 1" in str(found)
    assert found.ok
    for finding, cats, dogs, images in [
        ("duplicate_boxes", 3, 4, 4),
        ("tiny_boxes", 4, 3, 4),
        ("empty", 4, 4, 3),
    ]:
        fixed = follow(found, finding)
        assert not getattr(fixed, finding)
        assert fixed.classes["train"] == {"cat": cats, "dog": dogs}
        assert fixed.samples == {"train": images}


def test_small_boxes_are_not_tiny_where_all_are_small():
    coco(train=[[("star", [5 * n, 5, 2, 2]) for n in range(6)] + [("star", [1, 1, 0.5, 2])]])
    assert [sample.boxes for sample in audit().tiny_boxes] == [(6,)]


def test_a_split_without_annotations_is_not_empty_but_the_command_says_that_it_goes():
    coco(train=[[CAT], []], test=[[]])
    found = audit()
    assert [sample.name for sample in found.empty] == ["train1.png"]
    assert "also drops all of test" in str(found)


def test_the_page_draws_the_boxes_and_frames_the_faulty_one():
    coco(train=[[CAT, DOG, ("dog", [30, 20, 1, 1])]])
    save("in/train/train0.png", encode(np.full((40, 60, 3), 60, np.uint8), "PNG"))
    found = audit()
    (jpeg,) = found.thumbnails.values()
    pixels = np.asarray(PIL.Image.open(io.BytesIO(jpeg))).astype(int)
    assert pixels.shape == (171, 256, 3)
    assert pixels[30, 42:45].max() > 150  # the cat's left edge
    assert pixels[87, 119:123].min(axis=1).max() > 200  # white, 7 pixels left of the dot
    assert abs(pixels[150, 20] - 60).max() < 5


@pytest.mark.parametrize(
    ("usual", "typo"),
    [("raccoon", "Racoon"), ("traffic light", "Traffic Light"), ("<b>café, ${x}", "<b>Café, ${x}")],
)
def test_a_typo_is_merged_and_never_discarded(usual, typo):
    three = [(name, [15 * n, 10, 12, 20]) for n, name in enumerate([usual, "cat", "car"])]
    coco(train=[three] * 5, val=[three, [(typo, CAT[1])]])
    found = audit()
    assert found.typos == [(typo, usual, True)]
    assert "select.classes" not in str(found) and "<b>Caf" not in found.as_page()
    assert follow(found, "typos").classes == {
        "train": {usual: 5, "cat": 5, "car": 5},
        "validation": {usual: 2, "cat": 1, "car": 1},
    }


def test_a_doubtful_name_is_neither_merged_nor_discarded_with_the_missing_classes():
    horse, house = ("horse", CAT[1]), ("house", DOG[1])
    coco(train=[[house, CAT]] * 5, val=[[horse, house]])
    found = audit()
    assert found.typos == [("horse", "house", False)]
    assert [fix.finding for fix in found.mends] == ["missing"]
    assert follow(found, "missing").classes["validation"] == {"horse": 1, "house": 1}


def test_class_folders_with_a_typo_are_merged_too():
    for seed, name in enumerate(["person"] * 5 + ["perosn"]):
        save(f"in/{name}/{seed}.png", encode(picture(seed=seed), "PNG"))
    assert follow(audit(), "typos").classes == {"train": {"person": 6}}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"dog": 60, "Dog": 50, "cat": 9}, [("Dog", "dog", True)]),
        ({"hot dog": 9, "hot_dog": 9}, [("hot_dog", "hot dog", True)]),
        ({"bottle": 50, "botle": 1}, [("botle", "bottle", True)]),
        ({"person": 50, "persn": 1}, [("persn", "person", False)]),
        ({"trail": 50, "trial": 1}, [("trial", "trail", False)]),
        ({"dessert": 50, "desert": 40}, []),
        ({"dessert": 50, "desert": 2, "elk": 3, "yak": 1}, [("desert", "dessert", False)]),
        (
            {"cardigan": 50, "Cardigan": 1, "Pembroke": 9, "wig": 9},
            [("Cardigan", "cardigan", False)],
        ),
        (
            {"raccoon": 50, "racoon": 2, "Racoon": 1},
            [("Racoon", "raccoon", True), ("racoon", "raccoon", True)],
        ),
    ],
)
def test_a_typo_needs_evidence_from_both_spelling_and_use(counts, expected):
    assert find_typos(counts) == [Typo(*typo) for typo in expected]


@pytest.mark.parametrize(
    "pair",
    [
        *("cat/car", "class_1/class_2", "class1/class11", "class12/class21", "row 1-1/row 11"),
        *("a/A", "grade A/grade A-", "type I/type II", "defect_a/defect_b", "C/C++", "/ "),
    ],
)
def test_neighbouring_classes_are_no_typos_however_rare(pair):
    for usual, rare in (pair.split("/"), pair.split("/")[::-1]):
        assert find_typos({usual: 1000, rare: 1}) == []


def test_no_class_of_lvis_is_merged_however_rare():
    tfds = find_spec("tensorflow_datasets") or pytest.skip("TFDS has the list")
    names = (Path(tfds.origin).parent / "datasets/lvis/classes.txt").read_text().splitlines()
    for order in (names, names[::-1]):
        assert not any(t.is_likely for t in find_typos({n: 6**i for i, n in enumerate(order)}))


@pytest.mark.parametrize("seed", range(5))
def test_duplicates_are_those_that_comparing_every_pair_finds(seed):
    def iou(a, b):
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    rng, limit = np.random.default_rng(seed), 0.5 + seed / 10
    boxes = np.array([0.2, 0.3, 0.6, 0.7]) + rng.normal(0, 0.02, (60, 4))
    labels, kept = rng.integers(0, 2, 60).tolist(), []
    for row, box in enumerate(boxes):
        if not any(labels[k] == labels[row] and iou(boxes[k], box) > limit for k in kept):
            kept.append(row)
    found = duplicate_rows(tfrecipes.Objects(boxes, {"label": labels}), limit)
    assert found == sorted(set(range(60)) - set(kept)) != []


def test_objects_that_share_only_their_box_are_no_duplicates():
    boxes, diagonal = np.array([[0.0, 0, 1, 1]] * 3), np.eye(8, dtype=np.uint8)
    masks = [tfrecipes.Image.from_array(m, mask=True) for m in (diagonal, diagonal[::-1], diagonal)]
    points = np.array([[[0.2, 0.2]], [[0.8, 0.2]], [[0.21, 0.2]]])
    for parts in {"masks": masks}, {"points": {"p": points}}, {"columns": {"is_crowd": [0, 1, 0]}}:
        assert duplicate_rows(tfrecipes.Objects(boxes, **parts), 0.9) == [2]


def test_the_filter_keeps_the_contract_and_refuses_an_impossible_overlap():
    check_transform(Filter(min_box_size=2, max_box_iou=0.9, drop_empty=True))
    with pytest.raises(tfrecipes.ConfigError, match="between 0 and 1"):
        Filter(max_box_iou=90)
