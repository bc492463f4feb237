"""The files that describe a finished folder. They follow from its receipts alone."""

import json
from typing import Any

from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.tfds import vocabulary as tfds
from tfrecipes.contracts.container import ContainerMembers, FinishedDataset, FinishedShard
from tfrecipes.engine.context import Context
from tfrecipes.engine.output.folder import MANIFEST, OutputFolder, Receipt, SplitRecord, to_json
from tfrecipes.engine.output.tally import Tally
from tfrecipes.model import keys as names
from tfrecipes.model import labels as label_files

REJECTS = "rejects.jsonl"


def names_for(context: Context) -> list[str]:
    """The files other than shards that this job may write."""
    maps = [label_files.TEXT_FILE, label_files.LABEL_MAP] if context.labels else []
    return [MANIFEST, REJECTS, tfds.INFO, tfds.FEATURES, *maps, *context.sidecars]


def listed_shards(folder: OutputFolder) -> set[str]:
    return {shard["name"] for shard in (folder.read_json(MANIFEST) or {}).get("shards", ())}


def withdraw(folder: OutputFolder, *, keep_labels: bool) -> None:
    """A folder that is about to change must not claim to be finished."""
    # A job that adds a split may be reading its class numbers from these.
    kept = (label_files.TEXT_FILE, label_files.LABEL_MAP) if keep_labels else ()
    if manifest := folder.read_json(MANIFEST):
        for name in (MANIFEST, *manifest.get("files", ())):
            if "/" not in name and name not in kept:
                folder.remove(name)


def finished_shards(
    folder: OutputFolder,
) -> tuple[dict[str, SplitRecord], list[Receipt], list[str]]:
    """The folder's splits, the receipts of their finished shards, and the ids of the rest."""
    present, receipts, splits = folder.sizes(), folder.receipts(), folder.splits()
    done, missing = [], []
    for record in splits.values():
        for id, fingerprint in record.shards.items():
            receipt = receipts.get(id)
            whole = receipt and present.get(receipt.name) == receipt.bytes
            if receipt and whole and receipt.fingerprint == fingerprint:
                done.append(receipt)
            else:
                missing.append(id)
    return splits, done, missing


def publish(
    folder: OutputFolder,
    splits: dict[str, SplitRecord],
    receipts: list[Receipt],
    container: ContainerMembers,
) -> list[str]:
    """Write the manifest, last of all. Returns warnings."""
    total = Tally.sum(receipt.tally for receipt in receipts)
    main = splits.get("train") or next(iter(splits.values()))
    labels: dict[int, str] = {}
    warnings: list[str] = []
    for record in (main, *splits.values()):
        for number, name in record.labels.items():
            if labels.setdefault(int(number), name) != name and not warnings:
                warnings.append(
                    f"the splits {main.name} and {record.name} number their classes differently: "
                    f"convert them in one job, or give both reader.labels={folder}/labels.txt"
                )

    sidecars = {k: v for record in splits.values() for k, v in record.sidecars.items()}
    files = {k: v for k, v in sidecars.items() if k.endswith(label_files.LABEL_MAP)}
    if labels:
        files[label_files.TEXT_FILE] = label_files.as_text(labels)
        if any(
            "object" in names.words(key) and key.endswith("class/text") for key in total.profile
        ):
            files.setdefault(label_files.LABEL_MAP, label_files.as_label_map(labels))
    shards = [FinishedShard(r.name, r.split, r.tally.records, r.bytes) for r in receipts]
    configs = [main.config, *(record.config for record in splits.values() if record is not main)]
    dataset = FinishedDataset(
        main.recipe, configs, shards, labels, total.profile, total.layout, sidecars
    )
    files |= container.describe(dataset) if container.describe else {}
    files[REJECTS] = "".join(json.dumps(reject) + "\n" for reject in total.rejects)
    for name, text in files.items():
        folder.update(name, to_bytes(text))

    manifest = {
        **_counts(receipts),
        "recipe": main.recipe,
        "config": main.config,
        "versions": main.versions,
        "labels": {str(number): name for number, name in sorted(labels.items())},
        "layout": dict(sorted(total.layout.items())),
        "notes": {
            message: {"samples": times, "first": total.examples[message]}
            for message, times in sorted(total.notes.items())
        },
        "splits": {name: _split(record, main, receipts) for name, record in splits.items()},
        "shards": [
            {
                "name": receipt.name,
                "split": receipt.split,
                "records": receipt.tally.records,
                "bytes": receipt.bytes,
                "checksum": f"crc32c:{receipt.crc32c}",
            }
            for receipt in receipts
        ],
        "files": sorted(files),
    }
    folder.update(MANIFEST, to_json(manifest))
    return warnings


def _counts(receipts: list[Receipt]) -> dict[str, int]:
    return {
        "records": sum(receipt.tally.records for receipt in receipts),
        "bytes": sum(receipt.bytes for receipt in receipts),
        "rejected": sum(len(receipt.tally.rejects) for receipt in receipts),
        "input_bytes": sum(receipt.tally.input_bytes for receipt in receipts),
    }


def _split(record: SplitRecord, main: SplitRecord, receipts: list[Receipt]) -> dict[str, Any]:
    counts = _counts([receipt for receipt in receipts if receipt.split == record.name])
    return counts if record.config == main.config else {**counts, "config": record.config}
