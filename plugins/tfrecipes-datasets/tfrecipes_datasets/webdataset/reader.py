import contextlib
import gzip
import json
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from tfrecipes import DataError, File, Image, Input, Item, Listing, Sample
from tfrecipes.containers import check_record_size
from tfrecipes_datasets import demo
from tfrecipes_datasets.common import card
from tfrecipes_datasets.foreign import (
    BoxOrder,
    Style,
    best_style,
    extract_boxes,
    find_style,
    looks_like_mask,
    restore_boxes,
)
from tfrecipes_datasets.webdataset.tars import Member, is_image, is_own, samples_in, scan, tars_in

_UNREADABLE = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile)
_GLIMPSE = 4  # samples that `detect` looks at
_LARGEST_LOOKED_AT = 2**26  # bytes of a member


@dataclass(frozen=True)
class WebDataset:
    """WebDataset tars, plain or gzipped. The other members of a sample become features."""

    image: str | None = None
    """The ending of the main image, such as `left.jpg`. Unset: each sample's first image."""
    masks: tuple[str, ...] = ()
    """The endings of the images that are class masks, such as [seg.png]. Unset: by their names."""
    boxes: str | None = None
    """The feature that holds boxes, such as `json/faces`. Unset: one named `bbox` or `boxes`."""
    box_order: BoxOrder | None = None
    """What the four numbers of a box are. Unset: xywh or xyxy in pixels, whichever fits."""

    @staticmethod
    def detect(source: Input) -> bool:
        """Our own tars are left to the container, which gives their records back as they were."""
        return any(not is_own(file) and is_typical(file) for file in tars_in(source)[:1])

    def scan(self, source: Input) -> Listing:
        if not (files := tars_in(source)):
            raise DataError(f"{source}: holds no .tar, .tar.gz or .tgz file", "check the path")
        splits = card.splits_of(source, files)
        firsts = dict(zip(reversed(splits), reversed(files), strict=True))
        style = best_style(map(self.style_of, firsts.values()))
        if self.boxes and not style:
            hint = "check the name, and give reader.box_order"
            raise DataError(f"{source}: {self.boxes} holds no boxes that fit the images", hint)
        items = (
            item
            for file, split in zip(files, splits, strict=True)
            for item in _items(file.inflated(), source.relative(file), split, style)
        )
        return Listing(list(items), labels_of(files[0], style))

    def style_of(self, file: File) -> Style | None:
        return find_style(self._first_samples(file), self.boxes, self.box_order)

    def _first_samples(self, file: File) -> Iterator[Sample]:
        # Whatever is wrong is named when its turn comes.
        with (
            contextlib.suppress(*_UNREADABLE),
            file.open() as stream,
            tarfile.open(fileobj=stream) as archive,
        ):
            for key, members in samples_in(archive):
                with contextlib.suppress(DataError):
                    yield self.sample_of(key, [(m.extension, _data(archive, m)) for m in members])

    def read(self, item: Item) -> Sample:
        key, places, style = item.data
        data = item.read()
        members = [(ending, data[start : start + size]) for ending, start, size in places]
        return extract_boxes(self.sample_of(key, members), style)

    def finish_sample(self, sample: Sample, own_keys: bool) -> Sample:
        return restore_boxes(sample, own_keys)

    def sample_of(self, key: str, members: list[tuple[str, bytes]]) -> Sample:
        parts = dict(members)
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


def labels_of(file: File, style: Style | None) -> dict[int, str]:
    lists = card.class_lists(file)
    return dict(enumerate(lists.get("cls") or lists.get((style and style.class_key) or "", ())))


def _data(archive: tarfile.TarFile, member: Member) -> bytes:
    check_record_size(member.size)
    archive.fileobj.seek(member.offset)
    return archive.fileobj.read(min(member.size, _LARGEST_LOOKED_AT))


def is_typical(file: File) -> bool:
    """As far as it can be read."""
    fits = []
    with (
        contextlib.suppress(*_UNREADABLE),
        file.open() as stream,
        tarfile.open(fileobj=stream) as archive,
    ):
        for sample in islice(samples_in(archive), _GLIMPSE):
            fits.append(_is_typical(*sample))
    return 2 * sum(fits) > len(fits)


def _is_typical(key: str, members: list[Member]) -> bool:
    """Without a .cls, a folder may be the class, which the built-in readers would keep."""
    endings = {member.extension for member in members}
    described = "cls" in endings or ("/" not in key and not endings.isdisjoint(("json", "txt")))
    return described and any(map(is_image, endings))


def _items(file: File, name: str, split: str, style: Style | None) -> Iterator[Item]:
    """Each item spans the members of one sample, so that one read fetches them all."""
    seen = Counter[str]()
    with file.open() as stream:
        for key, members, _, _, fault in scan(stream):
            if fault:
                raise DataError(f"{file.path}: damaged tar: {fault}", "fetch it again")
            label = None
            for member in members:
                if member.extension == "cls":
                    stream.seek(member.offset)
                    with contextlib.suppress(DataError):  # `read` reports it, for this sample alone
                        label = _label(stream.read(min(member.size, 64)))
            start, end = members[0].offset, members[-1].offset + members[-1].size
            places = tuple((m.extension, m.offset - start, m.size) for m in members)
            seen[key] += 1
            unique = f"{name}/{key}" + (f"#{seen[key]}" if seen[key] > 1 else "")
            yield Item(unique, file, start, end - start, split, label, (key, places, style))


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
