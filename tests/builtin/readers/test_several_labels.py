"""Images with several classes, or with a regression target, from tables and `write` to training."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from helpers import by_name, cli, encode, manifest, picture, save, shard_bytes, write_records

import tfrecipes
from tfrecipes import ConfigError, DataError, Dataset, Image, Sample
from tfrecipes.tools.show import _description

TAGS = {"a.jpg": ["ant", "wasp"], "b.jpg": ["bee"], "c.jpg": ["wasp", "bee"], "d.jpg": []}
NUMBERS = {"a.jpg": [0, 2], "b.jpg": [1], "c.jpg": [2, 1], "d.jpg": []}
HOT = {"a.jpg": [1, 0, 1], "b.jpg": [0, 1, 0], "c.jpg": [0, 1, 1], "d.jpg": [0, 0, 0]}
CONTAINERS = ["tfrecord", "arrayrecord", "webdataset", "parquet"]


def rows_of(labels, column="label"):
    for name in labels:
        save(f"in/{name}", encode(picture(16, 16, seed=sum(name.encode()))))
    return [{"image": name, column: label} for name, label in labels.items()]


def table(labels, column="label"):
    save("in/t.jsonl", "\n".join(map(json.dumps, rows_of(labels, column))))
    return "in/t.jsonl"


def write(labels, output="out", **settings):
    rows = [row | {"image": f"in/{row['image']}"} for row in rows_of(labels)]
    return tfrecipes.write(rows, output, **settings)


def stored(key, folder="out"):
    return {name: list(record[key]) for name, record in by_name(folder).items()}


def classes(folder="out"):
    """Each image's class names, which must be those of its numbers."""
    names = manifest(folder)["labels"]
    texts = {
        k: [text.decode() for text in v] for k, v in stored("image/class/text", folder).items()
    }
    numbers = stored("image/class/label", folder)
    assert {k: [names[str(n)] for n in v] for k, v in numbers.items()} == texts
    return texts


def loaded(folder="out", **options):
    return {e["image/filename"].decode(): e["label"] for e in Dataset(folder, **options)}


@pytest.mark.parametrize("form", ["spaces", "bars", "pandas", "jsonl", "parquet", "write"])
def test_every_form_of_list_gives_the_same_labels(form):
    path, reader = table(TAGS), {}
    if separator := {"spaces": " ", "bars": " | "}.get(form):
        lines = (f"{name},{separator.join(tags)}" for name, tags in TAGS.items())
        save(path := "in/t.csv", "\n".join(["image,label", *lines]))
        reader = {"label_separator": separator.strip() or " "}
    elif form == "pandas":
        save(path := "in/t.csv", "image,label\n" + "".join(f'{k},"{v}"\n' for k, v in TAGS.items()))
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows_of(TAGS)), path := "in/t.parquet")
    if form == "write":
        write(TAGS)
    else:
        tfrecipes.run("csv", input=path, output="out", reader=reader)
    assert stored("image/class/label") == NUMBERS
    assert classes() == TAGS


def test_write_splits_labels_at_a_separator():
    write({"a.jpg": "0 12", "b.jpg": 5, "c.jpg": None}, reader={"label_separator": " "})
    assert stored("image/class/label") == {"a.jpg": [0, 12], "b.jpg": [5], "c.jpg": []}


def test_tfds_opens_several_labels_with_their_names():
    write(TAGS)
    builder = tfds.builder_from_directory("out")
    assert builder.info.features["image"]["class"]["label"].names == ["ant", "bee", "wasp"]
    labels = [e["image"]["class"]["label"].numpy().tolist() for e in builder.as_dataset("train")]
    assert sorted(labels) == sorted(NUMBERS.values())


def table_of_cells(cells):
    return table({f"{number}.jpg": cell for number, cell in enumerate(cells.split("/"))})


@pytest.mark.parametrize(
    "cells",
    [
        "ant wasp/ant/wasp",
        "clear primary/cloudy/haze primary/agriculture clear primary water",
        "front/rear/side/front side/rear side",
    ],
)
def test_labels_that_look_joined_get_a_hint_that_splits_them(cells):
    warnings = tfrecipes.run(input=table_of_cells(cells), output="out").warnings
    assert any("""'reader.label_separator=" "'""" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        ("ant|sea lion/sea lion|wasp/ant/wasp", "|"),
        ("ant, bee/bee, wasp/ant/wasp", ","),
        ("ant/bee/fly/ant bee/ant fly/bee fly/ant bee fly", " "),
    ],
)
def test_labels_that_are_surely_joined_stop_detection(cells, separator):
    source = table_of_cells(cells)
    with pytest.raises(DataError, match="is one class") as caught:
        tfrecipes.run(input=source, output="out")
    assert f"""'reader.label_separator="{separator}"'""" in caught.value.message
    tfrecipes.run(input=source, output="out", reader={"label_separator": separator})
    assert stored("image/class/text") == {
        f"{number}.jpg": [label.strip().encode() for label in cell.split(separator)]
        for number, cell in enumerate(cells.split("/"))
    }


