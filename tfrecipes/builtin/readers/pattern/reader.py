"""The `pattern` reader: its settings, and the steps from templates to samples."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from typing import Any, ClassVar

from tfrecipes.base.errors import ConfigError, DataError, error_context
from tfrecipes.base.notes import note
from tfrecipes.base.text import did_you_mean, first_few
from tfrecipes.builtin.readers.arrays import array_image, is_array
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import folder_split, read_or_fail
from tfrecipes.builtin.readers.common.plausibility import check_masks
from tfrecipes.builtin.readers.masks import MaskClasses, read_mask, read_mask_classes
from tfrecipes.builtin.readers.pattern import items
from tfrecipes.builtin.readers.pattern.items import Annotations, Attachments
from tfrecipes.builtin.readers.pattern.joining import JoinedColumns, as_text
from tfrecipes.builtin.readers.pattern.matching import MatchedInput
from tfrecipes.builtin.readers.pattern.splits import name_cell_splits, name_field_splits
from tfrecipes.builtin.readers.pattern.tables import (
    JoinedRows,
    JoinedTable,
    companion_rows,
    companion_text,
    read_rows,
    read_texts,
)
from tfrecipes.builtin.readers.pattern.template import Template
from tfrecipes.builtin.readers.tables.binary import Columns
from tfrecipes.builtin.readers.tables.columns import find_box_columns
from tfrecipes.builtin.readers.tables.parsing import Table
from tfrecipes.builtin.rows.samples import make_sample
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import as_feature
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


@dataclass(frozen=True)
class Pattern:
    """Any folder layout, described by templates of paths and lines; also in tar or zip."""

    image: tuple[str, ...] = ()
    """A template of the images' paths, such as {split}/{label}.{id}.jpg, or a list of them."""
    files: dict[str, str] = field(default_factory=dict)
    """By column, the template of each image's mask, further image, .npy array or text file."""
    tables: tuple[JoinedTable, ...] = ()
    """Tables to join, each as {path, line, skip, index, index_from, unmatched}."""
    label: str = "label"
    """The column of classes; `none` for no label."""
    split: str = "split"
    """The column of splits."""
    values: dict[str, dict[Any, Any]] = field(default_factory=dict)
    """By column, values to replace, as in {split:{0:train,1:test}}."""
    optional: tuple[str, ...] = ()
    """Columns that an image may lack."""
    labels: str | None = None
    """A labels.txt or manifest.json that numbers the classes."""
    label_separator: str | None = None
    """Splits a cell into several labels, such as ' ' or '|'."""
    boxes: tuple[str, ...] = ()
    """Four columns with a coordinate each, or one with all four."""
    box_order: BoxOrder | None = None
    """What the four coordinates are. Unset: inferred from the names of the columns."""
    masks: tuple[str, ...] = ()
    """Columns that are masks. The first gets DeepLab's keys."""
    binary: bool = False
    """Masks are black and white: store 0 for black and 1 for the rest."""
    others: tuple[str, ...] = ()
    """Columns of tables that name further images."""

    recipe: ClassVar = None

    def __post_init__(self) -> None:
        for template in (*self.image, *self.files.values()):
            Template(template)
        if len(self.boxes) not in (0, 1, 4):
            raise ConfigError("boxes must name one column or four", "such as [xmin,ymin,xmax,ymax]")
        if self.box_order and not self.boxes:
            raise ConfigError("box_order is set, but boxes is not", "name the columns of the boxes")
        if self.binary and not self.masks:
            raise ConfigError("binary is set, but masks is not", "name the column of the masks")
        if self.label_separator == "":
            raise ConfigError("label_separator is empty", "quote a space: \"...separator=' '\"")
        if self.label_separator and self.boxes:
            hint = "leave it out; or leave out boxes, to keep the coordinates as features"
            raise ConfigError(
                "label_separator is set together with boxes, which have one class each", hint
            )

    @staticmethod
    def default_schema(settings: Mapping[str, Any]) -> str | None:
        """Return the schema for boxes or for masks. `auto` stores both together."""
        if bool(settings.get("boxes")) == bool(settings.get("masks")):
            return None
        return "detection" if settings.get("boxes") else "deeplab"

    def fits(self, names: list[str]) -> bool:
        """Return whether each table, each companion file and an image are among these paths."""
        required = [[table.path] for table in self.tables]
        required += [[text] for text in self.files.values()]
        return all(
            any(Template(text).matches_any(names) for text in alternatives)
            for alternatives in (*required, self.image)
        )

    def scan(self, source: Input) -> Listing:
        """Match the templates, join the tables and files to the images, and list the result."""
        matched = self._match(source)
        samples = self._join(matched)
        image_files = self._resolve_files(samples, matched)
        self._check_columns(samples)
        splits = self._splits(samples, matched)
        samples.fail_unmatched_samples(self.optional)
        self._check_first_mask(samples)

        # A sample that is left out must not add a class, or turn a column of numbers into text.
        errors = {p: error for p, error in samples.errors.items() if p not in samples.dropped}
        failed = chain(samples.failed_rows, items.failed_samples(matched.images(), errors, splits))
        is_valid = samples.keep_valid()
        if not any(is_valid):
            return Listing(_with_distinct_failures(failed))
        listing = self._list(samples, compress(matched.images(), is_valid), image_files, matched)
        all_items = chain(_with_distinct_failures(failed), listing.items)
        return Listing(all_items, listing.labels, listing.has_others)

    def read(self, item: Item) -> Sample:
        """Return an image with its label, features, boxes, masks and further images."""
        image = Image.from_bytes(read_or_fail(item))
        text, values, *rest = input_files.data_of(item)
        features = {name: as_feature(value) for name, value in values.items()}
        if not rest:
            return make_sample(image, item.key, item.label, text, features)
        attached: Attachments = rest[0]
        masks, others = {}, dict[str, Image | bytes]()
        for name, file in attached.masks.items():
            image, masks[name] = read_mask(image, file, attached.colours, self.binary)
        for name, file in attached.others.items():
            with error_context(file.where):
                others[name] = array_image(file) if is_array(file) else file.read()
        if attached.detections:
            sample = attached.detections.sample(image, others)
            features = {**sample.features, **features}
            return sample.replace(label=item.label, text=text, features=features, masks=masks)
        return make_sample(
            image,
            item.key,
            item.label,
            text,
            features,
            masks,
            others,
            label_keys=attached.label_keys,
        )

    def locate(self, item: Item) -> str:
        """Return the location of an image, or of a table's line."""
        name, separator, line = item.key.rpartition(": line ")
        is_whole_file = item.file.path.endswith(name if separator else item.key)
        where = paths.shown(item.file.path)
        if not is_whole_file:
            return item.where()
        return where + separator + line if separator else where

    def _match(self, source: Input) -> MatchedInput:
        """Match the templates against the input. Raises if a required one matches nothing."""
        if not self.image:
            hint = (
                "add one such as reader.image='{label}/{id}.jpg'; `tfrecipes init` drafts a recipe"
            )
            raise ConfigError("reader=pattern needs a template of the images' paths", hint)
        image = list(map(Template, self.image))
        companions = list(map(Template, self.files.values()))
        matched = MatchedInput(source, image, companions, [Template(t.path) for t in self.tables])
        if not matched.template_numbers:
            raise matched.no_match_error("reader.image", image)
        if unused := sorted({*range(len(image))} - {*matched.template_numbers}):
            note(f"reader.image {first_few(image[number] for number in unused)} adds no image")
        for matches in matched.tables:
            if not matches.files:
                raise matched.no_match_error("the table", [matches.template])
        for name, matches in zip(self.files, matched.companions, strict=True):
            if not matches.files:
                error = matched.no_match_error(f"reader.files.{name}", [matches.template])
                if name not in self.optional:
                    raise error
                note(error.message)
        return matched

    def _join(self, matched: MatchedInput) -> JoinedColumns:
        """Return the images' fields, joined with the tables and the companion files."""
        columns = {n: self._normalize(n, cells, True) for n, cells in matched.fields.items()}
        has_path_splits = self.split in columns or any(
            self.split in matches.fields for matches in (*matched.tables, *matched.companions)
        )
        matched.fields.clear()
        name_fields = Template(self.image[0]).name_fields
        samples = JoinedColumns(len(matched.template_numbers), columns, self.split, name_fields)
        tables = self._read_tables(matched, columns)
        split_cells = [
            rows.columns[self.split]
            for rows in tables
            if self.split in rows.columns and self.split not in rows.path_fields
        ]
        name_cell_splits(split_cells, self.split, match_paths=has_path_splits)
        for table, rows in zip(self.tables, tables, strict=True):
            has_boxes = bool(self.boxes) and all(name in rows.columns for name in self.boxes)
            samples.join_table(rows, skip_unmatched=table.unmatched == "skip", has_boxes=has_boxes)
        for name, matches in zip(self.files, matched.companions, strict=True):
            samples.join_files(name, companion_rows(name, matches, self._normalize))
        return samples

    def _read_tables(self, matched: MatchedInput, image_fields: Iterable[str]) -> list[JoinedRows]:
        """Return the rows of each table, whose columns are spelt as those before it are."""
        tables: list[JoinedRows] = []
        columns = list(image_fields)
        for table, matches in zip(self.tables, matched.tables, strict=True):
            known = [CAPTION, self.label, self.split, *self._named_columns()]
            known += [*matches.fields, *columns]
            tables.append(read_rows(table, matches, self._normalize, known, self.boxes))
            columns += [name for name in tables[-1].columns if name not in columns]
        return tables

    def _normalize(self, column: str, cells: list[Any], is_path_field: bool) -> list[Any]:
        """Return a column's cells after `values`. A path's splits also get their standard names."""
        if mapping := self.values.get(column):
            texts = {as_text(old): as_text(new) or "" for old, new in mapping.items()}

            def replace(cell: Any) -> Any:
                if isinstance(cell, list):
                    return list(map(replace, cell))
                return texts.get(text := as_text(cell), text)

            cells = list(map(replace, cells))
        if column != self.split:
            return cells
        cells = list(map(as_text, cells))
        return name_field_splits(cells, column) if is_path_field else cells

    def _named_columns(self) -> dict[str, str]:
        """Return `{column: setting}` for the columns that the settings require."""
        named = {
            "optional": self.optional,
            "values": self.values,
            "boxes": self.boxes,
            "masks": self.masks,
            "others": self.others,
            "label": {self.label} - {"label", "none"},
            "label_separator": [self.label] if self.label_separator else [],
            "labels": [self.label] if self.labels and not (self.masks or self.boxes) else [],
            "split": {self.split} - {"split"},
        }
        return {column: setting for setting, columns in named.items() for column in columns}

    def _check_columns(self, samples: JoinedColumns) -> None:
        for column, setting in self._named_columns().items():
            if column not in samples.columns:
                hint = did_you_mean(column, samples.columns) if samples.columns else "add a field"
                raise ConfigError(
                    f"reader.{setting} needs a column {column}, and there is none", hint
                )

    def _resolve_files(self, samples: JoinedColumns, matched: MatchedInput) -> list[str]:
        """Read text files, find the images that tables name, and return the columns of images."""
        images = []
        for name in self.files:
            files = list(filter(None, cells := samples.columns[name]))
            if name in self.masks or (files and (files[0].is_image() or is_array(files[0]))):
                images.append(name)
            else:
                texts = self._normalize(name, list(read_texts(files, companion_text)), False)
                if name == self.split:
                    name_cell_splits([texts], name, match_paths=False)
                remaining = iter(texts)
                samples.columns[name] = [cell and next(remaining) for cell in cells]
        named = [n for n in (*self.masks, *self.others) if n in samples.columns and n not in images]
        finder = ImageFinder(matched.source.root, matched.files() if named else ())
        for name in named:
            samples.find_images(name, finder)
        return images + named

    def _splits(self, samples: JoinedColumns, matched: MatchedInput) -> list[Any]:
        """Return each sample's split. With no such column, a template's own folders may name it."""
        if self.split not in samples.columns:
            globs = ("*".join(Template(text).literals) for text in self.image)
            by_template = [folder_split(matched.source, glob) for glob in globs]
            samples.columns[self.split] = [by_template[n] for n in matched.template_numbers]
        splits = samples.columns[self.split]
        if numbers := sorted(split for split in set(splits) if split and split.isdecimal()):
            note(f"the splits are called {first_few(numbers)}; reader.values can give them names")
        return splits

    def _check_first_mask(self, samples: JoinedColumns) -> None:
        """Fail the samples in which another mask would be stored under the first one's keys."""
        cells = zip(*(samples.columns[name] for name in self.masks), strict=True)
        for position, (first, *rest) in enumerate(cells):
            if not first and any(rest):
                hint = "start reader.masks with a mask that every image has"
                samples.fail(position, f"it has other masks, but no {self.masks[0]}", hint)

    def _list(
        self,
        samples: JoinedColumns,
        images: Iterable[Any],
        image_files: list[str],
        matched: MatchedInput,
    ) -> Listing:
        """Give each column its role, and return the listing of the valid samples."""
        columns: Columns = samples.columns
        splits = columns.pop(self.split)
        masks = {name: columns.pop(name) for name in self.masks}
        others = {name: columns.pop(name) for name in image_files if name not in masks}
        label = self.label if self.label in columns and self.label != "none" else None
        mask_classes, errors = MaskClasses({}, {}), dict[int, DataError]()
        if self.boxes:
            images = list(images)
            annotations, errors = self._boxes(samples, images, label, matched)
        elif label:
            ambiguous_points = label in samples.ambiguous_point_columns
            annotations = items.parse_image_labels(
                columns.pop(label), label, self.labels, self.label_separator, ambiguous_points
            )
        else:
            mask_classes = read_mask_classes(self.labels) if self.labels else mask_classes
            annotations = Annotations(mask_classes.names, repeat(None))
        for files in masks.values():
            present = list(filter(None, files))
            check_masks(present, pictures=False, palettes=not mask_classes.colours)
        if "image" in columns:
            images = list(images)
            _report_unstored_column(columns.pop("image"), images)
        features = {
            n: items.parse_feature(n, c, n in samples.ambiguous_point_columns)
            for n, c in columns.items()
        }
        listed = items.make_items(
            images, splits, annotations, features, masks, others, mask_classes.colours
        )
        if errors:
            valid = (item for position, item in enumerate(listed) if position not in errors)
            listed = chain(items.failed_samples(images, errors, splits), valid)
        return Listing(listed, annotations.classes, bool(others))

    def _boxes(
        self, samples: JoinedColumns, images: list[Any], label: str | None, matched: MatchedInput
    ) -> tuple[Annotations, dict[int, DataError]]:
        """Parse the boxes, and remove the columns that belong to them from `samples`."""
        columns = samples.columns
        delimiter = ";" if samples.ambiguous_point_columns.intersection(self.boxes) else ""
        table = Table(
            images[0].file._replace(path=matched.source.root), list(columns), [], delimiter
        )
        boxes = find_box_columns(table, self.boxes, self.box_order)
        assert boxes is not None
        names = [n for n in columns if n in samples.box_columns or n in (*boxes.columns, label)]
        if lists := (samples.with_several - samples.box_columns).intersection(names):
            hint = (
                "give the boxes and their classes in one table, or the classes in a look-up table"
            )
            raise ConfigError(
                f"an image has several rows of {min(lists)}, apart from its boxes", hint
            )
        box_columns = {name: columns.pop(name) for name in names}
        return items.parse_boxes(images, box_columns, table, boxes, label, self.labels)


def _report_unstored_column(cells: list[Any], images: list[InputFile]) -> None:
    """Warn if the column `image`, which is never stored, holds more than the images' own names."""
    for cell, image in zip(cells, images, strict=True):
        for text in map(as_text, cell if isinstance(cell, list) else [cell]):
            if text and paths.name(text.replace("\\", "/")) not in image.name:
                note(
                    f"the column image was not stored, although it holds {reprlib.repr(text)} "
                    f"for {image.name}; give it another name to keep it"
                )
                return


def _with_distinct_failures(failed: Iterable[Item]) -> Iterator[Item]:
    """Return each failure once. Two entries of `tables` may read one file."""
    return iter({item.key: item for item in failed}.values())
