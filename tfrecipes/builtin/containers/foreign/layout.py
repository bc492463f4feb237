"""Turns the rows of other people's tars and Parquet files into samples and records.

A row is first flattened into features under its owner's names. The schemas' inference finds the
images, masks and objects among the first rows, and a `ForeignLayout` holds what it concluded.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self, cast

from tfrecipes.base.errors import DataError
from tfrecipes.base.nested import leaves
from tfrecipes.base.notes import collecting, note
from tfrecipes.base.text import to_text
from tfrecipes.builtin.containers.foreign import nested
from tfrecipes.builtin.containers.foreign.boxes import (
    INDEX,
    BoxSpec,
    clip_objects,
    extract_objects,
    find_box_key,
    infer_boxes,
    restore_objects,
)
from tfrecipes.builtin.containers.foreign.rows import (
    ForeignRow,
    annotated_image,
    array_shapes,
    has_label_list,
    image_keys,
    inverse_orientation,
    is_height_or_width_key,
    is_image,
    missing_image_error,
    path_key,
    stated_size_keys,
    with_orientation,
    without_label,
)
from tfrecipes.builtin.containers.helpers import record_of
from tfrecipes.builtin.rows.labels import (
    are_one_hot,
    check_not_one_hot,
    note_renumbered,
    number_of_name,
    repeats_a_number,
)
from tfrecipes.builtin.rows.text import normalize_label
from tfrecipes.builtin.rows.values import note_rounding
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.layout import BY_FEW_VALUES
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.schemas.reading import frame_names
from tfrecipes.imaging.formats import Size, format_of
from tfrecipes.imaging.geometry import Turn
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records import roles
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Bytes, Features, Ints, as_feature, byte_values
from tfrecipes.model.sample import Sample

_SAMPLE_KEY = "__key__"  # as WebDataset calls the name that a sample's members share
_ENOUGH_ROWS, _MAX_ROWS, _MAX_BYTES = 32, 1000, 2**24  # read from the start of each file


class _RowState(NamedTuple):
    """What `ForeignLayout.finish` needs to bring a sample's features up to date."""

    layout: "ForeignLayout"
    features: Features  # as they were, without the images
    json: Any  # the member that holds the boxes, or None
    size: Size  # of the upright image
    size_keys: tuple[str, ...]  # the height and the width, if they are the image's
    objects: Objects | None
    updated_keys: tuple[str, ...] = ()  # the schema does not call these stale
    roles: Mapping[str, str] = {}  # of the boxes under the source's keys, for the manifest
    has_source_classes: bool = True  # the boxes' classes are not numbered from 1, as others' are