@pytest.mark.parametrize(
    "cells",
    [
        "retriever/golden retriever/flat coated retriever",
        "mild demented/very mild demented/non demented",
        "Audi S4 Sedan 2007/Audi TT RS Coupe 2012/Fiat 500 Abarth Sedan 2012",
        "crane, bird/crane/tench, Tinca tinca",
    ],
)
def test_class_names_that_share_words_are_not_taken_for_joined_labels(cells):
    assert not tfrecipes.run(input=table_of_cells(cells), output="out").warnings


@pytest.mark.parametrize("container", CONTAINERS)
def test_labels_load_as_arrays_or_multi_hot_from_every_container(container):
    write(TAGS, container=container)
    assert {name: label.tolist() for name, label in loaded().items()} == NUMBERS
    hot = loaded(multi_hot=True)
    assert {name: label.tolist() for name, label in hot.items()} == HOT
    assert hot["a.jpg"].dtype == np.float32
    assert tfrecipes.diff(table(TAGS), "out").ok


@pytest.mark.parametrize("schema", ["auto", "tfds"])
def test_lists_of_one_label_stay_lists_through_a_rewrite_and_in_batches(schema):
    write({"a.jpg": [0], "b.jpg": [2]}, "first", schema=schema, shuffle=False)
    tfrecipes.run("resize", input="first", output="out", resize={"size": 8})
    data = Dataset("out")
    assert [label.tolist() for label in data.collate(list(data), tensors=False)["label"]] == [
        [0],
        [2],
    ]
    _, labels = next(iter(data.to_tf(batch_size=2, as_supervised=True)))
    assert isinstance(labels, tf.RaggedTensor)
    assert labels.to_list() == [[0], [2]]
    hot = Dataset("out", multi_hot=True)
    _, labels = next(iter(hot.to_tf(batch_size=2, as_supervised=True)))
    assert labels.numpy().tolist() == [[1, 0, 0], [0, 0, 1]]
    assert hot.collate(list(hot), tensors=False)["label"].tolist() == [[1, 0, 0], [0, 0, 1]]


def test_foreign_lists_under_the_standard_key_are_several_labels():
    image = encode(picture(8, 8))
    write_records(
        "in/train-0", [{"image/encoded": image, "image/class/label": n} for n in ([0, 3], [1])]
    )
    assert [e["label"].tolist() for e in Dataset("in")] == [[0, 3], [1]]
    assert Dataset("in", multi_hot=True)[1]["label"].tolist() == [0, 1, 0, 0]
    with pytest.raises(DataError, match="label 3, but there are 2 classes"):
        Dataset("in", multi_hot=2)[0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="too few classes"):
        list(Dataset("in", multi_hot=2).to_tf())


@pytest.mark.parametrize(
    ("lists", "more", "role"),
    [
        ([[0, 3], [1]], {}, "labels"),
        ([[3, 3], [1]], {}, "label"),
        ([[0, 3], [1]], {"coords": [1, 2, 3]}, "label"),
        ([[0, 3], [1, 2]], {}, "carried"),
    ],
)
def test_a_list_under_another_key_needs_evidence(lists, more, role):
    image = encode(picture(8, 8))
    write_records("in/train-0", [{"image": image, "label": n, **more} for n in lists])
    assert tfrecipes.inspect("in").layout["label"] == role


def test_one_class_is_one_hot_and_no_class_is_refused():
    write({"a.jpg": "ant", "b.jpg": "bee", "c.jpg": None})
    hot = {name: label.tolist() for name, label in loaded(multi_hot=True).items()}
    assert hot == {"a.jpg": [1, 0], "b.jpg": [0, 1], "c.jpg": [0, 0]}
    write({"a.jpg": 0.5}, "targets")
    with pytest.raises(ConfigError, match="multi_hot needs the images' classes"):
        Dataset("targets", multi_hot=True)


def test_flags_are_not_taken_for_class_numbers():
    flags = {"a.jpg": [0, 1, 1], "b.jpg": [1, 0, 0]}
    with pytest.raises(DataError, match="may be flags"):
        write(flags)
    with pytest.raises(DataError, match="2 flags"):
        write({"a.jpg": [0, 1], "b.jpg": [1, 0]})
    with pytest.raises(DataError, match="3 flags"):
        tfrecipes.run(input=table(flags), output="out")


