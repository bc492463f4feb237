"""Tells prose from annotations, and finds the caption file beside each image."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

from tfrecipes.base.sampling import sample_evenly
from tfrecipes.builtin.readers.common import evidence
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.matcher import NameMatcher
from tfrecipes.builtin.rows.text import to_caption
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.records.features import Bytes
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input

_JUDGED_FILES, _JUDGED_BYTES = 32, 4096
_NUMBER = re.compile(r"-?[\d.]+")
_WORD = re.compile(r"\W*\d*[^\W\d_].*")  # also 3D, 1girl and (red)
# A line of JSON or XML, or of settings such as `width = 640` and `class: cat`.
_STRUCTURED = re.compile(r"[{<]|\[\s*[\d\"'{\[]|[\w ()\"']{1,40}\s*[:=]\s*\S")


class SidecarIndex:
    """The files with one extension, which are looked up by the image that they lie beside."""

    def __init__(self, source: Input, suffix: str) -> None:
        files = evidence.files_with_suffix(source, suffix)
        self._matcher = NameMatcher((paths.parent(f.path), paths.stem(f.path), f) for f in files)

    def beside(self, image: File) -> File | None:
        """Return a.jpg.txt or else a.txt, for the image a.jpg."""
        return next(iter(self._matcher.exact(paths.parent(image.path), image.name)), None)

    def of_images(self, source: Input) -> Iterable[File]:
        """Return the files that lie beside one of the input's images."""
        files = source.files if self._matcher else ()
        images = (file for file in files if paths.suffix(file.path) in SUFFIXES)
        return filter(None, map(self.beside, images))


def has_captions(source: Input) -> bool:
    """Return whether the text files beside the images hold prose, and are their only sidecars."""
    texts = [file for file in SidecarIndex(source, ".txt").of_images(source) if file.size]
    if not texts or any(islice(evidence.sidecar_files(source, ".json", ".xml"), 1)):
        return False
    excerpts = (evidence.peek(file, _JUDGED_BYTES) for file in sample_evenly(texts, _JUDGED_FILES))
    verdicts = [is_caption(text) for text in excerpts if text.strip()]
    return 2 * sum(verdicts) > len(verdicts)


def is_caption(text: str) -> bool:
    """Return whether text is sentences or tags, and not numbers, settings or one class name."""
    lines = [line.strip() for line in text.lstrip("\ufeff").splitlines() if line.strip()]
    structured = sum(bool(_STRUCTURED.match(line)) for line in lines)
    if 2 * structured > len(lines):
        return False
    tokens = [token for token in _tokens(text.replace("|", " ")) if any(map(str.isalnum, token))]
    words = [token for token in tokens if _WORD.fullmatch(token) and not _is_data(token)]
    # Chinese and Japanese put no spaces between words, which have about two characters.
    wide = sum(unicodedata.east_asian_width(letter) == "W" for letter in "".join(words))
    return max(len(words), wide // 2) > 1 and 2 * len(words) > len(tokens)


def is_prose(text: str) -> bool:
    """Return whether text has long lines, and is not mostly image names and numbers.

    Such a file holds remarks. Unlike a caption, it may have dates or `key: value` on every line.
    """
    tokens, lines = _tokens(text), text.strip().splitlines()
    return 2 * sum(map(_is_data, tokens)) < len(tokens) and len(tokens) > 3 * len(lines)


def _tokens(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _is_data(token: str) -> bool:
    return paths.suffix(token) in SUFFIXES or bool(_NUMBER.fullmatch(token))


def read_caption(file: File | None) -> Bytes:
    """Return a file's text as one caption, which is empty if there is no file."""
    return to_caption("" if file is None else InputFile(file.name, file).text().strip())
