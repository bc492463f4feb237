"""A draft is right as it stands, or refuses to run until its questions are answered."""

import shutil

import numpy as np
import pytest
from helpers import encode, picture, save
from miniatures import convert, each, lines, mask_values, masks, objects, photos, placed
from PIL import Image

import tfrecipes
from tfrecipes import ConfigError
from tfrecipes.builtin.readers import demo
from tfrecipes.cli.main import main

ANT, BEE, TEST_ANT = ("train", "ant"), ("train", "bee"), ("test", "ant")


@pytest.fixture
def draft(capsys):
    def run(path="in"):
        assert main(["init", path]) == 0
        return save("draft.yaml", capsys.readouterr().out).read_text()

    return run


def with_mask(record):
    return record["split"], mask_values(record)


def class_folders():
    return placed, {"train/ant/1.jpg": ANT, "train/bee/2.png": BEE, "test/3.jpg": ("test", "")}


def a_class_called_train():
    return placed, {"bus/1.jpg": ("train", "bus"), "train/2.jpg": ("train", "train")}


def classes_in_file_names():
    names = {f"train/{c}.{n}.jpg": ("train", c) for c in ("ant", "honey_bee") for n in (1, 2)}
    return placed, names | {"test1/1.jpg": ("test", "")}


def split_lists():
    lines("sets/train_list.txt", "./ant/1.jpg", "./bee/1.jpg")
    lines("sets/test_list.txt", "./ant/2.jpg")
    return placed, {"p/ant/1.jpg": ANT, "p/bee/1.jpg": BEE, "p/ant/2.jpg": TEST_ANT}


def lists_of_names_with_spaces():
    lines("TrainImages.txt", "ant/x 1.jpg", "bee/x 2.jpg")
    lines("TestImages.txt", "ant/x 3.jpg")
    return placed, {"ant/x 1.jpg": ANT, "bee/x 2.jpg": BEE, "ant/x 3.jpg": TEST_ANT}


def labels_from_folders_and_from_a_list():
    lines("test/truth.txt", "3.jpg\tant")
    return placed, {"train/ant/1.jpg": ANT, "train/bee/2.jpg": BEE, "test/3.jpg": TEST_ANT}


def lists_with_trainval():
    for name, ids in {"train": "a", "val": "b", "trainval": "ab"}.items():
        lines(f"{name}.txt", *(f"{id} great tit" for id in ids))
    return placed, {"p/a.jpg": ("train", "great tit"), "p/b.jpg": ("validation", "great tit")}


def lists_without_test_labels():
    lines("train.txt", "p/a.jpg 3", "p/b.jpg 4")
    lines("test.txt", "p/c.jpg")
    return placed, {"p/a.jpg": ("train", "3"), "p/b.jpg": ("train", "4"), "p/c.jpg": ("test", "")}


def table_of_ids():
    lines("labels.csv", "Image ID,breed,note", 'a1,ant,"x, y"', "b2,bee,")
    lines("sample_submission.csv", "Image ID,breed", "c3,ant")
    return placed, {"train/a1.jpg": ANT, "train/b2.jpg": BEE, "test/c3.jpg": ("test", "")}


def table_of_paths():
    lines("all.csv", "path,label,set", "x/1.jpg,ant,train", "y/1.jpg,ant,test")
    return placed, {"x/1.jpg": ANT, "y/1.jpg": TEST_ANT}


def table_of_captions():
    lines("captions.txt", "image,caption", "a.jpg,An ant runs.", "a.jpg,It is red.")
    return lambda r: r["caption"], {"Images/a.jpg": [b"An ant runs.", b"It is red."]}


def table_of_boxes():
    lines("boxes.csv", "file,class,xmin,ymin,xmax,ymax", "a.jpg,ant,6,4,30,20")
    return objects, {"a.jpg": [("ant", 0.1, 0.1, 0.5, 0.5)]}


def captions_beside_images():
    lines("a.txt", "An ant on a leaf.")
    return lambda r: r["caption"], {"a.jpg": [b"An ant on a leaf."]}


def masks_beside_images():
    masks("s_1_mask.png", "s_2_mask.png", inside=255)
    return with_mask, {"s_1.png": ("train", [0, 1]), "s_2.png": ("train", [0, 1])}


