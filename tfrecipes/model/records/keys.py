"""Guesses the role of a feature from the words in its key.

A key only says where to look: inference then tests the values. The exceptions are the standard
keys, which the Object Detection API, Inception's script and TFDS define.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from tfrecipes.base.file_names import MASK_KEY_WORDS, POSSIBLE_MASK_KEY_WORDS, word_set
from tfrecipes.model.boxes import CORNERS

Keys = tuple[str, ...]

CAPTION = "caption"  # UTF-8 text that describes the image, one or several
LABEL_KEYS = "image/class/label", "image/class/text"


# Words in these two sets do not distinguish a record's images from each other.
_GENERIC = word_set("image images img num n key json")
_ENCODING_WORDS = word_set("encoded raw bytes data string buffer jpeg jpg png")
_IMAGE = word_set("image images img imgs pixels frame frames rgb photo picture encoded raw")
_TARGET = word_set("target targets y truth groundtruth output outputs")
_BOX = word_set("bbox bboxes box boxes bndbox")
_COORDINATES = _BOX | word_set(
    "keypoint keypoints landmark landmarks points xmin x1 coords polygon"
)
_PER_OBJECT = word_set("label labels class classes category area crowd iscrowd difficult truncated")
_COLUMN = _PER_OBJECT | word_set("categories areas score scores occluded pose poses")
_IMAGE_LEVEL = word_set(
    "neg negative exhaustive"
)  # as in LVIS's lists of categories for the whole image
_NOT_PIXELS = word_set("name filename path id url text caption label shape size")
_METADATA_WORDS = {
    "height": word_set("height rows h"),
    "width": word_set("width cols columns w"),
    "channels": word_set("channels channel depth bands"),
    "format": word_set("format"),
    "colorspace": word_set("colorspace"),
    "shape": word_set("shape"),
    "pixels": word_set("pixels"),
    "hash": word_set("sha256 sha1 md5 hash"),
}
_DESCRIPTIVE = _NOT_PIXELS.union(
    *(words for role, words in _METADATA_WORDS.items() if role != "pixels")
)
# The words of the usual keys for each role, in order of preference.
_SCALAR_KEYS = {
    "label": "class label, label, class id, label id, class, cls, target, category, y",
    "text": "class text, label text, class name, label name, label, class",
    "filename": "filename, file name, name, path",
}


# Standard keys whose values do not depend on the geometry. The first follow an object prefix.
_OBJECT_INVARIANTS = word_set(
    "class/label class/text bbox/label label text id is_crowd difficult truncated occluded view "
    "group_of depiction weight is_difficult is_truncated pose "
    "keypoint/num keypoint/visibility keypoint/text "
    "densepose/num densepose/part_index densepose/u densepose/v"
)
_INVARIANTS = word_set(
    "image/source_id image/id image/class/label image/class/text image/class/synset "
    "image/class/confidence image/neg_category_ids image/not_exhaustive_category_ids "
    "source_id synset coarse_label tile/source tile/top tile/left"
)
_OBJECT_PREFIX = re.compile("image/object/|objects/")


def _split_words(key: str) -> list[str]:
    text = re.sub("(?<=[a-z])(?=[A-Z])", " ", key).lower()
    text = re.sub(r"(?<![a-z])([xy])[_/ ]?(min|max)", r"\1\2", text)
    return re.findall(r"sha\d+|md5|\b[xy][12]\b|[^\W\d_]+|\d+", text)


@lru_cache(4096)
def words(key: str) -> frozenset[str]:
    """Return a key's words in lower case: `box` and `xmin`, for `Box/x_min`."""
    return frozenset(_split_words(key))


@lru_cache(4096)
def subject_words(key: str) -> frozenset[str]:
    """Return the words that tell one image from another: `left`, for `image/left/encoded`."""
    return words(key) - _GENERIC - _ENCODING_WORDS


def closest_key(key: str, candidates: Iterable[str]) -> str:
    """Return the candidate that shares most subject words with `key`. The first wins a tie."""
    return max(candidates, key=lambda other: len(subject_words(key) & subject_words(other)))


