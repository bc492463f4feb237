"""Drafts `reader.tables`: joins the files that list the images, and gives their columns roles."""

import re
from collections import defaultdict

from tfrecipes.base.file_names import TEXT_LIST_EXTENSIONS, is_documentation
from tfrecipes.base.text import first_few
from tfrecipes.builtin.readers.arrays import is_array
from tfrecipes.builtin.readers.common.captions import is_caption
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.pattern.template import Template, escape
from tfrecipes.builtin.readers.tables.columns import detect_boxes
from tfrecipes.builtin.readers.tables.finding import NOT_ANNOTATIONS
from tfrecipes.builtin.readers.tables.parsing import Table, normalize_column_name
from tfrecipes.builtin.rows.text import is_image_name
from tfrecipes.storage import paths
from tfrecipes.tools.init.families import split_field
from tfrecipes.tools.init.lists import (
    ImageIndex,
    ListPreview,
    field_name,
    has_flat_rows,
    preview_list,
    table_entry,
    usual_column,
)
from tfrecipes.tools.init.roles import BINARY_EXTENSIONS, Roles

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_MAX_LISTS = 200


def add_tables(roles: Roles, referring: list[InputFile]) -> None:
    """Add to `roles` the settings and questions for the lists and tables among its other files.

    `referring` are the files that stop detection. Running a draft lifts that stop, so each of them
    is joined or asked about, whatever its extension.
    """
    places = {(file.file.path, file.offset) for file in referring}
    lists = [f for f in roles.other_files if _may_be_list(f) or (f.file.path, f.offset) in places]
    if roles.images:
        _Joiner(roles).add_lists(lists)


