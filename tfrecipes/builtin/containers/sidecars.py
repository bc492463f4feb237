"""The files beside shards that say what their numbers mean, and that a rewrite must carry on."""

import json
from collections.abc import Sequence

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin import tfds_features as tfds
from tfrecipes.contracts.file_formats import ShardFile, Sidecars
from tfrecipes.model import labels as label_files
from tfrecipes.model.manifest import read_json
from tfrecipes.model.records import keys as names
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import read_text


def read_sidecars(shards: Sequence[ShardFile]) -> Sidecars:
    """Of the shards of one folder: class names, and the text of TFDS's files and of label maps."""
    folder = paths.parent(shards[0].file.path)
    texts = {
        name: read_text(File.at(paths.join(folder, name)))
        for name in sorted(store_for(folder).sizes(folder))
        if name.endswith(("labels.txt", "label_map.pbtxt"))
    }
    labels = _labels(texts)
    texts.pop(label_files.TEXT_FILE, None)  # written afresh from `labels`
    described = {name: read_json(folder, name) for name in (tfds.INFO, tfds.FEATURES)}
    if "name" in described[tfds.INFO]:
        texts |= {name: json.dumps(content) for name, content in described.items() if content}
    elif tfds.is_feature(described[tfds.FEATURES]):  # `save_config` writes this file alone
        texts[tfds.FEATURES] = json.dumps(described[tfds.FEATURES])
    return Sidecars(labels, texts)


def _labels(texts: dict[str, str]) -> dict[int, str]:
    of_tfds = {name.removesuffix(".labels.txt"): name for name in texts if ".labels." in name}
    preferred = [of_tfds[key] for key in names.keys_for_role(tuple(of_tfds), "label")]
    for name in (label_files.TEXT_FILE, *preferred, *texts):
        if name in texts:
            try:
                return label_files.parse(texts[name], where=name)
            except DataError as error:  # the shards are sound without it
                note(error.message)
    return {}
