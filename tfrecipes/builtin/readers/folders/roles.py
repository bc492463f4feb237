"""Tells which folders are splits, which are classes, and which only wrap others."""

from tfrecipes.storage import paths

_NO_CLASS = ("images", "imgs", "img", "data", "unknown", "unlabeled", "unlabelled")


def splits_and_classes(folders: set[str], default_split: str) -> dict[str, tuple[str, str | None]]:
    """The split and the class of each folder that holds images."""
    parts = {folder: folder.split("/") if folder else [] for folder in folders}
    splits = dict.fromkeys(folders, default_split)
    _unwrap(parts)
    tops = {path[0] for path in parts.values() if path}
    named = {top: split for top in tops if (split := paths.split_in(top))}
    # One folder called `train` among `car` and `bus` is a class. Two such names are splits, and
    # so are `train` and `holdout` if they hold the same classes.
    nested = all(len(path) > 1 for path in parts.values() if path and path[0] in named)
    below = [{path[1] for path in parts.values() if path[:1] == [top] and path[1:]} for top in tops]
    exact = {split for top in tops if (split := paths.split_folder(top))}
    twins = len(tops) == 2 and bool(exact) and bool(set.intersection(*below))
    alike = len(set(named.values())) > 1 or twins
    if named and (len(named) == len(tops) or len(exact) > 1 or (nested and alike)):
        classes = _classes_in(named) if all(len(path) < 2 for path in parts.values()) else {}
        for folder, path in parts.items():
            if path:
                top = path.pop(0)
                splits[folder] = named.get(top, top)
                if top in classes:
                    path.append(classes[top])
        for top in sorted(tops):
            split = named.get(top, top)
            inside = [path for folder, path in parts.items() if splits[folder] == split]
            if all(path and _is_wrapper(path[0], top, split) for path in inside):
                for path in inside:
                    path.pop(0)
        _unwrap(parts)
    elif all(path[1:] and paths.split_folder(path[1]) for path in parts.values()):  # as in cat/test
        splits = {folder: paths.split_folder(path[1]) or "" for folder, path in parts.items()}
    return {folder: (splits[folder], path[0] if path else None) for folder, path in parts.items()}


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
