"""Several folders in one job, and folders that hold more than images."""

import io
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import save
from scanning import JPEG, images, scan

import tfrecipes
from tfrecipes import DataError, Input
from tfrecipes.builtin.readers.common.input_files import files_in, members_of
from tfrecipes.builtin.readers.image_folder import ImageFolder
from tfrecipes.config import detect


@pytest.mark.parametrize(
    ("folders", "given", "expected", "note"),
    [
        ("a/cat a/dog b/cat", "a b", "train/cat train/dog train/cat", ""),
        ("a/train/cat a/val/cat b/cat", "a b", "train/cat validation/cat train/cat", ""),
        ("a/val/cat b/val/cat", "a/val b/val", "validation/cat validation/cat", ""),
        ("cat dog", "cat dog", "train/cat train/dog", ""),
        ("cat/train cat/val dog/train", "cat dog", "train/cat validation/cat train/dog", ""),
        ("cat/images dog/images", "cat dog", "train/cat train/dog", ""),
        ("train/cat val/cat", "train val", "train/cat validation/cat", ""),
        ("a/cat a/dog b/fox", "a b", "train/cat train/dog train/fox", "reader.roots=false"),
        ("cat/x cat/y dog/z", "*", "train/cat train/cat train/dog", "reader.roots=true"),
        ("a/cat a/dog fox", "a fox", "train/a train/a train/fox", "reader.roots=true"),
    ],
)
def test_several_inputs_are_roots_classes_or_splits(folders, given, expected, note):
    images(" ".join(f"{folder}/1.jpg" for folder in folders.split()))
    scanned = scan([f"in/{name}" for name in given.split()])
    assert [f"{item.split}/{item.data}" for item in scanned.items] == expected.split()
    assert note in scanned.notes if note else not scanned.notes


def test_the_user_may_say_what_the_inputs_are():
    images("cat/day/1.jpg dog/day/1.jpg")
    assert scan(["in/cat", "in/dog"], roots=False).labels == {0: "cat", 1: "dog"}
    assert scan("in/*", roots=True).labels == {0: "day"}


def test_archives_are_roots_too():
    images("cat/1.jpg dog/1.jpg", "a"), images("cat/2.jpg", "b")
    scanned = scan([shutil.make_archive("a", "zip", "a"), "b"])
    assert scanned.classes == {"a/cat/1.jpg": "cat", "a/dog/1.jpg": "dog", "b/cat/2.jpg": "cat"}


@pytest.mark.parametrize("folder", ["cat", "train/n00000001"])
def test_a_broken_link_to_a_folder_is_an_error(folder):
    images(f"{folder}/1.jpg"), Path("in/val").symlink_to("unmounted")
    assert scan().errors == ["in/val: the link is broken"]


def test_a_broken_link_to_a_table_is_an_error():
    images("1.jpg"), Path("in/labels.csv").symlink_to("unmounted")
    with pytest.raises(DataError, match=r"labels\.csv: the link is broken"):
        scan()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("via.json", '{"my a.jpg123": {"filename": "my a.jpg", "regions": []}}'),
        ("export.xml", '<boxes><image name="x/0001.jpg"/></boxes>'),
        ("ids.json", '{"0001": [1, 2]}'),
        ("notes/0001.txt", "a caption"),
        ("0001.jpg.json", "{}"),
        ("boxes.txt", "0001.jpg 1,2,3,4,0 5,6,7,8,1"),
        ("imagelabels.mat", "\0"),
    ],
)
def test_annotations_that_no_reader_knows_are_refused_by_name(name, text):
    save("in/my a.jpg", JPEG), images("0001.jpg"), save(f"in/{name}", text)
    with pytest.raises(DataError, match=f"(?s)in/{name} was not read.*reader=image_folder"):
        tfrecipes.run(input="in", output="out")
    assert len(scan(reader=ImageFolder).samples) == 2


def test_files_that_say_nothing_of_the_images_are_no_annotations():
    images("cat/1.jpg dog/2.jpg")
    save("in/LICENSE.txt", "All are CC-BY 2.0\ncat/1.jpg CC-BY by Ann - https://photos.invalid/1")
    save("in/md5.txt", "9e107d9d372bb6826bd81d3542a419d6  cat/1.jpg")
    save("in/info.json", '{"version": 1, "classes": ["cat", "dog"]}')
    save("in/sample_submission.csv", "file,label\n1.jpg,cat")
    assert tfrecipes.run(input="in", output="out").records == 2


