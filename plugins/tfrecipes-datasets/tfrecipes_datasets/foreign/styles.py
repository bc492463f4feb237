"""Finds where a dataset keeps its boxes, and what belongs to them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Literal, NamedTuple

from tfrecipes import Image, Sample
from tfrecipes_datasets.foreign import coordinates
from tfrecipes_datasets.foreign.features import BOX_NAME, boxes_in, spread, typed

BoxOrder = Literal["xywh", "xyxy", "yxyx", "cxcywh"]

SIZE_KEYS = (("height", "width"), ("json/height", "json/width"))
_CLASS_NAME = re.compile(r"(categor(y|ies)|labels?|class(es)?)(_ids?)?")
_AREA_NAME = re.compile(r"areas?")
_LOOKED_AT, _MOST_LOOKED_AT, _ENOUGH = 16, 1000, 64  # samples


class Style(NamedTuple):
    """How a dataset stores its boxes."""

    key: str
    order: str
    in_pixels: bool
    columns: tuple[tuple[str, str, str], ...]  # the key, its name among `Objects`, and its type
    has_evidence: bool = False  # or only a place for boxes, as in a split without labels

    @property
    def prefix(self) -> str:
        return self.key[: self.key.rfind("/") + 1]

    @property
    def is_grouped(self) -> bool:
        """Whether whatever starts with `prefix` belongs to the objects."""
        return self.prefix not in ("", "json/")

    @property
    def class_key(self) -> str | None:
        return next((key for key, name, _ in self.columns if name == "label"), None)


def find_style(samples: Iterable[Sample], key: str | None, order: str | None) -> Style | None:
    """By the first samples of a dataset. None if they show no boxes, or not what they mean."""
    rows, sizes, seen, is_declared = [], [], [], key is not None
    for number, sample in enumerate(islice(samples, _MOST_LOOKED_AT)):
        features = spread(sample.features)
        key = key or next(filter(BOX_NAME.search, features), None)
        if key and key in features:
            boxes = boxes_in(features[key])
            # A flat list of eight numbers may as well be a polygon.
            is_flat = isinstance(features[key], list) and len(features[key]) > 4
            if boxes is None or (is_flat and not is_declared):
                return None
            seen.append((len(boxes), features))
            rows += boxes.tolist()
            sizes += [frame_of(sample).size] * len(boxes)
        if (not key and number >= _LOOKED_AT) or sum(n > 0 for n, _ in seen) >= _ENOUGH:
            break
    if not key or not seen:
        return None
    seen = [entry for entry in seen if entry[0]] or seen
    columns = tuple(_columns(Style(key, "", True, ()), seen))
    area_key = next((own for own, name, _ in columns if name == "area"), None)
    areas = [area for _, features in seen for area in features[area_key]] if area_key else []
    meaning = coordinates.meaning(rows, sizes, areas, order, "xywh" if "bbox" in key else "xyxy")
    return Style(key, *meaning, columns, bool(rows)) if meaning else None


def _columns(style: Style, seen: list[tuple[int, Any]]) -> Iterator[tuple[str, str, str]]:
    """The features that had one value a box, and lie beside the boxes or are named as theirs."""
    prefix, taken = style.prefix, set()
    for key in seen[0][1]:
        name = key.removeprefix(prefix)
        lists = [typed(features.get(key)) for _, features in seen]
        is_named = _CLASS_NAME.fullmatch(name) or _AREA_NAME.fullmatch(name)
        if key == style.key or not key.startswith(prefix) or not (is_named or style.is_grouped):
            continue
        if any(own is None or len(own) != n for own, (n, _) in zip(lists, seen, strict=True)):
            continue
        kinds = {type(own).__name__ for own in lists}
        if len(kinds) > 1 and "Bytes" in kinds:
            continue
        kind, usual = min(kinds), name  # Floats come before Ints
        if _CLASS_NAME.fullmatch(name) and kind != "Floats":
            usual = "label" if kind == "Ints" else "text"
        elif _AREA_NAME.fullmatch(name) and kind != "Bytes":
            usual = "area"
        elif kind == "Bytes" and all(v.startswith(b"\x89PNG") for own in lists for v in own):
            usual = "mask" if any(lists) else name
        elif name in ("area", "mask", "label", "text"):
            usual = f"{name}_original"
        usual = usual if usual not in taken else f"{name}_original"
        taken.add(usual)
        yield key, usual, kind


def frame_of(sample: Sample) -> Image:
    """What annotations refer to: the upright image, unless the stated size is the stored one's."""
    image, upright = sample.image, sample.image.upright()
    sizes = [stated(sample.features, pair) for pair in SIZE_KEYS]
    return image if image.size != upright.size and image.size in sizes else upright


def stated(features: Mapping[str, Any], keys: tuple[str, str]) -> tuple[int, ...]:
    lists = (features.get(key) for key in keys)
    return tuple(n for own in lists if isinstance(own, list) for n in own if type(n) is int)


def best_style(styles: Iterable[Style | None]) -> Style | None:
    found = [style for style in styles if style]
    return max(found, key=lambda style: style.has_evidence, default=None)
