"""Finds the image that a table or an annotation refers to, and never a similar one in its place."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, DataError, Error, ForbiddenError, error_context
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.matcher import casefold
from tfrecipes.imaging.formats import SUFFIXES, canonical_format, without_image_extension
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.ignore import is_ignored
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import store_for


class _PathTree:
    """A node in a lazy trie of reversed paths: the images that share their last `depth` parts."""

    def __init__(self, images: list[InputFile], depth: int = 1) -> None:
        self.images, self.depth = images, depth
        self.best_by_query: dict[tuple[str, str | None], list[InputFile]] = {}

    @cached_property
    def by_folder(self) -> dict[str, "_PathTree"]:
        """Group the images by the next folder to the left, or under "" if there is none."""
        groups = defaultdict(list)
        for image in self.images:
            parts = casefold(image.name).split("/")
            groups[parts[-1 - self.depth] if len(parts) > self.depth else ""].append(image)
        return {folder: _PathTree(group, self.depth + 1) for folder, group in groups.items()}


class _Match(NamedTuple):
    """The images that one name could refer to."""

    best: list[InputFile]  # several, if they fit equally well
    candidates: list[InputFile]
    shared_parts: int  # how many parts of the name the candidates' paths end with
    is_complete: bool  # whether those are all its parts


class ImageFinder:
    """An index of the images among `files`, whose names are relative to `root`.

    A name may differ from its image's path in letter case, use backslashes, or omit the extension
    or leading folders.
    """

    def __init__(self, root: str, files: Iterable[InputFile]) -> None:
        self.root = root
        self._by_stem: dict[str, list[InputFile]] = defaultdict(list)
        self._trees: dict[tuple[str, str, str | None], _PathTree] = {}
        self._split_in = cache(paths.split_in)
        self._url_queries: dict[str, set[str]] = defaultdict(set)  # by the URL without them
        self._request_errors: dict[str, DataError] = {}  # by URL
        self._failed_servers: set[str] = set()
        folders = set()
        for file in files:
            if file.is_image():
                folder, _, name = file.name.rpartition("/")
                folders.add(folder)
                self._by_stem[casefold(without_image_extension(name))].append(file)
        self.count = sum(map(len, self._by_stem.values()))
        self._splits = set(map(self._split_in, folders))
        folder_parts = (casefold(folder).split("/") for folder in folders)
        self._folder_tails = {tuple(p[start:]) for p in folder_parts for start in range(len(p))}

    @classmethod
    def in_folder(cls, folder: str) -> "ImageFinder":
        """Index a folder or an archive. Raises `ConfigError` if it does not exist."""
        with error_context("reader.images"):
            source = Input(folder)
        files = input_files.files_in(source)
        if input_files.is_one_archive(source):
            return cls(source.root, input_files.members_of(next(files), ""))
        return cls(source.root, files)

    def images(self) -> Iterator[InputFile]:
        """Return every image in the index."""
        return chain.from_iterable(self._by_stem.values())

    def find(self, name: str, split: str | None = None) -> InputFile:
        """Return the image that `name` refers to, in `split` if the folders have that split.

        Raises `DataError` if no image fits, or if several fit equally well.
        """
        result = self._image_or_error(name, self._match(name, split))
        if isinstance(result, DataError):
            raise result
        return result

    def find_all(self, queries: Sequence[tuple[str, str | None]]) -> list[InputFile | DataError]:
        """Return the image, or the error, for each (name, split) of one table or annotation file.

        Unlike `find`, this uses what the names reveal together: that all images were converted to
        another format, or that a folder holds masks or thumbnails.
        """
        matches = self._match_all(queries)
        derived_locations = _derived_image_locations(matches.values())
        stated_folders: dict[str, set[str]] = defaultdict(set)  # by the image that they lead to
        for (name, _), match in matches.items():
            if len(match.best) == 1:
                folder = "/".join(_path_parts(casefold(name))[:-1])
                stated_folders[match.best[0].name].add(folder)
        results = {}
        for (name, split), match in matches.items():
            result = self._image_or_error(name, match)
            if not isinstance(result, DataError):
                is_derived = (
                    len(match.candidates) == 1
                    and _location(result, match.shared_parts) in derived_locations
                )
                # north/1.jpg and south/1.jpg cannot both be 1.jpg.
                is_contested = not match.is_complete and len(stated_folders[result.name] - {""}) > 1
                if is_derived or is_contested:
                    result = self._missing_error(name, result)
            results[name, split] = result
        return [results[query] for query in queries]

    def _match_all(
        self, queries: Sequence[tuple[str, str | None]]
    ) -> dict[tuple[str, str | None], _Match]:
        """Match each query. If none fits, try again without regard to the image format."""
        for name, _ in queries:
            if "?" in name:
                self._url_queries[paths.without_credentials(name)].add(paths.split_query(name)[1])
        matches = {query: self._match(*query) for query in dict.fromkeys(queries)}
        if any(match.best for match in matches.values()):
            return matches
        matches = {query: self._match(*query, any_format=True) for query in matches}
        for (name, _), match in matches.items():
            if match.best:
                note(f"no image has its listed extension, so {name} is {match.best[0].name}")
                break
        return matches

    def _image_or_error(self, name: str, match: _Match) -> InputFile | DataError:
        if len(match.best) == 1:
            return match.best[0]
        if match.best:
            examples = first_few(image.name for image in match.best[:3])
            return DataError(
                f"{name} could be any of {len(match.best):,}: {examples}",
                "give fuller paths, or reader.images=FOLDER, which leaves out all other folders",
            )
        if name in self._request_errors:
            return self._request_errors[name]
        stem = without_image_extension(paths.name(casefold(name.replace("\\", "/"))))
        return self._missing_error(name, next(iter(self._by_stem.get(stem, ())), None))

    def _missing_error(self, name: str, similar: InputFile | None) -> DataError:
        only = f", only {similar.name}" if similar else ""
        return DataError(
            f"no image {name} under {paths.shown(self.root)}{only}",
            "if the images are elsewhere, give reader.images=FOLDER",
        )

    def _match(self, name: str, split: str | None, any_format: bool = False) -> _Match:
        """Return the images that `name` could mean, by full path or URL, or else by its tail."""
        name = name.replace("\\", "/")
        if not (name.startswith(("/", "../")) or paths.is_url(name)):
            return self._match_tail(name, split, any_format)
        by_tail = partial(self._match_tail, paths.without_credentials(name), split, any_format)
        # A table may list the URLs of a server that has gone, beside copies of its images.
        if paths.origin(name) in self._failed_servers and (match := by_tail()).best:
            return match
        image = self._image_at(name)
        return _Match([image], [], len(_path_parts(name)), True) if image else by_tail()

    def _image_at(self, name: str) -> InputFile | None:
        """Return the image at a path or URL, if it exists, under a name without credentials."""
        path = paths.join(self.root, name)
        if image := self._by_path.get(path):
            return image
        try:
            if is_ignored(path) or not store_for(path).exists(path):
                return None
        except Error as error:
            if not (server := paths.origin(path)) or isinstance(error, ConfigError):
                raise
            self._request_errors[name] = DataError(error.message, error.hint)
            if not isinstance(error, ForbiddenError):
                self._failed_servers.add(server)
            return None
        stored_name = paths.without_credentials(name)
        if len(self._url_queries.get(stored_name, ())) > 1:
            stored_name = paths.with_query_tag(stored_name, paths.split_query(name)[1])
        return InputFile(stored_name, file_at(path))

    def _match_tail(self, name: str, split: str | None, any_format: bool) -> _Match:
        """Return the images whose paths share the most trailing parts with `name`."""
        exact_parts = _path_parts(name) or [""]
        parts = [casefold(part) for part in exact_parts]
        # test/1.jpg is no substitute for a missing train/1.jpg.
        restrict = split in self._splits and not self._split_in(paths.parent(name))
        tree = self._tree(
            stem=without_image_extension(parts[-1]),
            format="" if any_format else _format_of(parts[-1]),
            split=split if restrict else None,
        )
        while tree.depth < len(parts) and parts[-1 - tree.depth] in tree.by_folder:
            tree = tree.by_folder[parts[-1 - tree.depth]]
        shared = tree.depth
        if shared < len(parts):
            # A name's leading folders are dropped only if they do not exist here, and dogs/1.jpg
            # can be cats/1.jpg only if the name is a path on another machine.
            if tuple(parts[-1 - shared : -1]) in self._folder_tails:
                return _Match([], [], 0, False)
            is_absolute = name.startswith("/") or ":" in parts[0]
            tree = tree.by_folder.get("") or (tree if is_absolute else _PathTree([]))
        query = "/".join(exact_parts[-shared:]), split
        if query not in tree.best_by_query:
            tree.best_by_query[query] = self._best_candidates(tree.images, *query)
        return _Match(tree.best_by_query[query], tree.images, shared, shared == len(parts))

    @cached_property
    def _by_path(self) -> dict[str, InputFile]:
        return {image.file.path: image for image in self.images() if image.size is None}

    def _tree(self, stem: str, format: str, split: str | None) -> _PathTree:
        """Return the images with this stem and, where given, this format and split."""
        if tree := self._trees.get((stem, format, split)):
            return tree
        same_stem = self._by_stem.get(stem, [])
        images = [
            image
            for image in same_stem
            if (not format or format == _format_of(image.name))
            and (not split or self._split_in(paths.parent(image.name)) in (split, None))
        ]
        tree = _PathTree(images)
        if len(same_stem) > 1:  # most stems are unique, and not worth the memory
            self._trees[stem, format, split] = tree
        return tree

    def _best_candidates(
        self, candidates: list[InputFile], name: str, split: str | None
    ) -> list[InputFile]:
        """Return the candidates that fit `name` best: first by letter case, then by path."""
        if len(candidates) < 2:
            return candidates
        scores = [
            (
                without_image_extension(paths.name(image.name))
                == without_image_extension(paths.name(name)),
                paths.suffix(image.name) == paths.suffix(name),
                image.name.count("/") == name.count("/"),
                self._split_in(paths.parent(image.name)) == split,
                image.name.endswith(name),
            )
            for image in candidates
        ]
        top = max(scores)
        return [image for image, score in zip(candidates, scores, strict=True) if score == top]


def _derived_image_locations(matches: Iterable[_Match]) -> set[tuple[str, str]]:
    """Return the (folder, format) pairs that lose at least half their matches, as thumbnails do."""
    net_wins: Counter[tuple[str, str]] = Counter()
    # Many names may share one long list of candidates, which is counted once.
    for match in {id(match.candidates): match for match in matches}.values():
        for image in match.candidates:
            wins = len(match.best) == 1 and match.best[0] is image
            net_wins[_location(image, match.shared_parts)] += 1 if wins else -1
    return {(folder, format) for (folder, format), wins in net_wins.items() if folder and wins <= 0}


def _location(image: InputFile, shared_parts: int) -> tuple[str, str]:
    """Return the folder that comes before the matched part of an image's path, and its format."""
    return "/".join(image.name.split("/")[:-shared_parts]), _format_of(image.name)


def file_at(path: str) -> File:
    """Return the file at `path`. For a broken link, return one that fails when it is read."""
    try:
        return File.at(path)
    except DataError:
        return File(path, 0, 0)


def _path_parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _format_of(name: str) -> str:
    """Return the image format that a name's extension stands for, or ""."""
    extension = paths.suffix(name)
    return canonical_format(extension) if extension in SUFFIXES else ""
