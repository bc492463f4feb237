"""Divides images into kinds, such as blurred and sharp, given one pair that belongs together."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

from tfrecipes.base.sampling import sample_evenly
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.review.pairs import Pair, are_same_scene
from tfrecipes.storage import paths

_MOST_KINDS = 8
_PROBED_SCENES = 4

FilesByScene = dict[tuple[str | None, ...], InputFile]  # by split, shared folders and id


class ImageKind(NamedTuple):
    """What the paths of all images of one kind share."""

    prefix: str  # of the stem, before the id
    suffix: str
    depth: int
    folders: tuple[str, ...]  # those that tell the kinds apart
    extension: str

    @property
    def name(self) -> str:
        """The words that set this kind apart."""
        return (self.prefix + self.suffix).strip("._- ") or "_".join(self.folders)


def group_versions(images: list[InputFile], pair: Pair) -> dict[ImageKind, FilesByScene]:
    """Return the images by kind, the samples first; or {} if they do not all go with a sample."""
    first, second = (key.split("/")[:-1] for key in (pair.image, pair.partner))

    def by_level(folders: list[str]) -> dict[int, str]:
        # If one version lies deeper, as in small/X4/scene, levels count back from the file.
        return dict(enumerate(folders, 0 if len(first) == len(second) else -len(folders)))

    shared = {n for n, _ in by_level(first).items() & by_level(second).items()}
    parts = re.compile(rf"(\D*?)({_id_pattern(pair)})(.*)", re.DOTALL)

    files: dict[ImageKind, FilesByScene] = defaultdict(dict)
    for image in images:
        if not (match := parts.fullmatch(paths.stem(image.name))):
            return {}
        folders = image.name.split("/")[:-1]
        levels = by_level(folders).items()
        distinct = tuple(paths.without_split(f) for n, f in levels if n not in shared)
        kind = ImageKind(match[1], match[3], len(folders), distinct, paths.suffix(image.name))
        scene = (f for n, f in levels if n in shared and not paths.split_in(f))
        key = paths.split_in(paths.parent(image.name)), *scene, match[2]
        if files[kind].setdefault(key, image) is not image:
            return {}
    if not 1 < len(files) <= _MOST_KINDS:
        return {}

    def main_kind_first(kind: ImageKind) -> tuple[bool, int, int, ImageKind]:
        is_map = pair.is_mask and all(file.name != pair.image for file in files[kind].values())
        return is_map, -len(files[kind]), len(kind.prefix + kind.suffix), kind

    main, *others = sorted(files, key=main_kind_first)
    is_whole = all(files[kind].keys() <= files[main].keys() for kind in others)
    return {kind: files[kind] for kind in (main, *others)} if is_whole else {}


def _id_pattern(pair: Pair) -> str:
    """Return a regex for as many numbers as a pair's stems start with in common, or for any stem.

    Leading zeros count here, unlike in the search for a pair: a template joins ids as text.
    """
    image, partner = (re.findall(r"\d+", paths.stem(key)) for key in (pair.image, pair.partner))
    shared = takewhile(lambda both: both[0] == both[1], zip(image, partner, strict=False))
    return r"\D+".join(r"\d+" for _ in shared) or ".+"


def belongs_with(files: FilesByScene, samples: FilesByScene, pair: Pair) -> bool:
    """Return whether the pair, or else their pixels, show that images go with the samples."""
    if any({file.name, samples[s].name} == {pair.image, pair.partner} for s, file in files.items()):
        return True
    scenes = sample_evenly(list(files), _PROBED_SCENES)
    verdicts = []
    for scene, other in zip(scenes, scenes[1:] + scenes[:1], strict=True):
        unrelated = samples[other].item("train") if other != scene else None
        image, partner = samples[scene].item("train"), files[scene].item("train")
        verdicts.append(are_same_scene(image, partner, unrelated))
    return 2 * sum(verdicts) >= len(verdicts)
