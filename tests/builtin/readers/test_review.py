"""Detection on miniatures of public datasets: it reads them right, or stops and says why."""

import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from folder_sets import ANT, XML, YOLO, coco, expand, make, patch, photo, rows, run
from helpers import encode, records, save

import tfrecipes

CLASSES = "{ant,bee}/{ant,bee}_{1,2,3}.jpg"
SPLIT_CLASSES = "{train,test}/{ant,bee}/{1,2}.jpg"
FOOD = {"meta/train.txt": rows("{ant,bee}/{ant,bee}_{1,2}"), "meta/test.txt": "ant/ant_3"}

# Each is named after a dataset with that layout, and has a pattern that its error must match.
STOPS = {
    "food101": (r"test\.txt.*train\.txt", FOOD, {"photos": f"images/{CLASSES}"}),
    "celeba": (
        r"read twice from in/identity\.txt, in/partition\.txt",
        {"partition.txt": rows("00{1,2}.jpg|0"), "identity.txt": rows("00{1,2}.jpg|70")},
        {"photos": "faces/00{1,2}.jpg"},
    ),
    "flickr8k": (
        r"tokens\.txt",
        {"tokens.txt": rows("{17,28}_a9.jpg#{0,1}|An|ant|ran|home|.")},
        {"photos": "Images/{17,28}_a9.jpg"},
    ),
    "sightings": (
        r"seen\.txt",
        {"seen.txt": rows(f"<{CLASSES}>|seen|at|dusk|by|us;|7")},
        {"photos": CLASSES},
    ),
    "gtsrb": (
        r"Meta\.csv",
        {
            "Train.csv": "Width,ClassId,Path\n60,0,Train/a.png",
            "Meta.csv": "Path,ClassId,Shape\nMeta/0.png,0,3",
        },
        {"photos": "Train/a.png Test/b.png Meta/0.png"},
    ),
    "flowers102": (r"setid\.mat", {"setid.mat": b"\0"}, {"photos": "jpg/image_0{1,2}.jpg"}),
    "bsds": (r"iids_test\.txt", {"iids_test.txt": "12\n"}, {"photos": "{ant,bee}/{11,12}.jpg"}),
    "labels_by_position": (r"y\.txt", {"y.txt": "3\n9\n3\n"}, {"photos": "{a,b,c}.jpg"}),
    "labels_by_number": (r"y\.json", {"y.json": '{"1": 5, "2": 6}'}, {"photos": "im{1,2}.jpg"}),
    "test_labels": (
        r"answers\.json",
        {"labels.csv": "id,label\na1,ant", "answers.json": '{"c3": "ant"}'},
        {"photos": "train/a1.jpg test/c3.jpg"},
    ),
    "kitti": (
        r"label_2/001\.txt",
        {"training/label_2/00{1,2}.txt": "Car 0.0 0 1.5 30 20 54 36"},
        {"photos": "{training,testing}/image_2/00{1,2}.png"},
    ),
    "icdar": (
        r"gt_img_1\.txt",
        {"gt/gt_img_{1,2}.txt": "1,2,3,4,EXIT"},
        {"photos": "img_{1,2}.jpg"},
    ),
    "300w": (
        r"a_01\.pts",
        {"{in,out}door/a_01.pts": "{\n1 2\n}"},
        {"photos": "{in,out}door/a_01.png"},
    ),
    "crowdhuman": (r"a\.odgt", {"a.odgt": '{"ID": "27,c9db"}'}, {"photos": "Images/27,c9db.jpg"}),
    "pets": (
        "more than one reader: segmentation, voc",
        {"annotations/xmls/ant_1.xml": XML},
        {"photos": "images/ant_{1,2}.jpg", "masks": "annotations/trimaps/ant_{1,2}.png"},
    ),
    "pets_without_boxes": (
        r"test\.txt",
        {"annotations/trainval.txt": "ant_1 1 1", "annotations/test.txt": "ant_2 1 1"},
        {"photos": "images/ant_{1,2}.jpg", "masks": "annotations/trimaps/ant_{1,2}.png"},
    ),
    "davis": (
        r"val\.txt",
        {"ImageSets/2017/train.txt": "bear", "ImageSets/2017/val.txt": "camel"},
        {"photos": "JPEGImages/{bear,camel}/0.jpg", "masks": "Annotations/{bear,camel}/0.png"},
    ),
    "chest_xray": (
        "copy repeats the folders",
        {},
        {"photos": f"{SPLIT_CLASSES} copy/{SPLIT_CLASSES}"},
    ),
    "carla": ("Seg/.* like a mask", {}, {"photos": "RGB/F{1,2}.png", "painted": "Seg/F{1,2}.png"}),
    "chase": (
        "1stHO.png looks like a mask",
        {},
        {"photos": "{01,02}L.jpg", "white": "{01,02}L_1stHO.png"},
    ),
    "jpeg_masks": (
        "truth/.* like a mask",
        {},
        {"photos": "raw/{a,b}.jpg", "white": "truth/{a,b}.jpg"},
    ),
    "nyu_depth": (
        "like a mask or map",
        {},
        {"photos": "{bed,den}/{1,2}.jpg", "depth": "{bed,den}/{1,2}.png"},
    ),
    "mvtec": (
        "_mask.png looks like a mask",
        {},
        {
            "photos": "{train/good,test/good,test/cut}/00{0,1}.png",
            "white": "ground_truth/cut/00{0,1}_mask.png",
        },
    ),
    "covid": (
        "covid, normal may be classes",
        {},
        {
            "photos": "{covid,normal}/images/{covid,normal}-1.png",
            "white": "{covid,normal}/masks/{covid,normal}-1.png",
        },
    ),
    "lol": ("versions of one", {}, {"sharp": "high/{2,5,9}.png", "dark": "low/{2,5,9}.png"}),
    "gopro": (
        "versions of one",
        {},
        {"sharp": "train/run1/sharp/{1,2}.png", "blurred": "train/run1/blur/{1,2}.png"},
    ),
    "div2k": (
        "versions of one",
        {},
        {"sharp": "train_HR/000{1,2}.png", "small": "train_LR/X2/000{1,2}x2.png"},
    ),
    "levir": ("versions of one", {}, {"photos": "{before,after}/tile_{301,877}.png"}),
    "rain100": (
        "versions of one",
        {},
        {"sharp": "norain-{1,2,3}.png", "blurred": "rain-{1,2,3}.png"},
    ),
    "dehazing": (
        "looks like a picture",
        {},
        {"photos": "images/{1,2}.png", "grey": "gt/{1,2}.png"},
    ),
    "pacs": ("hold the same folders", {}, {"photos": "{art,sketch}/{ant,bee}/x.jpg"}),
    "sun397": ("a would be one class", {}, {"photos": "a/{abbey,alley}/x.jpg b/bar/y.jpg"}),
    "splits_as_classes": ("names are those of splits", {}, {"photos": "{ant,bee,test}/x.jpg"}),
    "utkface": ("seem to hold labels", {}, {"photos": "{25,47}_{0,1}_20170116.jpg"}),
    "otb": (r"rect\.txt", {"{bird,boy}/rect.txt": "1,2,3,4"}, {"photos": "{bird,boy}/img/01.jpg"}),
    "vimeo": (r"list\.txt", {"testlist.txt": "02/7"}, {"photos": "{01,02}/7/im.png"}),
    "flying_chairs": (r"1_flow\.flo", {"{1,2}_flow.flo": b"\0"}, {"photos": "{1,2}_img.png"}),
    "samples": ("data_set would be one", {}, {"photos": "data_set/{ant,bee}/a.jpg demo/b.jpg"}),
    "gallery": ("seem to hold labels", {}, {"photos": "{train,query}/0{1,2}_c{3,4}_9.jpg"}),
    "kitti_stereo": (
        "like a mask or map",
        {},
        {
            "photos": "{training,testing}/image_{2,3}/0{4,5}_10.png",
            "depth": "training/disp/0{4,5}_10.png",
        },
    ),
    "drive": (
        r"manual.*looks like one too",
        {},
        {"photos": "images/{1,2}_a.tif", "white": "mask/{1,2}_a_mask.gif manual/{1,2}_m.gif"},
    ),
    "duts": (
        "D-TE, D-TR may be splits",
        {},
        {"photos": "D-{TR,TE}/Image/x{TR,TE}.jpg", "white": "D-{TR,TE}/Mask/x{TR,TE}.png"},
    ),
    "coil": ("seem to hold labels", {}, {"photos": "obj{1,2,3}__{0,5,10,15}.png"}),
    "column_of_depth_maps": (
        r"reader.others=\[depth\]",
        {"a.csv": "image,depth\n" + rows("{1,2}.jpg,{1,2}.png")},
        {"photos": "{1,2}.jpg", "depth": "{1,2}.png"},
    ),
    "raf_db": ("different splits", {}, {"photos": "aligned/{train_1,train_2,test_3}.jpg"}),
    "market1501": (
        "seem to hold labels",
        {},
        {"photos": "box_train/000{2,7}_c{1,2}s1.jpg box_test/000{3,4}_c1s1.jpg"},
    ),
    "coco_with_corners": (
        "far outside",
        {"val.json": coco(*2 * [{"category_id": 1, "bbox": [30, 20, 54, 36]}])},
        {"photos": "val/{1,2}.jpg"},
    ),
    "coco_and_its_union": (
        "read twice",
        {"{train,all}.json": coco(ANT)},
        {"photos": "images/{1,2}.jpg"},
    ),
}


