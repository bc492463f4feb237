"""Each dataset recipe reads a miniature of its download, and is the only one that fits it."""

import numpy as np
import pytest
from helpers import ROOT, save
from miniatures import convert, each, lines, mask_values, masks, objects, photos, placed
from scipy.io import savemat

from tfrecipes.cli.main import main
from tfrecipes.config.recipes import matching_recipes
from tfrecipes.storage.input import Input

NAMES = sorted(path.stem for path in ROOT.glob("recipes/datasets/*.yaml"))
BOX = 0.1, 0.1, 0.5, 0.5


def mat(name, **variables):
    savemat(save(f"in/{name}", b""), variables)


def with_features(*keys):
    return lambda record: (*placed(record), *(value for key in keys for value in record[key]))


def with_mask(record):
    return *placed(record), mask_values(record)


def food101():
    lines("food-101/meta/train.txt", "apple_pie/1")
    lines("food-101/meta/test.txt", "pho/2")
    lines("food-101/meta/classes.txt", "apple_pie", "pho")
    return placed, {
        "food-101/images/apple_pie/1.jpg": ("train", "apple_pie"),
        "food-101/images/pho/2.jpg": ("test", "pho"),
    }


def cub200():
    lines("CUB/images.txt", "1 001.Gull/Gull_1.jpg", "2 002.Tern/Tern_1.jpg")
    lines("CUB/train_test_split.txt", "2 1", "1 0")
    lines("CUB/bounding_boxes.txt", "1 6.0 4.0 24.0 16.0", "2 6.0 4.0 24.0 16.0")
    return lambda r: (*placed(r), *r["image/class/label"], *objects(r)), {
        "CUB/images/001.Gull/Gull_1.jpg": ("test", "001.Gull", 1, ("001.Gull", *BOX)),
        "CUB/images/002.Tern/Tern_1.jpg": ("train", "002.Tern", 2, ("002.Tern", *BOX)),
    }


def oxford_pets():
    photos("images/Bengal_99.jpg")
    masks(*(f"annotations/trimaps/{n}.png" for n in ("Bengal_1", "shiba_inu_10")), outside=2)
    lines("annotations/trainval.txt", "Bengal_1 6 1 2")
    lines("annotations/test.txt", "shiba_inu_10 32 2 21")
    return lambda r: (*with_mask(r), *r["species"]), {
        "images/Bengal_1.jpg": ("train", "Bengal", [1, 2], b"cat"),
        "images/shiba_inu_10.jpg": ("test", "shiba_inu", [1, 2], b"dog"),
    }


def celeba():
    lines("list_eval_partition.txt", "000001.jpg 0", "000002.jpg 1")
    lines("identity_CelebA.txt", "000001.jpg 2880", "000002.jpg 7")
    smiling = "000001.jpg" + " -1" * 31 + "  1" + " -1" * 8
    lines("list_attr_celeba.txt", "2", "Names", smiling, "000002.jpg" + " -1" * 39 + "  1")
    return with_features("Smiling", "Young"), {
        "img_align_celeba/000001.jpg": ("train", "2880", 1, -1),
        "img_align_celeba/000002.jpg": ("validation", "7", -1, 1),
    }


def kitti():
    rest = "1.8 0.4 1.2 1.8 1.4 8.4 0.01"
    lines("training/label_2/000.txt", *(f"{n} 0.0 0 -0.2 6 4 30 20 {rest}" for n in ("Van", "Car")))
    lines("training/label_2/001.txt")
    return lambda r: (r["split"], *objects(r), *r["image/object/class/label"]), {
        "training/image_2/000.png": ("train", ("Van", *BOX), ("Car", *BOX), 2, 1),
        "training/image_2/001.png": ("train",),
        "testing/image_2/000.png": ("test",),
    }


def mvtec_ad():
    masks("nut/ground_truth/bent/000_mask.png", inside=255)
    masks("wood/ground_truth/bent/000_mask.png", inside=0)
    return lambda r: (*with_mask(r), *r["category"]), {
        "nut/train/good/000.png": ("train", "good", None, b"nut"),
        "nut/test/good/000.png": ("test", "good", None, b"nut"),
        "nut/test/bent/000.png": ("test", "bent", [0, 1], b"nut"),
        "wood/test/bent/000.png": ("test", "bent", [0], b"wood"),
    }


def dtd():
    for name, number in (("train1", 1), ("val1", 2), ("train2", 2), ("train10", 2)):
        lines(f"dtd/labels/{name}.txt", f"woven/woven_{number}.jpg")
    return placed, {
        "dtd/images/woven/woven_1.jpg": ("train", "woven"),
        "dtd/images/woven/woven_2.jpg": ("validation", "woven"),
    }


