"""The files that describe a finished folder. They follow from its receipts alone."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tfrecipes.base.text import to_text
from tfrecipes.contracts.file_formats import ContainerMembers, FinishedDataset, FinishedShard
from tfrecipes.engine.output.folder import Receipt, SplitRecord, to_json
from tfrecipes.engine.output.tally import Tally
from tfrecipes.model import labels as label_files
from tfrecipes.model.manifest import MANIFEST
from tfrecipes.model.records import keys as names

REJECTS = "rejects.jsonl"


def labels_of(splits: Iterable[SplitRecord]) -> dict[int, str]:
    pairs = ((int(number), name) for split in splits for number, name in split.labels.items())
    return dict(sorted(dict(reversed(list(pairs))).items()))  # the first split's name wins


def describe(
    splits: Mapping[str, SplitRecord], receipts: list[Receipt], container: ContainerMembers
) -> dict[str, str]:
    """The text of each file, the manifest among them."""
    total = Tally.sum(receipt.tally for receipt in receipts)
    main = splits.get("train") or next(iter(splits.values()))
    ordered = [main, *(record for record in splits.values() if record is not main)]
    labels = labels_of(ordered)
    sidecars = {k: v for record in splits.values() for k, v in record.sidecars.items()}
    files = {name: text for name, text in sidecars.items() if name.endswith(label_files.LABEL_MAP)}
    if labels:
        files[label_files.TEXT_FILE] = label_files.as_text(labels)
        if any("object" in names.words(k) and k.endswith("class/text") for k in total.profile):
            files.setdefault(label_files.LABEL_MAP, label_files.as_label_map(labels))
    if container.describe:
        shards = [
            FinishedShard(r.name, r.split, r.tally.records, r.bytes, r.summary) for r in receipts
        ]
        configs = [record.config for record in ordered]
        known = labels, total.profile, total.layout, sidecars
        files |= container.describe(FinishedDataset(main.recipe, configs, shards, *known))
    files[REJECTS] = "".join(json.dumps(reject) + "\n" for reject in total.rejects)
    manifest = {
        **_counts(receipts),
        "container": main.container,
        "recipe": main.recipe,
        "config": main.config,
        "versions": main.versions,
        "labels": {str(number): name for number, name in labels.items()},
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
    return files | {MANIFEST: to_text(to_json(manifest, main.container))}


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
