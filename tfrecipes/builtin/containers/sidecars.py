"""The files beside shards that say what their numbers mean, and that a rewrite must carry on."""

import json

from tfrecipes.base.notes import note
from tfrecipes.builtin.containers.tfrecord.files import RecordFile, read_json_beside
from tfrecipes.builtin.tfds import vocabulary as tfds
from tfrecipes.model import keys as names
from tfrecipes.model import labels as label_files
from tfrecipes.storage import paths
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import decode_text

_LARGEST = 2**24


def read_sidecars(shards: list[RecordFile]) -> tuple[dict[int, str], dict[str, str]]:
    """Class names by number, and the text of TFDS's files and of label maps, by name."""
    first, *others = dict.fromkeys(paths.parent(shard.file.path) for shard in shards)
    labels, texts = _of_folder(first)
    for folder in others:
        for number, name in _of_folder(folder)[0].items():
            if number not in labels:
                texts = {}  # they know too few classes
            if labels.setdefault(number, name) != name:
                note(
                    f"label {number} is {name} in {paths.shown(folder)} but {labels[number]} "
                    "in another input, so the output has no class names"
                )
                return {}, {}
    return labels, texts


def _of_folder(folder: str) -> tuple[dict[int, str], dict[str, str]]:
    store = store_for(folder)
    wanted = [
        name
        for name, size in sorted(store.sizes(folder).items())
        if size < _LARGEST and name.endswith(("labels.txt", "label_map.pbtxt"))
    ]
    texts = {name: decode_text(store.read(paths.join(folder, name))) for name in wanted}
    manifest = read_json_beside(folder, "manifest.json")
    if "format_version" in manifest and manifest.get("labels"):
        labels = {int(number): name for number, name in manifest["labels"].items()}
    else:
        labels = _labels(texts)
    texts.pop(label_files.TEXT_FILE, None)  # written afresh from `labels`
    described = {name: read_json_beside(folder, name) for name in (tfds.INFO, tfds.FEATURES)}
    if "name" in described[tfds.INFO]:
        texts |= {name: json.dumps(content) for name, content in described.items() if content}
    return labels, texts


def _labels(texts: dict[str, str]) -> dict[int, str]:
    of_tfds = {name.removesuffix(".labels.txt"): name for name in texts if ".labels." in name}
    preferred = [of_tfds[key] for key in names.named(tuple(of_tfds), "label")]
    for name in (label_files.TEXT_FILE, *preferred, *texts):
        if name in texts:
            return label_files.parse(texts[name])
    return {}