def test_a_fault_in_detection_is_not_swallowed(monkeypatch, caplog):
    @dataclass(frozen=True)
    class Faulty(ImageFolder):
        generic = False

        @staticmethod
        def detect(source):
            raise KeyError("oops")

    images("a.jpg")
    readers = detect.entries("reader")
    faulty = readers["coco"]._replace(name="faulty", source=Faulty)
    monkeypatch.setattr(detect, "entries", lambda kind: readers | {"faulty": faulty})
    with pytest.raises(tfrecipes.DataError, match=r"reader=faulty .* KeyError"):
        scan()
    faulty = faulty._replace(package=faulty.package._replace(name="a-plugin"))
    assert scan().reader == "image_folder" and "reader=faulty" in caplog.text


def tar(members, format):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.type = (0, tarfile.DIRTYPE) if data is None else (len(data), info.type)
            archive.addfile(info, io.BytesIO(data or b""))
    return stream.getvalue()


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("folder", ["c", "c" * 120, "é"])
def test_a_tar_of_tars_is_listed_as_if_it_were_unpacked(format, folder):
    inner = tar([("2", b"old"), ("./1", b"b1" * 256), ("2", b"b2"), ("3", b"old")], format)
    outer = [("b-", b"-"), ("b.tar", inner), ("a", None), ("b/3", b"b3"), (f"{folder}/1", b"")]
    (archive,) = files_in(Input(save("x.tar", tar([*outer, ("a/1", b"a1")], format))))
    scanned = [(file.name, file.read()[:2]) for file in list(members_of(archive, ""))]
    inside = [("b/1", b"b1"), ("b/2", b"b2"), ("b/3", b"b3")]
    assert scanned == [("a/1", b"a1"), *inside, ("b-", b"-"), (f"{folder}/1", b"")]


def test_imagenet_unpacked_beside_its_archive_is_read_once():
    images("train/n00000001/n00000001_1.JPEG")
    both = [(f"n00000001_{n}.JPEG", JPEG) for n in (1, 2)]
    save("in/n00000001.tar", tar(both, tarfile.GNU_FORMAT))
    scanned = scan()
    assert (
        list(scanned.classes) == [name for name, _ in both] and "1 image skipped" in scanned.notes
    )


@pytest.mark.parametrize(
    ("folders", "given"),
    [
        ("train/art/ant train/art/bee train/photo/ant test/photo/bee", ["in/train", "in/test"]),
        ("a/art/ant a/photo/bee b/art/bee b/photo/ant", "in/*"),
        ("p1/ant p2/ant p3/ant p4/bee p5/bee", "in"),
    ],
)
def test_classes_that_share_their_subfolders_stop_detection(folders, given):
    images(" ".join(f"{folder}/x{n}.jpg" for n, folder in enumerate(folders.split())))
    with pytest.raises(DataError, match=r"hold the same folders \(ant, bee\)"):
        tfrecipes.run(input=given, output="out")
    reader = {"plugin": "pattern", "image": "**/{label}/*.jpg"}
    tfrecipes.run(input=given, output="out", reader=reader)
    assert Path("out/labels.txt").read_text().split() == ["0:ant", "1:bee"]


@pytest.mark.parametrize(
    ("folders", "given"),
    [
        ("train/ant/images train/bee/images test/ant/images", ["in/train", "in/test"]),
        ("train/ant/v1 train/ant/v2 train/bee/v3 test/ant/v4", ["in/train", "in/test"]),
        ("ant/2020 bee/2020 cat/2020 dog/2021 elk/2021", "in"),
        ("ant/images bee/images cat/images dog/imgs elk/imgs", "in"),
    ],
)
def test_wrappers_and_batches_inside_classes_are_read(folders, given):
    images(" ".join(f"{folder}/x{n}.jpg" for n, folder in enumerate(folders.split())))
    assert not tfrecipes.run(input=given, output="out").warnings
