"""Reads a YOLO dataset's splits and classes from its YAML, Darknet's .data file or loose files."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from tfrecipes.base.errors import DataError, error_context
from tfrecipes.base.file_names import CLASS_LIST_EXTENSIONS, YOLO_CONFIG_EXTENSIONS
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few
from tfrecipes.builtin.readers.common import evidence
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.labels import read_labels
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import empty_file_error, read_lines, read_text

CLASS_FILES = ("classes.txt", "_darknet.labels")
MAX_CLASSES = 2**20  # unnamed classes are each given a name, up to the highest number
_NULL = ("", "null", "Null", "NULL", "~", "None")


class Skeleton(NamedTuple):
    """The number, size and names of the keypoints that follow each box in a pose dataset."""

    points: int
    values_per_point: int  # x, y and perhaps visibility
    names: Mapping[int, tuple[str, ...]]  # of the points, by class


class YoloConfig(NamedTuple):
    """A YOLO dataset's split locations, class names and keypoint layout."""

    # Pairs of a split and a folder or list of its images. With none, the whole input is read.
    splits: list[tuple[str, str]]
    names: dict[int, str] | None
    skeleton: Skeleton | None = None


def read_config(source: Input, root: str | None, labels: str | None) -> YoloConfig:
    """Return the splits and classes of a dataset.

    Args:
        source: The input.
        root: The folder that the dataset's paths are relative to, if the user gave one.
        labels: A file of class names, which replace the dataset's.

    Raises:
        DataError: The description is empty or malformed, its images are absent, or there are two.
    """
    files = evidence.yolo_yamls(source) or evidence.darknet_files(source)
    if len(files) > 1:
        shown = first_few(source.relative(file) for file in files)
        raise DataError(f"{source}: several files describe it: {shown}", "give one as the input")
    given_names = read_labels(labels) if labels else None
    if not files:
        for file in evidence.files_with_suffix(source, *YOLO_CONFIG_EXTENSIONS):
            if evidence.is_empty(file):  # it may have been the description
                raise empty_file_error(paths.shown(file.path))
        return YoloConfig(_find_image_lists(source), given_names or _read_class_files(source))
    (file,) = files
    fields = _parse_darknet(file) if paths.suffix(file.path) == ".data" else _parse_yaml(file)
    with error_context(paths.shown(file.path)):
        stated_root = _text(fields.get("path", ""), "path")
        roots = [paths.absolute(root)] if root else _possible_roots(file, stated_root)
        names = given_names or _class_names(fields, roots)
        return YoloConfig(_locate_splits(fields, roots), names, _parse_skeleton(fields, names))


class _TextLoader(yaml.BaseLoader):
    """Loads all scalars as text, since a class may be called `no` or `007`. Keys must be unique."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = Counter(key.value for key, _ in node.value if isinstance(key.value, str))
        if repeated := [key for key, times in keys.items() if times > 1]:
            raise ValueError(f"{first_few(repeated)} is given twice")
        return super().construct_mapping(node, deep)


def _parse_yaml(file: File) -> dict[str, Any]:
    where = paths.shown(file.path)
    try:
        content = yaml.load(read_text(file), _TextLoader)
        return {key.lower(): value for key, value in content.items()}
    except RecursionError:
        raise DataError(f"{where}: its YAML is nested too deeply", "check the file") from None
    except (yaml.YAMLError, AttributeError, ValueError) as error:
        raise DataError(f"{where}: not valid YAML: {' '.join(str(error).split())}") from error


def _parse_darknet(file: File) -> dict[str, Any]:
    """Parse `key = value` lines into the keys that a YAML would have."""
    pairs = (line.partition("=") for line in read_lines(file) if not line.startswith("#"))
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    fields.pop("eval", None)  # a metric, not a split
    return fields | ({"nc": fields["classes"]} if "classes" in fields else {})


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise DataError(f"`{key}` holds a list or a mapping where a name belongs")
    return value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _possible_roots(file: File, stated: str) -> list[str]:
    """Return the folders that the YAML's `path` could mean. It is often from another machine."""
    here, stated = paths.parent(file.path), stated.replace("\\", "/")
    return [paths.join(here, stated), here, paths.join(here, paths.name(stated))]


def _locate(stated: str, roots: list[str]) -> str | None:
    """Return the longest tail of a path that exists under a root and keeps the path's split."""
    stated = stated.replace("\\", "/")
    parts, split = stated.rstrip("/").split("/"), paths.split_in(stated)
    tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
    whole = [stated, stated.removeprefix("../")]
    shortened = [tail for tail in tails if tail and paths.split_in(tail) == split]
    candidates = [paths.join(root, name) for root in roots for name in whole]
    candidates += [paths.join(root, name) for name in shortened for root in roots]
    return next((path for path in dict.fromkeys(candidates) if store_for(path).exists(path)), None)


