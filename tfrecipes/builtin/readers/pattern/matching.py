"""Matches the files of an input, and the members of its archives, against path templates."""

import re
import sys
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, compress, islice

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import IMAGE_EXTENSIONS
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import top_folder_and_extension
from tfrecipes.builtin.readers.pattern.template import Template
from tfrecipes.builtin.readers.tables.binary import Columns
from tfrecipes.storage import paths
from tfrecipes.storage.file import note_read
from tfrecipes.storage.input import Input

_BATCH_FILES = 2048


class Matches:
    """The files that one template matches, and its fields."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self.files: list[InputFile] = []
        self.fields: Columns = {field: [] for field in template.fields}

    def add(self, files: list[InputFile], names: list[str]) -> list[bool]:
        """Keep the files that match, and return which those are."""
        matches = self.template.match_all(names)
        self.files += compress(files, matches)
        for field, cells in self.template.columns(list(filter(None, matches))).items():
            self.fields[field] += cells
        return list(map(bool, matches))


class MatchedInput:
    """An input's images with their fields, and the files that other templates match.

    An archive is read if it was given, or for the templates that match no unpacked file. Only the
    images' fields are kept in memory: `images` goes through the listing again.
    """

    def __init__(
        self,
        source: Input,
        image: Sequence[Template],
        companions: Sequence[Template],
        tables: Sequence[Template],
    ) -> None:
        self.source, self._image = source, image
        self.fields: Columns = {field: [] for template in image for field in template.fields}
        self.template_numbers = array("H")  # which of `image` each image matches
        self.companions, self.tables = list(map(Matches, companions)), list(map(Matches, tables))
        self._is_image = bytearray()  # for each of `files()`
        self._members: list[InputFile] = []
        others = [*self.companions, *self.tables]
        self._match(input_files.files_in(source), others, with_images=True)
        archives, given = archives_in(source), set(source.paths)
        self._match_archives([a for a in archives if a.file.path in given], others, True)
        lacking = [matches for matches in others if not matches.files]
        if lacking or not self.template_numbers:
            rest = [archive for archive in archives if archive.file.path not in given]
            self._match_archives(rest, lacking, not self.template_numbers)

    def files(self) -> Iterator[InputFile]:
        """Return every file, and the members of the archives that were read."""
        return chain(input_files.files_in(self.source), self._members)

    def images(self) -> Iterator[InputFile]:
        """Return the files that are samples, in the order of `fields`."""
        return compress(self.files(), self._is_image)

    def no_match_error(self, setting: str, templates: Sequence[Template]) -> DataError:
        """Return the error for templates that match nothing, with paths that are there."""
        deeper = Template(f"**/{templates[0].text.removeprefix('./')}")
        deeper_name = next((file.name for file in self.files() if deeper.match(file.name)), None)
        by_size = _example_paths(self.files())
        # Files with the template's extension come first, and then one of each other extension.
        similar = [name for name in by_size if paths.suffix(name) == paths.suffix(deeper.text)]
        varied = {paths.suffix(name): name for name in reversed(by_size)}
        shown = ", ".join(list(dict.fromkeys([*similar[:3], *varied.values(), *by_size]))[:6])
        hint = "a template is a whole path below the input; `tfrecipes init` drafts a recipe"
        if deeper_name:
            hint = f"{deeper} would match {deeper_name}; or give a folder further down as the input"
        there = f"it holds paths such as {shown}" if shown else "there are no files in it"
        return DataError(
            f"{self.source}: {setting} {first_few(templates)} matches no file; {there}", hint
        )

    def _match_archives(
        self, archives: list[InputFile], others: list[Matches], with_images: bool
    ) -> None:
        for archive in archives:
            members = list_archive_members(self.source, archive)
            self._members += members
            unmatched = self._match(members, others, with_images, list_unmatched=True)
            if len(unmatched) < len(members):  # otherwise the engine reports the archive itself
                note_read(archive.file.path)
                if unmatched:
                    files = count(len(unmatched), "file")
                    note(f"{files} in {archive.name} ignored by pattern: {first_few(unmatched, 3)}")

    def _match(
        self,
        files: Iterable[InputFile],
        others: list[Matches],
        with_images: bool,
        list_unmatched: bool = False,
    ) -> list[str]:
        """Match files against the templates. With `list_unmatched`, return those that fit none."""
        rest, unmatched = iter(files), []
        while batch := list(islice(rest, _BATCH_FILES)):
            names = [file.name for file in batch]
            claims = {matches: matches.add(batch, names) for matches in others}
            is_image = (
                self._add_images(batch, names, claims) if with_images else [False] * len(batch)
            )
            self._is_image.extend(is_image)
            if list_unmatched:
                flags = zip(names, is_image, *claims.values(), strict=True)
                unmatched += [name for name, *is_matched in flags if not any(is_matched)]
        return unmatched

    def _add_images(
        self, batch: list[InputFile], names: list[str], claims: dict[Matches, list[bool]]
    ) -> list[bool]:
        """Record the fields of the files that are samples, and return which those are."""
        numbers = [-1] * len(batch)
        columns: list[Columns] = []
        for number, template in enumerate(self._image):
            matches = template.match_all(names)
            if paths.suffix(template.text) not in IMAGE_EXTENSIONS:
                matches = [
                    m if m and f.is_image() else None for m, f in zip(matches, batch, strict=True)
                ]
            for companion in self.companions:
                # `{id}.png` also matches the files of `{id}_mask.png`, which says more about them.
                is_narrower = _literal_length(companion.template) > _literal_length(template)
                if companion in claims and is_narrower:
                    pairs = zip(matches, claims[companion], strict=True)
                    matches = [None if is_claimed else match for match, is_claimed in pairs]
            numbers = [number if m and n < 0 else n for n, m in zip(numbers, matches, strict=True)]
            columns.append(template.columns(matches))
        is_image = [number >= 0 for number in numbers]
        self.template_numbers.extend(compress(numbers, is_image))
        absent = [None] * len(batch)
        for field, cells in self.fields.items():
            choices = [fields.get(field, absent) for fields in columns]
            chosen = choices[0]
            if len(choices) > 1:
                chosen = [choices[number][position] for position, number in enumerate(numbers)]
            cells += interned(list(compress(chosen, is_image)))
        return is_image


def _example_paths(files: Iterable[InputFile]) -> list[str]:
    """Return one path for each depth, top folder and extension, the most frequent first.

    Unlike `group_files`, it does not hold every file.
    """
    examples: dict[Hashable, str] = {}
    sizes: Counter[Hashable] = Counter()
    for file in files:
        family = file.name.count("/"), top_folder_and_extension(file)
        examples.setdefault(family, file.name)
        sizes[family] += 1
    return [examples[family] for family, _ in sizes.most_common()]


def _literal_length(template: Template) -> int:
    return sum(map(len, template.literals))


def interned(cells: list[str]) -> list[str]:
    """Return the cells with one object for equal texts, if they seem to repeat, to save memory."""
    head = cells[:64]
    if set(map(type, cells)) != {str} or len(set(head)) == len(head):
        return cells
    return list(map(sys.intern, cells))


def archives_in(source: Input) -> list[InputFile]:
    """Return the tar and zip files of an input."""
    if not any(input_files.is_archive(f".tar{suffix}") for suffix in source.suffixes):
        return []  # which saves a pass over the files
    return [file for file in input_files.files_in(source) if input_files.is_archive(file.name)]


def list_archive_members(source: Input, archive: InputFile) -> list[InputFile]:
    """Return an archive's files, with the paths that they would have if it were unpacked.

    One that holds a single folder is unpacked where it lies, as is one that is the whole input.
    Any other is unpacked into a folder of its own name, so that two cannot overwrite each other.
    """
    members = list(input_files.members_of(archive, ""))
    tops = {member.name.partition("/")[0] for member in members}
    is_one_folder = len(tops) == 1 and "/" in members[0].name
    if is_one_folder or len(source.files) == 1:
        prefix = re.sub(r"[^/]*$", "", archive.name)
    else:
        prefix = f"{input_files.without_archive_extension(archive.name)}/"
    return [member._replace(name=prefix + member.name) for member in members] if prefix else members


def visible_files(source: Input) -> Iterator[InputFile]:
    """Return an input's files and, if none of them is an image, those in its archives too."""
    files = input_files.files_in(source)
    if not IMAGE_EXTENSIONS.isdisjoint(source.suffixes):
        return files
    members = (list_archive_members(source, archive) for archive in archives_in(source))
    return chain((f for f in files if not input_files.is_archive(f.name)), *members)
