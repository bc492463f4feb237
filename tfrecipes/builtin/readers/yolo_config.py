"""What a YOLO dataset says of itself: in a YAML, in Darknet's .data file, or by its files alone."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import yaml

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common import evidence
from tfrecipes.builtin.readers.common.evidence import ending_in
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.labels import read_labels
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input, is_clutter
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import read_lines, read_text

_NULL = ("", "null", "Null", "NULL", "~", "None")
NAME_FILES = ("classes.txt", "_darknet.labels")


MOST_CLASSES = 2**20  # where classes have no names, each number up to the highest is given one


class Pose(NamedTuple):
    points: int
    values: int  # of each point: x, y and perhaps its visibility
    names: Mapping[int, tuple[str, ...]]  # of the points, by class


class Files:
    """Answers for remote files from one listing, in place of a request for each."""

    def __init__(self, source: Input) -> None:
        self._listed: set[str] = set()
        self._files: dict[str, File] = {}
        self._folders: set[str] = set()
        self._is_folder = cache(lambda path: store_for(path).is_folder(path))
        if paths.is_url(source.root):
            self._add(source.folders, source.files)

    def expect(self, wanted: Iterable[str]) -> None:
        folders = (paths.parent(path) for path in wanted if paths.is_url(path))
        unlisted = {folder for folder in set(folders) if not self._covers(folder)}
        if not unlisted:
            return
        common = min(unlisted)
        while common and not all(paths.is_within(folder, common) for folder in unlisted):
            common = paths.parent(common)
        for folder in [common] if "://" in common else unlisted:
            self._add([folder], (File(*row) for row in store_for(folder).walk(folder, is_clutter)))

    def get(self, path: str) -> File | None:
        if self._covers(paths.parent(path)):
            return self._files.get(path)
        try:
            return File.at(path) if store_for(path).exists(path) else None
        except DataError:
            return File(path, 0, 0)  # a broken link: reading it gives the error

    def is_folder(self, path: str) -> bool:
        return path in self._folders if self._covers(path) else self._is_folder(path)

    def label_path(self, path: str) -> str:
        """The last `images` folder becomes `labels`. With none, labels lie beside their images."""
        for folder in ("/images/", "/JPEGImages/"):  # Darknet knows both
            before, found, after = path.rpartition(folder)
            if found and self.is_folder(f"{before}/labels"):
                return f"{before}/labels/{after}"
        return path

    def _add(self, folders: Iterable[str], files: Iterable[File]) -> None:
        self._listed.update(folders)
        for file in files:
            self._files[file.path] = file
            folder = paths.parent(file.path)
            while folder and folder not in self._folders:
                self._folders.add(folder)
                folder = paths.parent(folder)

    def _covers(self, folder: str) -> bool:
        while self._listed and "://" in folder:
            if folder in self._listed:
                return True
            folder = paths.parent(folder)
        return False


class Description(NamedTuple):
    places: list[tuple[str, str]]  # splits, each with a folder or a list. Empty: all the input
    names: dict[int, str] | None
    pose: Pose | None = None


def describe(source: Input, root: str | None, labels: str | None) -> Description:
    found = evidence.yolo_yamls(source) or evidence.darknet_files(source)
    if len(found) > 1:
        shown = some(source.relative(file) for file in found)
        raise DataError(f"{source}: several files describe it: {shown}", "give one as the input")
    given = read_labels(labels) if labels else None
    if not found:
        return Description(_lists_in(source), given or _names_in(source))
    (file,) = found
    is_darknet = paths.suffix(file.path) == ".data"
    config = _darknet_config(file) if is_darknet else _yaml_config(file)
    try:
        roots = _roots(file, _text(config.get("path", ""), "path"), root)
        names = given or _names(config, roots)
        return Description(_places(config, roots), names, _pose(config, names))
    except DataError as error:
        raise DataError(f"{paths.shown(file.path)}: {error.message}", error.hint) from error


class _Loader(yaml.BaseLoader):
    """All as text, since a class may be called `no` or `007`. Aliases are never expanded."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = Counter(key.value for key, _ in node.value if isinstance(key.value, str))
        if repeated := [key for key, times in keys.items() if times > 1]:
            raise ValueError(f"{some(repeated)} is given twice")
        return super().construct_mapping(node, deep)


def _yaml_config(file: File) -> dict[str, Any]:
    where = paths.shown(file.path)
    try:
        return {key.lower(): value for key, value in yaml.load(read_text(file), _Loader).items()}
    except RecursionError:
        raise DataError(f"{where}: its YAML is nested too deeply", "check the file") from None
    except (yaml.YAMLError, AttributeError, ValueError) as error:
        raise DataError(f"{where}: not valid YAML: {' '.join(str(error).split())}") from error


def _darknet_config(file: File) -> dict[str, Any]:
    pairs = (line.partition("=") for line in read_lines(file) if not line.startswith("#"))
    config = {key.strip(): value.strip() for key, _, value in pairs}
    config.pop("eval", None)  # how to score, not a split
    return config | ({"nc": config["classes"]} if "classes" in config else {})


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise DataError(f"`{key}` holds a list or a mapping where a name belongs")
    return value


def _roots(file: File, stated: str, given: str | None) -> list[str]:
    """`path` is often another machine's."""
    if given:
        return [paths.absolute(given)]
    here, stated = paths.parent(file.path), stated.replace("\\", "/")
    return [paths.join(here, stated), here, paths.join(here, paths.name(stated))]


