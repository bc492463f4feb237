"""Features that are used together."""

from dataclasses import replace

import numpy as np
import pytest
from foreign_sets import IMAGE, PETS, cell, jpeg, pets, run, table
from helpers import boxes, class_folders, manifest, records, save, write_records

import tfrecipes


def detection_table():
    objects = {"bbox": [[6.0, 8.0, 12.0, 12.0], [36.0, 20.0, 18.0, 16.0]], "category": [0, 1]}
    features = {"_type": "Sequence", "feature": {"category": PETS}}
    row = {"image": cell(jpeg()), "count": 5, "objects": objects}
    table("in/train.parquet", [row], image=IMAGE, objects=features)


def add_to_count(sample):
    sample.features["count"][0] += 100
    return sample


def test_a_feature_that_is_changed_in_place_is_stored():
    write_records("in/train-0", [{"image/encoded": jpeg(), "count": 5}])
    run("in", "out", transforms=[add_to_count])
    assert records("out")[0]["count"] == [105]


def test_a_change_in_place_to_one_tile_reaches_no_other():
    write_records("in/train-0", [{"image/encoded": jpeg(), "count": 5}])
    run("in", "out", transforms=["tile", add_to_count], tile={"size": 30})
    assert [record["count"] for record in records("out")] == [[105]] * 4


@pytest.mark.parametrize("source", ["in", "records"])
def test_objects_that_are_changed_in_place_are_stored(source):
    def edit(sample):
        sample.objects.boxes[:] /= 2
        sample.objects.columns["label"][0] = 1
        return sample

    detection_table()
    run("in", "records", schema="detection")
    run(source, "out", transforms=[edit])
    (record,) = records("out")
    np.testing.assert_allclose(boxes(record)[0], [0.05, 0.1, 0.15, 0.25], atol=1e-6)
    assert record["image/object/class/label"] == [1, 1]


def test_a_column_that_a_function_adds_to_foreign_boxes_is_stored():
    def add_scores(sample):
        columns = {**sample.objects.columns, "score": np.array([0.5, 0.25])}
        return sample.replace(objects=replace(sample.objects, columns=columns))

    detection_table()
    run("in", "out", transforms=[add_scores])
    assert records("out")[0]["image/object/score"] == [0.5, 0.25]


def test_later_jobs_know_the_boxes_that_came_from_foreign_parquet():
    detection_table()
    run("in", "records")
    example = tfrecipes.Dataset("records", boxes="xyxy")[0]
    assert example["boxes"].tolist() == [[6, 8, 18, 20], [36, 20, 54, 36]]
    swap = {"classes": {"cat": "dog", "dog": "cat"}}
    run("records", "out", transforms=["relabel", "resize"], relabel=swap, resize={"size": 20})
    (record,) = records("out")
    assert manifest("out")["labels"] == {"0": "cat", "1": "dog"}
    assert record["objects/category"] == [1, 0]
    assert record["objects/bbox"] == [3, 4, 6, 6, 18, 10, 9, 8]


def test_relabel_and_filter_warn_where_they_recognise_no_classes_or_boxes():
    write_records("in/train-0", [{"image/encoded": jpeg(), "json/category": [0, 1]}])
    save("in/labels.txt", "cat\ndog\n")
    settings = {"relabel": {"classes": {"cat": "dog"}}, "filter": {"min_box_size": 4}}
    warnings = "\n".join(run("in", "out", transforms=[*settings], **settings).warnings)
    assert "json/category was kept as it is" in warnings
    assert "filter found no boxes" in warnings


def test_an_update_with_settings_warns_that_it_leaves_out_ignore():
    class_folders()
    run("photos", "out", ignore=["dog"])
    result = run("photos", "out", update=True, shards=2)
    assert "was made with 'ignore=" in result.warnings[0]


@pytest.mark.parametrize("where, kept", [('label == "dog"', [1]), ('label != "dog"', [0, 0])])
def test_a_condition_knows_class_names_that_records_do_not_hold(where, kept):
    pets("in/train.parquet", 3)
    run("in", "out", "reshard", container="parquet", transforms=["select"], select={"where": where})
    assert [example["label"] for example in tfrecipes.Dataset("out")] == kept
