"""Where a YOLO dataset's files are, given paths that were written somewhere else."""

from collections.abc import Iterable
from functools import cache

from tfrecipes.base.errors import DataError
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input, is_clutter
from tfrecipes.storage.store import store_for


def relocated(listed: str, roots: list[str]) -> str | None:
    """The longest end of a path that is here, short of losing the split that it names."""
    listed = listed.replace("\\", "/")
    parts = listed.rstrip("/").split("/")
    tails = ["/".join(parts[start:]) for start in range(1, len(parts))]
    split = paths.split_in(listed)
    near = [listed, listed.removeprefix("../")]
    far = [tail for tail in tails if tail and paths.split_in(tail) == split]
    candidates = [paths.join(root, name) for root in roots for name in near]
    candidates += [paths.join(root, name) for name in far for root in roots]
    return next((path for path in dict.fromkeys(candidates) if store_for(path).exists(path)), None)


class Files:
    """Answers for remote files from one listing, in place of a request for each."""

    def __init__(self, source: Input) -> None:
        self._listed: set[str] = set()
        self._files: dict[str, File] = {}
        self._folders: set[str] = set()
        self._is_folder = cache(lambda path: store_for(path).is_folder(path))
        if paths.is_url(source.root):
            self._add(source.folders, source.files)

    def expect(self, wanted: Iterable[str]) -> None:
        folders = (paths.parent(path) for path in wanted if paths.is_url(path))
        unlisted = {folder for folder in set(folders) if not self._covers(folder)}
        if not unlisted:
            return
        common = min(unlisted)
        while common and not all(paths.is_within(folder, common) for folder in unlisted):
            common = paths.parent(common)
        for folder in [common] if "://" in common else unlisted:
            self._add([folder], (File(*row) for row in store_for(folder).walk(folder, is_clutter)))

    def get(self, path: str) -> File | None:
        if self._covers(paths.parent(path)):
            return self._files.get(path)
        try:
            return File.at(path) if store_for(path).exists(path) else None
        except DataError:
            return File(path, 0, 0)  # a broken link: reading it gives the error

    def is_folder(self, path: str) -> bool:
        return path in self._folders if self._covers(path) else self._is_folder(path)

    def label_path(self, path: str) -> str:
        """The last `images` folder becomes `labels`. With none, labels lie beside their images."""
        for folder in ("/images/", "/JPEGImages/"):  # Darknet knows both
            before, found, after = path.rpartition(folder)
            if found and self.is_folder(f"{before}/labels"):
                return f"{before}/labels/{after}"
        return path

    def _add(self, folders: Iterable[str], files: Iterable[File]) -> None:
        self._listed.update(folders)
        for file in files:
            self._files[file.path] = file
            folder = paths.parent(file.path)
            while folder and folder not in self._folders:
                self._folders.add(folder)
                folder = paths.parent(folder)

    def _covers(self, folder: str) -> bool:
        while self._listed and "://" in folder:
            if folder in self._listed:
                return True
            folder = paths.parent(folder)
        return False


def listed_images(place: str, lines: list[str], root: str, files: Files) -> list[str]:
    """The paths that the lines of a list stand for. All have moved alike, if they have."""
    lines = [line.replace("\\", "/") for line in lines]
    folders = list(dict.fromkeys(map(paths.parent, lines)))
    shared = folders[0].split("/") if folders else []
    for parts in (folder.split("/") for folder in folders):
        while shared != parts[: len(shared)]:
            shared.pop()
    bases = list(dict.fromkeys([paths.parent(place), root]))
    # Only folders that all lines share are dropped, so north/1.jpg never becomes south/1.jpg.
    moves = [(base, start) for start in range(len(shared) + 1) for base in bases]

    def moved(line: str, base: str, start: int) -> str:
        return paths.join(base, "/".join(line.split("/")[start:]))

    trial = lines[:: max(1, len(lines) // 4)]
    fitting = (move for move in moves if any(files.get(moved(line, *move)) for line in trial))
    move = next(fitting, moves[0])
    return [moved(line, *move) for line in lines]
