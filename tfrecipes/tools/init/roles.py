"""Gives families of files the roles that there is evidence for, as settings of `reader=pattern`.

Whatever has no evidence is a question, which keeps the draft from running until it is answered.
What is likely but not certain is filled in, with a remark.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from tfrecipes.base.errors import Error
from tfrecipes.base.file_names import (
    BINARY_ANNOTATION_EXTENSIONS,
    TEXT_ANNOTATION_EXTENSIONS,
    TEXT_LIST_EXTENSIONS,
)
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common.captions import is_caption
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.plausibility import are_black_and_white
from tfrecipes.builtin.readers.pattern.template import Template, escape
from tfrecipes.builtin.readers.review.pairs import Pair
from tfrecipes.builtin.readers.tables.binary import BINARY_TABLES
from tfrecipes.builtin.readers.tables.parsing import table_text
from tfrecipes.storage import paths
from tfrecipes.tools.init import families as grouping
from tfrecipes.tools.init.families import Family, any_of, find_families, ids_of, only_value
from tfrecipes.tools.init.lists import field_name
from tfrecipes.tools.init.versions import FilesByScene, ImageKind, belongs_with, group_versions

BINARY_EXTENSIONS = {*BINARY_TABLES, *BINARY_ANNOTATION_EXTENSIONS}
_NUMBERED_STEM = re.compile(r"([^\W\d]\D*?)([._-])\d+")  # cat.7, or great_dane_12
_UNEXPLAINED_FOLDER = re.compile(r"\{folder\d*\}")


class Roles:
    """The roles of one input's files, and what remains for the user to decide.

    Attributes:
        families: The families of all its files, for an overview.
        images: Those of them that are samples.
        other_files: The files that are neither images nor named after one. `joins.py` takes them.
        settings: The settings of the reader, other than `image`.
        questions: What must be decided before the draft can run.
        remarks: What the user should check.
        is_incomplete: Whether the templates leave out images, or spell out a table's lines.
        is_ambiguous: Whether a name in a list fits several images.
    """

    def __init__(self, files: list[InputFile], pair: Pair | None = None) -> None:
        """Group the files into families, and give each a role.

        `pair` is two of the images that detection takes for versions of each other.
        """
        self.is_incomplete = self.is_ambiguous = False
        self.settings: dict[str, Any] = {"files": {}, "tables": []}
        self.questions: list[str] = []
        self.remarks: list[str] = []
        self._prefix, self._core = "", "{id}"  # of the template of the images' stems
        images: list[InputFile] = []
        others: list[InputFile] = []
        for file in files:
            (images if file.is_image() else others).append(file)
        photos, masks = grouping.separate_masks_by_pixels(images)
        versions = group_versions(photos, pair) if pair and not masks else {}
        if versions:
            photos = list(next(iter(versions.values())).values())
        self._ids = {id for photo in photos for id in ids_of(photo)}
        sidecars, rest = self._separate_sidecars(others)
        self.other_files = rest
        mask_families = find_families(masks, self._companion_key)
        self.families = [
            *mask_families,
            *sidecars,
            *find_families(rest, lambda f: paths.suffix(f.name)),
        ]
        self.images = self._choose_sample_families(photos)
        if not self.images:
            return
        if not versions:
            self._name_stems(has_masks=bool(masks))
        self._name_folders(are_classes=not (masks or versions))
        if pair and versions:
            self._add_versions(versions, pair)
        if mask_families:
            self._add_masks(mask_families)
        for family in sidecars:
            self._add_sidecars(family)

    def reader_settings(self) -> dict[str, Any]:
        """Return all the settings of `reader=pattern` that are not empty."""
        settings = {"image": [family.template for family in self.images], **self.settings}
        return {key: value for key, value in settings.items() if value}

    def _separate_sidecars(self, files: list[InputFile]) -> tuple[list[Family], list[InputFile]]:
        """Return the families of files that are named after images, and all other files."""
        sidecars, rest = [], []
        for family in find_families(files, lambda file: paths.suffix(file.name)):
            named = [file for file in family.files if not self._ids.isdisjoint(ids_of(file))]
            if 2 * len(named) > len(family.files):
                sidecars += find_families(named, self._companion_key)
            else:
                named = []
            rest += sorted(set(family.files) - set(named))
        return sidecars, rest

    def _companion_key(self, file: InputFile) -> tuple[str, str]:
        """Return what the companion files of one family share: their extension and last word."""
        stem = paths.stem(file.name)
        ends_in_id = not self._ids.isdisjoint({stem, stem.removeprefix(grouping.first_word(stem))})
        return paths.suffix(file.name), "" if ends_in_id else grouping.last_word(stem)

    def _choose_sample_families(self, photos: list[InputFile]) -> list[Family]:
        """Return the families that are samples: all that lie in splits, or else the largest."""
        level_of = grouping.split_levels(photos)
        families = find_families(photos, level_of)
        self.families[:0] = families
        for family in families:
            if (level := level_of(family.files[0])) is not None:
                names = sorted(family.folder_names(level))
                family.name_split(level)
                if len(set(map(paths.split_in, names))) < len(names):
                    self.questions.append(
                        f"Some of {first_few(names)} become one split. "
                        "If the rest of their names is a"
                        f" class, write it as {{label}} in `image`."
                    )
        chosen: list[Family] = []
        splits: set[str | None] = set()
        for family in sorted(families, key=lambda family: "split" not in family.fields):
            level = level_of(family.files[0])
            named = set() if level is None else set(map(paths.split_in, family.folder_names(level)))
            if not chosen or (named and splits.isdisjoint(named)):
                chosen.append(family)
                splits |= named
            else:
                is_stray = len(family.files) <= max(1, len(photos) // 100)
                left_out = f"{family.template} ({count(len(family.files), 'image')}) is left out"
                self.is_incomplete |= not is_stray
                (self.remarks if is_stray else self.questions).append(
                    f"{left_out}. If they are samples, add a template to `image`. If they belong "
                    "to the samples, add one to `files`."
                )
        return chosen

    def _name_stems(self, has_masks: bool) -> None:
        """Set the template of each image family's stem: `{id}`, or `{label}` and `{id}`."""
        stems = [stem for family in self.images for stem in family.stems()]
        prefix = only_value(map(grouping.first_word, stems)) if has_masks and len(stems) > 1 else ""
        suffix = only_value(map(grouping.last_word, stems)) if has_masks else ""
        suffix_template = escape(suffix)
        if has_masks and not suffix and all(paths.split_in(grouping.last_word(s)) for s in stems):
            suffix_template = only_value(grouping.last_word(stem)[0] for stem in stems) + "*"
        for family in self.images:
            family.stem = escape(prefix) + "{id}" + suffix_template
        self._prefix = prefix
        if not prefix:
            self._find_names_in_stems()
        words = Counter(map(grouping.last_word, stems))
        bases = Counter(stem.removesuffix(grouping.last_word(stem)) for stem in set(stems))
        if len(words) > 1 and len(bases) * 2 <= len(set(stems)) and len(words) <= len(bases):
            self.questions.append(
                f"Names differ only by {first_few(word or 'no suffix' for word in words)}. If such "
                "images belong together, keep one kind in `image`, and move the others to `files`."
            )

    def _find_names_in_stems(self) -> None:
        """Read stems such as `cat.7` as `{label}.{id}`, if no folder could be a class."""
        main = self.images[0]
        matches = {file: _NUMBERED_STEM.fullmatch(paths.stem(file.name)) for file in main.files}
        named = [file for file in main.files if matches[file]]
        plain = [file for file in main.files if not matches[file]]
        names = Counter(match[1] for match in matches.values() if match)
        if main.varying_levels() or not 1 < len(names) <= len(named) / 2:
            return
        separator = only_value(match[2] for match in matches.values() if match)
        role = "split" if all(map(paths.split_named, names)) else "label"
        # Other stems must lie apart, as those of an unlabelled test split do.
        folders = {paths.parent(file.name) for file in named}
        are_apart = folders.isdisjoint(paths.parent(file.name) for file in plain)
        if separator and are_apart and role not in main.fields:
            if plain:
                self.images.append(replace(main, files=plain, folders=list(main.folders)))
                self.families.insert(1, self.images[-1])
            self._core = f"{{{role}}}{separator}{{id:\\d+}}"
            main.files, main.stem = named, self._core
            self.remarks.append(f"The start of a file's name is its {role}: {first_few(names, 4)}.")

    def _name_folders(self, are_classes: bool) -> None:
        """Give each varying folder a field. If `are_classes`, a single one becomes `{label}`."""
        for family in self.images:
            levels = family.varying_levels()
            for number, level in enumerate(levels, 1):
                family.folders[level] = f"{{folder{number if len(levels) > 1 else ''}}}"
            names = sorted(family.folder_names(levels[0])) if levels else []
            if len(levels) == 1 and are_classes:
                family.folders[levels[0]] = "{label}"
                stems = Counter(family.stems())
                if re.search(r"\w[_ -]$", only_value(name.rstrip("0123456789") for name in names)):
                    self.questions.append(
                        f"Are {first_few(names, 4)} classes? "
                        f"If not, rename {{label}} {{folder}} in `image`."
                    )
                elif min(stems.values()) >= len(names) and len(stems) > 1:
                    self.questions.append(
                        f"{first_few(names, 4)} hold the same file names. If they are views of one "
                        "scene, and no classes, keep one in `image`, and move the rest to `files`."
                    )

    def ask_about_folders(self) -> None:
        """Ask about the levels of folders that have got no role."""
        for family in self.images:
            levels = [
                f"{folder} ({first_few(sorted(family.folder_names(level)), 4)})"
                for level, folder in enumerate(family.folders)
                if _UNEXPLAINED_FOLDER.fullmatch(folder)
            ]
            if levels:
                self.questions.append(
                    f"What do the folders {' and '.join(levels)} mean? Rename a class's field "
                    "{label}. Rename a split's {split}, and name the splits in `values`. Of images "
                    "that belong together, keep one folder in `image`, and add the rest to "
                    "`files`. Any other field is kept as a feature."
                )

    def _companion_template(self, family: Family) -> str:
        """Give a family that is named after the images their fields, and return its template."""
        stems = family.stems()
        are_ids = all(stem in self._ids for stem in stems)
        image_stems = {stem for images in self.images for stem in images.stems()}
        word = only_value(map(grouping.last_word, stems))
        if 2 * sum(stem in image_stems for stem in stems) > len(stems):
            family.stem = self.images[0].stem
        elif "*" in self.images[0].stem and stems[0].removesuffix(word) in image_stems:
            family.stem = self.images[0].stem + escape(word)
        else:
            prefix = only_value(map(grouping.first_word, stems))
            keeps_prefix = any(stem.startswith(prefix) for stem in image_stems) and not self._prefix
            suffix = "" if are_ids else word
            family.stem = escape("" if keeps_prefix else prefix) + self._core + escape(suffix)
        return self._with_shared_folders(family)

    def _with_shared_folders(self, family: Family) -> str:
        """Give a family's folders the fields that the images' have, and return its template."""
        fields: dict[str, set[str]] = defaultdict(set)
        for images in self.images:
            for level, folder in enumerate(images.folders):
                fields[folder] |= images.folder_names(level)
        has_splits = "split" in self.images[0].fields
        levels = [family.folder_names(level) for level in range(len(family.folders))]
        splits = {
            level: set(map(paths.split_in, names))
            for level, names in enumerate(levels)
            if all(map(paths.split_in, names)) and (has_splits or len(names) > 1)
        }
        if splits:  # a field has one value, so only one level can give it
            family.name_split(max(splits, key=lambda level: len(splits[level])))
        for level, names in enumerate(levels):
            if "split" in Template(family.folders[level]).fields:
                continue
            same = [f for f, values in fields.items() if Template(f).fields and names <= values]
            if same and not (splits and "split" in Template(same[0]).fields):
                family.folders[level] = same[0]
            elif level in family.varying_levels():
                family.folders[level] = f"{{:{any_of(names)}}}" if level in splits else "*"
        return family.template

    def _add_versions(self, versions: dict[ImageKind, FilesByScene], pair: Pair) -> None:
        """Add each further version of the images to `files`. The first kind is the samples'."""
        main, *others = versions
        for family in self.images:
            family.stem = escape(main.prefix) + "{id}" + escape(main.suffix)
        unproven = []
        for number, kind in enumerate(others, 2):
            family = grouping.family_of(list(versions[kind].values()))
            family.stem = escape(kind.prefix) + "{id}" + escape(kind.suffix)
            self.families.append(family)
            column = field_name(kind.name) if kind.name else "image"
            if column in {"image", "id", "label", "split", *self.settings["files"]}:
                column += str(number)
            self.settings["files"][column] = self._with_shared_folders(family)
            if not belongs_with(versions[kind], versions[main], pair):
                unproven.append(column)
        if unproven:
            self.questions.append(
                f"Only their names tie {first_few(unproven, 8)} to the images. "
                "Keep in `files` those "
                "that belong to them. For samples of their own, delete the entry, and in the other "
                "templates replace what sets them apart with a field, such as {view}."
            )
        self.remarks.append(
            "The images seem to come in several versions, so each record has one as `image` and "
            "the rest from `files`. Swap their templates if another is the model's input."
        )

    def _add_masks(self, families: list[Family]) -> None:
        for number, family in enumerate(families, 1):
            column = "mask" if number == 1 else f"mask{number}"
            self.settings["files"][column] = self._companion_template(family)
            self.settings.setdefault("masks", []).append(column)
        if len(families) > 1:
            self.questions.append(
                f"There are {len(families)} kinds of mask. In `files`, give the name `mask` to the "
                "one to train on, and delete from `files` and `masks` any that you do not want."
            )
        if all(are_black_and_white(family.files) for family in families):  # it applies to all
            self.settings["binary"] = True
            self.remarks.append("The masks seem black and white, so white is stored as class 1.")

    def _add_sidecars(self, family: Family) -> None:
        template = self._companion_template(family)
        texts = list(filter(None, map(read_head, sample_evenly(family.files, 16))))
        is_free = "caption" not in self.settings["files"]
        # Several lines may be several captions, or annotations written in words.
        captions = [text for text in texts if "\n" not in text and is_caption(text)]
        if family.extension == ".txt" and is_free and 2 * len(captions) > len(texts):
            self.settings["files"]["caption"] = template
        elif family.extension in TEXT_ANNOTATION_EXTENSIONS | BINARY_EXTENSIONS:
            self.questions.append(
                f"What do the files {template} hold? Lines of boxes go in `tables`, with a `line`, "
                "and their columns in `boxes`. A text goes in `files`."
            )
        else:
            self.questions.append(
                f"The files {template} are named after the images, and not read. If they are "
                "texts or .npy arrays that you need, add them to `files`."
            )


def read_head(file: InputFile) -> str:
    """Return the start of a text file, stripped, or "" for any other file."""
    if paths.suffix(file.name) not in TEXT_LIST_EXTENSIONS:
        return ""
    try:
        return table_text(file)[:4096].strip()
    except Error:
        return ""
