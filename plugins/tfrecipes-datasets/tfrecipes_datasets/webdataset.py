import contextlib
import json
import tarfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from tfrecipes import DataError, File, Image, Input, Item, Listing, Sample
from tfrecipes_datasets import demo
from tfrecipes_datasets.masks import looks_like_mask
from tfrecipes_datasets.tars import Member, is_image, samples_in

_GLIMPSE = 4  # samples that `detect` looks at


@dataclass(frozen=True)
class WebDataset:
    """WebDataset tars, plain or gzipped. The other members of a sample become features."""

    image: str | None = None
    """The ending of the main image, such as `left.jpg`. Unset: each sample's first image."""
    masks: tuple[str, ...] = ()
    """The endings of the images that are class masks, such as [seg.png]. Unset: by their names."""

    @staticmethod
    def detect(source: Input) -> bool:
        for file in _tars(source)[:1]:
            with file.open() as stream, tarfile.open(fileobj=stream) as archive:
                fits = [_is_typical(*sample) for sample in islice(samples_in(archive), _GLIMPSE)]
            return 2 * sum(fits) > len(fits)
        return False

    def scan(self, source: Input) -> Listing:
        if not (files := _tars(source)):
            raise DataError(f"{source}: holds no .tar, .tar.gz or .tgz file", "check the path")
        items: list[Item] = []
        for file in files:
            try:
                items += _items(file.inflated(), source.relative(file), source.split_of(file))
            except tarfile.TarError as error:
                raise DataError(f"{file.path}: damaged tar: {error}", "fetch it again") from error
        return Listing(items)

    def read(self, item: Item) -> Sample:
        key, members = item.data
        data = item.read()
        parts = {ending: data[start : start + size] for ending, start, size in members}
        if len(parts) < len(members):
            raise DataError("two of its members have the same name")
        images = [ending for ending in parts if is_image(ending)]
        likely = [e for e in images if e != self.image and looks_like_mask(e, parts[e])]
        mask_endings = self.masks or (likely if len(likely) < len(images) else ())
        images = [ending for ending in images if ending not in mask_endings]
        main = self.image or next(iter(images), "jpg")
        for ending in (main, *self.masks):
            if ending not in parts:
                raise DataError(
                    f"it has no .{ending} member, only {', '.join(parts)}",
                    "the members of a sample must be next to each other in the tar",
                )
        image = Image.from_bytes(parts.pop(main))
        masks = {e: Image.from_bytes(parts.pop(e), mask=True) for e in mask_endings}
        others = {e: Sample(Image.from_bytes(parts.pop(e))) for e in images if e != main}
        label = _label(parts.pop("cls")) if "cls" in parts else None
        features = dict(_flattened("json", _parsed(parts.pop("json")))) if "json" in parts else {}
        return Sample(
            image, f"{key}.{main}", label, features=features | parts, masks=masks, others=others
        )

    def write_demo(self, folder: Path) -> None:
        demo.write_tars(folder)


def _tars(source: Input) -> list[File]:
    return [f for f in source.files if f.name.lower().endswith((".tar", ".tar.gz", ".tgz"))]


def _is_typical(key: str, members: list[Member]) -> bool:
    """Without a .cls, a folder may be the class, which the built-in readers would keep."""
    endings = {member.ending for member in members}
    described = "cls" in endings or ("/" not in key and not endings.isdisjoint(("json", "txt")))
    return described and any(map(is_image, endings))


def _items(file: File, name: str, split: str) -> Iterator[Item]:
    """Each item spans the members of one sample, so that one read fetches them all."""
    seen = Counter[str]()
    with file.open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for key, members in samples_in(archive):
            label = None
            for member in members:
                if member.ending == "cls":
                    stream.seek(member.offset)
                    with contextlib.suppress(DataError):  # `read` reports it, for this sample alone
                        label = _label(stream.read(min(member.size, 64)))
            start, end = members[0].offset, members[-1].offset + members[-1].size
            places = tuple((ending, offset - start, size) for ending, offset, size in members)
            seen[key] += 1
            unique = f"{name}/{key}" + (f"#{seen[key]}" if seen[key] > 1 else "")
            yield Item(unique, file, start, end - start, split, label, (key, places))
        # tarfile takes a damaged or missing header for the end of the archive.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")


def _label(data: bytes) -> int:
    try:
        return int(data)
    except ValueError:
        raise DataError(f"its .cls member holds {data[:20]!r}, not a class number") from None


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise DataError(f"its .json member is not JSON: {error}") from None


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """JSON as features. What no feature can hold stays JSON; null and [] have no kind to store."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _flattened(f"{key}/{name}", member)
    elif value is not None and value != []:
        values = value if isinstance(value, list) else [value]
        texts = all(isinstance(v, str) for v in values)
        numbers = all(
            isinstance(v, float) or (isinstance(v, int) and abs(v) < 2**63) for v in values
        )
        yield key, values if texts or numbers else json.dumps(value)
