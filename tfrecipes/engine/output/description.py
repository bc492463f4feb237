"""Generates a dataset's description files: the manifest, class names, rejects and cards.

Their text follows from the receipts and split states alone. Users may edit them, so the manifest
holds a digest of each as it was generated.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrecipes.base.hashing import digest_bytes
from tfrecipes.base.text import to_bytes, to_text
from tfrecipes.contracts.file_formats import ContainerMembers, FinishedDataset, FinishedShard
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import (
    FolderContents,
    Receipt,
    SplitState,
    encode_json,
    labels_to_json,
    merged_labels,
)
from tfrecipes.engine.output.ledger import ShardStats
from tfrecipes.model.labels import label_files
from tfrecipes.model.manifest import MANIFEST, REJECTS, TFRECORD, read_json


def describe_dataset(
    states: Mapping[str, SplitState], receipts: list[Receipt], container: ContainerMembers
) -> dict[str, str]:
    """Return the text of each description file by its name, the manifest among them."""
    total = ShardStats.sum(receipt.stats for receipt in receipts)
    main = states.get("train") or next(iter(states.values()))
    ordered = [main, *(state for state in states.values() if state is not main)]
    labels = merged_labels(ordered)
    sidecars = {name: text for state in states.values() for name, text in state.sidecars.items()}
    files = label_files(labels, total.profile, sidecars)
    if container.describe:
        dataset = FinishedDataset(
            recipe=main.recipe,
            configs=[state.config for state in ordered],
            shards=[
                FinishedShard(r.name, r.split, r.stats.records, r.bytes, r.summary)
                for r in receipts
            ],
            labels=labels,
            profile=total.profile,
            layout=total.layout,
            sidecars=sidecars,
        )
        files |= container.describe(dataset)
    files[REJECTS] = "".join(json.dumps(reject) + "\n" for reject in total.rejects)
    manifest = {
        **_counts(receipts),
        "container": main.container,
        "recipe": main.recipe,
        "config": main.config,
        "versions": main.versions,
        "labels": labels_to_json(labels),
        "layout": dict(sorted(total.layout.items())),
        "notes": {
            message: {"samples": times, "first": total.examples[message]}
            for message, times in sorted(total.notes.items())
        },
        "splits": {name: _split_summary(state, main, receipts) for name, state in states.items()},
        "shards": [
            {
                "name": receipt.name,
                "split": receipt.split,
                "records": receipt.stats.records,
                "bytes": receipt.bytes,
                "checksum": f"crc32c:{receipt.crc32c}",
            }
            for receipt in receipts
        ],
        "files": sorted(files),
        "file_digests": {name: text_digest(files[name]) for name in sorted(files)},
    }
    # Version 2 keeps release 0.1.0 from taking another container's shards for TFRecords.
    version = 1 if main.container == TFRECORD else 2
    return files | {MANIFEST: to_text(encode_json(manifest, version))}


def _counts(receipts: list[Receipt]) -> dict[str, int]:
    return {
        "records": sum(receipt.stats.records for receipt in receipts),
        "bytes": sum(receipt.bytes for receipt in receipts),
        "rejected": sum(len(receipt.stats.rejects) for receipt in receipts),
        "input_bytes": sum(receipt.stats.input_bytes for receipt in receipts),
    }


def _split_summary(state: SplitState, main: SplitState, receipts: list[Receipt]) -> dict[str, Any]:
    counts = _counts([receipt for receipt in receipts if receipt.split == state.name])
    return counts if state.config == main.config else {**counts, "config": state.config}


def text_digest(text: str) -> str:
    """Return the digest of a text file's content."""
    return digest_bytes(to_bytes(text))


class ExistingDescription(NamedTuple):
    """The names of a folder's description files, divided into unedited and edited ones."""

    unedited: set[str]  # they may be replaced or removed
    edited: dict[str, str | None]  # with the digest of each as it was generated, if that is known

    @property
    def names(self) -> set[str]:
        return self.unedited | self.edited.keys()


def find_description(contents: FolderContents, job: Job) -> ExistingDescription:
    """Return the folder's description files, divided by whether the user has edited them.

    Earlier releases stored no digests, so their files are compared with what we would write.
    """
    if not contents.splits:
        return ExistingDescription(set(), {})
    folder, stored = contents.folder, contents.manifest_json
    receipts, _ = contents.progress(contents.splits)
    # A container can describe only its own shards, and only from the receipts that it helped make.
    container = job.previous_container
    can_describe = all(
        s.container == container.name and s.job_fingerprint for s in contents.splits.values()
    )
    members = (
        container.optional if can_describe and "file_digests" not in stored else ContainerMembers()
    )
    texts = describe_dataset(contents.splits, receipts, members)
    digests = stored.get("file_digests") or {name: text_digest(texts[name]) for name in texts}
    listed = contents.manifest.files if contents.manifest else texts.keys() & contents.sizes.keys()
    description = ExistingDescription(set(), {})
    for name in listed:
        data = folder.read(name)
        if data is None or digest_bytes(data) == digests.get(name):
            description.unedited.add(name)
        elif contents.manifest:  # without one, nothing says that the file was ever ours
            description.edited[name] = digests.get(name)
    if contents.manifest:
        # Releases differ in the values of other keys, so only these changes are sure to be edits.
        expected = json.loads(texts[MANIFEST])
        if stored.keys() <= expected.keys() and stored["labels"] == expected["labels"]:
            description.unedited.add(MANIFEST)
        else:
            description.edited[MANIFEST] = None
    elif MANIFEST in contents.sizes and not read_json(folder.path, MANIFEST):  # it is damaged
        description.unedited.add(MANIFEST)
    return description
