"""Finding the image that a name refers to. No file is read, so the images need not exist."""

import pytest
from helpers import save

from tfrecipes import ConfigError, DataError, File
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.input_files import InputFile


def finder(names):
    files = (InputFile(name, File(f"/dataset/{name}", 1, 0)) for name in names.split())
    return ImageFinder("/dataset", files)


def find_all(images, names):
    """Return the path of each name's image, or None where it has an error."""
    results = finder(images).find_all([(name, None) for name in names.split()])
    return [None if isinstance(result, DataError) else result.name for result in results]


@pytest.mark.parametrize(
    ("images", "name", "split", "expected"),
    [
        ("images/a.jpg", "a.jpg", None, "images/a.jpg"),
        ("images/a.jpg", "a", None, "images/a.jpg"),
        ("images/a.jpg", ".\\Images\\A.JPEG", None, "images/a.jpg"),
        ("café.jpg", "cafe\u0301.jpg", None, "café.jpg"),
        ("scan.v2.jpg scan.jpg", "scan.v2", None, "scan.v2.jpg"),
        ("a.jpg A.jpg", "A.jpg", None, "A.jpg"),
        ("a.jpg a.png", "a.png", None, "a.png"),
        ("a.jpg thumbs/a.jpg", "a.jpg", None, "a.jpg"),
        ("north/a.jpg south/a.jpg", "south/a.jpg", None, "south/a.jpg"),
        ("north/a.jpg south/a.jpg", "C:/photos/south/a.jpg", None, "south/a.jpg"),
        ("north/a.jpg south/a.jpg", "/dataset/north/a.jpg", None, "north/a.jpg"),
        ("a.jpg", "export/a.jpg", None, "a.jpg"),
        ("train/a.jpg val/a.jpg", "a.jpg", "validation", "val/a.jpg"),
        ("train/a.jpg val/a.jpg", "train/a.jpg", "validation", "train/a.jpg"),
    ],
)
def test_a_name_finds_its_image(images, name, split, expected):
    assert finder(images).find(name, split).name == expected


@pytest.mark.parametrize(
    ("images", "name", "split", "message"),
    [
        ("a.jpg", "b.jpg", None, "no image b.jpg under /dataset"),
        ("a.png", "a.jpg", None, "no image a.jpg under /dataset, only a.png"),
        ("cats/a.jpg", "dogs/a.jpg", None, "no image dogs/a.jpg under /dataset, only cats/a.jpg"),
        ("a.jpg dogs/b.jpg", "dogs/a.jpg", None, "no image dogs/a.jpg under /dataset, only a.jpg"),
        ("train/b.jpg test/a.jpg", "a", "train", "no image a under /dataset, only test/a.jpg"),
        ("north/a.jpg south/a.jpg", "a", None, "a could be any of 2: north/a.jpg, south/a.jpg"),
    ],
)
def test_a_similar_image_is_no_substitute(images, name, split, message):
    with pytest.raises(DataError) as raised:
        finder(images).find(name, split)
    assert raised.value.message == message


def test_images_that_were_all_converted_are_found_with_a_warning():
    with collecting() as notes:
        assert find_all("a.png b.png", "a.jpg b.jpg") == ["a.png", "b.png"]
    assert notes == ["no image has its listed extension, so a.jpg is a.png"]


def test_one_image_of_another_format_is_missing():
    assert find_all("a.jpg b.png", "a.jpg b.jpg") == ["a.jpg", None]


def test_a_thumbnail_does_not_replace_a_missing_image():
    assert find_all("a.jpg thumbs/a.jpg thumbs/b.jpg", "a.jpg b.jpg") == ["a.jpg", None]


def test_names_in_two_folders_do_not_share_an_image():
    assert find_all("a.jpg", "north/a.jpg south/a.jpg") == [None, None]


def test_a_folder_is_indexed_without_its_other_files():
    save("photos/a.jpg", b"")
    save("photos/a.txt", "caption")
    assert [image.name for image in ImageFinder.in_folder("photos").images()] == ["a.jpg"]


def test_a_missing_folder_is_reported_as_the_setting():
    with pytest.raises(ConfigError, match=r"reader\.images: nowhere: no such file"):
        ImageFinder.in_folder("nowhere")


def test_the_hint_for_an_ambiguous_name_says_what_it_leaves_out():
    with pytest.raises(DataError) as raised:
        finder("positive/a.jpg negative/a.jpg").find("a.jpg", None)
    assert "reader.images=FOLDER, which leaves out all other folders" in raised.value.hint