def masks_with_another_prefix():
    masks("train_gt/gt_1.png", inside=3)
    return with_mask, {"train/img_1.jpg": ("train", [0, 3]), "test/img_1.jpg": ("test", None)}


def table_with_empty_cells_and_folders_that_are_no_classes():
    lines("all.csv", "Path,label,view", "p1/s/x.jpg,ant,AP", "p2/s/x.jpg,bee,")
    return placed, {"p1/s/x.jpg": ANT, "p2/s/x.jpg": BEE}


def lists_of_images_at_several_depths():
    lines("train.txt", "a/ant/1.jpg 0", "b/bee/wild/2.jpg 1", "b/bee/wild/3.jpg 1", "a/ant/4.jpg 0")
    ants = dict.fromkeys(["a/ant/1.jpg", "a/ant/4.jpg"], ("train", "0"))
    return placed, ants | dict.fromkeys(["b/bee/wild/2.jpg", "b/bee/wild/3.jpg"], ("train", "1"))


def masks_of_images_named_after_their_split():
    masks("train/truth/1_hand.png", "test/truth/2_hand.png", inside=3)
    expected = {"train/p/1_train.jpg": ("train", [0, 3]), "test/p/2_test.jpg": ("test", [0, 3])}
    return with_mask, expected


def folders_that_repeat_their_split():
    masks("train/train_B/1.png", "test/test_B/1.png", inside=3)
    return with_mask, {f"{s}/{s}_A/1.png": (s, [0, 3]) for s in ("train", "test")}


def folders_that_spell_their_split_in_two_ways():
    masks("train/Training_gt/1.png", "test/Testing_gt/1.png", inside=3)
    return with_mask, {f"{s}/p/1.png": (s, [0, 3]) for s in ("train", "test")}


def masks_whose_suffix_starts_with_a_digit():
    stems = [f"Eye_0{number}{side}" for number in (1, 2, 3) for side in "LR"]
    masks(*(f"{stem}_1st.png" for stem in stems), inside=255)
    return with_mask, {f"{stem}.jpg": ("train", [0, 1]) for stem in stems}


def masks_with_another_prefix_and_letters_in_their_ids():
    masks("gt/gt_1L.png", "gt/gt_1R.png", "gt/gt_2L.png", inside=3)
    return with_mask, {f"p/img_{id}.jpg": ("train", [0, 3]) for id in ("1L", "1R", "2L")}


RIGHT = [
    masks_whose_suffix_starts_with_a_digit,
    masks_with_another_prefix_and_letters_in_their_ids,
    folders_that_repeat_their_split,
    folders_that_spell_their_split_in_two_ways,
    table_with_empty_cells_and_folders_that_are_no_classes,
    lists_of_images_at_several_depths,
    masks_of_images_named_after_their_split,
    class_folders,
    a_class_called_train,
    classes_in_file_names,
    split_lists,
    lists_of_names_with_spaces,
    labels_from_folders_and_from_a_list,
    lists_with_trainval,
    lists_without_test_labels,
    table_of_ids,
    table_of_paths,
    table_of_captions,
    table_of_boxes,
    captions_beside_images,
    masks_beside_images,
    masks_with_another_prefix,
]


@pytest.mark.parametrize("make", RIGHT)
def test_the_draft_is_right_as_it_stands(make, draft):
    view, expected = make()
    photos(*expected)
    text = draft()
    assert "DECIDE" not in text, text
    assert each(convert("./draft.yaml")[0], view) == expected, text


