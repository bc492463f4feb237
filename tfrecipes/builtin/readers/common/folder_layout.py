"""Infers which folders of images are splits, which are classes, and which only wrap others."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfrecipes.base.notes import note, warn_or_stop
from tfrecipes.base.text import first_few
from tfrecipes.storage import paths

_NEVER_CLASSES = ("images", "imgs", "img", "data", "unknown", "unlabeled", "unlabelled")


class Placement(NamedTuple):
    """The split and class of the images in one folder."""

    split: str
    class_name: str | None


Placements = dict[str, Placement]  # by folder
_Parts = dict[str, list[str]]  # for each folder, the parts of its path that have no role yet


def infer_splits_and_classes(folders: set[str], default_split: str) -> Placements:
    """Return the split and class of each folder that holds images, given their relative paths."""
    parts = {folder: folder.split("/") if folder else [] for folder in folders}
    splits = dict.fromkeys(folders, default_split)
    _strip_common_folders(parts)
    tops = {path[0] for path in parts.values() if path}
    top_splits = {top: split for top in tops if (split := paths.split_in(top))}
    if _tops_are_splits(parts, tops, top_splits):
        splits |= {f: top_splits.get(path[0], path[0]) for f, path in parts.items() if path}
        _strip_split_folders(parts, splits, top_splits)
        _strip_common_folders(parts)
    elif all(path[1:] and paths.split_folder(path[1]) for path in parts.values()):  # as in cat/test
        splits = {folder: paths.split_folder(path[1]) or "" for folder, path in parts.items()}
    return {f: Placement(splits[f], path[0] if path else None) for f, path in parts.items()}


def _tops_are_splits(parts: _Parts, tops: set[str], top_splits: dict[str, str]) -> bool:
    """Return whether the top-level folders are splits. `top_splits` has those named like one.

    One folder called `train` among `car` and `bus` is a class. Two such names are splits, and so
    are `train` and `holdout` if they hold the same classes.
    """
    if not top_splits:
        return False
    exact_splits = {split for top in tops if (split := paths.split_folder(top))}
    if len(top_splits) == len(tops) or len(exact_splits) > 1:
        return True
    nested = all(len(path) > 1 for path in parts.values() if path and path[0] in top_splits)
    children = {(path[0], path[1]) for path in parts.values() if len(path) > 1}
    share_classes = len({child for _, child in children}) < len(children)
    is_pair = len(tops) == 2 and bool(exact_splits) and share_classes
    return nested and (is_pair or len(set(top_splits.values())) > 1)


def _strip_split_folders(parts: _Parts, splits: dict[str, str], top_splits: dict[str, str]) -> None:
    """Remove each path's top folder, which is a split, and any wrapper right below it."""
    is_flat = all(len(path) < 2 for path in parts.values())
    classes = _classes_in_split_names(top_splits) if is_flat else {}
    tops, by_split = set(), defaultdict(list)
    for folder, path in parts.items():
        by_split[splits[folder]].append(path)
        if path:
            tops.add(top := path.pop(0))
            if top in classes:
                path.append(classes[top])
    for top in sorted(tops):
        split = top_splits.get(top, top)
        if all(path and _is_wrapper(path[0], top, split) for path in by_split[split]):
            for path in by_split[split]:
                path.pop(0)


def _classes_in_split_names(top_splits: dict[str, str]) -> dict[str, str]:
    """Return `{folder: class}` for names such as trainA and trainB, but not train1 and train2."""
    names = {top: paths.without_split(top) for top in top_splits}
    kinds = {(top_splits[top], name.rstrip("0123456789").lower()) for top, name in names.items()}
    several = len(kinds) > len(set(top_splits.values()))
    return names if several and all(k and k not in _NEVER_CLASSES for _, k in kinds) else {}


def _is_wrapper(name: str, top: str, split: str) -> bool:
    """Return whether a split's subfolder only wraps others, as in train/train or test/images."""
    return name == top or name.lower() in _NEVER_CLASSES or paths.split_named(name) == split


def _strip_common_folders(parts: _Parts) -> None:
    """Remove the leading folders that hold everything, as an archive's top folder does."""
    while parts and all(parts.values()) and len({path[0] for path in parts.values()}) == 1:
        first = next(iter(parts.values()))
        if paths.split_named(first[0]) or any(len(path) == 1 for path in parts.values()):
            return
        for path in parts.values():
            path.pop(0)


def place_each_root(folders: set[str], roots: list[str], default_split: str) -> Placements:
    """Return the placements that the folders would have if each root were the only input."""
    by_root: dict[str, dict[str, str]] = defaultdict(dict)
    for folder, root in _root_of_each(folders, roots).items():
        by_root[root][folder.removeprefix(root).lstrip("/")] = folder
    placements: Placements = {}
    for root, by_relative_path in by_root.items():
        split = paths.split_named(paths.name(root)) or default_split
        for path, placement in infer_splits_and_classes(set(by_relative_path), split).items():
            placements[by_relative_path[path]] = placement
    return placements


