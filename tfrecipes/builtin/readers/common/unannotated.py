"""What every reader does about images that have no annotation.

A split that has none at all, as a test set often does, is kept. Other such images are reported.
"""

from collections.abc import Collection, Iterable, Sequence

from tfrecipes.base.file_names import BINARY_ANNOTATION_EXTENSIONS, TEXT_ANNOTATION_EXTENSIONS
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.mask_pairing import folder_roles
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input

_ANNOTATIONS = TEXT_ANNOTATION_EXTENSIONS | BINARY_ANNOTATION_EXTENSIONS


def may_be_unannotated(split: str) -> bool:
    """Return whether a split without annotations is of use. A model would learn from `train`."""
    return split != "train"


def unannotated_splits(
    source: Input, splits: Collection[str], used: Iterable[File]
) -> list[tuple[InputFile, str]]:
    """Return each image, with its split, in the folders of splits that a reader has no sample of.

    Args:
        source: The input.
        splits: The splits that the reader has samples of.
        used: The files that it uses, which may lie in a folder that is named for another split.
    """
    split_of = {
        folder: split
        for folder in source.subfolders
        if (split := paths.split_in(folder)) and split not in splits and may_be_unannotated(split)
    }
    if not split_of:
        return []
    roles, taken = folder_roles(source), HashSet(file.path for file in used)
    candidates, annotated = [], set()
    for file in input_files.files_in(source):
        if (split := split_of.get(paths.parent(file.name))) is None:
            continue
        if file.file.path in taken or paths.suffix(file.name) in _ANNOTATIONS:
            annotated.add(split)  # although it was left out, or counted as another split
        elif not (roles.of(file).holds_masks or roles.of(file).holds_visualizations):
            candidates.append((file, split))
    kept = [(f, split) for f, split in candidates if split not in annotated and f.is_image()]
    report_unannotated([(file.name, split) for file, split in kept], splits, "annotation")
    return kept


def report_unannotated(
    images: Sequence[tuple[str, str]], annotated_splits: Collection[str], what: str
) -> None:
    """Warn of the images, given by name and split, that are kept although they have no `what`."""
    for split in sorted({split for _, split in images}.difference(annotated_splits)):
        note(f"no image in {split} has any {what}, so that split is unlabelled")
    if names := [name for name, split in images if split in annotated_splits]:
        note(f"{count(len(names), 'image')} with no {what} got no boxes: {first_few(names, 3)}")
