"""The cache of JPEG heads never lends one image the properties of another."""

import pytest
from helpers import encode, exif, picture

from tfrecipes import DataError
from tfrecipes.imaging import jpeg

PHOTO = encode(picture(40, 60))


def with_segment(data, marker, content):
    return data[:2] + bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content + data[2:]


def test_the_scan_of_a_thumbnail_is_not_taken_for_the_images():
    thumbnail = encode(picture(8, 8))
    for height in (40, 50):  # equal up to the end of the thumbnail
        data = with_segment(encode(picture(height, 60)), 0xE0, b"JFXX\0\x10" + thumbnail)
        assert jpeg.read_header(data)[1:3] == (height, 60)


def test_images_of_one_size_keep_their_own_orientations():
    turned = encode(picture(40, 60), exif=exif(6))
    assert [jpeg.read_header(data).orientation for data in (PHOTO, turned, PHOTO)] == [1, 6, 1]


def test_a_head_that_is_too_long_to_cache_is_read():
    assert jpeg.read_header(with_segment(PHOTO, 0xFE, b"x" * 60_000)) == jpeg.read_header(PHOTO)


def test_a_known_head_that_is_cut_short_is_refused():
    jpeg.read_header(PHOTO)
    scan = PHOTO.index(b"\xff\xda")
    for end in range(scan, scan + 14):
        with pytest.raises(DataError, match="ends before its image data"):
            jpeg.read_header(PHOTO[:end])