def place_several_inputs(
    folders: set[str], roots: list[str], default_split: str, from_glob: bool
) -> Placements:
    """Return the placements for several inputs, and warn where their meaning is uncertain.

    Inputs that hold class folders share their classes. Any others are classes or splits themselves.
    """
    together = infer_splits_and_classes(folders, default_split)
    separately = place_each_root(folders, roots, default_split)
    root_of = _root_of_each(folders, roots)
    classes: dict[str, set[str]] = {root: set() for root in root_of.values()}
    for folder, (_, name) in separately.items():
        if name and name.lower() not in _NEVER_CLASSES:
            classes[root_of[folder]].add(name)
    could_be_classes = any(name in root_of[f].split("/") for f, (_, name) in together.items())
    if len(classes) < 2 or not could_be_classes or not any(classes.values()):
        return together
    roots_by_class = Counter(name for names in classes.values() for name in names)
    shared = sum(number > 1 for number in roots_by_class.values())
    nested = all(classes.values()) and folders.isdisjoint(roots)
    if (nested and shared) or (all(classes.values()) and shared > 1):
        return separately
    inner = first_few(sorted(roots_by_class), 3)
    if nested and not from_glob and any(len(names) > 1 for names in classes.values()):
        note(
            f"the classes are the folders inside the inputs ({inner}); "
            "if each input is a class, add reader.roots=false"
        )
        return separately
    note(
        f"each input is a class ({first_few(sorted(classes), 3)}); if the classes are the folders "
        f"inside them ({inner}), add reader.roots=true"
    )
    return together


def _root_of_each(folders: set[str], roots: list[str]) -> dict[str, str]:
    """Return the root that each folder lies in, or "" for none."""
    known, root_of = set(roots), {}
    for folder in folders:
        root = folder
        while root and root not in known:
            root = paths.parent(root)
        root_of[folder] = root
    return root_of


def check_placements(placements: Placements) -> None:
    """Warn if the folder tree suggests other classes or splits than those inferred."""
    checks = _nested_copy, _splits_among_classes, _classes_below_classes
    if reason := next((reason for check in checks for reason in check(placements)), None):
        warn_or_stop(reason)


def check_classes_inside_inputs(placements: Placements, roots: list[str]) -> None:
    """Warn if, inside several inputs, deeper folders are as likely to be the classes."""
    inputs = set(map(paths.name, roots))
    inside = {f: placed for f, placed in placements.items() if placed.class_name not in inputs}
    if reason := next(_classes_below_classes(inside), None):
        warn_or_stop(reason)


def _nested_copy(placements: Placements) -> Iterator[str]:
    """Yield a reason if a folder holds the same tree of folders as the one above it does."""
    copies: Counter[str] = Counter()
    for folder in placements:
        parts = folder.split("/")
        for depth in range(len(parts) - 1):
            if "/".join(parts[:depth] + parts[depth + 1 :]) in placements:
                copies["/".join(parts[: depth + 1])] += 1
    for folder, repeats in copies.most_common(1):
        if repeats > 1:
            yield f"{folder} repeats the folders beside it, so images may be read twice"


def _splits_among_classes(placements: Placements) -> Iterator[str]:
    classes = {name for _, name in placements.values() if name}
    named = {name: split for name in sorted(classes) if (split := paths.split_in(name))}
    # One class may be a train or valid, and among many, a bullet train and a test tube.
    are_most = len(set(named.values())) > 1 and 2 * len(named) >= len(classes)
    if are_most or any(paths.split_named(name) == "test" for name in named):
        yield f"{first_few(named, 4)} would be among the classes, but the names are those of splits"
    if both := sorted(classes & {split for split, _ in placements.values()} - set(named)):
        yield f"{first_few(both, 4)} would be both a class and a split"


def _classes_below_classes(placements: Placements) -> Iterator[str]:
    """Yield a reason if the folders inside the class folders are as likely to be the classes."""
    inner: dict[str, set[str]] = defaultdict(set)
    children: dict[str, set[str]] = defaultdict(set)
    for folder, (_, name) in placements.items():
        if name:
            below = f"/{folder}/".partition(f"/{name}/")[2].split("/")
            parts = [p for p in below if p and p != name and not paths.split_folder(p)]
            inner[name].update(parts)
            children[name].update(parts[:1])
    uses = Counter(part for parts in inner.values() for part in parts)
    shared = sorted(part for part, n in uses.items() if n > 1 and 2 * n >= len(inner))
    # Batches, dates, videos and patients are numbered, and belong to the class above them.
    words = {name: [p for p in each if not re.search(r"\d", p)] for name, each in children.items()}
    if len(shared) < 2:
        shared = _groups_of_classes(words)
    if len(shared) > 1:
        yield (
            f"the classes would be {first_few(sorted(inner), 3)}, but these hold the same folders "
            f"({first_few(shared, 3)}), which may be the classes, or kinds of image"
        )
    is_usual = 2 * sum(map(bool, words.values())) >= len(words)
    for name, named in sorted(words.items()):
        is_wrapper = len(inner) == 1 or name.lower() in _NEVER_CLASSES or paths.split_folder(name)
        if (is_wrapper and len(inner[name]) > 1) or (len(named) > 1 and is_usual):
            listed = first_few(sorted(inner[name]), 3)
            yield f"{name} would be one class, but the folders in it ({listed}) may be the classes"


def _groups_of_classes(subfolders: Mapping[str, list[str]]) -> list[str]:
    """Return the subfolders that classes share, if each has one, as in patient7/benign."""
    if any(len(names) != 1 for names in subfolders.values()):
        return []
    uses = Counter(name for (name,) in subfolders.values() if name.lower() not in _NEVER_CLASSES)
    shared = {name: number for name, number in uses.items() if number > 1}
    return sorted(shared) if 2 * sum(shared.values()) > len(subfolders) else []


def note_renumbered_folders(classes: Mapping[int, str]) -> None:
    """Warn if all classes are named by numbers, and those are not their labels."""
    if all(name.isdecimal() for name in classes.values()):
        moved = [f"{name} as {n}" for n, name in classes.items() if int(name) != n]
        if moved:
            note(
                f"folders are numbered in the order of their names, "
                f"which labels {first_few(moved, 3)}; "
                "to keep their numbers, give reader.labels a file of lines such as 10:10"
            )
