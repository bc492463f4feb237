"""The lists under a VOC root's ImageSets, which say what belongs to each split."""

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import did_you_mean
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.storage import paths


def image_sets(
    files: list[Entry], task: str, chosen: tuple[str, ...]
) -> list[tuple[str, str, Entry]]:
    """Each image id with its split, and the list that names it."""
    lists = {
        paths.stem(entry.name).lower(): entry
        for entry in files
        if paths.parent(entry.name).endswith(f"ImageSets/{task}") and entry.name.endswith(".txt")
    }
    if not chosen:
        training = ("train", "val") if "train" in lists else ("trainval",)
        chosen = tuple(name for name in (*training, "test") if name in lists)
    ids = []
    for name in map(str.lower, chosen if lists else ()):
        if name not in lists:
            raise ConfigError(f"reader.sets: there is no list {name}", did_you_mean(name, lists))
        lines = [line.strip() for line in lists[name].text().splitlines()]
        split = paths.split_in(name) or name
        ids += [(id, split, lists[name]) for id in dict.fromkeys(lines) if id]
    return ids
