"""What the names of features suggest. Payloads decide; names only connect them."""

import re
from functools import lru_cache

from tfrecipes.base.file_names import MASK_KEY_WORDS, POSSIBLE_MASK_KEY_WORDS
from tfrecipes.model.boxes import CORNERS

Keys = tuple[str, ...]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_GENERIC = _set("image images img num n key")
_PAYLOAD = _set("encoded raw bytes data string buffer jpeg jpg png")
_PICTURE = _set("image images img imgs pixels frame frames rgb photo picture encoded raw")
_TARGET = _set("target targets y truth groundtruth output outputs")
_BOX = _set("bbox bboxes box boxes bndbox")
_COORDINATES = _BOX | _set("keypoint keypoints landmark landmarks points xmin x1 coords polygon")
_PER_OBJECT = _set("label labels class classes category area crowd iscrowd difficult truncated")
_COLUMN = _PER_OBJECT | _set("categories areas score scores occluded pose poses")
_ABSENT = _set("neg negative exhaustive")  # as in LVIS's lists of categories for the whole image
_NOT_PIXELS = _set("name filename path id url text caption label shape size")
_ROLES = {
    "height": _set("height rows h"),
    "width": _set("width cols columns w"),
    "channels": _set("channels channel depth bands"),
    "format": _set("format"),
    "colorspace": _set("colorspace"),
    "shape": _set("shape"),
    "pixels": _set("pixels"),
    "hash": _set("sha256 sha1 md5 hash"),
}
_DESCRIPTIVE = _NOT_PIXELS.union(*(words for role, words in _ROLES.items() if role != "pixels"))
# In order of preference.
_NAMES = {
    "label": (
        "class label",
        "label",
        "class id",
        "label id",
        "class",
        "cls",
        "target",
        "category",
        "y",
    ),
    "text": ("class text", "label text", "class name", "label name", "label", "class"),
    "filename": ("filename", "file name", "name", "path"),
}


# What the Object Detection API, Inception's script and TFDS define, and no geometry changes.
_OBJECT_CONSTANTS = _set(
    "class/label class/text bbox/label label text id is_crowd difficult truncated occluded view "
    "group_of depiction weight is_difficult is_truncated pose "
    "keypoint/num keypoint/visibility keypoint/text "
    "densepose/num densepose/part_index densepose/u densepose/v"
)
_CONSTANTS = _set(
    "image/source_id image/id image/class/label image/class/text image/class/synset "
    "image/class/confidence image/neg_category_ids image/not_exhaustive_category_ids "
    "source_id synset coarse_label"
)
_OBJECT_PREFIX = re.compile("image/object/|objects/")


def _in_order(key: str) -> list[str]:
    text = re.sub("(?<=[a-z])(?=[A-Z])", " ", key).lower()
    text = re.sub(r"(?<![a-z])([xy])[_/ ]?(min|max)", r"\1\2", text)
    return re.findall(r"sha\d+|md5|\b[xy][12]\b|[^\W\d_]+|\d+", text)


@lru_cache(4096)
def words(key: str) -> frozenset[str]:
    return frozenset(_in_order(key))


def _noun(key: str) -> str:
    """What the key says that it is: a `left_image` is an image, and an `image_embedding` is not."""
    nouns = [word for word in _in_order(key) if not word.isdigit() and word not in _PAYLOAD]
    return nouns[-1] if nouns else "image"


def names_pixels(key: str) -> bool:
    return _noun(key) in _PICTURE


def names_mask(key: str) -> bool:
    return _noun(key) in {*MASK_KEY_WORDS, *POSSIBLE_MASK_KEY_WORDS, "map"}


@lru_cache(4096)
def promises_image(key: str) -> bool:
    return key.endswith("encoded") and "image" in words(key)


def is_standard_column(key: str) -> bool:
    prefix = _OBJECT_PREFIX.match(key)
    name = key[prefix.end() :] if prefix else ""
    return name in _OBJECT_CONSTANTS or name in ("area", "mask", "keypoint/x")


def is_standard_constant(key: str) -> bool:
    prefix = _OBJECT_PREFIX.match(key)
    return key[prefix.end() :] in _OBJECT_CONSTANTS if prefix else key in _CONSTANTS


@lru_cache(4096)
def subject(key: str) -> frozenset[str]:
    """The words that tell one image of a record from another: `left`, in `image/left/encoded`."""
    return words(key) - _GENERIC - _PAYLOAD