def _locate_splits(fields: dict[str, Any], roots: list[str]) -> list[tuple[str, str]]:
    """Return a (split, path) pair for each folder or list of images in the description."""
    splits, missing = [], []
    stated_by_path: dict[str, str] = {}
    hint = "give the dataset's root as reader.images=FOLDER"
    for key, value in fields.items():
        if (split := paths.split_folder(key)) is None:
            continue
        for stated in dict.fromkeys(_text(v, key) for v in _as_list(value) if v not in _NULL):
            path = _locate(stated, roots)
            if not path:
                missing.append((split, f"there is no {stated} under {paths.shown(roots[0])}"))
                continue
            earlier = stated_by_path.setdefault(path, stated)
            if paths.join(".", earlier) != paths.join(".", stated):  # shortened to the same tail
                raise DataError(f"{stated} and {earlier} are not both here", hint)
            splits.append((split, path))
    for split, message in missing:
        # Roboflow lists all three splits, even those that it did not export.
        if split == "train" or not splits or split in dict(splits):
            raise DataError(message, hint)
        note(f"{message}, so there is no {split} split")
    if not splits:
        raise DataError("it names no images", "add a line such as train: images/train")
    return splits


def _class_names(fields: dict[str, Any], roots: list[str]) -> dict[int, str]:
    """Return the classes of `names`, or numbered ones if there is only `nc`."""
    names, amount = fields.get("names", ""), _text(fields.get("nc", ""), "nc")
    if isinstance(names, list):
        return {number: _text(name, "names") or str(number) for number, name in enumerate(names)}
    if isinstance(names, dict) and all(n.isdecimal() and len(n) < 10 for n in names):
        return {int(number): _text(name, "names") or number for number, name in names.items()}
    if names in _NULL and amount.isdecimal() and len(amount) < 10 and int(amount) <= MAX_CLASSES:
        return {number: str(number) for number in range(int(amount))}
    if isinstance(names, str) and names not in _NULL and (path := _locate(names, roots)):
        return read_labels(path)
    raise DataError(
        "`names` must be a list, map numbers to names, or be a file of names that is here",
        "or give that file as reader.labels=FILE",
    )


def _parse_skeleton(fields: dict[str, Any], classes: dict[int, str]) -> Skeleton | None:
    """Return the keypoints of `kpt_shape` and `kpt_names`, or None if there are none."""
    if (shape := fields.get("kpt_shape", "")) in _NULL:
        return None
    sizes = [_text(size, "kpt_shape") for size in _as_list(shape)]
    if len(sizes) != 2 or not sizes[0].isdecimal() or sizes[1] not in ("2", "3"):
        raise DataError("`kpt_shape` must be like [17, 3]: the points, and 2 or 3 numbers for each")
    stated = fields.get("kpt_names")
    stated = stated if isinstance(stated, dict) else {}
    lists = {n: _as_list(stated.get(str(n)) or stated.get(name, [])) for n, name in classes.items()}
    # Many classes may share one long list through a YAML alias, so each list is converted once.
    distinct = {id(names): names for names in lists.values()}
    converted = {
        key: tuple(_text(n, "kpt_names") for n in names) for key, names in distinct.items()
    }
    by_class = {number: converted[id(names)] for number, names in lists.items()}
    return Skeleton(int(sizes[0][:9]), int(sizes[1]), by_class)


def _read_class_files(source: Input) -> dict[int, str] | None:
    """Merge the input's files of class names. LabelImg leaves a growing copy in every folder."""
    names: dict[int, str] = {}
    for file in evidence.files_with_suffix(source, *CLASS_LIST_EXTENSIONS):
        if file.name in CLASS_FILES or paths.suffix(file.path) == ".names":
            for number, name in read_labels(file.path).items():
                if names.setdefault(number, name) != name:
                    raise DataError(
                        f"{paths.shown(file.path)}: class {number} is {name}, "
                        f"but {names[number]} in another file",
                        "convert each folder by itself, and join the outputs with +recipe=merge",
                    )
    if not names:
        note("no file names the classes, so their numbers are their names; see reader.labels")
    return names or None


def _find_image_lists(source: Input) -> list[tuple[str, str]]:
    """Return a (split, path) pair for each file such as train.txt whose lines are image paths."""
    lists = []
    for file in evidence.files_with_suffix(source, ".txt"):
        stem = paths.stem(file.path)
        if split := paths.split_folder(stem):
            first_line = evidence.peek(file).strip().partition("\n")[0].strip()
            if paths.suffix(first_line) in SUFFIXES:
                lists.append((stem.lower(), split, file.path))
    has_train = any(stem == "train" for stem, _, _ in lists)
    return [(split, path) for stem, split, path in lists if stem != "trainval" or not has_train]