@pytest.mark.parametrize("name", STOPS)
def test_what_detection_cannot_explain_stops_the_job(name):
    pattern, files, images = STOPS[name]
    make(files, **images)
    with pytest.raises(tfrecipes.Error) as raised:
        run()
    assert re.search(pattern, raised.value.message)
    assert "tfrecipes init in" in raised.value.hint
    assert not Path("out").exists()


CREDITS = rows(f"{CLASSES}|by|A.|Person,|CC-BY|2.0")
SUMS = rows(f"{'9e' * 16}||{CLASSES}")
# Each has the summary that the run must give.
READS = {
    "notes_and_licences": (
        "6 images, 2 classes (ant, bee), all in train",
        {"notes.txt": "We took ant_1.jpg again in May.", "credits.txt": CREDITS, "sums.txt": SUMS}
        | {"count.py": "open('ant/ant_1.jpg')", "model.h5": b"\0", "ant/ant_1.xmp": "<x/>"},
        {"photos": CLASSES},
    ),
    "list_of_all_images": (
        "6 images, 2 classes (ant, bee), all in train",
        {"files.txt": rows(CLASSES), "classes.txt": "ant\nbee"},
        {"photos": CLASSES},
    ),
    "folds_beside_splits": (
        "8 images, 2 classes (ant, bee), 4 in train, 4 in test",
        {"fold1.txt": "train/ant/1.jpg"},
        {"photos": SPLIT_CLASSES},
    ),
    "a_class_of_trains": (
        "6 images, 3 classes (bus, car, train), 3 in train, 3 in test",
        {},
        {"photos": "{train,test}/{bus,car,train}/1.jpg"},
    ),
    "batches_in_classes": (
        "4 images, 2 classes (ant, bee), all in train",
        {},
        {"photos": "ant/day{1,2}/1.jpg bee/a/b/{3,4}.jpg"},
    ),
    "one_picture_in_two_classes": (
        "4 images, 2 classes (ant, bee), all in train",
        {},
        {"sharp": "{ant,bee}/{1,2}.png"},
    ),
    "drawings": ("4 images, 2 classes (a, b), all in train", {}, {"white": "{a,b}/{1,2}.png"}),
    "fruits360": (
        "4 images, 2 classes (a, b), all in train",
        {},
        {"photos": "{a,b}/{0,1}_100.jpg"},
    ),
    "dated_photos": (
        "4 images, no labels, all in train",
        {},
        {"photos": "2020-0{1,2}-0{3,4}_12.30.11.jpg"},
    ),
    "suim": (
        "2 images, no labels, 1 in train, 1 in test",
        {},
        {"photos": "{train_val,TEST}/a.jpg"},
    ),
    "holiday": ("3 images, no labels, all in train", {}, {"photos": "IMG_{1,2,3}.jpg"}),
    "dog_breeds": (
        "3 images, 2 classes (ant, bee), 2 in train, 1 in test (unlabelled)",
        {"labels.csv": "id,breed\na1,ant\nb2,bee", "sample_submission.csv": "id,ant\nc3,0.5"},
        {"photos": "train/{a1,b2}.jpg test/c3.jpg"},
    ),
    "coco": (
        "4 images, 1 class (ant), 2 in test, 2 in validation",
        {"annotations/{instances,person_keypoints}_val2017.json": coco(ANT)}
        | {"annotations/{captions_val,image_info_test}2017.json": coco({"caption": "An ant."})},
        {"photos": "{val,test}2017/{1,2}.jpg"},
    ),
    "voc_with_its_table": (
        "2 images, 1 class (ant), all in train",
        {"a{1,2}.xml": XML, "labels.csv": "filename,class\na1.jpg,ant"},
        {"photos": "a{1,2}.jpg"},
    ),
    "coco128": (
        "2 images, 1 class (ant), 1 in train, 1 in validation",
        {"labels/a.txt": YOLO, "data.yaml": "train: images\nval: images\nnames: [ant]"},
        {"photos": "images/a.jpg"},
    ),
    "lgg": (
        "2 images, masks but no class names, all in train",
        {},
        {"photos": "case{1,2}/s_{1,2}.tif", "masks": "case{1,2}/s_{1,2}_mask.tif"},
    ),
}