@lru_cache(4096)
def suggests_pixels(key: str) -> bool:
    """By the last part alone: `image/class/synset` is only about an image."""
    own = words(key.rpartition("/")[2])
    return bool(own & (_PICTURE | _PAYLOAD if "/" in key else _PICTURE)) and not own & _DESCRIPTIVE


def suggests_mask(key: str) -> bool:
    return bool(words(key) & MASK_KEY_WORDS)


def suggests_labels(key: str) -> bool:
    """Which may be a mask, or a picture such as the large one of a super-resolution pair."""
    return bool(words(key) & POSSIBLE_MASK_KEY_WORDS)


def suggests_target(key: str) -> bool:
    """What a model is to predict, which is as often a picture as a mask."""
    return bool(words(key) & _TARGET)


def suggests_coordinates(key: str) -> bool:
    """Of four corners, only the first does."""
    others = _PER_OBJECT | {*CORNERS[1:], *_set("y num count visibility score scores id")}
    return bool(words(key) & _COORDINATES and not words(key) & others)


@lru_cache(4096)
def is_per_object(key: str) -> bool:
    """Such a feature is a list even where it has one value."""
    return not words(key).isdisjoint({"object", "objects", "bbox", *CORNERS})


def suggests_column(key: str) -> bool:
    return bool(words(key) & _COLUMN) and not words(key) & _ABSENT


@lru_cache(256)
def metadata_like(keys: Keys) -> Keys:
    """The only ones that `companions` needs to see."""
    return tuple(key for key in keys if any(words(key) & own for own in _ROLES.values()))


@lru_cache(1024)
def companions(keys: Keys, image: str, *, shared: bool = True) -> dict[str, str]:
    """The keys that may describe an image, by role.

    `left/height` belongs to `left/image`. With `shared`, so does a bare `height`, failing that.
    """
    found: dict[str, tuple[int, str]] = {}
    for key in sorted(keys):
        for role, role_words in _ROLES.items():
            if key == image or not words(key) & role_words:
                continue
            rest = subject(key) - role_words
            fits = rest <= subject(image) if shared else rest == subject(image)
            closeness = 4 * len(rest) + 2 * (role in words(key)) + len(words(key) & words(image))
            if fits and closeness > found.get(role, (-1, ""))[0]:
                found[role] = closeness, key
    return {role: key for role, (_, key) in found.items()}


@lru_cache(1024)
def named(keys: Keys, role: str) -> list[str]:
    """Candidates for the label, its text or the file name, best first."""
    return [
        key for name in _NAMES[role] for key in sorted(keys) if words(key) - _GENERIC == _set(name)
    ]


@lru_cache(256)
def corner_keys(keys: Keys) -> list[Keys]:
    """Sets of four keys that differ only in xmin, ymin, xmax and ymax, the main one first."""
    sets: dict[frozenset[str], dict[str, str]] = {}
    for key in sorted(keys, key=lambda key: ("object" not in words(key), len(key), key)):
        for corner in CORNERS:
            for word in words(key) & {corner, corner + "s"}:
                sets.setdefault(words(key) - {word}, {})[corner] = key
    return [tuple(found[c] for c in CORNERS) for found in sets.values() if len(found) == 4]


@lru_cache(256)
def keypoint_keys(keys: Keys) -> list[Keys]:
    """Pairs such as the Object Detection API's `keypoint/x` and `keypoint/y`."""
    pairs = [
        (key, key[:-1] + "y") for key in keys if key.endswith("/x") and suggests_coordinates(key)
    ]
    return [pair for pair in pairs if pair[1] in keys]


@lru_cache(256)
def object_prefix(box_key: str) -> str:
    """What the keys of a box's columns start with: `image/object/` for `image/object/bbox/xmin`."""
    parts = box_key.split("/")[:-1]
    if len(parts) > 1 and words(parts[-1]) & _BOX and subject("/".join(parts[:-1])):
        parts.pop()
    prefix = "/".join(parts)
    return prefix + "/" if subject(prefix) else ""


def closest(key: str, candidates: list[str]) -> str:
    """The image that a mask or a set of boxes belongs to. The first wins a tie."""
    return max(candidates, key=lambda candidate: len(subject(key) & subject(candidate)))