def _places(config: dict[str, Any], roots: list[str]) -> list[tuple[str, str]]:
    places, missing = [], []
    meant: dict[str, str] = {}
    hint = "give the dataset's root as reader.images=FOLDER"
    for key, value in config.items():
        if (split := paths.split_folder(key)) is None:
            continue
        for listed in dict.fromkeys(_text(v, key) for v in _as_list(value) if v not in _NULL):
            place = relocated(listed, roots)
            if place and paths.join(".", meant.setdefault(place, listed)) != paths.join(
                ".", listed
            ):
                raise DataError(f"{listed} and {meant[place]} are not both here", hint)
            if place:
                places.append((split, place))
            else:
                missing.append((split, f"there is no {listed} under {paths.shown(roots[0])}"))
    for split, message in missing:
        # Roboflow names all three splits, even those that it did not export.
        if split == "train" or not places or split in dict(places):
            raise DataError(message, hint)
        note(f"{message}, so there is no {split} split")
    if not places:
        raise DataError("it names no images", "add a line such as train: images/train")
    return places


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _names(config: dict[str, Any], roots: list[str]) -> dict[int, str]:
    names, amount = config.get("names", ""), _text(config.get("nc", ""), "nc")
    if isinstance(names, list):
        return {number: _text(name, "names") or str(number) for number, name in enumerate(names)}
    if isinstance(names, dict) and all(n.isdecimal() and len(n) < 10 for n in names):
        return {int(number): _text(name, "names") or number for number, name in names.items()}
    if names in _NULL and amount.isdecimal() and len(amount) < 10 and int(amount) <= MOST_CLASSES:
        return {number: str(number) for number in range(int(amount))}
    if isinstance(names, str) and names not in _NULL and (path := relocated(names, roots)):
        return read_labels(path)
    raise DataError(
        "`names` must be a list, map numbers to names, or be a file of names that is here",
        "or give that file as reader.labels=FILE",
    )


def _pose(config: dict[str, Any], classes: dict[int, str]) -> Pose | None:
    if (shape := config.get("kpt_shape", "")) in _NULL:
        return None
    sizes = [_text(size, "kpt_shape") for size in _as_list(shape)]
    if len(sizes) != 2 or not sizes[0].isdecimal() or sizes[1] not in ("2", "3"):
        raise DataError("`kpt_shape` must be like [17, 3]: the points, and 2 or 3 numbers for each")
    stated = config.get("kpt_names")
    stated = stated if isinstance(stated, dict) else {}
    lists = {n: _as_list(stated.get(str(n)) or stated.get(name, [])) for n, name in classes.items()}
    # Classes may share one list through an alias.
    shared = {id(v): v for v in lists.values()}
    checked = {key: tuple(_text(name, "kpt_names") for name in v) for key, v in shared.items()}
    return Pose(int(sizes[0][:9]), int(sizes[1]), {n: checked[id(v)] for n, v in lists.items()})


def _names_in(source: Input) -> dict[int, str] | None:
    """LabelImg leaves a copy in every folder, and adds to the end of each."""
    names: dict[int, str] = {}
    for file in ending_in(source, ".txt", ".names", ".labels"):
        if file.name in NAME_FILES or paths.suffix(file.path) == ".names":
            for number, name in read_labels(file.path).items():
                if names.setdefault(number, name) != name:
                    raise DataError(
                        f"{paths.shown(file.path)}: class {number} is {name}, "
                        f"but {names[number]} in another file",
                        "give the right file as reader.labels=FILE",
                    )
    if not names:
        note("no file names the classes, so their numbers are their names; see reader.labels")
    return names or None


def _lists_in(source: Input) -> list[tuple[str, str]]:
    """Files such as train.txt, whose lines are the paths of images."""
    lists = []
    for file in ending_in(source, ".txt"):
        if split := paths.split_folder(paths.stem(file.path)):
            first = evidence.beginning(file).strip().partition(b"\n")[0].strip()
            if paths.suffix(first.decode("latin-1")) in SUFFIXES:
                lists.append((paths.stem(file.path).lower(), split, file.path))
    has_train = any(name == "train" for name, _, _ in lists)
    return [(split, path) for name, split, path in lists if name != "trainval" or not has_train]


def relocated(listed: str, roots: list[str]) -> str | None:
    """The longest end of a path that is here, short of losing the split that it names."""
    listed = listed.replace("\\", "/")
    parts = listed.rstrip("/").split("/")
    tails = ["/".join(parts[start:]) for start in range(1, len(parts))]
    split = paths.split_in(listed)
    near = [listed, listed.removeprefix("../")]
    far = [tail for tail in tails if tail and paths.split_in(tail) == split]
    candidates = [paths.join(root, name) for root in roots for name in near]
    candidates += [paths.join(root, name) for name in far for root in roots]
    return next((path for path in dict.fromkeys(candidates) if store_for(path).exists(path)), None)


def listed_images(place: str, lines: list[str], root: str, files: Files) -> list[str]:
    """The paths that the lines of a list stand for. All have moved alike, if they have."""
    lines = [line.replace("\\", "/") for line in lines]
    folders = list(dict.fromkeys(map(paths.parent, lines)))
    shared = folders[0].split("/") if folders else []
    for parts in (folder.split("/") for folder in folders):
        while shared != parts[: len(shared)]:
            shared.pop()
    bases = list(dict.fromkeys([paths.parent(place), root]))
    # Only folders that all lines share are dropped, so north/1.jpg never becomes south/1.jpg.
    moves = [(base, start) for start in range(len(shared) + 1) for base in bases]

    def moved(line: str, base: str, start: int) -> str:
        return paths.join(base, "/".join(line.split("/")[start:]))

    trial = lines[:: max(1, len(lines) // 4)]
    fitting = (move for move in moves if any(files.get(moved(line, *move)) for line in trial))
    move = next(fitting, moves[0])
    return [moved(line, *move) for line in lines]
