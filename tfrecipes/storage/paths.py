"""Manipulates local paths and URLs alike, and finds split names in them."""

import hashlib
import os
import posixpath
import re

from tfrecipes.base.errors import ConfigError

_URL = re.compile(r"[a-zA-Z][\w+.-]+(://|::)")
_LOCAL_URL = re.compile(r"\A(file|local)://(localhost(?=/))?")
_BEFORE_QUERY = re.compile(r"(\w+::)*https?://[^?]*(?=\?)")
# Outside HTTP, a name with no password is part of the address, as in abfs://container@account.
_LOGIN = re.compile(r"(https?://|://(?=[^/@]*:))[^/]*@")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{},]*(?:,[^{},]*)+))\}")
_MAX_RANGE = 10**6
SPLIT_SYNONYMS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_SPLIT_WORDS = SPLIT_SYNONYMS | {"trainval": "train"}
# A word ends where the letters do, or at a capital as in `trainA` and `testSet`.
_CASE_CHANGE = "(?<=[a-z])(?=[A-Z])"
_SPLIT_WORD = re.compile(
    f"(?:(?<![a-zA-Z])|{_CASE_CHANGE})"
    f"(?ai:{'|'.join(sorted(_SPLIT_WORDS, reverse=True))})"
    f"(?:(?![a-zA-Z])|{_CASE_CHANGE})"
)
_TRAIN_AND_VALIDATION = re.compile("train[_-]val(?![a-z])", re.IGNORECASE)
# These have other meanings too, as in dev_boards, so they count only at the end of a name.
_HELD_OUT = re.compile(
    r"(?<![a-z])(dev|eval)(?:[\d_ -]+(?:of|data|set|split|images|shard|part))*[\d_ -]*(?=[./]|$)"
)


def is_url(path: str) -> bool:
    """Return whether a path is an fsspec URL."""
    return "://" in path and _URL.match(path) is not None


def split_query(path: str) -> tuple[str, str]:
    """Split an HTTP URL before its `?`. In any other path, that is a letter or a wildcard."""
    if "?" in path and (match := _BEFORE_QUERY.match(path)):
        return match[0], path[match.end() :]
    return path, ""


def origin(path: str) -> str:
    """Return the scheme and server of an HTTP URL, or "" for any other path."""
    match = re.match(r"https?://[^/?]*", path)
    return match[0] if match else ""


def without_credentials(path: str) -> str:
    """Return a URL without its password and query, fit to be stored. Other paths are unchanged."""
    return _LOGIN.sub(r"\1", split_query(path)[0]) if is_url(path) else path


def without_login(url: str) -> str:
    """Return a URL without its user name and password, but with all of its query."""
    return re.sub(r"^(\w+://)[^/?#]*@", r"\1", url) if "@" in url else url


def with_query_tag(path: str, query: str) -> str:
    """Return `a-1f2e3d4c.jpg` for `a.jpg`, to tell apart URLs that differ only in their query."""
    start, extension = posixpath.splitext(path)
    return f"{start}-{hashlib.sha256(os.fsencode(query)).hexdigest()[:8]}{extension}"


def normal(path: str | os.PathLike[str]) -> str:
    """Normalise a user's path: remove `file://` and any final slash, and expand `~`."""
    text = _LOCAL_URL.sub("", os.fspath(path))
    if is_url(text):
        url, query = split_query(text)
        return text if query else url.rstrip("/")
    if text.startswith("~") and not os.path.lexists(text):
        text = os.path.expanduser(text)
    return text.rstrip("/") or text[:1]


def expand_braces(pattern: str) -> list[str]:
    """Return the paths that ranges such as `{000..146}` and lists such as `{a,b}` stand for."""
    if not (match := _BRACES.search(split_query(pattern)[0])):
        return [pattern]
    first, last, choices = match.groups()
    if choices:
        words = choices.split(",")
    else:
        start, stop = sorted((int(first), int(last)))
        if stop - start >= _MAX_RANGE:
            raise ConfigError(f"{match[0]} is over {_MAX_RANGE:,} files", "check the range")
        width = max(len(end) if end.startswith("0") else 0 for end in (first, last))
        words = [f"{number:0{width}d}" for number in range(start, stop + 1)]
    rests = expand_braces(pattern[match.end() :])
    return [pattern[: match.start()] + word + rest for word in words for rest in rests]


def absolute(path: str) -> str:
    """Return the absolute form of a local path. A URL is returned unchanged."""
    return path if is_url(path) else os.path.abspath(path)


def join(folder: str, *names: str) -> str:
    """Join names to a folder, and resolve `..`. If a name is a URL, return the last name."""
    if any(is_url(name) for name in names):
        return names[-1]
    joined = posixpath.join(folder, *names)
    if not is_url(joined):
        return posixpath.normpath(joined)
    scheme, _, rest = joined.rpartition("://")
    return f"{scheme}://{posixpath.normpath(rest)}"


def parent(path: str) -> str:
    """Return the folder that holds a path."""
    return posixpath.dirname(split_query(path)[0] if "?" in path else path)


def name(path: str) -> str:
    """Return the last part of a path, which never holds the credentials of a URL."""
    return (without_credentials(path) if "://" in path else path).rpartition("/")[2]


def stem(path: str) -> str:
    """Return a path's name without its extension."""
    return posixpath.splitext(name(path))[0]


def suffix(path: str) -> str:
    """Return a path's extension in lower case, with its dot, or "" if it has none."""
    _, dot, extension = name(path).rpartition(".")
    return dot + extension.lower() if dot else ""


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or below it, comparing text and not following links."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def shown(path: str) -> str:
    """Return a path for a message: relative, if it is under the working directory."""
    return path.removeprefix(os.getcwd().rstrip("/") + "/")


def split_named(word: str) -> str | None:
    """Return the standard split name for a word such as `Valid` or `train2017`, or None."""
    return _SPLIT_WORDS.get(word.lower().rstrip("0123456789"))


def split_folder(name: str) -> str | None:
    """Return the split for a folder name, as `split_named` does, but accept `dev` and `eval`."""
    return name.lower() if name.lower() in ("dev", "eval") else split_named(name)


def split_in(path: str) -> str | None:
    """Return the split of the last split word in a path, such as `val`, or None."""
    words = _SPLIT_WORD.findall(_TRAIN_AND_VALIDATION.sub("trainval", path))
    usual = [_SPLIT_WORDS[word.lower()] for word in words]
    return next(reversed(usual or _HELD_OUT.findall(path.lower())), None)


def without_split(name: str) -> str:
    """Return a name without its split word: `A` for `trainA` and for `A_test`."""
    return _HELD_OUT.sub("", _SPLIT_WORD.sub("", name)).strip("_-. ")