class _Joiner:
    """Adds the settings and questions for lists and tables to `roles`."""

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._label_file = ""  # the list whose second column was taken for the label

    def add_lists(self, files: list[InputFile]) -> None:
        """Add the files that list the images. Those that differ only by a split are one entry."""
        index = ImageIndex(self._roles.images)
        groups: dict[str, list[tuple[InputFile, ListPreview]]] = defaultdict(list)
        unread = []
        for file in files[:_MAX_LISTS]:
            if preview := preview_list(file, index):
                has_splits = usual_column(self._column_names(file, preview), "split")
                path = escape(file.name) if has_splits else _with_split_field(file.name, "{split}")
                groups[path].append((file, preview))
            else:
                unread.append(file)
        previews = (preview for members in groups.values() for _, preview in members)
        if any(map(self._has_other_labels, previews)):
            self._rename_field("label", "folder")
            self.add_lists(files)
            return
        for path, members in groups.items():
            self._add_list(path, members)
        stems = {paths.stem(file.name) for members in groups.values() for file, _ in members}
        by_advice: dict[str, list[str]] = defaultdict(list)
        for file in unread:
            if paths.stem(file.name) not in stems:
                by_advice[_advice_on(file)].append(file.name)
        for advice, names in by_advice.items():
            self._roles.questions.append(f"{first_few(names)} may describe the images. {advice}")
        if len(files) > _MAX_LISTS:
            self._roles.questions.append(
                f"Only {_MAX_LISTS} of {len(files):,} text files were examined."
            )

    def _has_other_labels(self, preview: ListPreview) -> bool:
        """Return whether a table's `label` column holds other values than the class folders."""
        main = self._roles.images[0]
        columns = dict(
            zip(map(normalize_column_name, preview.names), preview.columns, strict=False)
        )
        if "{label}" not in main.folders or "label" not in columns:
            return False
        return not main.folder_names(main.folders.index("{label}")).issuperset(columns["label"])

    def _rename_field(self, old: str, new: str) -> None:
        old, new = f"{{{old}}}", f"{{{new}}}"
        for family in self._roles.families:
            family.folders = [folder.replace(old, new) for folder in family.folders]
            family.stem = family.stem.replace(old, new)
        files = self._roles.settings["files"]
        self._roles.settings["files"] = {
            name: text.replace(old, new) for name, text in files.items()
        }

    def _add_list(self, path: str, members: list[tuple[InputFile, ListPreview]]) -> None:
        """Add the entries of `tables` for the lists that share a path template, or a question."""
        if "{split}" in path:
            words = _split_words(path, members)
            if {"train", "validation"} <= {paths.split_named(w) for w in words if w != "trainval"}:
                members = [m for m, word in zip(members, words, strict=True) if word != "trainval"]
            path = path.replace("{split}", split_field(_split_words(path, members)))
        file, preview = max(members, key=lambda member: len(member[1].columns))
        names = self._column_names(file, preview)
        fields = self._roles.images[0].fields
        gives_split = "split" in Template(path).fields
        if len(names) == 1 and not gives_split:
            self._roles.questions.append(
                f"{file.name} lists images. Is it a split, a class or a subset? To use it, add it"
                f" to `tables`."
            )
            return
        if preview.reference.is_ambiguous and not (gives_split and "split" in fields):
            self._roles.is_ambiguous = True
            self._roles.questions.append(
                f"A name in {file.name} fits several images. Narrow `image`, or add a field that "
                f"tells them apart to its entry in `tables`."
            )
        if not preview.delimiter and len(preview.columns[0]) > 1 and not has_flat_rows(file):
            self._roles.questions.append(
                f"The nested values of {file.name} would be stored as JSON text. To get boxes or "
                "labels from them, parse the file in Python, for tfrecipes.write."
            )
        reference, key = preview.reference, field_name(names[preview.reference.column])
        if preview.names and preview.delimiter != " " and self._rename_id(reference.template, key):
            self._roles.settings["tables"].append(table_entry(path))
        elif preview.delimiter:
            self._roles.is_incomplete |= bool(preview.names) and preview.delimiter != " "
            names = list(map(field_name, names))
            lines = {(one.line(names[: len(one.columns)]), one.skip) for _, one in members}
            line, skip = max(lines, key=lambda pair: (len(pair[0]), pair))
            if len({len(one.columns) for _, one in members}) > 1:
                for member, rows in members:  # the list of the test split has no labels, say
                    if len(rows.columns) == 1 and "split" in fields:
                        continue  # it adds nothing
                    member_path = _with_split_field(member.name, None)
                    line = rows.line(list(map(field_name, self._column_names(member, rows))))
                    self._roles.settings["tables"].append(table_entry(member_path, line, rows.skip))
            else:
                self._roles.settings["tables"].append(table_entry(path, line, skip))
        else:
            self._roles.is_incomplete = True
            self._roles.questions.append(
                f"To join {file.name}, give `image` a field for its column {key}."
            )
        self._assign_column_roles(
            file, preview, [n for i, n in enumerate(names) if i != reference.column]
        )

    def _rename_id(self, reference: str, key: str) -> bool:
        """Rename `{id}` to a table's key column, and return whether the join then works.

        It does if the column holds the images' stems or names.
        """
        extension = reference.removeprefix("{id}")
        is_whole_stem = all(family.stem == "{id}" for family in self._roles.images)
        if not (is_whole_stem and extension in ("", self._roles.images[0].extension)):
            return False
        if key == "id" and not extension:
            return True
        if self._roles.settings["tables"] or (extension and self._roles.settings["files"]):
            return False
        self._rename_field("id", key)
        if extension:
            for family in self._roles.images:
                family.extension = ""
        return True

    def _column_names(self, file: InputFile, preview: ListPreview) -> list[str]:
        """Return a header's names or, without one, names from what the columns hold."""
        if preview.names:
            return preview.names
        names, stem = [], _column_stem(file)
        for number, cells in enumerate(preview.columns):
            if number == preview.reference.column:
                name = "image"
            elif all(map(paths.split_folder, cells)):
                name = "split"
            elif all(map(is_image_name, cells)):
                name = f"image{number + 1}"
                self._roles.settings["others"] = sorted(
                    {*self._roles.settings.get("others", ()), name}
                )
            elif len(preview.columns) > 2:
                name = f"{stem}{number + 1}"
            elif usual_column(stem.split("_"), "split") and len(set(cells)) <= 10:
                name = "split"
            elif 2 * sum(len(cell.split()) > 2 and is_caption(cell) for cell in cells) > len(cells):
                name = "caption"
            else:
                is_taken = self._label_file not in ("", stem) or (
                    preview.reference.are_labelled and "label" in self._roles.images[0].fields
                )
                name = stem if is_taken else "label"
            names.append(name)
        return names

    def _assign_column_roles(self, file: InputFile, preview: ListPreview, names: list[str]) -> None:
        """Choose the label, the split and the boxes among a table's columns."""
        cells = dict(
            zip(
                names,
                (c for n, c in enumerate(preview.columns) if n != preview.reference.column),
                strict=True,
            )
        )
        fields = self._roles.images[0].fields
        label, split = usual_column(names, "label"), usual_column(names, "split")
        is_labelled = "label" in fields and preview.reference.are_labelled
        columns, order = detect_boxes(Table(file.file, names, [])) or ((), None)
        if label and not is_labelled and "label" not in self._roles.settings:
            if label != "label":
                self._roles.settings["label"] = label
            if not preview.names:
                self._label_file = _column_stem(file)
                self._roles.remarks.append(
                    f"The second column of {file.name} is taken for the label."
                )
        elif names and not (label or split or names == ["caption"]):
            has_label = is_labelled or self._label_file or "label" in self._roles.settings
            (self._roles.remarks if has_label or columns else self._roles.questions).append(
                f"{file.name} adds {first_few(names)}. If one is a class, set `label`."
            )
        if split and not all(map(paths.split_in, cells[split])):
            self._roles.questions.append(
                f"Which splits does {file.name} mean by {first_few(sorted(set(cells[split])))}? "
                f"Say so in `values`, as in values: {{{split}: {{0: train, 1: test}}}}."
            )
        if split and split != "split" and "split" not in fields:
            self._roles.settings["split"] = split
        if columns and order:
            self._roles.settings |= {"boxes": list(columns), "box_order": order}
        elif columns or (not preview.names and len(names) >= 4):
            self._roles.questions.append(f"If {file.name} has boxes, give `boxes` and `box_order`.")