@dataclass(frozen=True)
class ForeignLayout:
    """The images, masks and boxes in the rows of a dataset that holds no Examples.

    Make one with `infer`. It is small and pickles, so that every item can carry it.

    Attributes:
        images: The keys of the images. The first that a row has is its main image.
        masks: The keys of the class masks.
        keyed_masks: Internal: the masks known by their pixels alone, which keep their keys.
        required: Internal: the keys that every row must have.
        box_key: The key of the boxes, or "".
        boxes: Internal: how to read the boxes. None too if the order of the coordinates is unknown.
        sampled_keys: Internal: the keys in the rows that `infer` read.
    """

    images: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    keyed_masks: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    box_key: str = ""
    boxes: BoxSpec | None = None
    sampled_keys: tuple[str, ...] = ()

    @classmethod
    def infer(
        cls,
        files: Iterable[Iterable[ForeignRow]],
        *,
        image: str | None = None,
        masks: Sequence[str] = (),
        boxes: str | None = None,
        box_order: str | None = None,
    ) -> Self:
        """Infer the layout from the first rows of some files.

        Args:
            files: The rows of each file, in order. Only the first are read.
            image: The key of the main image. Unset: the first that holds images and no masks.
            masks: The keys of the class masks. Unset: by their names and pixels.
            boxes: The key of the boxes. Unset: one named `bbox` or `boxes`.
            box_order: What the four numbers of a box are. Unset: whichever order fits.

        Raises:
            DataError: `boxes` holds none that fit the images.
        """
        with collecting():  # the notes about these rows are counted when they are converted
            rows = [row for file in files for row in _first_rows(file, boxes)]
            required = (image, *masks) if image else tuple(masks)
            layout = cls(required=required, box_key=find_box_key([r.values for r in rows], boxes))
            records = [layout._flatten(row) for row in rows]
            layout = layout._with_images(rows, records, image, masks)
            sized = [
                (without_label(row, features), annotated_image(main, features).size)
                for row, features in zip(rows, records, strict=True)
                if (main := layout._main_image_if_valid(features))
            ]
            spec = infer_boxes(layout.box_key, sized, box_order) if layout.box_key else None
        if boxes and not spec:
            hint = "check the name, and give reader.box_order"
            raise DataError(f"{boxes} holds no boxes that fit the images", hint)
        sampled_keys = tuple(dict.fromkeys(key for features in records for key in features))
        return replace(layout, boxes=spec, sampled_keys=sampled_keys)

    def _with_images(
        self,
        rows: list[ForeignRow],
        records: list[Features],
        main: str | None,
        masks: Sequence[str],
    ) -> Self:
        """Return the layout with the images of these rows, in the order of their columns."""
        values = {
            key: [value for one in records for value in byte_values(one.get(key))]
            for key in set(chain.from_iterable(map(image_keys, rows, records)))
        }
        if any(map(is_image, chain(*values.values()))):  # audio and video have `bytes` too
            values = {k: v for k, v in values.items() if not v or any(map(format_of, v))}
        keys = dict.fromkeys(key for one in records for key in one if key in values)
        only_images = [{key: one[key] for key in keys if one.get(key)} for one in records]
        fields: dict[str, ImageField] = {}
        if len(keys) > 1 and not masks:
            layouts = Auto().with_records(only_images).layouts
            for features in sorted(only_images, key=len):  # the fullest row has the last word
                fields |= {f.key: f for f in layouts.of(features).images}
        inferred = [key for key, field in fields.items() if field.owner and key != main]
        keyed = [
            key
            for key in keys
            if key in inferred and (fields[key].evidence == BY_FEW_VALUES or key.endswith("/bytes"))
        ]
        masks = masks or [key for key in keys if key in inferred and key not in keyed]
        ordered = dict.fromkeys([main, *keys] if main else keys)
        images = [key for key in ordered if key not in masks and key not in keyed]
        return replace(self, images=tuple(images), masks=tuple(masks), keyed_masks=tuple(keyed))

    def _main_image_if_valid(self, features: Features) -> Image | None:
        values = (value for key in self.images for value in byte_values(features.get(key)))
        with suppress(DataError):
            return Image.from_bytes(next(values, b""))
        return None

    def _flatten(self, row: ForeignRow, *, fully: bool = False) -> Features:
        """Return a row's features. Nested JSON lists stay text, unless they lead to the boxes."""
        if row.kinds is not None:
            return nested.typed_features(row.values, row.kinds)
        path = f"{self.box_key}/"
        return nested.json_features(
            row.values, lambda key: fully or path.startswith(f"{key}/"), box_key=self.box_key
        )

    # Samples and records under the usual keys.

    @staticmethod
    def classes_of(column: str, cells: Collection[Any]) -> list[str]:
        """Return the class names, by number, of a column of labels whose owner lists none.

        An empty text is no class, and texts that differ only in their Unicode form are one.

        Args:
            column: The column's name.
            cells: Its distinct values: texts, or tuples of class numbers, which have no names.

        Raises:
            DataError: The tuples are one-hot flags.
        """
        lists = [cell for cell in cells if isinstance(cell, tuple) and cell]
        numbers, lengths = {*chain(*lists)}, {*map(len, lists)}
        check_not_one_hot(column, numbers, lengths, how_to_keep="leave out reader.label")
        names: dict[str, str] = {}
        for text in (cell for cell in cells if isinstance(cell, str)):
            # A class with one spelling keeps it, since released outputs have it.
            if normal := normalize_label(text):
                names[normal] = normal if normal in names else text
        return list(ClassMap.from_names(names.values()).values())

    @staticmethod
    def label_of(cell: Any, names: Sequence[str]) -> tuple[Any, Any]:
        """Return the class number and name for a number, a name or null, or a list of each."""
        if isinstance(cell, list):
            pairs = [ForeignLayout.label_of(one, names) for one in cell]
            return [number for number, _ in pairs], [text for _, text in pairs] if names else None
        if isinstance(cell, str):
            if (number := number_of_name(cell, names)) == UNLABELLED:
                number = number_of_name(normalize_label(cell), names)
            note_renumbered(cell, number, names)
        else:
            number = UNLABELLED if cell is None else int(cell)
        return number, (names[number] if 0 <= number < len(names) else "") if names else None

    def sample(self, row: ForeignRow, label: Any = None, text: Any = None) -> Sample:
        """Return a row as a sample, which `finish` must see before it is written.

        Args:
            row: Without its label.
            label: Its class number, or a list of them.
            text: The name of each.

        Raises:
            DataError: The row lacks an image, or one of its images or boxes is invalid.
        """
        sample = self._sample(row, label, text)
        if isinstance(label, list) and repeats_a_number(label):
            note("a list of labels repeats a number, so it may be flags or a sequence, not classes")
        elif label is None and not self.box_key and has_label_list(row, sample.features):
            cell = row.values["label"]
            hint = (
                "" if are_one_hot(cell, [len(cell)]) else " (reader.label=label makes them classes)"
            )
            note(f"label has lists, and stays a feature{hint}")
        if (upright := sample.image.upright()).size != sample.image.size:
            # Masks are turned upright with the image, but these were drawn on the upright one.
            back = Turn(inverse_orientation(sample.image))
            masks = sample.masks.items()
            sample.masks = {k: m.moved(back) if m.size == upright.size else m for k, m in masks}
        return sample

    def _sample(self, row: ForeignRow, label: Any, text: Any) -> Sample:
        """Return a row as a sample, with its masks as they are stored."""
        layout = self if self.boxes else replace(self, box_key="")
        features = layout._flatten(row)
        geometry = self.boxes.geometric_keys() if self.boxes else ()
        note_rounding({key: value for key, value in features.items() if key not in geometry})
        sample = self._take_images(row, features)
        if isinstance(label, list):
            sample = sample.with_labels(label, text)
        else:
            sample.label, sample.text = label, text
        features = cast(Features, sample.features)
        frame = annotated_image(sample.image, features)
        size_keys = stated_size_keys(features, frame.size)
        if not (self.boxes or size_keys):
            return sample
        origin = _RowState(self, dict(features), None, sample.image.upright().size, size_keys, None)
        if self.boxes:
            objects = extract_objects(self.boxes, features, frame.size)
            origin = origin._replace(
                objects=objects, json=None if row.kinds else row.values.get("json")
            )
            if frame is not sample.image:  # a sample's annotations refer to its stored pixels
                boxes_only = Sample(frame, objects=replace(objects, masks=None))
                turned = boxes_only.turn(inverse_orientation(sample.image)).objects
                objects = replace(turned or objects, masks=objects.masks)
            sample.objects = objects
        sample.origin = origin
        return sample

    def _take_images(self, row: ForeignRow, features: Features) -> Sample:
        """Move the images out of `features`, and return a sample that has the rest of them."""
        masks = (*self.masks, *self.keyed_masks)
        object_masks = self.boxes.keys().masks if self.boxes else ""
        keys = [key for key in self.images if key in features]
        unknown = {key: one for key, one in features.items() if key not in (*keys, *masks)}
        keys += [
            key
            for key in image_keys(row, unknown)
            if key not in self.sampled_keys or any(map(is_image, byte_values(unknown[key])))
        ]
        keys = [key for key in keys if key != object_masks]
        main = next(chain(keys, self.images), "jpg")  # if the row has none, the error names it
        for key in (main, *self.required):
            if not features.get(key):
                raise missing_image_error(key, row, features)
        path = byte_values(features.get(path_key(main)))
        name = to_text(path[0]) if path and path[0] else row.key
        parts: dict[str, Sample] = {}
        class_masks: dict[str, Image] = {}
        for key in (*keys, *(key for key in masks if key in features and key != object_masks)):
            values = byte_values(features.pop(key))
            if features.pop(path_key(key), None) and not values:
                raise missing_image_error(key, row, self._flatten(row))
            for part, data in zip(frame_names(key, len(values)), values, strict=True):
                try:
                    image = Image.from_bytes(data, mask=key in masks)
                except DataError as error:
                    raise (error if key == main else error.at(key)) from None
                if key in self.masks:
                    class_masks[part] = image
                else:
                    parts[part] = Sample(image)
        image = parts.pop(main).image
        name = f"{row.key}.{main}" if row.kinds is None else name
        return Sample(image, name, features=features, masks=class_masks, others=parts)

    @staticmethod
    def finish(sample: Sample, own_keys: bool) -> Sample:
        """Update a transformed sample's size features, as a reader's `finish_sample` must.

        With `own_keys`, its boxes go back under the keys that they came from, as they are.
        Otherwise they are clipped to the image, and the invalid ones are left out.
        """
        if not own_keys and isinstance(sample.origin, _RowState) and sample.objects:
            sample = sample.replace(objects=clip_objects(sample.objects))
        return ForeignLayout._update_features(sample, own_keys)

    @staticmethod
    def _update_features(sample: Sample, keeps_source_keys: bool) -> Sample:
        """Do all that `finish` does, but for clipping the boxes."""
        origin = sample.origin
        if not isinstance(origin, _RowState):
            return sample
        features, spec, objects = dict(sample.features), origin.layout.boxes, sample.objects
        for key, length in zip(origin.size_keys, sample.image.size, strict=False):
            if key in features and spec and not keeps_source_keys and is_height_or_width_key(key):
                del features[key]  # the schema states the size beside its boxes
            elif key in features:
                features[key] = Ints([length])
        updated = origin.size_keys
        if spec and objects is not None and origin.objects is not None:
            unmoved = list(spec.unmoved_keys(origin.features)) if sample.is_moved else []
            for key in unmoved:
                note(f"{key} lies beside the boxes, but did not move with them")
            count = len(origin.objects)
            if count > 1 and len(objects) != count:
                for key in (k for k, v in features.items() if len(as_feature(v) or ()) == count):
                    note(f"{key} had a value for each box, but was kept whole")
            updated += (spec.key, *unmoved, *(key for key, _, _ in spec.columns))
            if keeps_source_keys:
                sizes = origin.size, sample.image.size
                restored = restore_objects(spec, origin.features, origin.objects, objects, *sizes)
                if origin.json is not None:
                    features, restored = origin.layout._as_json_text(origin, features, restored)
                restored.pop(spec.index_key, None)
                features, updated, objects = features | restored, (*updated, *restored), None
                if origin.json is None:  # or else they may be text
                    box_roles = {key: str(role) for key, role in spec.keys().roles().items()}
                    origin = origin._replace(roles=box_roles)
            else:
                columns = {k: values for k, values in objects.columns.items() if k != INDEX}
                objects = replace(objects, columns=columns)
        origin = origin._replace(updated_keys=updated)
        return sample.replace(features=features, objects=objects, origin=origin)

    def _as_json_text(
        self, origin: _RowState, carried: dict[str, Any], restored: Features
    ) -> tuple[dict[str, Any], Features]:
        """Return the carried and the restored features, with nested lists as JSON text again."""
        row = ForeignRow("", {"json": origin.json})
        before = self._flatten(row)
        values = self._refill(row, before, before | restored, fully=False)
        stored = nested.json_features(values, lambda key: False)
        changed = {k: v for k, v in stored.items() if k in restored or k not in before}
        changed |= {k: type(v)() for k, v in restored.items() if v == [] and k not in changed}
        return {k: v for k, v in carried.items() if k in stored or k not in before}, changed

    def record(self, row: ForeignRow, label: Any = None, text: Any = None) -> Record:
        """Return a row as a record with the keys of `schema=auto`, or raise `DataError`.

        Where the rows hold no encoded images, the features keep their keys, for the job's schema to
        find any raw pixels among them.
        """
        if not self.images:
            return Record(features=array_shapes(row) | self._flatten(row, fully=True))
        sample = self._update_features(self._sample(row, label, text), keeps_source_keys=False)
        with collecting():  # a record shows the boxes as they are stored, for `verify` to judge
            has_bad_boxes = sample.objects and clip_objects(sample.objects) is not sample.objects
        if has_bad_boxes:
            reader = "webdataset" if row.kinds is None else "parquet"
            note(
                "a box is empty or reaches outside its image, and was kept "
                f"(reader={reader} schema=detection corrects it)"
            )
        if row.kinds is not None and sample.image.header.orientation != 1:
            note(
                "its EXIF orientation was not applied, as Hugging Face would (reader=parquet does)"
            )
        size_keys = (
            [*filter(is_height_or_width_key, sample.origin.size_keys)] if sample.origin else []
        )
        features = {key: value for key, value in sample.features.items() if key not in size_keys}
        return record_of(sample.replace(features=features, origin=None))

    # Records under the owner's keys.

    def features(self, row: ForeignRow) -> Features:
        """Return a row's values as features under their own keys. `refill` is the reverse."""
        with collecting():  # nothing is lost, since `refill` starts from the row
            features = self._flatten(row, fully=True)
        if not self.images:
            features = array_shapes(row) | features
        if row.kinds is None:
            features[_SAMPLE_KEY] = as_feature(row.key)
        if self.box_key:
            # As text, since numbers would be reported as stale.
            count = len(features.get(self.box_key) or ()) // 4
            features[BoxSpec(self.box_key).index_key] = Bytes(b"%d" % n for n in range(count))
        return features

    def refill(self, row: ForeignRow, features: Features) -> dict[str, Any]:
        """Return a row's values, changed as its `features` have been. Raises `DataError`."""
        before = self.features(row)
        if row.kinds is not None:
            features = features | self._with_orientations(before, features)
        return self._refill(row, before, features, fully=True)

    def _with_orientations(self, before: Features, after: Features) -> Features:
        """Copy each original's EXIF orientation, which Hugging Face applies, into its new image."""
        tagged: Features = {}
        for key in (*self.images, *self.masks, *self.keyed_masks):
            olds, news = byte_values(before.get(key)), byte_values(after.get(key))
            if olds != news and len(olds) == len(news):
                has_boxes = bool(before.get(self.box_key))
                tagged[key] = Bytes(map(partial(with_orientation, has_boxes), olds, news))
        return tagged

    def _refill(
        self, row: ForeignRow, before: Features, after: Features, *, fully: bool
    ) -> dict[str, Any]:
        """Return a row's values without the objects that were removed, and with the changes."""
        group, after = BoxSpec(self.box_key), dict(after)
        index: Any = after.pop(group.index_key, None)
        before = {key: value for key, value in before.items() if key != group.index_key}
        count = len(before.get(self.box_key) or ()) // 4
        if index is not None and (kept := list(map(int, index))) != list(range(count)):
            resized = {k for k in before if len(before[k] or ()) != len(after.get(k) or ())}
            belongs = partial(group.is_per_object, resized)
            row = row._replace(values=nested.select_entries(row.values, belongs, count, kept))
            with collecting():
                selected = self._flatten(row, fully=fully)
            # That has brought the columns up to date, and what no transform knew, such as polygons.
            for key, old in before.items():
                new = after.get(key)
                is_selected = (
                    old is not None and len(old) == count and new == [old[n] for n in kept]
                )
                if new == old or is_selected:
                    after[key] = selected.get(key)
            before = selected
        return nested.unflatten(row.values, before, after)

    def roles(self, label: str | None = None) -> dict[str, str]:
        """Return the role of each feature that has one, as a manifest's `layout` spells it."""
        by_key = dict.fromkeys(self.images, roles.OTHER_IMAGE)
        by_key |= dict.fromkeys((*self.masks, *self.keyed_masks), roles.MASK)
        by_key |= {path_key(key): roles.KEPT for key in by_key}
        if self.images:
            main = self.images[0]
            is_table = path_key(main) in self.sampled_keys
            by_key |= {
                main: roles.IMAGE,
                path_key(main) if is_table else _SAMPLE_KEY: roles.FILENAME,
            }
        if self.box_key:
            by_key[BoxSpec(self.box_key).index_key] = roles.OBJECT_COLUMN
        if self.boxes:
            by_key |= {key: str(role) for key, role in self.boxes.keys().roles().items()}
        return by_key | ({label: roles.LABEL} if label else {})


def _first_rows(rows: Iterable[ForeignRow], box_key: str | None) -> list[ForeignRow]:
    """Return a file's first valid rows: more of them while its images or boxes are all empty."""
    chosen: list[ForeignRow] = []
    size = informative = 0
    for row in rows:
        try:
            features = ForeignLayout()._flatten(row)
        except DataError:
            continue
        chosen.append(row)
        size += sum(len(value) for one in features.values() for value in byte_values(one))
        lists = [leaf for key, leaf in leaves(row.values) if BoxSpec.is_box_key(key, box_key)]
        if image_keys(row, features) and (not lists or any(lists)):
            informative += 1
        if informative >= _ENOUGH_ROWS or len(chosen) >= _MAX_ROWS or size > _MAX_BYTES:
            break
    return chosen