@pytest.mark.parametrize("name", READS)
def test_what_detection_explains_is_read_and_described(name, caplog):
    summary, files, images = READS[name]
    make(files, **images)
    with caplog.at_level(logging.INFO, "tfrecipes"):
        run()
    assert f"found {summary}" in caplog.messages


def test_the_error_says_what_each_reader_would_give_and_naming_one_only_warns():
    make(FOOD, photos=f"images/{CLASSES}")
    with pytest.raises(tfrecipes.DataError) as raised:
        run()
    gives = "6 images, 2 classes (ant, bee), all in train; 2 files unread"
    assert f"reader=image_folder, which would give {gives}" in raised.value.hint
    result = run(reader="image_folder")
    assert result.records == 6
    assert result.warnings == ("2 files ignored by image_folder: meta/test.txt, meta/train.txt",)


def test_the_error_names_a_shipped_recipe_that_reads_the_input():
    lists = FOOD | {"meta/test.txt": rows("{ant,bee}/{ant,bee}_3"), "meta/classes.txt": "ant\nbee"}
    make(lists, photos=f"images/{CLASSES}")
    with pytest.raises(tfrecipes.DataError, match=r"\+recipe=food101,"):
        run()
    run(recipe="food101")
    assert (len(records("out", "train")), len(records("out", "test"))) == (4, 2)


