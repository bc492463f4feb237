"""Tells which folders are splits, which are classes, and which only wrap others."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.entries import Entry, plain_entries
from tfrecipes.builtin.readers.common.evidence import ending_in, named_after_images
from tfrecipes.builtin.readers.common.listing import Batch, KeptImages, WithDemo, batches
from tfrecipes.builtin.readers.tables.finding import NOT_ANNOTATIONS, listed_by_table
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import SUFFIXES, refuse_foreign
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.labels import number_classes
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import read_text

_MASK = re.compile(r"(masks|annot|annotations|trimaps)/|_(mask|seg|gt)\.png$", re.IGNORECASE)


Places = dict[str, tuple[str, str | None]]  # the split and the class, by folder


@dataclass(frozen=True)
class ImageFolder(WithDemo):
    """Class folders, perhaps below train, val and test, or a flat folder; also in tar or zip."""

    labels: str | None = None
    """A labels.txt, label_map.pbtxt or manifest.json that numbers the classes."""
    roots: bool | None = None
    """Whether several inputs each hold class folders, or each is a class. Unset: detected."""

    demo_set: ClassVar = "image_folder"
    generic: ClassVar = True

    @staticmethod
    def detect(source: Input) -> bool:
        found = entries.plain_entries(source)
        if listed_by_table(source):
            # Beside a table of its images, a folder is a rival only if it has classes of its own.
            folders = {batch.folder for batch in batches(found) if batch.images}
            places = ImageFolder()._places(source, folders, _named_folders(source))
            return len({name for _, name in places.values() if name}) > 1
        if not any(entry.is_image() or entries.is_archive(entry.name) for entry in found):
            return False
        refuse_unread_annotations(source)
        return True

    def scan(self, source: Input) -> Listing:
        contents = _Contents(source)
        places = self._places(source, set(contents.counts), contents.roots)
        classes = {name for _, name in places.values() if name is not None}
        trained = {name for split, name in places.values() if split == "train"}
        if trained and (unseen := sorted(classes - trained)):
            note(f"these classes have no training images: {some(unseen)}")
        labels = number_classes(classes, self.labels) if classes else ClassMap()
        numbers, unlabelled = labels.numbers_by_name(), UNLABELLED if classes else None
        loose = sum(number for folder, number in contents.counts.items() if not places[folder][1])
        if classes and loose:
            note(f"{count(loose, 'image')} in no class folder got the label {UNLABELLED}")

        def items(batch: Batch) -> list[Item]:
            split, name = places[batch.folder]
            label = numbers[name] if name else unlabelled
            return [entry.item(split, label, name) for entry in batch.images]

        return Listing(chain.from_iterable(map(items, contents.images())), labels)

    def _places(self, source: Input, folders: set[str], roots: list[str]) -> Places:
        split = paths.split_named(paths.name(source.root)) or "train"
        if self.roots:
            return of_each_root(folders, roots, split)
        if self.roots is None and len(roots) > 1:
            return of_several_inputs(folders, roots, split, len(source.given) < len(source.paths))
        return splits_and_classes(folders, split)

    def read(self, item: Item) -> Sample:
        text = entries.data_of(item) or ("" if item.label == UNLABELLED else None)
        return Sample(Image.from_bytes(entries.read_item(item)), item.key, item.label, text)


class _Contents:
    """What one pass over the files finds. The images themselves come from a second."""

    def __init__(self, source: Input) -> None:
        self.counts: Counter[str] = Counter()  # of images, by folder
        self.roots = _named_folders(source)
        self._source, self._packed = source, KeptImages()
        self._mask: str | None = None
        archives = []
        for batch in batches(entries.plain_entries(source)):
            self._count(batch)
            archives += [entry for entry in batch.others if entries.is_archive(entry.name)]
        if self.counts:  # an archive beside images is most likely the one that they came from
            named = set(source.paths)
            archives = [archive for archive in archives if archive.file.path in named]
        advice = "; unpack the archive to have annotations read" if archives else ""
        if passed := self._unpack(archives):
            notable = (f"{n:,} {end or 'with no ending'}" for end, n in passed.most_common())
            note(f"files that are not images were passed over: {some(notable)}{advice}")
        if not self.counts:
            refuse_foreign(source.files)
            raise DataError(f"{source}: holds no images", "check the path")
        if mask := self._mask:
            note(
                f"{mask} looks like a mask, but became a sample (see +recipe=segmentation){advice}"
            )

    def _unpack(self, archives: list[Entry]) -> Counter[str]:
        """Gives the endings of the members that are not images."""
        passed: Counter[str] = Counter()
        named, only = set(self._source.paths), len(archives) == 1 and not self.counts
        for archive in archives:
            name = entries.without_archive_ending(archive.name)
            prefix = "" if only and not paths.split_in(name) else f"{name}/"
            if prefix and archive.file.path in named:
                self.roots.append(name)
            for batch in batches(entries.members_of(archive, prefix)):
                self._count(batch)
                self._packed.add(batch)
                passed.update(paths.suffix(entry.name) for entry in batch.others)
        return passed

    def _count(self, batch: Batch) -> None:
        if batch.images:
            self.counts[batch.folder] += len(batch.images)
            pngs = [image.name for image in batch.images if image.name.endswith(".png")]
            self._mask = self._mask or next(filter(_MASK.search, pngs), None)

    def images(self) -> Iterator[Batch]:
        found = chain(batches(entries.plain_entries(self._source)), self._packed)
        return (batch for batch in found if batch.images)


def _named_folders(source: Input) -> list[str]:
    return [folder.removeprefix(source.root).lstrip("/") for folder in source.folders]


_NO_CLASS = ("images", "imgs", "img", "data", "unknown", "unlabeled", "unlabelled")


def splits_and_classes(folders: set[str], default_split: str) -> Places:
    """The split and the class of each folder that holds images."""
    parts = {folder: folder.split("/") if folder else [] for folder in folders}
    splits = dict.fromkeys(folders, default_split)
    _unwrap(parts)
    tops = {path[0] for path in parts.values() if path}
    named = {top: split for top in tops if (split := paths.split_in(top))}
    # One folder called `train` among `car` and `bus` is a class. Two such names are splits, and
    # so are `train` and `holdout` if they hold the same classes.
    nested = all(len(path) > 1 for path in parts.values() if path and path[0] in named)
    exact = {split for top in tops if (split := paths.split_folder(top))}
    pairs = {(path[0], path[1]) for path in parts.values() if path[1:]}
    twins = len(tops) == 2 and bool(exact) and len({name for _, name in pairs}) < len(pairs)
    alike = len(set(named.values())) > 1 or twins
    if named and (len(named) == len(tops) or len(exact) > 1 or (nested and alike)):
        classes = _classes_in(named) if all(len(path) < 2 for path in parts.values()) else {}
        for folder, path in parts.items():
            if path:
                top = path.pop(0)
                splits[folder] = named.get(top, top)
                if top in classes:
                    path.append(classes[top])
        of_split = defaultdict(list)
        for folder, path in parts.items():
            of_split[splits[folder]].append(path)
        for top in sorted(tops):
            split = named.get(top, top)
            inside = of_split[split]
            if all(path and _is_wrapper(path[0], top, split) for path in inside):
                for path in inside:
                    path.pop(0)
        _unwrap(parts)
    elif all(path[1:] and paths.split_folder(path[1]) for path in parts.values()):  # as in cat/test
        splits = {folder: paths.split_folder(path[1]) or "" for folder, path in parts.items()}
    return {folder: (splits[folder], path[0] if path else None) for folder, path in parts.items()}


def of_each_root(folders: set[str], roots: list[str], default_split: str) -> Places:
    """As if each of `roots` were the only input."""
    below: dict[str, dict[str, str]] = defaultdict(dict)
    for folder, (root, rest) in _divided(folders, roots).items():
        below[root][rest] = folder
    places: Places = {}
    for root, inside in below.items():
        split = paths.split_named(paths.name(root)) or default_split
        found = splits_and_classes(set(inside), split)
        places |= {inside[rest]: place for rest, place in found.items()}
    return places


def of_several_inputs(folders: set[str], roots: list[str], split: str, globbed: bool) -> Places:
    """Inputs that hold class folders share their classes. Any others are classes or splits."""
    together, apart = splits_and_classes(folders, split), of_each_root(folders, roots, split)
    root_of = {folder: root for folder, (root, _) in _divided(folders, roots).items()}
    own: dict[str, set[str]] = defaultdict(set)
    for folder, (_, name) in apart.items():
        own[root_of[folder]] |= {name} if name and name.lower() not in _NO_CLASS else set()
    are_classes = any(name in root_of[f].split("/") for f, (_, name) in together.items())
    if len(own) < 2 or not are_classes or not any(own.values()):
        return together
    homes = Counter(name for names in own.values() for name in names)
    shared = sum(number > 1 for number in homes.values())
    nested = all(own.values()) and folders.isdisjoint(roots)
    if (nested and shared) or (all(own.values()) and shared > 1):
        return apart
    if nested and not globbed and any(len(names) > 1 for names in own.values()):
        note(
            f"the classes are the folders inside the inputs ({some(sorted(homes), 3)}); "
            "if each input is a class, add reader.roots=false"
        )
        return apart
    note(
        f"each input is a class ({some(sorted(own), 3)}); if the classes are the folders "
        f"inside them ({some(sorted(homes), 3)}), add reader.roots=true"
    )
    return together


def _divided(folders: set[str], roots: list[str]) -> dict[str, tuple[str, str]]:
    """The root that each folder lies in, and the rest of its path."""
    known, found = set(roots), {}
    for folder in folders:
        root = folder
        while root and root not in known:
            root = paths.parent(root)
        found[folder] = root, folder.removeprefix(root).lstrip("/")
    return found


def _classes_in(named: dict[str, str]) -> dict[str, str]:
    """trainA and trainB are two classes, but train_part1 and train_part2 are one split's parts."""
    rests = {top: paths.without_split(top) for top in named}
    kinds = {(named[top], rest.rstrip("0123456789").lower()) for top, rest in rests.items()}
    several = len(kinds) > len(set(named.values()))
    return rests if several and all(kind and kind not in _NO_CLASS for _, kind in kinds) else {}


