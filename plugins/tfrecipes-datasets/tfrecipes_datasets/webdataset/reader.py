"""The reader of other people's WebDataset tars: settings for the container's samples."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfrecipes import DataError, File, Input, Item, Listing, Sample
from tfrecipes.containers import (
    BoxOrder,
    ForeignInput,
    ForeignLayout,
    check_record_size,
    damage_error,
)
from tfrecipes_datasets import demo
from tfrecipes_datasets.webdataset import samples
from tfrecipes_datasets.webdataset.tars import (
    broken_link_error,
    data_span,
    is_tfrecipes_shard,
    scan,
    tars_in,
)


@dataclass(frozen=True)
class WebDataset:
    """WebDataset tars, plain or gzipped. The other members of a sample become features."""

    image: str | None = None
    """The extension of the main image, such as `left.jpg`. Unset: each sample's first image."""
    masks: tuple[str, ...] = ()
    """The extensions of class masks, such as [seg.png]. Unset: by their names and pixels."""
    boxes: str | None = None
    """The feature that holds boxes, such as `json/faces`. Unset: one named `bbox` or `boxes`."""
    box_order: BoxOrder | None = None
    """What the four numbers of a box are. Unset: xywh or xyxy in pixels, whichever fits."""
    config: str | None = None
    """The configuration of the dataset card to read. Unset: its default, or its only one."""

    finish_sample: ClassVar = staticmethod(ForeignLayout.finish)

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether they are foreign tars with encoded images. Ours go to the container."""
        files = tars_in(source)
        if not files or is_tfrecipes_shard(files[0]) or samples.classify_tars(files) == "files":
            return False
        with contextlib.suppress(DataError):  # `scan` reports it
            return bool(ForeignLayout.infer([samples.rows_in(files[0], most=16)]).images)
        return True

    def scan(self, source: Input) -> Listing:
        if not (files := tars_in(source)):
            raise DataError(f"{source}: holds no .tar, .tar.gz or .tgz file", "check the path")
        declared = {name: getattr(self, name) for name in ("image", "masks", "boxes", "box_order")}
        foreign = ForeignInput(source, files, samples.rows_in, self.config, **declared)
        items = [item for shard in foreign.shards for item in _list_samples(*shard, foreign)]
        label = samples.label_key(foreign.layout.sampled_keys)
        if samples.classify_tars(files) == "either":
            foreign.doubt("its folders are not read as classes, as reader=image_folder reads them")
        return foreign.listing(items, foreign.class_lists(foreign.main_file), label)

    def read(self, item: Item) -> Sample:
        (key, spans, _), layout = item.data
        data, parts = item.read(), []
        for extension, start, size in spans:
            if start is None:
                raise broken_link_error(extension)
            if 0 <= start <= len(data) - size:
                parts.append((extension, data[start : start + size]))
            else:  # a link to a member of another sample
                check_record_size(size)
                parts.append((extension, item.file.read(item.offset + start, size)))
        row = samples.row_of(key, parts)
        label = row.values.pop(samples.label_key(row.values), None)
        sample: Sample = layout.sample(row, label)
        return sample

    def write_demo(self, folder: Path) -> None:
        demo.write_tars(folder)


def _list_samples(file: File, name: str, split: str, foreign: ForeignInput) -> Iterator[Item]:
    """Yield an item for each sample. It spans all the members, so that one read fetches them."""
    seen, file = Counter[str](), file.inflated()
    with file.open() as stream:
        for key, members, _, _, damage in scan(stream):
            if damage:
                raise damage_error(file, f"damaged tar: {damage}").at(file.path)
            label, label_key = None, samples.label_key([member.extension for member in members])
            start, end = members[0].offset, members[-1].offset + members[-1].size
            spans: list[tuple[str, int | None, int]] = []
            for member in members:
                if (span := data_span(file, member)) is None:
                    spans.append((member.extension, None, 0))
                    continue
                offset, size = span
                spans.append((member.extension, offset - start, size))
                if member.extension == label_key:
                    stream.seek(offset)
                    with contextlib.suppress(DataError):  # `read` reports it, for this sample alone
                        label = samples.parse_label(stream.read(min(size, 64)))
            seen[key] += 1
            unique = f"{name}/{key}" + (f"#{seen[key]}" if seen[key] > 1 else "")
            data = foreign.item_data((key, tuple(spans), foreign.layout.boxes))
            yield Item(unique, file, start, end - start, split, label, data)
