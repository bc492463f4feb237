"""A codec plugin brings an image format of its own."""

import struct
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from helpers import by_name, decode, encode, picture, rejects, save

import tfrecipes
from tfrecipes import DataError, Header

GREY = picture(channels=1)
SCAN = bytes(128) + b"DICM" + struct.pack("<HH", *GREY.shape) + GREY.tobytes()


def add_codec():
    @dataclass(frozen=True)
    class Scans:
        decodes: ClassVar = ()
        encodes: ClassVar = ()
        signatures: ClassVar = {"scan": rb".{128}DICM"}
        suffixes: ClassVar = (".dcm",)
        encode: ClassVar = None

        def read_header(self, data):
            return Header("scan", *struct.unpack_from("<HH", data, 132), 1)

        def decode(self, data, header, reduce):
            return np.frombuffer(data[136:], np.uint8).reshape(header.height, header.width, 1)

    tfrecipes.registry.add_codec("scans", Scans)


def test_its_files_are_found_by_extension_or_content_and_decoded_in_workers():
    add_codec()
    save("in/ill/a.dcm", SCAN)
    save("in/ill/cut.dcm", SCAN[:133])
    save("in/well/IM0001", SCAN)
    tfrecipes.run(input="in", output="out", codec="scans", on_error="skip")
    found = by_name("out")
    assert sorted(found) == ["ill/a.dcm", "well/IM0001"]
    assert all(np.array_equal(decode(r["image/encoded"][0])[..., 0], GREY) for r in found.values())
    assert ["cannot read this SCAN" in str(reject) for reject in rejects("out")] == [True]


@pytest.mark.parametrize("reader", ["auto", "image_folder"])
def test_without_the_codec_the_files_are_called_what_they_are(reader):
    save("in/ill/a.dcm", SCAN)
    save("in/well/b.dcm", SCAN)
    with pytest.raises(DataError, match=r"a\.dcm: a DICOM image"):
        tfrecipes.run(input="in", output="out", reader=reader)


def test_a_table_can_name_them_beside_ordinary_images():
    add_codec()
    save("in/a.dcm", SCAN)
    save("in/b.png", encode(GREY, "PNG"))
    save("in/labels.csv", "file,label\na,ill\nb,well\n")
    tfrecipes.run(
        input="in/labels.csv",
        output="out",
        codec="scans",
        reader={"plugin": "csv", "image": "file"},
    )
    images = [decode(record["image/encoded"][0])[..., 0] for record in by_name("out").values()]
    assert np.array_equal(images, [GREY, GREY])