def fgvc_aircraft():
    names = {"variant": "DC-3", "family": "DC 3", "manufacturer": "Douglas Aircraft"}
    for level, name in names.items():
        for split, id in (("train", "01"), ("val", "02"), ("trainval", "02")):
            lines(f"data/images_{level}_{split}.txt", f"{id} {name}")
    return with_features("manufacturer"), {
        "data/images/01.jpg": ("train", "DC-3", b"Douglas Aircraft"),
        "data/images/02.jpg": ("validation", "DC-3", b"Douglas Aircraft"),
    }


def flowers102():
    mat("imagelabels.mat", labels=np.array([77, 77, 5, 9], np.uint8))
    mat("setid.mat", trnid=[4], valid=[2], tstid=[1, 3])
    places = [("test", "77"), ("validation", "77"), ("test", "5"), ("train", "9")]
    return placed, {f"jpg/image_{n:05}.jpg": place for n, place in enumerate(places, 1)}


def stanford_cars():
    types = [("bbox_x1", object), ("class", object), ("fname", object)]
    mat("devkit/cars_train_annos.mat", annotations=np.array([(3, 2, "01.jpg")], types))
    mat("cars_test_annos_withlabels.mat", annotations=np.array([(3, 1, "01.jpg")], types))
    mat("devkit/cars_meta.mat", class_names=np.array(["Audi TT", "BMW M3"], object))
    return with_features("class_names"), {
        "cars_train/01.jpg": ("train", "2", b"BMW M3"),
        "cars_test/01.jpg": ("test", "1", b"Audi TT"),
    }


def stanford_dogs():
    for split, label in (("train", 1), ("test", 2)):
        names = np.array([[f"n0{label}-pug/{n}.jpg"] for n in (1, 2)], object)
        mat(f"{split}_list.mat", file_list=names, labels=[[float(label)]] * 2)
    places = {1: ("train", "1"), 2: ("test", "2")}
    return placed, {f"Images/n0{c}-pug/{n}.jpg": places[c] for c in (1, 2) for n in (1, 2)}


def stanford_online_products():
    header = "image_id class_id super_class_id path"
    lines("Ebay_train.txt", header, "1 1 1 bicycle_final/11_0.JPG")
    lines("Ebay_test.txt", header, "1 11319 2 coffee_maker_final/12_0.JPG")
    return with_features("category"), {
        "bicycle_final/11_0.JPG": ("train", "1", b"bicycle"),
        "coffee_maker_final/12_0.JPG": ("test", "11319", b"coffee_maker"),
    }


def tiny_imagenet():
    lines("val/val_annotations.txt", "val_0.JPEG\tn02\t0\t32\t44\t62")
    return placed, {
        "train/n01/images/n01_0.JPEG": ("train", "n01"),
        "val/images/val_0.JPEG": ("validation", "n02"),
        "test/images/test_0.JPEG": ("test", ""),
    }


def gtsrb():
    lines("GT-final_test.csv", "Filename;Width;Height;ClassId", "00000.ppm;60;40;16")
    return placed, {
        "GTSRB/Training/00000/00000_00000.ppm": ("train", "0"),
        "GTSRB/Training/00010/00000_00000.ppm": ("train", "10"),
        "GTSRB/Final_Test/Images/00000.ppm": ("test", "16"),
    }


def cityscapes():
    masks("gtFine/val/ulm/ulm_0_19_gtFine_labelIds.png", inside=26, outside=7)
    masks("gtFine/val/ulm/ulm_0_19_gtFine_instanceIds.png")
    name = "leftImg8bit/val/ulm/ulm_0_19_leftImg8bit.png"
    return with_mask, {name: ("validation", "", [7, 26])}


@pytest.mark.parametrize("name", NAMES)
def test_the_recipe_reads_its_dataset(name):
    view, expected = globals()[name]()
    photos(*expected)
    assert matching_recipes(Input("in")) == [name]
    assert each(convert(name)[0], view) == expected


@pytest.mark.parametrize("name", ["celeba", "cub200", "oxford_pets"])
def test_a_resize_does_not_take_ids_and_attributes_for_coordinates(name):
    photos(*globals()[name]()[1])
    assert "geometry" not in convert(name, resize={"size": 20})[1]


def test_one_category_of_mvtec_is_read_by_itself():
    photos(*mvtec_ad()[1])
    found = each(convert("mvtec_ad", "in/nut")[0], with_mask)
    assert found["test/bent/000.png"] == ("test", "bent", [0, 1])


def test_no_recipe_fits_plain_class_folders():
    photos("train/ant/1.png", "test/ant/1.png", "images/ant/1.jpg")
    assert matching_recipes(Input("in")) == []


def test_list_keeps_them_apart_from_the_general_recipes(capsys):
    main(["list", "recipes"])
    assert "food101" not in capsys.readouterr().out
    main(["list", "datasets"])
    assert "food101" in capsys.readouterr().out
