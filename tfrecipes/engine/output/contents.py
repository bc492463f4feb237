"""What an output folder holds at one moment."""

from collections.abc import Iterable

from tfrecipes.engine.output.folder import OutputFolder, Receipt, SplitRecord
from tfrecipes.engine.output.tally import Tally
from tfrecipes.model.manifest import MANIFEST, Manifest, read_manifest


class Contents:
    def __init__(self, folder: OutputFolder) -> None:
        self.folder = folder
        self.present = folder.sizes()  # listed first, so that every shard of ours has a receipt
        self.receipts, self.splits = folder.receipts(), folder.splits()
        self.manifest = read_manifest(folder.path) if MANIFEST in self.present else None
        if self.manifest:
            folder.read_json(MANIFEST)  # which refuses one of a newer format
            self._take_word_of(self.manifest)

    def _take_word_of(self, manifest: Manifest) -> None:
        """A copy made with `cp out/*` has lost its receipts, and is a dataset all the same."""
        named = {receipt.name for receipt in self.receipts.values()}
        lost = {shard.split for shard in manifest.shards} - self.splits.keys()
        labels = {str(number): name for number, name in manifest.labels.items()}
        for split in sorted(lost):
            self.splits[split] = SplitRecord(split, "", {}, None, manifest.config, {}, labels, {})
        for name, split, records, size, checksum in manifest.shards:
            if name not in named:
                crc, tally, index = checksum.partition(":")[2], Tally(records), f"index/{name}.idx"
                self.receipts[name] = Receipt(name, name, split, "", size, crc, tally, [index])
            if split in lost:
                self.splits[split].shards[name] = ""

    def finished(self, id: str, fingerprint: str) -> Receipt | None:
        receipt = self.receipts.get(id)
        is_whole = receipt and self.present.get(receipt.name) == receipt.bytes
        return receipt if receipt and is_whole and receipt.fingerprint == fingerprint else None

    def of_splits(self, splits: Iterable[str]) -> tuple[list[Receipt], list[str]]:
        """The receipts of their finished shards, and the ids of the rest."""
        planned = [pair for split in splits for pair in self.splits[split].shards.items()]
        found = {id: self.finished(id, fingerprint) for id, fingerprint in planned}
        return [r for r in found.values() if r], [id for id, r in found.items() if not r]

    def has_finished(self, splits: Iterable[str]) -> bool:
        """Whether a job has ended with any of these splits."""
        own = self.splits.keys() & set(splits)
        if self.manifest:
            return any(shard.split in own for shard in self.manifest.shards)
        return bool(own) and not self.of_splits(own)[1]
