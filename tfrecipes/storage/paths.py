"""Path arithmetic that treats local paths and URLs alike."""

import os
import posixpath
import re

_URL = re.compile(r"[a-zA-Z][\w+.-]+(://|::)")
_LOCAL_URL = re.compile(r"\A(file|local)://(localhost(?=/))?")
_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
# A word ends where the letters do, or at a capital as in `trainA` and `testSet`.
_JOINT = "(?<=[a-z])(?=[A-Z])"
_SPLIT_WORD = re.compile(
    f"(?:(?<![a-zA-Z])|{_JOINT})"
    f"(?ai:{'|'.join(sorted(_SPLIT_WORDS, reverse=True))})"
    f"(?:(?![a-zA-Z])|{_JOINT})"
)
# These have other meanings too, as in dev_boards, so they count only at the end of a name.
_HELD_OUT = re.compile(
    r"(?<![a-z])(dev|eval)(?:[\d_ -]+(?:of|data|set|split|images|shard|part))*[\d_ -]*(?=[./]|$)"
)


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def normal(path: str | os.PathLike[str]) -> str:
    """A path as users give it, made ready for use."""
    text = _LOCAL_URL.sub("", os.fspath(path))
    if is_url(text):
        return text.rstrip("/")
    if text.startswith("~") and not os.path.lexists(text):
        text = os.path.expanduser(text)
    return text.rstrip("/") or text[:1]


def absolute(path: str) -> str:
    """A path that means the same in a worker with another working directory."""
    return path if is_url(path) else os.path.abspath(path)


def join(folder: str, *names: str) -> str:
    if any(is_url(name) for name in names):
        return names[-1]
    joined = posixpath.join(folder, *names)
    if not is_url(joined):
        return posixpath.normpath(joined)
    scheme, _, rest = joined.rpartition("://")
    return f"{scheme}://{posixpath.normpath(rest)}"


def parent(path: str) -> str:
    return posixpath.dirname(path)


def name(path: str) -> str:
    return path.rpartition("/")[2]


def stem(path: str) -> str:
    return posixpath.splitext(name(path))[0]


def suffix(path: str) -> str:
    _, dot, ending = name(path).rpartition(".")
    return dot + ending.lower() if dot else ""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def shown(path: str) -> str:
    """A path under the working directory, as the user would type it."""
    return path.removeprefix(os.getcwd().rstrip("/") + "/")


def split_named(word: str) -> str | None:
    """The split that a whole word such as `Valid` or `train2017` stands for."""
    return _SPLIT_WORDS.get(word.lower().rstrip("0123456789"))


def split_folder(name: str) -> str | None:
    """Like `split_named`, for a folder inside a dataset, which may be `dev` or `eval` too."""
    return name.lower() if name.lower() in ("dev", "eval") else split_named(name)


def split_in(path: str) -> str | None:
    """The split that a word of the path names. The last such word wins."""
    usual = [_SPLIT_WORDS[word.lower()] for word in _SPLIT_WORD.findall(path)]
    return next(reversed(usual or _HELD_OUT.findall(path.lower())), None)


def without_split(name: str) -> str:
    """`A` for `trainA` and for `A_test`."""
    return _HELD_OUT.sub("", _SPLIT_WORD.sub("", name)).strip("_-. ")