def _is_wrapper(name: str, top: str, split: str) -> bool:
    """As in train/train/forest, from an archive, or test/images, which has no labels."""
    return name == top or name.lower() in _NO_CLASS or paths.split_named(name) == split


def _unwrap(parts: dict[str, list[str]]) -> None:
    """Remove the folders that hold everything, as an archive's top folder does."""
    while parts and all(parts.values()) and len({path[0] for path in parts.values()}) == 1:
        first = next(iter(parts.values()))
        if paths.split_named(first[0]) or any(len(path) == 1 for path in parts.values()):
            return
        for path in parts.values():
            path.pop(0)


_TEXT = {".xml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".yaml", ".yml", ".txt"}
_SEALED = {".mat", ".xls", ".xlsx", ".ods", ".pkl", ".h5"}  # only their names can be judged
_WORD = re.compile(r"[\w.-]+")
_NUMBER = re.compile(r"-?[\d.]+")
# A name that is no word and no plain number, so that it does not occur by chance.
_ID = re.compile(r"0\d\d+|(?=.*\d)(?=.*[^\W\d]).+")


def refuse_unread_annotations(source: Input) -> None:
    beside = named_after_images(source, *_TEXT, *_SEALED)
    if found := list(islice(beside, 4)) or list(islice(_speaking_of_images(source), 4)):
        names = some(paths.shown(file.path) for file in found[:3]) + " and more" * (len(found) > 3)
        raise DataError(
            f"{names}: annotations of these images, in a form that no reader knows",
            "export them as COCO, Pascal VOC, YOLO or a table; "
            "or add reader=image_folder to convert the images without them",
        )


def _speaking_of_images(source: Input) -> Iterator[File]:
    images = cache(lambda: HashSet(_names_of_images(source)))
    for file in ending_in(source, *_TEXT, *_SEALED):
        if paths.suffix(file.path) in _SEALED:
            speaks = bool(re.search("anno|label", source.relative(file).lower()))
        else:
            speaks = any(images().contains_each(words).any() for words in _words_of(file))
        if speaks:
            yield file


def _names_of_images(source: Input) -> Iterator[str]:
    for entry in plain_entries(source):
        if entry.is_image():
            name = paths.name(entry.name).lower()
            yield from _WORD.findall(name)[-1:]
            if _ID.fullmatch(stem := name.rpartition(".")[0]):
                yield stem


def _words_of(file: File) -> Iterator[list[str]]:
    """Some thousands at a time. Prose has none."""
    text = "" if NOT_ANNOTATIONS.fullmatch(file.name) else read_text(file).lower()
    if paths.suffix(file.path) != ".txt" or _is_listing(text, bool(paths.split_in(file.name))):
        words = (match[0] for match in _WORD.finditer(text))
        while chunk := list(islice(words, 4096)):
            yield chunk


def _is_listing(text: str, of_split: bool) -> bool:
    """Rows of names and numbers, unlike a licence that credits each photo, or checksums."""
    words = [word for word in re.split(r"[\s,;]+", text) if word]
    names = sum(paths.suffix(word) in SUFFIXES for word in words)
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    return (numbers > 0 or of_split) and 2 * (names + numbers) >= len(words)
