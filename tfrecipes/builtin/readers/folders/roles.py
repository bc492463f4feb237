"""Tells which folders are splits, which are classes, and which only wrap others."""

from collections import Counter, defaultdict

from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.storage import paths

Places = dict[str, tuple[str, str | None]]  # the split and the class, by folder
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