@pytest.mark.parametrize(
    ("images", "texts", "question"),
    [
        (["a.jpg", "b.jpg"], {"partition.txt": "a.jpg 0\nb.jpg 1"}, "Which splits"),
        (["a.jpg", "b.jpg"], {"blurred.txt": "a.jpg"}, "a split, a class or a subset"),
        (["a.jpg", "b.jpg"], {"labels.txt": "3\n4"}, "labels.txt may describe"),
        (["a.jpg"], {"x.json": '[["a.jpg", 1]]'}, "x.json may describe"),
        (["p/ab.jpg"], {"b.json": '{"ab": {"box": [1, 2, 3, 4]}}'}, "b.json may describe"),
        (["p/a.jpg"], {"gt/a.txt": "6,4,30,20,1,4,0,0"}, "What do the files"),
        (["p/a1.jpg"], {"gt/a1_far_depth.npy": "x"}, "Arrays that each belong"),
        (["p/a.jpg"], {"gt/a.flo": "x"}, "named after the images, and not read"),
        (["a.jpg", "b.jpg"], {"t.csv": "image,age\na.jpg,3\nb.jpg,4"}, "set `label`"),
        (["A/1.jpg", "A/2.jpg", "B/1.jpg", "B/2.jpg"], {}, "hold the same file names"),
        (["part_1/a.jpg", "part_2/b.jpg"], {}, "Are part_1, part_2 classes"),
        (["25_0_71.jpg", "25_1_72.jpg", "47_0_73.jpg", "47_1_74.jpg"], {}, "{part1}_{part2}_{id}"),
        (["trainA/1.jpg", "trainB/2.jpg", "testA/3.jpg"], {}, "become one split"),
        (["x/p/1.jpg", "x/q/2.jpg", "y/p/3.jpg"], {}, "{folder1} (x, y) and {folder2} (p, q)"),
        (["1_left.jpg", "1_right.jpg", "2_left.jpg", "2_right.jpg"], {}, "Names differ only"),
        (["train/1.jpg", "test/1.jpg"], {"t.csv": "id,label\n1,ant"}, "fits several images"),
        (["train/a/1.jpg", "test/a/1.jpg", "z/test/a/1.jpg", "z/test/a/2.jpg"], {}, "left out"),
    ],
)
def test_what_has_no_evidence_keeps_the_draft_from_running(images, texts, question, draft):
    photos(*images)
    for name, text in texts.items():
        lines(name, text)
    assert question in draft()
    with pytest.raises(ConfigError, match="is a draft with open questions"):
        convert("./draft.yaml")


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (["A/1.png", "B/1.png", "A/2.png", "B/2.png"], ["label/1.png", "label/2.png"]),
        (["our9/p/1.png", "eval3/p/2.png"], ["our9/gt/1.png", "eval3/gt/2.png"]),
    ],
)
def test_folders_with_no_role_keep_the_draft_from_running(images, labels, draft):
    photos(*images)
    masks(*labels, inside=255)
    assert "DECIDE: What do the folders {folder}" in draft()
    with pytest.raises(ConfigError, match="is a draft with open questions"):
        convert("./draft.yaml")


def test_versions_of_one_image_share_a_record(draft):
    for split, number in [("train", 1), ("train", 2), ("test", 3)]:
        pixels = picture(40, 60, number)
        save(f"in/{split}_HR/000{number}.png", encode(Image.fromarray(pixels), "PNG"))
        small = Image.fromarray(pixels).resize((30, 20))
        save(f"in/{split}_LR/X2/000{number}x2.png", encode(small, "PNG"))
    assert "files: {x2: '{split:test_LR|train_LR}/X2/{id}x2.png'}" in draft()
    assert tfrecipes.run(recipe="./draft.yaml", input="in", output="out").records == 3


def test_clips_are_not_versions_if_one_version_lies_deeper(draft):
    for seed, (split, clip) in enumerate([("train", "000"), ("train", "001"), ("val", "000")]):
        image = Image.fromarray(picture(40, 60, seed))
        save(f"in/{split}/{split}_big/{clip}/1.png", encode(image, "PNG"))
        save(f"in/{split}/{split}_small/X2/{clip}/1.png", encode(image.resize((30, 20)), "PNG"))
    text = draft()
    assert "image: '{split:train|val}/{split}_big/{folder}/{id}.png'" in text
    assert "'{split:train|val}/{split}_small/X2/{folder}/{id}.png'}" in text
    assert "It gives 3 images" in text


def test_one_pair_of_versions_is_no_evidence_for_other_kinds(draft):
    for seed, stem in enumerate(f"{number}{side}" for number in (1, 2, 3) for side in "LR"):
        noise = np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8)
        image = Image.fromarray(noise).resize((60, 40))
        save(f"in/{stem}.png", encode(image, "PNG"))
        save(f"in/{stem}small.png", encode(image.resize((30, 20)), "PNG"))
    assert "DECIDE: Only their names tie R, Rsmall to the images" in draft()
    advised = {"image": "{id}{view}.png", "files": {"small": "{id}{view}small.png"}}
    save("advised.yaml", f"defaults: [override /reader: pattern]\nreader: {advised}")
    assert tfrecipes.run(recipe="./advised.yaml", input="in", output="out").records == 6