@pytest.mark.parametrize(
    ("label", "error"),
    [
        (np.eye(3, dtype=int), "is no label"),
        ([1e300, 0.5], "float32"),
        (["a", 0.5], "mixes floats"),
    ],
)
def test_write_refuses_a_label_that_it_would_change(label, error):
    with pytest.raises(DataError, match=error):
        write({"a.jpg": label})


@pytest.mark.parametrize("schema", ["auto", "tfds"])
def test_conditions_see_each_label_and_the_target(schema):
    write(TAGS, "lists", schema=schema)
    select = {"where": "label == 2 and label != 0"}
    tfrecipes.run(input="lists", output="out", reader="tfrecord", select=select)
    assert [e["label"].tolist() for e in Dataset("out")] == [[2, 1]]
    settings = {"reader": {"label": "age"}, "select": {"where": "label > 1.75"}}
    tfrecipes.run(input=table(AGES, "age"), output="old", **settings)
    assert loaded("old") == {"b.jpg": 2}


def test_records_that_are_copied_unread_keep_their_kind_of_label():
    tfrecipes.run(input=table(AGES, "age"), output="ages", reader={"label": "age"})
    tfrecipes.run("reshard", input="ages", output="out")
    assert loaded() == AGES


def test_samples_with_several_labels_can_be_written():
    image = Image.from_array(picture(8, 8))
    samples = [Sample(image, "a").with_labels([1, 4], ["ant", "bee"]), Sample(image, "b", 4, "bee")]
    tfrecipes.write(samples, "out")
    assert classes() == {"a": ["ant", "bee"], "b": ["bee"]}


@pytest.mark.parametrize("from_records", [False, True])
@pytest.mark.parametrize(
    ("settings", "right"),
    [
        ({"select": {"classes": ["wasp"]}}, {"a.jpg": ["wasp"], "c.jpg": ["wasp"]}),
        (
            {"relabel": {"classes": {"wasp": "bee"}, "renumber": True}},
            {"a.jpg": ["ant", "bee"], "b.jpg": ["bee"], "c.jpg": ["bee"], "d.jpg": []},
        ),
        ({"relabel": {"table": "fixes.csv"}}, TAGS | {"b.jpg": ["ant", "fly"], "c.jpg": ["ant"]}),
    ],
)
def test_select_and_relabel_edit_each_label(settings, right, from_records):
    source = table(TAGS)
    save("fixes.csv", "name,class\nb.jpg,ant\nb.jpg,fly\nc.jpg,ant\n")
    if from_records:
        tfrecipes.run(input=source, output=(source := "first"))
    tfrecipes.run(input=source, output="out", transforms=list(settings), **settings)
    assert classes() == right


@pytest.mark.parametrize("source", ["table", "write", "records"])
def test_a_rare_class_is_shared_between_the_splits(source):
    tags = {f"{n}.jpg": ["common", f"rare{n // 2}"] if n < 16 else ["common"] for n in range(24)}
    splits = {"train": 0.5, "test": 0.5}
    if source == "table":
        tfrecipes.run(input=table(tags), output="out", splits=splits)
    elif source == "write":
        write(tags, splits=splits)
    else:
        write(tags, "first")
        tfrecipes.run(input="first", output="out", splits=splits)
    in_test = Counter(tag for name in by_name("out", "test") for tag in tags[name])
    assert in_test == {"common": 12} | {f"rare{n}": 1 for n in range(8)}


@pytest.mark.parametrize("through_write", [False, True])
def test_an_update_keeps_numbers_and_sees_changed_labels(through_write):
    def build(tags, **settings):
        if through_write:
            return write(tags, **settings)
        return tfrecipes.run(input=table(tags), output="out", **settings)

    build(TAGS)
    build(new := TAGS | {"a.jpg": ["ant"], "e.jpg": ["aphid", "wasp"]}, update=True)
    assert classes() == new
    assert stored("image/class/label") == NUMBERS | {"a.jpg": [0], "e.jpg": [3, 2]}


def test_ranks_and_a_resumed_job_give_the_same_bytes():
    settings = {"input": table(TAGS), "shards": 2, "splits": {"train": 0.5, "test": 0.5}}
    tfrecipes.run(output="whole", **settings)
    for rank in (0, 1):
        tfrecipes.run(output="out", rank=rank, world_size=2, **settings)
    Path("out/train-00000-of-00002").unlink()
    tfrecipes.run(output="out", **settings)
    assert shard_bytes("out") == shard_bytes("whole")
    assert manifest("out")["layout"]["image/class/label"] == "labels"