def _advice_on(file: InputFile) -> str:
    """Return how to read a file in which no list of the images was found."""
    if is_array(file):
        return "Arrays that each belong to one image go in `files`. Others need tfrecipes.write."
    if has_flat_rows(file):
        return "Add any that does to `tables`, with a `line` unless it has a header."
    return "A recipe cannot take such files apart: parse them in Python, for tfrecipes.write."


def _column_stem(file: InputFile) -> str:
    """Return the name for the columns of a list with no header: `age` for age_train.txt."""
    return field_name(paths.without_split(paths.stem(file.name)))


def _with_split_field(name: str, field: str | None) -> str:
    """Return a path's template, with `field`, or one for just that word, in place of its split."""
    words = [word for word in _WORD.finditer(name) if paths.split_folder(word[0])]
    if len({paths.split_folder(word[0]) for word in words}) != 1:
        return escape(name)  # as train_test_split.txt is no list of one split
    word = words[-1]
    return (
        escape(name[: word.start()])
        + (field or split_field([word[0]]))
        + escape(name[word.end() :])
    )


def _split_words(path: str, members: list[tuple[InputFile, ListPreview]]) -> list[str]:
    """Return what each file's path has in place of `{split}`."""
    template = Template(path)
    return template.columns(template.match_all([file.name for file, _ in members]))["split"]


def _may_be_list(file: InputFile) -> bool:
    name = paths.name(file.name)
    has_extension = paths.suffix(name) in TEXT_LIST_EXTENSIONS | BINARY_EXTENSIONS
    return has_extension and not (is_documentation(name) or NOT_ANNOTATIONS.fullmatch(name))