def test_the_overview_shows_families_first_lines_and_the_result(draft):
    photos(*split_lists()[1])
    text = draft(shutil.make_archive("all", "zip", "in"))
    assert "#   p/{label}/{id}.jpg (3 files)" in text
    assert "#       ./bee/1.jpg" in text
    assert "# It gives 3 images, 2 classes (ant, bee), 2 in train, 1 in test." in text


def test_a_dataset_recipe_that_fits_is_the_draft(draft):
    photos("images/ant/1.jpg")
    lines("meta/test.txt", "ant/1")
    assert "+recipe=food101" in draft()
    assert each(convert("./draft.yaml")[0], placed) == {"images/ant/1.jpg": TEST_ANT}


def test_an_annotation_format_gets_its_own_reader(draft, tmp_path):
    (tmp_path / "in").mkdir()
    demo.write("coco", tmp_path / "in")
    assert "reader=coco" in draft()
    assert all(map(objects, convert("./draft.yaml")[0].values()))


@pytest.mark.parametrize(
    ("inside", "extension", "is_binary"),
    [
        ((255, 255, 255), "png", True),
        ((255, 255, 255), "jpg", True),
        ((255, 255, 0), "png", False),
        ((255, 255, 0), "jpg", False),
        ((128, 128, 128), "jpg", False),
    ],
)
def test_only_black_and_white_masks_are_drafted_as_binary(draft, inside, extension, is_binary):
    mask = Image.new("RGB", (60, 40))
    mask.paste(inside, (16, 8, 48, 32))
    for number in (1, 2, 3):
        photos(f"images/{number}.jpg")
        save(f"in/masks/{number}.{extension}", encode(mask, {"png": "PNG"}.get(extension, "JPEG")))
    lines("train.txt", 1, 2)
    lines("test.txt", 3)
    text = draft()
    assert "masks:" in text
    assert ("binary: true" in text) == is_binary


def test_texts_of_several_lines_are_not_taken_for_captions(draft):
    for number in (1, 2, 3):
        photos(f"images/{number}.png")
        masks(f"masks/{number}_mask.png")
        lines(f"notes/{number}.txt", "Objects with ground truth", "Bounding box for the first one")
    assert "What do the files notes/{id}.txt hold?" in draft()


def test_binary_is_not_drafted_if_it_would_merge_the_classes_of_another_mask(draft):
    photos("1.jpg", "2.jpg")
    masks("1_edge.png", "2_edge.png", inside=255)
    masks("1_kind.png", "2_kind.png", inside=3)
    text = draft()
    assert "masks: [mask, mask2]" in text
    assert "binary: true" not in text


@pytest.mark.parametrize(
    "text",
    [
        '{"version": 1, "data": [{"id": "a1", "caption": "An ant."}]}',
        '{\n  "data": [{"id": "a1"}]\n}',
        '[{"id": "a1"}]',
    ],
)
def test_the_draft_and_the_reader_send_nested_json_to_python(text, draft):
    photos("a1.jpg")
    lines("all.json", text)
    drafted = draft()
    assert "tfrecipes.write" in drafted
    assert "`tables`" not in drafted
    settings = {"image": "{id}.jpg", "tables": [{"path": "all.json"}]}
    save("joined.yaml", f"defaults: [override /reader: pattern]\nreader: {settings}")
    with pytest.raises((ConfigError, tfrecipes.DataError)) as caught:
        convert("./joined.yaml")
    assert "tfrecipes.write" in caught.value.hint


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        ('{"ID": "NAME", "found": [{"tag": "ant", "box": [1, 2, 3, 4]}]}', "tfrecipes.write"),
        ("image=NAME;ant", "may describe the images"),
    ],
)
def test_a_file_that_stops_detection_stops_the_draft_whatever_its_extension(row, advice, draft):
    for split in ("train", "val"):
        photos(f"{split}/p/{split[0]}1.jpg", f"{split}/p/{split[0]}2.jpg")
        lines(f"{split}.odd", *(row.replace("NAME", f"{split[0]}{n}") for n in (1, 2)))
    assert advice in draft()
    with pytest.raises(ConfigError, match="is a draft with open questions"):
        convert("./draft.yaml")