def test_lists_in_an_archive_or_a_bucket_stop_the_job_until_they_are_ignored(s3):
    make(FOOD, photos=f"images/{CLASSES}")
    s3.put("in", "bucket/in", recursive=True)
    for source in (shutil.make_archive("packed", "gztar", "in"), "s3://bucket/in"):
        with pytest.raises(tfrecipes.DataError, match=r"meta/test\.txt"):
            run(input=source)
        assert run(input=source, ignore="meta", overwrite=True).records == 6


def test_a_subset_is_no_reason_to_stop_if_the_splits_are_drawn():
    make({"hard.txt": "ant/ant_1.jpg"}, photos=CLASSES)
    with pytest.raises(tfrecipes.DataError, match=r"hard\.txt"):
        run()
    assert run(splits={"train": 0.5, "test": 0.5}).records == 6


def test_pairs_are_found_among_thousands_of_files():
    data = encode(photo("any"))
    make({f"left/{n}/scan_{n}.jpg": data for n in range(1500)})
    make({f"right/{n}/scan_{n}_roi.png": encode(patch(1), "PNG") for n in range(1500)})
    with pytest.raises(tfrecipes.DataError, match=r"scan_(\d+)_roi.png looks .*scan_\1.jpg"):
        run()


@pytest.mark.parametrize(("folders", "warns"), [("{0,1,2}", False), ("{0,1,10,2}", True)])
def test_numeric_folders_that_get_other_numbers_are_reported(folders, warns):
    make(photos=f"{folders}/a.jpg")
    assert ("labels 10 as 2, 2 as 3" in "".join(run().warnings)) == warns


