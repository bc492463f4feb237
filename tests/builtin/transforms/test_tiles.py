"""Where tiles lie, and what becomes of an image's annotations in each."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import (
    boxes,
    by_name,
    decode,
    encode,
    exif,
    manifest,
    opened,
    picture,
    records,
    rejects,
    save,
    write_records,
)
from PIL import Image as Pillow

import tfrecipes
from tfrecipes import ConfigError, DataError, Image, Objects, Sample
from tfrecipes.builtin.transforms.tiles import Tile
from tfrecipes.model.images import image as images

# In a picture 40 high and 60 wide, tiles of 20 halve the first, and cut 5% off the second.
HALVED = {"category_id": 1, "bbox": [10, 0, 20, 10]}
GRAZED = {"category_id": 2, "bbox": [39, 25, 20, 10]}
CORNERS = [(top, left) for top in (0, 20) for left in (0, 20, 40)]


def write_coco(*annotated):
    categories = [{"id": 1, "name": "car", "keypoints": ["nose", "tail"]}, {"id": 2, "name": "bus"}]
    content = {"images": [], "annotations": [], "categories": categories}
    for n, objects in enumerate(annotated):
        save(f"in/train/{n}.png", encode(picture(40, 60, n), "PNG"))
        content["images"].append({"id": n + 7, "file_name": f"{n}.png", "width": 60, "height": 40})
        for fields in objects:
            ids = {"id": len(content["annotations"]) + 1, "image_id": n + 7}
            content["annotations"].append(ids | fields)
    save("in/annotations/instances_train.json", json.dumps(content))


def run_tile(settings=(), **more):
    tile = {"size": 20, **dict(settings)}
    return tfrecipes.run(**{"input": "in", "output": "out", "tile": tile} | more)


def tiles_of(sample, **settings):
    return Tile(**settings)(sample, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("size", "tops", "lefts"),
    [
        ((40, 60), [0, 8], [0, 24, 28]),
        ((56, 32), [0, 24], [0]),
        ((20, 24), [0], [0]),
        ((20, 40), [0], [0, 8]),
    ],
)
def test_the_last_tile_moves_back_to_the_edge(size, tops, lefts):
    pixels = picture(*size)
    save("in/a/b.png", encode(pixels, "PNG"))
    run_tile({"size": 32, "overlap": 8}, recipe="image_folder")
    tiles = by_name("out")
    assert tiles.keys() == {f"a/b_{top}_{left}.png" for top in tops for left in lefts}
    for name, record in tiles.items():
        (top,), (left,) = record["tile/top"], record["tile/left"]
        right = pixels[top : top + 32, left : left + 32]
        assert (name, record["tile/source"]) == (f"a/b_{top}_{left}.png", [b"a/b.png"])
        assert (*record["image/height"], *record["image/width"]) == right.shape[:2]
        np.testing.assert_array_equal(decode(record["image/encoded"][0]), right)


def test_an_image_that_fits_one_tile_keeps_its_bytes():
    data = save("in/a/b.jpg", encode(picture(20, 20))).read_bytes()
    run_tile(recipe="image_folder")
    assert by_name("out")["a/b_0_0.jpg"]["image/encoded"] == [data]


def test_a_photo_is_turned_upright_first():
    pixels = picture(20, 40)
    save("in/a/b.png", encode(pixels, "PNG", exif=exif(6)))
    run_tile(recipe="image_folder")
    lower = decode(by_name("out")["a/b_20_0.png"]["image/encoded"][0])
    np.testing.assert_array_equal(lower, np.rot90(pixels, -1)[20:])


@pytest.mark.parametrize(("format", "bands"), [("raw", 5), ("png", 3)])
def test_a_satellite_tiff_keeps_its_values(format, bands):
    pixels = np.random.default_rng(0).integers(0, 2**16, (40, 60, 5), np.uint16)
    Path("in/a").mkdir(parents=True)
    tifffile.imwrite("in/a/b.tif", pixels, photometric="rgb", extrasamples=[0, 0])
    run_tile(recipe="image_folder", format=format, shuffle=False)
    np.testing.assert_array_equal(tfrecipes.Dataset("out")[5]["image"], pixels[20:, 40:, :bands])


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK"])
def test_a_large_tiff_is_copied_in_bands_to_the_same_pixels(mode, monkeypatch):
    converted = Pillow.fromarray(picture()).convert(mode)
    image = Image.from_bytes(encode(converted, "TIFF", exif=exif(6)))
    whole = image.pixels()
    monkeypatch.setattr("tfrecipes.imaging.pillow._BAND_PIXELS", 3000)
    np.testing.assert_array_equal(image.pixels(), whole)


def test_raw_pixels_in_records_are_cut():
    pixels = picture(40, 60)
    sizes = {"height": 40, "width": 60, "depth": 3}
    write_records("in/train-0", [{"image_raw": pixels.tobytes(), **sizes}])
    run_tile(format="raw")
    last = records("out")[-1]
    assert (last["height"], last["width"]) == ([20], [20])
    assert last["image_raw"] == [pixels[20:, 40:].tobytes()]


def test_a_foreign_tar_is_tiled_into_a_tar():
    pixels = picture(40, 60)
    Path("in").mkdir()
    with tarfile.open("in/train-000.tar", "w") as tar:
        tar.add(save("a.png", encode(pixels, "PNG")))
        tar.add(save("a.cls", "3"))
    assert run_tile(container="webdataset").records == 6
    last = tfrecipes.Dataset("out")[5]
    assert last["label"] == 3
    np.testing.assert_array_equal(last["image"], pixels[20:, 40:])


HALVES = {(0, 0): (1, [0.5, 0, 1, 0.5], 100), (0, 20): (1, [0, 0, 0.5, 0.5], 100)}
MOST = {(20, 40): (2, [0, 0.25, 0.95, 0.75], 190)}
SLIVER = {(20, 20): (2, [0.95, 0.25, 1, 0.75], 10)}


@pytest.mark.parametrize(
    ("settings", "right"),
    [
        ({}, HALVES | MOST),
        ({"min_visible": 0.5}, HALVES | MOST),
        ({"min_visible": 0.6}, MOST),
        ({"min_visible": 0.01}, HALVES | MOST | SLIVER),
    ],
)
def test_a_box_is_clipped_or_left_out(settings, right):
    write_coco([HALVED, GRAZED])
    result = run_tile(settings)
    tiles = by_name("out")
    assert len(tiles) == 6
    for top, left in CORNERS:
        record = tiles[f"0_{top}_{left}.png"]
        assert record["image/source_id"] == [f"7_{top}_{left}".encode()]
        if (top, left) not in right:
            assert not len(boxes(record))
            continue
        label, box, area = right[top, left]
        assert record["image/object/class/label"] == [label]
        assert record["image/object/area"] == pytest.approx([area])
        np.testing.assert_allclose(boxes(record), [box], atol=1e-6)
    assert len(result.warnings) == (right == MOST)
    assert all("left out of every tile" in warning for warning in result.warnings)


def test_a_box_that_ends_on_a_border_leaves_no_sliver():
    box = np.array([[1000, 0, 2000, 1]], np.float32) / np.float32([3000, 1, 3000, 1])
    sample = Sample(Image.from_array(np.zeros((1, 3000), np.uint8)), objects=Objects(box))
    for share in (0, 1):
        assert [len(t.objects) for t in tiles_of(sample, size=1000, min_visible=share)] == [0, 1, 0]


def test_keypoints_outside_a_tile_become_unlabelled():
    write_coco([HALVED | {"keypoints": [12, 4, 2, 28, 8, 1]}])
    run_tile()
    one, other = (by_name("out")[f"0_0_{left}.png"] for left in (0, 20))
    assert one["image/object/keypoint/visibility"] == [2, 0]
    assert other["image/object/keypoint/visibility"] == [0, 1]
    assert one["image/object/keypoint/x"] == pytest.approx([0.6, 0])
    assert other["image/object/keypoint/x"] == pytest.approx([0, 0.4])
    assert other["image/object/keypoint/y"] == pytest.approx([0, 0.4])


def test_tiles_without_objects_can_be_dropped():
    write_coco([HALVED, GRAZED], [])
    result = run_tile({"keep_empty": 0})
    assert by_name("out").keys() == {"0_0_0.png", "0_0_20.png", "0_20_40.png"}
    assert (result.records, result.rejected) == (3, 1)
    assert [reject["key"] for reject in rejects("out")] == ["train/1.png"]


def test_keep_empty_is_the_share_of_empty_tiles():
    sample = Sample(Image.from_array(picture(40, 50)), objects=Objects(np.zeros((0, 4))))
    assert 100 < len(tiles_of(sample, size=2, keep_empty=0.25)) < 150


@pytest.mark.parametrize(("keep_empty", "corners"), [(1, CORNERS), (0, CORNERS[3:])])
def test_a_class_mask_is_cut_and_its_background_counts_as_empty(keep_empty, corners):
    mask = (np.arange(40)[:, None] // 7 * 10 + np.arange(60) // 9).astype(np.uint8)
    if not keep_empty:
        mask[:20] = 0
    save("in/images/a.png", encode(picture(40, 60), "PNG"))
    save("in/masks/a.png", encode(mask, "PNG"))
    run_tile({"keep_empty": keep_empty})
    assert [(*r["tile/top"], *r["tile/left"]) for r in records("out")] == corners
    for (top, left), record in zip(corners, records("out"), strict=True):
        tile = decode(record["image/segmentation/class/encoded"][0])[..., 0]
        np.testing.assert_array_equal(tile, mask[top : top + 20, left : left + 20])


def test_a_mask_in_a_record_keeps_its_palette():
    mask = Pillow.fromarray((np.arange(2400).reshape(40, 60) % 3).astype(np.uint8))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    key, image = "image/segmentation/class/encoded", encode(picture(40, 60))
    write_records("in/train-0", [{"image/encoded": image, key: encode(mask, "PNG")}])
    run_tile()
    last = records("out")[-1]
    assert last["tile/source"] == [b"train-0#0"]
    right = np.asarray(mask.convert("RGB"))[20:, 40:]
    np.testing.assert_array_equal(opened(last[key][0]).convert("RGB"), right)


@pytest.mark.parametrize("aligned", [None, False])
def test_only_an_aligned_image_is_cut(aligned):
    small = picture(20, 30, seed=1)
    save("in/large/a.png", encode(picture(40, 60), "PNG"))
    save("in/small/a.png", encode(small, "PNG"))
    save("in/t.csv", "image,small\nlarge/a.png,small/a.png\n")
    result = run_tile(input="in/t.csv", reader={"others": ["small"]}, schema={"aligned": aligned})
    last = decode(by_name("out")["large/a_20_40.png"]["small"][0])
    np.testing.assert_array_equal(last, small if aligned is False else small[10:, 20:])
    assert any("schema.aligned=true" in w for w in result.warnings) == (aligned is False)


def test_each_image_and_mask_is_decoded_once(monkeypatch):
    write_coco([HALVED, GRAZED])
    tfrecipes.run(input="in", output="whole", reader={"masks": True})
    formats, real = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *a, **k: formats.append(a[1]) or real(*a, **k))
    run_tile(input="whole", resize={"size": 8})
    assert len(records("out")) == 6
    assert [header.channels for header in formats] == [3, 1, 1]


def test_tiles_pass_through_later_jobs_and_tools():
    write_coco([HALVED, GRAZED])
    run_tile(reader={"masks": True})
    layout = manifest("out")["layout"]
    assert {layout[f"tile/{key}"] for key in ("source", "top", "left")} == {"kept"}
    assert tfrecipes.verify("out").ok
    assert not tfrecipes.run(input="out", output="small", resize={"size": 10}).warnings
    assert by_name("small")["0_20_40.png"]["tile/left"] == [40]


@pytest.mark.parametrize("seed", range(24))
def test_random_tiles_reassemble_and_boxes_match_their_pixels(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(4, 70, 2).tolist()
    size = tuple(rng.integers(6, 40, 2).tolist())
    overlap, min_visible = int(rng.integers(min(size) // 2)), rng.choice([0, 0.1, 0.5, 1])
    pixels = rng.integers(0, 256, (height, width, rng.choice([1, 3, 4])), np.uint8)
    classes = rng.integers(0, 5, (height, width, 1), np.uint8)
    has_masks, shapes = bool(seed % 2), []
    for _ in range(rng.integers(6)):
        (top, bottom), (left, right) = (np.sort(rng.integers(0, n, 2)) for n in (height, width))
        shape = np.zeros((height, width), np.uint8)
        patch = shape[top : bottom + 1, left : right + 1]
        patch[:] = np.tri(*patch.shape) if has_masks else 1
        shapes.append(shape)

    def box_of(shape):
        rows, columns = np.nonzero(shape)
        corners = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        return np.divide(corners, np.tile(shape.shape[::-1], 2))

    objects = Objects(
        np.reshape([box_of(shape) for shape in shapes], (-1, 4)),
        {"label": list(range(len(shapes)))},
        areas=np.array([shape.sum() for shape in shapes], float),
        masks=[Image.from_array(shape, mask=True) for shape in shapes] if has_masks else None,
    )
    masks = {"mask": Image.from_array(classes, mask=True)}
    sample = Sample(Image.from_array(pixels), "a.png", objects=objects, masks=masks)
    tile = {"size": list(size), "overlap": overlap, "min_visible": float(min_visible)}
    tfrecipes.write([sample], "out", tile=tile)

    canvas = np.full((height, width, pixels.shape[2] + 1), -1)
    for record in records("out"):
        (top,), (left,) = record["tile/top"], record["tile/left"]
        window = np.s_[top : top + size[0], left : left + size[1]]
        parts = record["image/encoded"] + record["image/segmentation/class/encoded"]
        stacked = np.dstack(list(map(decode, parts)))
        assert stacked.shape[:2] == (min(height, size[0]), min(width, size[1]))
        np.testing.assert_array_equal(stacked, np.dstack([pixels, classes])[window])
        canvas[window] = stacked
        least = [max(1, min_visible * shape.sum() - 1e-6) for shape in shapes]
        shown = [n for n, shape in enumerate(shapes) if shape[window].sum() >= least[n]]
        assert (record["image/object/class/label"] or []) == shown
        for row, number in enumerate(shown):
            visible = shapes[number][window]
            np.testing.assert_allclose(boxes(record)[row], box_of(visible), atol=1e-6)
            assert record["image/object/area"][row] == pytest.approx(visible.sum())
            if has_masks:
                mask = decode(record["image/object/mask"][row])[..., 0]
                np.testing.assert_array_equal(mask, visible)
    np.testing.assert_array_equal(canvas, np.dstack([pixels, classes]))


@pytest.mark.parametrize(
    "settings",
    [{"size": 0}, {"overlap": 20}, {"overlap": -1}, {"min_visible": 10}, {"keep_empty": -1}],
)
def test_wrong_settings_are_refused(settings):
    write_coco([])
    with pytest.raises(ConfigError, match=next(iter(settings))):
        run_tile(settings)
    assert not Path("out").exists()


def test_too_many_tiles_are_refused_at_once():
    with pytest.raises(DataError, match="1,000,000 tiles"):
        tiles_of(Sample(Image.from_array(np.zeros((1000, 1000), np.uint8))), size=1)
