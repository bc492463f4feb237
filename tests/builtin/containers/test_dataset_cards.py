"""Configurations, splits and class names are those that the `datasets` library reads."""

import datasets
import pytest
from foreign_sets import IMAGE, PETS, card, cell, jpeg, pets, run, samples, table, tar
from helpers import manifest, records, save

import tfrecipes
from tfrecipes import ConfigError, DataError, Dataset

ONE = "00000-of-00001"


def config(name, more=None, **splits):
    files = [{"split": split, "path": path} for split, path in splits.items()]
    return {"config_name": name, "data_files": files, **(more or {})}


def sizes(folder="out"):
    return {name: split["records"] for name, split in manifest(folder)["splits"].items()}


LAYOUTS = {
    "a third split": (
        [f"digits/{split}-{ONE}" for split in ("train", "test", "extra")],
        [config("digits", **{split: f"digits/{split}-*" for split in ("train", "test", "extra")})],
    ),
    "named like train": (
        [f"data/{split}-{ONE}" for split in ("train", "train_extra", "pretrain")],
        None,
    ),
    "a default": (
        ["a/train", "b/train", "b/test"],
        [config("a", train="a/*"), config("b", {"default": True}, train="b/tr*", test=["b/te*"])],
    ),
    "a star stays in its folder": (["a", "old/a"], [{"config_name": "default", "data_files": "*"}]),
    "two stars": (["x/y/a", "x/b", "c"], [config("default", train="x/**", test="c.parquet")]),
    "data_dir": (["v1/train", "v2/train", "v2/test"], [{"config_name": "v", "data_dir": "v2"}]),
    "the data folder alone": ([f"data/train-{ONE}", f"mini/train-{ONE}"], None),
    "folders before names": (["train/test-0", "test/0", "validation/1"], None),
    "words in names": (["my_train_0", "my_train_1", "my-evaluation"], None),
    "no words": (["0", "part/1"], None),
}


@pytest.mark.parametrize(("names", "configs"), LAYOUTS.values(), ids=LAYOUTS)
def test_splits_are_those_of_the_library(names, configs):
    for number, name in enumerate(names):
        pets(f"in/{name}.parquet", 2**number)
    if configs:
        card(configs=configs)
    theirs = datasets.load_dataset("in", cache_dir="cache").num_rows
    run("in", "out")
    assert sizes() == theirs
    assert {split: len(Dataset("in", split)) for split in theirs} == theirs


def test_a_file_without_a_split_does_not_join_a_named_train_split():
    for number, name in enumerate(["train-000", "extra-000", "val-000"], 1):
        pets(f"in/{name}.parquet", number)
    run("in", "out")
    assert sizes() == {"train": 1, "extra": 2, "validation": 3}


def test_configurations_are_chosen_and_never_merged():
    pets(f"in/whole/train-{ONE}.parquet", 4)
    pets(f"in/mini/train-{ONE}.parquet", 2)
    card(configs=[config(name, train=f"{name}/train-*") for name in ("whole", "mini")])
    with pytest.raises(
        ConfigError, match=r"reader\.config.*mini, whole|reader\.config.*whole, mini"
    ):
        run("in", "both")
    with pytest.raises(ConfigError, match="no files of a configuration tiny"):
        Dataset("in", config="tiny")
    assert run("in", "out", reader={"plugin": "parquet", "config": "mini"}).records == 2
    assert run("in", "copy", "reshard", reader={"config": "whole"}).records == 4
    assert tfrecipes.inspect("in", reader={"config": "mini"}).records == 2
    assert len(Dataset("in", config="whole")) == len(Dataset("in/whole")) == 4


def test_a_file_in_two_splits_is_refused():
    pets("in/test.parquet")
    card(configs=[config("default", train="*.parquet", test="test*")])
    with pytest.raises(DataError, match="splits train and test"):
        run("in", "out")


def test_class_names_come_from_the_card_of_the_configuration():
    def info(name, *names):
        label = {"name": "label", "dtype": {"class_label": {"names": dict(enumerate(names))}}}
        return {"config_name": name, "features": [{"name": "image", "dtype": "image"}, label]}

    table("in/b/train.parquet", [{"image": cell(jpeg(n)), "label": n} for n in range(2)])
    configs = [config(name, train=f"{name}/*") for name in "ab"]
    card(configs=configs, dataset_info=[info("a", "x", "y"), info("b", "dog", "cat")])
    run("in", "out")
    assert Dataset("in").labels == Dataset("out").labels == {0: "dog", 1: "cat"}


@pytest.mark.parametrize("container", ["tfrecord", "parquet"])
def test_a_second_class_label_keeps_its_names(container, tmp_path):
    coats = {"_type": "ClassLabel", "names": ["plain", "spotted"]}
    row = {"image": cell(jpeg()), "label": 1, "coat": 0}
    table("in/train.parquet", [row], image=IMAGE, label=PETS, coat=coats)
    run("in", "out", container=container)
    assert (tmp_path / "out/coat.labels.txt").read_text() == "plain\nspotted\n"
    assert Dataset("out").labels == {0: "cat", 1: "dog"}


def test_a_list_of_class_labels_gives_several_labels():
    rows = [{"image": cell(jpeg()), "labels": labels} for labels in ([0, 1], [1], [])]
    table("in/train.parquet", rows, image=IMAGE, labels={"_type": "List", "feature": PETS})
    run("in", "out", shuffle=False)
    for folder in ("in", "out"):
        hot = [example["label"].tolist() for example in Dataset(folder, multi_hot=True)]
        assert hot == [[1, 1], [0, 1], [0, 0]]


def test_the_folders_of_save_to_disk_are_read():
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"])
    )
    split = datasets.Dataset.from_list([{"image": cell(jpeg()), "label": 1}] * 2, features)
    datasets.DatasetDict(train=split, extra=split.select([0])).save_to_disk("in")
    run("in", "out")
    assert sizes() == {"train": 2, "extra": 1}
    assert (records("out")[0]["image/encoded"], Dataset("in").labels) == (
        [jpeg()],
        {0: "a", 1: "b"},
    )
    run("in", "kept", "reshard", container="parquet")
    assert datasets.load_dataset("kept", cache_dir="cache").num_rows == {"train": 2, "extra": 1}


def test_a_range_in_braces_names_shards():
    for n in range(3):
        tar(f"in/train-{n + 9:03d}.tar", samples({"jpg": jpeg(), "cls": b"%d" % n}))
    run("in/train-{009..010}.tar", "out", shuffle=False)
    assert [record["image/class/label"] for record in records("out")] == [[0], [1]]
    with pytest.raises(ConfigError, match=r"train-012\.tar: no such file"):
        Dataset("in/train-{011..012}.tar")


@pytest.mark.parametrize("name", [f"data/train-{ONE}.parquet", "train-000.tar", "train.tar"])
def test_a_git_lfs_pointer_is_not_called_damaged(name):
    save(f"in/{name}", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    for attempt in (lambda: run("in", "out"), lambda: Dataset("in")[0]):
        with pytest.raises(DataError, match="git lfs pull"):
            attempt()
