"""Reads other people's WebDataset tars as samples."""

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
    BoxSpec,
    choose_box_spec,
    extract_boxes,
    infer_box_spec,
    looks_like_mask,
    restore_boxes,
)
from tfrecipes_datasets.webdataset.tars import Member, is_image, is_own, samples_in, scan, tars_in

_UNREADABLE = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile)
_DETECTION_SAMPLES = 4  # samples that `detect` looks at
_MAX_SAMPLED_BYTES = 2**26  # bytes of a member


@dataclass(frozen=True)
class WebDataset:
    """WebDataset tars, plain or gzipped. The other members of a sample become features."""

    image: str | None = None
    """The extension of the main image, such as `left.jpg`. Unset: each sample's first image."""
    masks: tuple[str, ...] = ()
    """The extensions of class masks, such as [seg.png]. Unset: by their names."""
    boxes: str | None = None
    """The feature that holds boxes, such as `json/faces`. Unset: one named `bbox` or `boxes`."""
    box_order: BoxOrder | None = None
    """What the four numbers of a box are. Unset: xywh or xyxy in pixels, whichever fits."""

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether the tars are foreign. Ours are left to the container, which is exact."""
        return any(not is_own(file) and is_typical(file) for file in tars_in(source)[:1])

    def scan(self, source: Input) -> Listing:
        if not (files := tars_in(source)):
            raise DataError(f"{source}: holds no .tar, .tar.gz or .tgz file", "check the path")
        splits = card.splits_of(source, files)
        box_spec = choose_box_spec(source, files, splits, self.box_spec_of, self.boxes)
        items = (
            item
            for file, split in zip(files, splits, strict=True)
            for item in _list_samples(file.inflated(), source.relative(file), split, box_spec)
        )
        return Listing(list(items), labels_of(files[0], box_spec))

    def box_spec_of(self, file: File) -> BoxSpec | None:
        """Infer how a tar stores its boxes, if it has any."""
        return infer_box_spec(self._first_samples(file), self.boxes, self.box_order)

    def _first_samples(self, file: File) -> Iterator[Sample]:
        # Errors are reported later, when the samples are converted.
        with (
            contextlib.suppress(*_UNREADABLE),
            file.open() as stream,
            tarfile.open(fileobj=stream) as archive,
        ):
            for key, members in samples_in(archive):
                with contextlib.suppress(DataError):
                    yield self.sample_of(
                        key, [(m.extension, _read_member(archive, m)) for m in members]
                    )

    def read(self, item: Item) -> Sample:
        key, spans, box_spec = item.data
        data = item.read()
        members = [(extension, data[start : start + size]) for extension, start, size in spans]
        return extract_boxes(self.sample_of(key, members), box_spec)

    def finish_sample(self, sample: Sample, own_keys: bool) -> Sample:
        return restore_boxes(sample, own_keys)

    def sample_of(self, key: str, members: list[tuple[str, bytes]]) -> Sample:
        """Return the sample that these members, by extension, make up."""
        parts = dict(members)
        if len(parts) < len(members):
            raise DataError("two of its members have the same name")
        images = [extension for extension in parts if is_image(extension)]
        likely = [e for e in images if e != self.image and looks_like_mask(e, parts[e])]
        mask_extensions = self.masks or (likely if len(likely) < len(images) else ())
        images = [extension for extension in images if extension not in mask_extensions]
        main = self.image or next(iter(images), "jpg")
        for extension in (main, *self.masks):
            if extension not in parts:
                raise DataError(
                    f"it has no .{extension} member, only {', '.join(parts)}",
                    "the members of a sample must be next to each other in the tar",
                )
        image = Image.from_bytes(parts.pop(main))
        masks = {e: Image.from_bytes(parts.pop(e), mask=True) for e in mask_extensions}
        others = {e: Sample(Image.from_bytes(parts.pop(e))) for e in images if e != main}
        label = _parse_label(parts.pop("cls")) if "cls" in parts else None
        features = (
            dict(_json_features("json", _parse_json(parts.pop("json")))) if "json" in parts else {}
        )
        return Sample(
            image, f"{key}.{main}", label, features=features | parts, masks=masks, others=others
        )

    def write_demo(self, folder: Path) -> None:
        demo.write_tars(folder)


def labels_of(file: File, box_spec: BoxSpec | None) -> dict[int, str]:
    """Return the class names that the card beside a tar gives its labels, or its boxes."""
    lists = card.class_lists(file)
    return dict(
        enumerate(lists.get("cls") or lists.get((box_spec and box_spec.class_key) or "", ()))
    )


def _read_member(archive: tarfile.TarFile, member: Member) -> bytes:
    check_record_size(member.size)
    archive.fileobj.seek(member.offset)
    return archive.fileobj.read(min(member.size, _MAX_SAMPLED_BYTES))


def is_typical(file: File) -> bool:
    """Return whether most of a tar's first readable samples look like WebDataset's."""
    fits = []
    with (
        contextlib.suppress(*_UNREADABLE),
        file.open() as stream,
        tarfile.open(fileobj=stream) as archive,
    ):
        for sample in islice(samples_in(archive), _DETECTION_SAMPLES):
            fits.append(_is_typical(*sample))
    return 2 * sum(fits) > len(fits)


def _is_typical(key: str, members: list[Member]) -> bool:
    """Return whether a sample has an image and a description."""
    extensions = {member.extension for member in members}
    # Without a .cls, a folder may be the class, which the built-in readers would keep.
    described = "cls" in extensions or (
        "/" not in key and not extensions.isdisjoint(("json", "txt"))
    )
    return described and any(map(is_image, extensions))


def _list_samples(file: File, name: str, split: str, box_spec: BoxSpec | None) -> Iterator[Item]:
    """Yield an item for each sample. It spans all the members, so that one read fetches them."""
    seen = Counter[str]()
    with file.open() as stream:
        for key, members, _, _, damage in scan(stream):
            if damage:
                raise DataError(f"{file.path}: damaged tar: {damage}", "fetch it again")
            label = None
            for member in members:
                if member.extension == "cls":
                    stream.seek(member.offset)
                    with contextlib.suppress(DataError):  # `read` reports it, for this sample alone
                        label = _parse_label(stream.read(min(member.size, 64)))
            start, end = members[0].offset, members[-1].offset + members[-1].size
            spans = tuple((m.extension, m.offset - start, m.size) for m in members)
            seen[key] += 1
            unique = f"{name}/{key}" + (f"#{seen[key]}" if seen[key] > 1 else "")
            yield Item(unique, file, start, end - start, split, label, (key, spans, box_spec))


def _parse_label(data: bytes) -> int:
    try:
        return int(data)
    except ValueError:
        raise DataError(f"its .cls member holds {data[:20]!r}, not a class number") from None


def _parse_json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise DataError(f"its .json member is not JSON: {error}") from None


def _json_features(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield JSON as features. What none can hold stays JSON; null and [] are left out."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _json_features(f"{key}/{name}", member)
    elif value is not None and value != []:
        values = value if isinstance(value, list) else [value]
        texts = all(isinstance(v, str) for v in values)
        numbers = all(
            isinstance(v, float) or (isinstance(v, int) and abs(v) < 2**63) for v in values
        )
        yield key, values if texts or numbers else json.dumps(value)
