"""Finds the unread files that refer to the images, and could supply what a listing lacks."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import (
    BINARY_ANNOTATION_EXTENSIONS,
    BINARY_DATA_EXTENSIONS,
    INDEX_EXTENSIONS,
    NON_IMAGE_EXTENSIONS,
    STRUCTURED_TEXT_EXTENSIONS,
    TEXT_ANNOTATION_EXTENSIONS,
    is_documentation,
)
from tfrecipes.base.hash_set import HashSet, hash_each
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import first_few
from tfrecipes.builtin.readers.common import evidence
from tfrecipes.builtin.readers.common.captions import is_prose
from tfrecipes.builtin.readers.common.input_files import InputFile, UnreadMembers
from tfrecipes.builtin.readers.common.listing import group_files, top_folder_and_extension
from tfrecipes.builtin.readers.review.pairs import numbers_in
from tfrecipes.builtin.readers.tables.finding import NOT_ANNOTATIONS
from tfrecipes.imaging.formats import SUFFIXES, without_image_extension
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage import paths

_Flags = NDArray[np.bool_]  # one for each item of the listing

_ANNOTATIONS = TEXT_ANNOTATION_EXTENSIONS | BINARY_DATA_EXTENSIONS
_NO_DATA = (NON_IMAGE_EXTENSIONS | INDEX_EXTENSIONS) - _ANNOTATIONS  # scripts, pages, videos
_EXCERPT_BYTES = 2**21  # from each end of a file
_OPENED_PER_FAMILY = 16

_WORD = re.compile(r"[\w.-]+")
_NUMBER_ROW = re.compile(r"-?[\d.]+([\s,;]+-?[\d.]+)+")
# A stem that is neither a word nor a plain number, and so does not occur in a file by chance.
_DISTINCTIVE_STEM = re.compile(r"0\d\d+|(?=.*\d)(?=.*[^\W\d]).+")
_LICENCE_LINE = re.compile(r"licen[cs]e|copyright|creativecommons|\bcc[ -]?(by|0)\b|©")
_CHECKSUM_LINE = re.compile(r"[0-9a-f]{32,128}\s+\S.*|\S+\s+[0-9a-f]{32,128}")


def unread_annotations(listing: ListingSummary, lacks_splits: bool) -> Iterator[str]:
    """Yield a sentence about the files that could supply labels, splits or annotations."""
    for kind, files in referring_files(listing, lacks_splits).items():
        verbs = "was not read, but refers" if len(files) == 1 else "were not read, but refer"
        locations = first_few(map(_location, files), 4)
        yield f"{locations} {verbs} to the images and may hold their {kind}"


def referring_files(listing: ListingSummary, lacks_splits: bool) -> dict[str, list[InputFile]]:
    """Return the unread files that refer to the images, by what they could supply."""
    images = _Images(listing, lacks_splits)
    by_kind: dict[str, list[InputFile]] = defaultdict(list)
    for family in group_files(_unread_data_files(listing), _family_key):
        if sidecars := images.sidecars_among(family):
            by_kind["annotations"] += sidecars
        elif paths.suffix(family[0].name) not in SUFFIXES:
            for file in sample_evenly(family, _OPENED_PER_FAMILY):
                if kind := images.missing_data_in(file):
                    by_kind[kind].append(file)
    return by_kind


def _location(file: InputFile) -> str:
    return paths.shown(file.file.path) if file.size is None else file.where()


def _unread_data_files(listing: ListingSummary) -> list[InputFile]:
    """Return the unread files and archive members that may hold data."""
    files = [InputFile(listing.source.relative(file), file) for file in listing.unread]
    for note in listing.notes:
        if isinstance(note, UnreadMembers):
            files += note.files
    reads_coco = any(path.endswith(".json") for path in listing.files_read)

    def may_hold_data(file: InputFile) -> bool:
        name = paths.name(file.name)
        return not (
            paths.suffix(name) in _NO_DATA
            or is_documentation(name)
            or NOT_ANNOTATIONS.fullmatch(name)
            or (reads_coco and evidence.is_for_other_coco_task(name))
        )

    return list(filter(may_hold_data, files))


def _family_key(file: InputFile) -> Hashable:
    # A list of one split must not be lost among its many neighbours.
    return top_folder_and_extension(file), paths.split_in(file.name)


class _Names(NamedTuple):
    """For each image, the hashes of the lower-case words by which a file could refer to it."""

    file_name: NDArray[np.int64]
    stem: NDArray[np.int64]
    last_word: NDArray[np.int64]  # of the stem, which may have spaces
    first_field: NDArray[np.int64]  # of the stem, such as 0001 of 0001_left
    number: NDArray[np.int64]  # the stem's last, without leading zeros
    folder: NDArray[np.int64]
    is_distinctive: _Flags  # of the stem


class _Images:
    """A listing's images, and what the listing lacks. Nothing is worked out before it is needed."""

    def __init__(self, listing: ListingSummary, lacks_splits: bool) -> None:
        self._reading, self._lacks_splits = listing, lacks_splits

    @cached_property
    def _is_annotated(self) -> bool:
        return any(self._reading.annotations.values())

    @cached_property
    def _uses_only_folder_names(self) -> bool:
        """Whether the listing comes from the names of folders alone."""
        return not (self._reading.files_read or self._is_annotated)

    @cached_property
    def _unlabelled(self) -> _Flags:
        """The images of the splits that have neither classes nor annotations."""
        listing = self._reading
        has_classes = (
            len(listing.classes) != 1 or not self._uses_only_folder_names
        )  # one folder is no class
        flags = np.zeros(len(listing.items), np.bool_)
        for split, positions in listing.splits.items():
            is_labelled = has_classes and split in listing.labelled_splits
            # Where no sample could be read, nothing is known to be lacking.
            if listing.samples[split] and not (is_labelled or listing.annotations[split]):
                flags[positions] = True
        return flags

    @cached_property
    def _lacks_anything(self) -> bool:
        return self._lacks_splits or self._uses_only_folder_names or bool(self._unlabelled.any())

    @cached_property
    def _names(self) -> _Names:
        """The hashes of the words by which a file could refer to each image."""
        columns: list[list[NDArray[np.int64]]] = [[] for _ in _Names._fields[:-1]]
        is_distinctive: list[bool] = []
        for block in self._reading.key_blocks:
            parts = [key.rpartition("/") for key in block.lower().split("\0")]
            names = [name for _, _, name in parts]
            stems = [name.rpartition(".")[0] or name for name in names]
            last_words = list(map(_last_word, stems))
            numbers = (numbers_in(stem)[-1:] or ["\0"] for stem in stems)
            words = (
                map(_last_word, names),
                stems,
                last_words,
                (stem.partition("_")[0] for stem in stems),
                (number for (number,) in numbers),
                (folder.rpartition("/")[2] for folder, _, _ in parts),
            )
            for column, values in zip(columns, words, strict=True):
                column.append(hash_each(values))
            is_distinctive += (bool(_DISTINCTIVE_STEM.fullmatch(word)) for word in last_words)
        return _Names._make([*map(np.concatenate, columns), np.array(is_distinctive)])

    def _in_scope(self, file: InputFile) -> _Flags:
        """Return the images that a file can be about: those of its split, if the listing has it."""
        flags = np.zeros(len(self._reading.items), np.bool_)
        flags[self._reading.splits.get(paths.split_in(file.name) or "", slice(None))] = True
        return flags

    def _lacking_labels(self, file: InputFile) -> _Flags:
        """Return the unlabelled images in a file's scope whose names no labelled one shares."""
        scope, stems = self._in_scope(file), self._names.stem
        is_shared = np.isin(stems, stems[scope & ~self._unlabelled])
        return scope & self._unlabelled & ~is_shared

    def sidecars_among(self, family: Sequence[InputFile]) -> list[InputFile]:
        """Return the files that are named after images whose annotations the listing lacks."""
        suffix = paths.suffix(family[0].name)
        if self._uses_only_folder_names and suffix in _ANNOTATIONS:
            wanted = np.ones(len(self._reading.items), np.bool_)
        elif self._unlabelled.any() or self._uses_only_folder_names:
            is_text = (
                self._uses_only_folder_names
                and suffix not in SUFFIXES
                and _excerpt(family[0]) is not None
            )
            wanted = self._in_scope(family[0]) if is_text else self._lacking_labels(family[0])
        else:
            return []
        names, substrings = self._names, [_name_substrings(file.name) for file in family]
        whole = set(names.stem[wanted].tolist())
        partial = set(names.stem[wanted & names.is_distinctive].tolist())
        # A plain number or word in a longer name may be chance, unless most images have theirs.
        index = HashSet(substring for each in substrings for substring in each)
        for ids in (np.unique(names.stem[wanted]), np.unique(names.first_field[wanted])):
            if index.contains_hashes(ids).sum() > max(1, len(ids) / 2):
                partial.update(ids.tolist())
        return [
            file
            for file, each in zip(family, substrings, strict=True)
            if hash(each[0]) in whole or not partial.isdisjoint(map(hash, each))
        ]

    def missing_data_in(self, file: InputFile) -> str | None:
        """Return what a file could supply that the listing lacks, or None."""
        if not self._lacks_anything:
            return None
        split = paths.split_in(paths.name(file.name))
        # Beside annotations, a list of the only split that there is adds nothing.
        gives_split = bool(split) and (
            self._uses_only_folder_names
            or (self._lacks_splits and (split != "train" or not self._is_annotated))
        )
        if paths.suffix(file.name) in BINARY_DATA_EXTENSIONS:
            return self._missing_data_in_binary(file, gives_split)
        text = _excerpt(file) or ""
        lines = [line for line in map(str.strip, text.splitlines()) if line]
        is_structured = paths.suffix(file.name) in STRUCTURED_TEXT_EXTENSIONS
        if not lines or (not is_structured and _is_licence_or_checksums(lines)):
            return None
        words = set(_WORD.findall(text))
        words |= set(map(without_image_extension, words))
        names, index = self._names, HashSet(words)
        has_stem = index.contains_hashes(names.last_word)
        named = index.contains_hashes(names.file_name) | (has_stem & names.is_distinctive)
        if not named.any():
            return self._missing_data_in_nameless_text(file, lines, words, gives_split)
        if gives_split:
            return "splits"
        if not is_structured:
            if self._share_of_names(words) == 1:  # a list, which can only pick out a subset
                return "splits" if self._lacks_splits and not named.all() else None
            if is_prose(text):
                if 2 * named.sum() < self._in_scope(file).sum() or named.sum() < 2:
                    return None  # remarks on a few images
                if not self._lacks_splits and not self._unlabelled.any():
                    return None
        if (named & self._lacking_labels(file)).any():
            return "labels"
        if self._lacks_splits and any(paths.split_named(w) not in (None, "train") for w in words):
            return "splits"
        if self._uses_only_folder_names or (self._lacks_splits and not self._is_annotated):
            return "splits or annotations" if self._lacks_splits else "annotations"
        return None

    def _missing_data_in_binary(self, file: InputFile, gives_split: bool) -> str | None:
        """Return what a binary file may hold (labels, splits or annotations), or None.

        Its rows often go by position, so only its name and what is lacking can tell.
        """
        if self._unlabelled[self._in_scope(file)].all():
            return "labels"
        if gives_split and paths.suffix(file.name) in BINARY_ANNOTATION_EXTENSIONS:
            return "splits"
        is_matlab = paths.suffix(file.name) == ".mat"  # the others may be models or features
        if self._uses_only_folder_names and (
            evidence.is_named_like_annotations(file.name) or (is_matlab and self._lacks_splits)
        ):
            return "annotations"
        return None

    def _missing_data_in_nameless_text(
        self, file: InputFile, lines: list[str], words: set[str], gives_split: bool
    ) -> str | None:
        """Return what a text file without image names may hold, or None.

        It could refer to the images by plain ids, by folders or by position.
        """
        if gives_split and self._share_of_names(words) >= 1 / 4:
            return "splits"
        if self._lacks_splits and self._lists_some_folders(lines):
            return "splits"
        is_in_class = not set(self._reading.classes).isdisjoint(file.name.split("/")[:-1])
        if (
            self._uses_only_folder_names
            and is_in_class
            and all(map(_NUMBER_ROW.fullmatch, lines[:100]))
        ):
            return "annotations"  # of the frames of a video, say
        lacking = self._in_scope(file) & self._unlabelled
        is_structured = paths.suffix(file.name) in STRUCTURED_TEXT_EXTENSIONS
        is_remark = not is_structured and is_prose("\n".join(lines))
        if (number := int(lacking.sum())) < 2 or is_remark:
            return None
        index, names = HashSet(words), self._names
        has_id = index.contains_hashes(names.last_word) | index.contains_hashes(names.number)
        has_row_each = number > 2 and len(lines) in (number, number + 1)
        return "labels" if has_row_each or has_id[lacking].mean() >= 0.9 else None

    def _lists_some_folders(self, lines: list[str]) -> bool:
        """Return whether each line is the end of an image folder's path, and some are left out."""
        listed = {line.strip("/") for line in lines}
        tails = [
            {"/".join(parts[start:]) for start in range(len(parts))}
            for parts in (folder.split("/") for folder in self._folders)
        ]
        return listed <= set().union(*tails) and any(map(listed.isdisjoint, tails))

    @cached_property
    def _folders(self) -> set[str]:
        """The folders that hold images, in lower case."""
        blocks = (block.lower().split("\0") for block in self._reading.key_blocks)
        return {key.rpartition("/")[0] for keys in blocks for key in keys} - {""}

    def _share_of_names(self, words: set[str]) -> float:
        """Return the share of these words that name images, or folders on their paths."""
        names, hashes = self._names, hash_each(words - self._folder_words)
        known = np.concatenate([names.file_name, names.last_word, names.folder])
        folders = len(words) - len(hashes)
        return (int(np.isin(hashes, known).sum()) + folders) / max(1, len(words))

    @cached_property
    def _folder_words(self) -> set[str]:
        """The lower-case words in the paths of the input's folders."""
        return set(_WORD.findall(" ".join(self._reading.source.files.folders).lower()))


def _last_word(name: str) -> str:
    return name if name.isalnum() else (_WORD.findall(name) or [name])[-1]


def _name_substrings(path: str) -> list[str]:
    """Return a file's stem, and then each run of its name's parts: `img_1` for gt_img_1.txt."""
    name = paths.name(path).lower()
    starts = [0, *(match.end() for match in re.finditer(r"[._-]", name))][:8]
    ends = [match.start() for match in re.finditer(r"[._-]|$", name)][-8:]
    runs = (name[start:end] for start in starts for end in ends if start < end)
    return [without_image_extension(paths.stem(name)), *runs]


def _excerpt(file: InputFile) -> str | None:
    """Return the start and the end of a file in lower case, or None if it is not text."""
    try:
        text = evidence.peek(file, _EXCERPT_BYTES, with_end=True)
    except DataError:
        if paths.suffix(file.name) in _ANNOTATIONS:
            raise
        return None
    return None if "\0" in text else text.lower()


def _is_licence_or_checksums(lines: list[str]) -> bool:
    credits = sum(bool(_LICENCE_LINE.search(line)) for line in lines)
    return 2 * credits >= len(lines) or all(map(_CHECKSUM_LINE.fullmatch, lines))