def _head_noun(key: str) -> str:
    """Return a key's last word, ignoring numbers and words such as `encoded`."""
    nouns = [
        word for word in _split_words(key) if not word.isdigit() and word not in _ENCODING_WORDS
    ]
    return nouns[-1] if nouns else "image"


def means_image(key: str) -> bool:
    """Return whether a key ends in a word for an image: `left_image`, but not `image_embedding`."""
    return _head_noun(key) in _IMAGE


def means_mask(key: str) -> bool:
    """Return whether a key ends in a word for a mask: `road_mask`, but not `mask_area`."""
    return _head_noun(key) in {*MASK_KEY_WORDS, *POSSIBLE_MASK_KEY_WORDS, "map"}


@lru_cache(4096)
def is_standard_image(key: str) -> bool:
    """Return whether a key is like `image/encoded`, whose value must be an image."""
    return key.endswith("encoded") and "image" in words(key)


def is_standard_column(key: str) -> bool:
    """Return whether a standard schema defines the key as having values for each box."""
    prefix = _OBJECT_PREFIX.match(key)
    name = key[prefix.end() :] if prefix else ""
    return name in _OBJECT_INVARIANTS or name in ("area", "mask", "keypoint/x")


def is_standard_invariant(key: str) -> bool:
    """Return whether a standard schema defines the key, and no geometry changes its values."""
    prefix = _OBJECT_PREFIX.match(key)
    return key[prefix.end() :] in _OBJECT_INVARIANTS if prefix else key in _INVARIANTS


@lru_cache(4096)
def suggests_pixels(key: str) -> bool:
    """Return whether a key's last part mentions an image, unlike that of `image/class/synset`."""
    last = words(key.rpartition("/")[2])
    return (
        bool(last & (_IMAGE | _ENCODING_WORDS if "/" in key else _IMAGE))
        and not last & _DESCRIPTIVE
    )


def suggests_mask(key: str) -> bool:
    """Return whether a key mentions a mask or a depth map."""
    return bool(words(key) & MASK_KEY_WORDS)


def suggests_mask_data(key: str) -> bool:
    """Return whether a key may be that of a mask's own values, unlike `mask_id`."""
    return (suggests_mask(key) or "rle" in words(key)) and not words(key) & _DESCRIPTIVE


def suggests_labels(key: str) -> bool:
    """Return whether a key mentions labels, which may be a mask or an image to predict."""
    return bool(words(key) & POSSIBLE_MASK_KEY_WORDS)


def suggests_target(key: str) -> bool:
    """Return whether a key mentions a model's target, which is as often an image as a mask."""
    return bool(words(key) & _TARGET)


def suggests_coordinates(key: str) -> bool:
    """Return whether a key mentions boxes or points. Of four corners, only xmin does."""
    others = _PER_OBJECT | {*CORNERS[1:], *word_set("y num count visibility score scores id")}
    return bool(words(key) & _COORDINATES and not words(key) & others)


def suggests_geometry(key: str) -> bool:
    """Return whether a key mentions a side of an image, or any coordinate."""
    sides = _METADATA_WORDS["height"] | _METADATA_WORDS["width"]
    return not words(key).isdisjoint({*sides, *_COORDINATES, *CORNERS, "x", "y"})


def suggests_measure(key: str) -> bool:
    """Return whether a key mentions a coordinate, a side, a size, an area or a mask's values."""
    is_amount = not words(key).isdisjoint({"area", "areas", "size", "shape", "pixel", "px"})
    return is_amount or suggests_geometry(key) or bool(axis_of(key)) or suggests_mask_data(key)


def means_id(key: str) -> bool:
    """Return whether a key ends in a word for an identifier or a class, as `image_id` does."""
    return _head_noun(key) in ("id", "ids", "label", "class")


def suggests_boxes(key: str) -> bool:
    """Return whether a key ends in a word for boxes: `face_bbox`, but not `bbox_score`."""
    return _head_noun(key) in _BOX