def test_skipping_is_neither_offered_nor_enough_if_the_reading_is_wrong():
    make(**STOPS["drive"][2])
    with pytest.raises(tfrecipes.DataError, match="cannot explain"):
        run(on_error="skip")
    with pytest.raises(tfrecipes.DataError, match="it has no mask") as raised:
        run(reader="segmentation")
    assert "on_error" not in raised.value.hint


def test_images_that_cannot_be_read_are_counted_in_no_split(caplog):
    make(photos="images/{1,2,3}.jpg", masks="masks/{1,2}.png")
    with caplog.at_level(logging.INFO, "tfrecipes"):
        run(on_error="skip")
    assert re.search("found 2 images, .*all in train; 1 more cannot be read", caplog.text)


def test_a_level_of_folders_that_the_records_lose_is_reported():
    make(photos="train/Urban/images/1.png train/Rural/images/2.png")
    make(masks="train/Urban/masks/1.png train/Rural/masks/2.png")
    assert "which of the folders Rural, Urban" in "".join(run().warnings)


def test_classes_that_may_be_cameras_get_a_note(caplog):
    make(photos="cam_a/00{0,1,2,3,4,5,6,7}_45.jpg cam_b/00{0,1,2,3,4,5,6,7}_90.jpg")
    with caplog.at_level(logging.INFO, "tfrecipes"):
        assert run().warnings == ()  # most folders of equally numbered files are classes
    assert "note: cam_a, cam_b are read as classes" in caplog.text


def test_names_of_images_do_not_become_classes():
    make({"a.csv": rows("{1,2}.jpg,{1,2}.png")}, photos="{1,2}.jpg", depth="{1,2}.png")
    with pytest.raises(tfrecipes.ConfigError, match=r"reader.others=\[label\]"):
        run(reader="csv")
    assert run(reader="csv", **{"reader.others": ["label"]}).records == 2


def test_the_last_field_of_a_line_takes_further_cells_only_if_it_says_so():
    make({"a.txt": "a,ant,7"}, photos="a.jpg")

    def convert(line):
        tables = [{"path": "a.txt", "line": line}]
        return run(reader="pattern", **{"reader.image": "{id}.jpg", "reader.tables": tables})

    with pytest.raises(tfrecipes.ConfigError, match="its label would be ant,7"):
        convert("{id},{label}")
    assert convert("{id},{label:.+}").records == 1


def test_labels_that_may_be_in_the_names_are_reported():
    make(photos="{cat,dog}.{1,2}.jpg")
    assert "cat.1.jpg, dog.1.jpg hold labels" in "".join(run().warnings)


def test_a_named_reader_only_warns_of_stacked_tables():
    _, files, images = STOPS["gtsrb"]
    make(files, **images)
    assert "Meta.csv and in/Train.csv have different columns" in "".join(run(reader="csv").warnings)


def test_an_array_beside_each_image_stops_detection():
    for name in expand("in/{ant/a01,ant/a02,bee/a03}"):
        save(f"{name}.png", encode(photo(name), "PNG"))
        np.save(f"{name}_depth.npy", np.ones((40, 60), np.float32))
    with pytest.raises(tfrecipes.DataError, match=r"a01_depth\.npy.* were not read"):
        tfrecipes.run(input="in", output="out")


def test_a_reader_whose_splits_leak_is_not_offered_and_warns_if_named():
    for name in expand("in/{ant/1,bee/2}.jpg"):
        save(name, encode(photo(name), "JPEG"))
    save("in/all.txt", "ant/1.jpg 0\nbee/2.jpg 1")
    save("in/train.txt", "ant/1.jpg 0")
    save("in/test.txt", "bee/2.jpg 1")
    with pytest.raises(tfrecipes.Error) as caught:
        tfrecipes.run(input="in", output="out")
    assert "reader=csv" not in caught.value.hint
    warnings = tfrecipes.run(input="in", output="out", reader="csv").warnings
    assert "the splits leak: they share 1 image, such as bee/2.jpg" in "".join(warnings)
