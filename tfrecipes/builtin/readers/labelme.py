import base64
import contextlib
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.readers.common import entries, evidence, sidecars
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    Found,
    Patch,
    Polygon,
    Shape,
    as_items,
    box_around,
    read_annotated,
    require_pycocotools,
)
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed,
    folder_split,
    load_json,
    read_or_fail,
    refuse_archive,
)
from tfrecipes.builtin.readers.common.mask_pairing import has_masks
from tfrecipes.builtin.readers.common.sidecars import Claim
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.labels import number_classes
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text

_CIRCLE_CORNERS = 64


class _Annotation(NamedTuple):
    image_path: str
    embeds_image: bool
    size: Size | None
    shapes: list[Shape]


@dataclass(frozen=True)
class LabelMe(WithDemo):
    """LabelMe's JSON file for each image. Shapes of one label and group are one object."""

    images: str | None = None
    """The folder of the images, if it is not below the input."""
    labels: str | None = None
    """A label_map.pbtxt or labels.txt. Unset: names sorted from 1."""
    masks: bool = False
    """Also store a PNG mask of each object. Needs the extra `coco`."""

    demo_set: ClassVar = "labelme"

    def __post_init__(self) -> None:
        if self.masks:
            require_pycocotools()

    @staticmethod
    def detect(source: Input) -> bool:
        return evidence.has_labelme(source) and not (
            evidence.is_described(source) or has_masks(source)
        )

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = list(entries.plain_entries(source))
        jsons = [entry for entry in files if paths.suffix(entry.name) == ".json"]
        contents = sidecars.parse(entry.file for entry in jsons)
        parsed = [self._parse(*pair) for pair in zip(jsons, contents, strict=True)]
        images = [] if self.images else sidecars.photos_among(files, jsons)
        finder = Finder(source.root, images) if images else Finder.under(self.images or source.root)
        claims = [
            Claim(
                entry.name[:-5], getattr(known, "image_path", ""), folder_split(source, entry.name)
            )
            for entry, known in zip(jsons, parsed, strict=True)
        ]
        matches = sidecars.images_for(finder, claims)
        found: list[Found | Item] = []
        for entry, claim, known, image in zip(jsons, claims, parsed, matches, strict=True):
            if known is None and isinstance(image, DataError):
                note(f"{entry.where()} is not LabelMe's, and was passed over")
            elif not isinstance(known, _Annotation):
                error = known or DataError("not a LabelMe annotation: it has no `shapes`")
                found.append(failed(claim.id, entry.file, claim.split, error))
            elif isinstance(image, Entry):
                found.append(sidecars.described(image, claim.split, known.size, known.shapes))
            elif known.embeds_image:
                name = claim.id + paths.suffix(known.image_path)
                image = entry._replace(name=name)
                found.append(sidecars.described(image, claim.split, known.size, known.shapes))
            else:
                found.append(failed(claim.id, entry.file, claim.split, image))
        for image in sidecars.unannotated(images, claims, matches):
            note("images with no JSON file were kept, with no boxes")
            found.append(sidecars.described(image, folder_split(source, image.name), None, ()))
        labels = number_classes(sidecars.class_names(found), self.labels, 1)
        return Listing(as_items(sidecars.numbered(found, labels)), labels)

    def _parse(self, entry: Entry, data: bytes | DataError) -> _Annotation | DataError | None:
        if isinstance(data, DataError):
            return data
        try:
            content = load_json(decode_text(data), entry.where())
            if not isinstance(content, dict) or "shapes" not in content:
                return None
            height, width = (int(content.get(key) or 0) for key in ("imageHeight", "imageWidth"))
            if any((content.get("flags") or {}).values()):
                note("the flags of images were left out")
            return _Annotation(
                _text(content.get("imagePath") or ""),
                bool(content.get("imageData")),
                (height, width) if height > 0 and width > 0 else None,
                _objects(content["shapes"], self.masks),
            )
        except DataError as error:
            return DataError(error.message, error.hint)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            what = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            return DataError(f"not a LabelMe annotation: {what}")

    def read(self, item: Item) -> Sample:
        data = read_or_fail(item)
        if paths.suffix(item.file.path) == ".json":
            with contextlib.suppress(ValueError, TypeError):  # it is then named as no image
                data = base64.b64decode(load_json(decode_text(data), item.where())["imageData"])
        return read_annotated(item, {}, masks=self.masks, data=data)


def _objects(shapes: list[dict[str, Any]], masks: bool) -> list[Shape]:
    groups: dict[tuple[str, Any], list[tuple[Polygon, Polygon | Patch]]] = defaultdict(list)
    for position, shape in enumerate(shapes):
        kind = _text(shape.get("shape_type") or "polygon")
        corners = [float(value) for x, y in shape["points"] for value in (x, y)]
        if kind in ("point", "points", "line", "linestrip"):
            note(f"shapes of the type {kind} enclose nothing, and were left out")
            continue
        if kind != "rectangle" and not masks:
            note(OUTLINES_LEFT_OUT)
        group = shape.get("group_id")
        key = _text(shape["label"]), position if group is None else _text(group)
        groups[key].append(_extent_and_outline(kind, corners, shape))
    return [
        Shape(
            label,
            box_around([value for extent, _ in parts for value in extent]),
            outline=[outline for _, outline in parts] if masks else None,
        )
        for (label, _), parts in groups.items()
    ]


def _extent_and_outline(
    kind: str, corners: Polygon, shape: dict[str, Any]
) -> tuple[Polygon, Polygon | Patch]:
    left, top, right, bottom = box_around(corners)
    if kind == "mask":  # its corners are the first and the last pixel
        patch = Patch(int(left), int(top), base64.b64decode(shape["mask"]))
        return [left, top, right + 1, bottom + 1], patch
    if kind == "rectangle":
        corners = [left, top, right, top, right, bottom, left, bottom]
    elif kind == "circle":
        x, y, *edge = corners
        radius = math.dist((x, y), edge)
        angles = (2 * math.pi * n / _CIRCLE_CORNERS for n in range(_CIRCLE_CORNERS))
        corners = [v for a in angles for v in (x + radius * math.cos(a), y + radius * math.sin(a))]
    return corners, corners


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise TypeError(f"a {type(value).__name__} stands where a name belongs")
    to_bytes(str(value))  # JSON can spell half a character, which no record can hold
    return str(value)