def suggests_side(key: str) -> bool:
    """Return whether a key ends in `height` or `width`."""
    return _head_noun(key) in ("height", "width")


def axis_of(key: str) -> str:
    """Return `x` or `y` for a key that ends in one coordinate, such as `quad/x3`, or else ""."""
    match = re.fullmatch(r"([xy])(\d|mins?|maxs?)?", _head_noun(key))
    return match[1] if match else ""


@lru_cache(4096)
def suggests_distances(key: str) -> bool:
    """Return whether a key mentions a map whose values are distances in pixels."""
    return not words(key).isdisjoint({"flow", "disparity"})


def suggests_column(key: str) -> bool:
    """Return whether a key mentions something that each box usually has, such as a label."""
    return bool(words(key) & _COLUMN) and not words(key) & _IMAGE_LEVEL


@lru_cache(4096)
def is_per_object(key: str) -> bool:
    """Return whether a key is about objects, so that its feature is a list even with one value."""
    return not words(key).isdisjoint({"object", "objects", "bbox", *CORNERS})


def metadata_keys_for(image: str, keys: Keys, *, shared: bool = True) -> dict[str, str]:
    """Return `{role: key}` for the height, format and other metadata of the feature `image`.

    `left/height` belongs to `left/image`. With `shared`, so does a bare `height`, failing that.
    """
    best: dict[str, tuple[int, str]] = {}
    for key, role in _possible_metadata(keys):
        subject = subject_words(key) - _METADATA_WORDS[role]
        matches = subject <= subject_words(image) if shared else subject == subject_words(image)
        if matches and key != image:
            score = 4 * len(subject) + len(words(key) & words(image))
            score += 2 if role in words(key) else 0
            if role not in best or score > best[role][0]:
                best[role] = score, key
    return {role: key for role, (_, key) in best.items()}


@lru_cache(256)
def _possible_metadata(keys: Keys) -> list[tuple[str, str]]:
    """Return a (key, role) pair for each metadata role, such as height, that a key mentions."""
    return [
        (key, role)
        for key in sorted(keys)
        for role, role_words in _METADATA_WORDS.items()
        if words(key) & role_words
    ]


@lru_cache(1024)
def keys_for_role(keys: Keys, role: str) -> list[str]:
    """Return the keys that may hold the `label`, its `text` or the `filename`, best first."""
    usual = map(word_set, _SCALAR_KEYS[role].split(","))
    return [key for name in usual for key in sorted(keys) if words(key) - _GENERIC == name]


@lru_cache(256)
def corner_keys(keys: Keys) -> list[Keys]:
    """Return the (xmin, ymin, xmax, ymax) keys of each set of boxes, the main set first."""
    sets: dict[frozenset[str], dict[str, str]] = {}
    for key in sorted(keys, key=lambda key: ("object" not in words(key), len(key), key)):
        for corner in CORNERS:
            for word in words(key) & {corner, corner + "s"}:
                sets.setdefault(words(key) - {word}, {})[corner] = key
    complete = (by_corner for by_corner in sets.values() if len(by_corner) == 4)
    return [tuple(by_corner[corner] for corner in CORNERS) for by_corner in complete]


@lru_cache(256)
def keypoint_keys(keys: Keys) -> list[Keys]:
    """Return pairs of keys such as the Object Detection API's `keypoint/x` and `keypoint/y`."""
    x_keys = (key for key in keys if key.endswith("/x") and suggests_coordinates(key))
    return [(x_key, y_key) for x_key in x_keys if (y_key := x_key[:-1] + "y") in keys]


@lru_cache(256)
def object_prefix(box_key: str) -> str:
    """Return the prefix of a box's columns: `image/object/`, for `image/object/bbox/xmin`."""
    parts = box_key.split("/")[:-1]
    if len(parts) > 1 and words(parts[-1]) & _BOX and subject_words("/".join(parts[:-1])):
        parts.pop()
    prefix = "/".join(parts)
    return prefix + "/" if subject_words(prefix) else ""