def test_inspect_audit_and_diff_count_each_label():
    write(TAGS)
    counts = {"ant": 1, "bee": 2, "wasp": 2}
    assert {c.name: c.samples for c in tfrecipes.inspect("out").classes} == counts
    source = table(TAGS | {"a.jpg": ["wasp", "ant"], "b.jpg": ["bee", "aphid"]})
    assert tfrecipes.diff("out", source).details["changed"] == ["label bee to aphid + bee"]
    save("in/b.jpg", Path("in/a.jpg").read_bytes())
    audit = tfrecipes.audit(source)
    assert audit.classes == {"train": counts | {"aphid": 1}}
    assert [s.label for s in audit.conflicts[0]] == ["ant + wasp", "aphid + bee"]


def test_show_describes_labels_targets_and_captions():
    sample = Sample(
        Image.from_array(picture(8, 8)), features={"caption": tfrecipes.Bytes([b"A\nbee"])}
    )
    lines = _description(sample.with_labels([0, 1]), {0: "ant", 1: "bee"})
    assert [text for text, _ in lines[:2]] == ["ant, bee", "A bee"]
    target = sample.replace(features={"age": tfrecipes.Floats([1.5])}, label_keys=("age",))
    assert _description(target, {})[0][0] == "1.5"


def test_an_extracted_table_gives_the_lists_back():
    write(TAGS)
    cli("extract", "out", "-o", "files", "--as", "table")
    tfrecipes.run(input="files", output="again")
    assert classes("again") == TAGS


AGES = {"a.jpg": 1.5, "b.jpg": 2, "c.jpg": -0.25}


@pytest.mark.parametrize("container", CONTAINERS)
def test_fractions_are_a_regression_target(container):
    settings = {"reader": {"label": "age"}, "container": container, "shuffle": False}
    tfrecipes.run(input=table(AGES, "age"), output="first", **settings)
    result = tfrecipes.run("resize", input="first", output="out", resize={"size": 8})
    assert not any("age" in warning.split() for warning in result.warnings)
    assert loaded() == AGES
    assert Dataset("out").labels == {}
    _, targets = next(iter(Dataset("out").to_tf(batch_size=3, as_supervised=True)))
    assert targets.numpy().tolist() == [1.5, 2, -0.25]
    assert "regression target (age): -0.25 to 2, median 1.5" in repr(tfrecipes.inspect("out"))


def test_write_takes_targets_and_vectors_and_an_update_sees_a_change():
    write(AGES)
    write(AGES | {"b.jpg": 3}, update=True)
    assert stored("label") == {"a.jpg": [1.5], "b.jpg": [3], "c.jpg": [-0.25]}
    assert tfrecipes.diff(table(AGES), "out").changed == ["b.jpg"]
    write({"a.jpg": np.array([0.0, 1.0]), "b.jpg": [0.5, 2]}, "vectors")
    vectors = {name: label.tolist() for name, label in loaded("vectors").items()}
    assert vectors == {"a.jpg": [0, 1], "b.jpg": [0.5, 2]}


def test_a_list_of_classes_makes_fractions_their_names():
    save("labels.txt", "1.10\n1.1\n")
    source = table({"a.jpg": "1.1", "b.jpg": "1.10"})
    tfrecipes.run(input=source, output="out", reader={"labels": "labels.txt"})
    assert loaded() == {"a.jpg": 1, "b.jpg": 0}


def test_a_transform_may_put_one_class_in_place_of_a_list_or_a_target():
    write(TAGS, "lists")
    tfrecipes.run(
        input="lists", output="out", transforms=[lambda s: s.replace(label=1, text="bee")]
    )
    assert classes() == {name: ["bee"] for name in TAGS}
    tfrecipes.run(input=table(AGES, "age"), output="ages", reader={"label": "age"})

    def is_born(sample):
        return sample.replace(label=int(sample.features["age"][0] > 0))

    tfrecipes.run(input="ages", output="born", transforms=[is_born])
    assert {c.label: c.samples for c in tfrecipes.inspect("born").classes} == {0: 1, 1: 2}


def test_file_names_may_give_several_labels_or_a_target():
    rows_of(dict.fromkeys(["1_ant+wasp_0.5.jpg", "2_bee_3.jpg"]))
    reader = {"plugin": "pattern", "image": "{id}_{label}_{age}.jpg"}
    tfrecipes.run(input="in", output="out", reader=reader | {"label_separator": "+"})
    assert classes() == {"1_ant+wasp_0.5.jpg": ["ant", "wasp"], "2_bee_3.jpg": ["bee"]}
    tfrecipes.run(
        input="in", output="ages", reader=reader | {"label": "age", "image": "{id}_*_{age}.jpg"}
    )
    assert loaded("ages") == {"1_ant+wasp_0.5.jpg": 0.5, "2_bee_3.jpg": 3}
