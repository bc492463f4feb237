"""Work that several containers share: sidecar files, class names and new records."""

import json
from collections.abc import Collection, Mapping, Sequence

from tfrecipes.base.errors import DataError, ForbiddenError
from tfrecipes.base.notes import note
from tfrecipes.builtin import tfds_features as tfds
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.contracts.file_formats import ShardFile, Sidecars
from tfrecipes.model import labels as label_files
from tfrecipes.model.manifest import read_json
from tfrecipes.model.records import keys
from tfrecipes.model.records.example import Record
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import read_text

_MAX_CLASSES = 100_000  # beyond this, the numbers are ids with gaps rather than classes


def record_of(sample: Sample) -> Record:
    """Return a sample as a record with the keys of `schema=auto`. Its images must be unchanged."""
    return Record(features=Auto().write(sample))


def class_names(labels: Mapping[int, str]) -> list[str]:
    """Return a list of unique names indexed by class number, or [] for negative or huge numbers."""
    if not labels or min(labels) < 0 or max(labels) >= _MAX_CLASSES:
        return []
    names: dict[str, None] = {}
    for number in range(max(labels) + 1):
        name = labels.get(number) or ("unused" if number else "background")
        name = name.encode("utf-8", "replace").decode()
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def read_sidecars(shards: Sequence[ShardFile], *, copied: Collection[str] = ()) -> Sidecars:
    """Read the class names, label maps and TFDS metadata beside the shards of one folder.

    `copied` names the files that the job copies, which need no warning if they are not understood.
    """
    folder = paths.parent(shards[0].file.path)
    try:
        file_names = sorted(store_for(folder).sizes(folder))
    except ForbiddenError:  # the shards may be readable all the same, as with a signed URL
        note(f"{folder} may not be listed, so any class names beside its shards are unread")
        file_names = []
    texts = {
        name: read_text(File.at(paths.join(folder, name)))
        for name in file_names
        if name.endswith(("labels.txt", "label_map.pbtxt"))
    }
    labels = _parse_labels(texts)
    texts.pop(label_files.TEXT_FILE, None)  # regenerated from `labels`
    described = {name: read_json(folder, name) for name in (tfds.INFO, tfds.FEATURES)}
    if "name" in described[tfds.INFO]:
        texts |= {name: json.dumps(content) for name, content in described.items() if content}
    elif tfds.is_feature(described[tfds.FEATURES]):  # `save_config` writes this file alone
        texts[tfds.FEATURES] = json.dumps(described[tfds.FEATURES])
    for name in sorted((described.keys() & file_names) - {*texts, *copied}):
        where = paths.shown(paths.join(folder, name))
        note(f"{where} is not copied, since it is not the full metadata of TensorFlow Datasets")
    return Sidecars(labels, texts)


def _parse_labels(texts: dict[str, str]) -> dict[int, str]:
    """Return the class names in the most authoritative of the files that can be parsed."""
    tfds_lists = {name.removesuffix(".labels.txt"): name for name in texts if ".labels." in name}
    preferred = [tfds_lists[key] for key in keys.keys_for_role(tuple(tfds_lists), "label")]
    for name in (label_files.TEXT_FILE, *preferred, *texts):
        if name in texts:
            try:
                return label_files.parse(texts[name], where=name)
            except DataError as error:  # the shards are valid without it
                note(error.message)
    return {}
