"""File locks and work folders. The system releases a lock however its process ends."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import BinaryIO

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.limits import using
from tfrecipes.base.processes import require_posix
from tfrecipes.engine.execution.ranks import Rank
from tfrecipes.model.manifest import PRIVATE
from tfrecipes.storage import paths

_is_publishing = ContextVar("is_publishing", default=False)


def _lock(file: BinaryIO, *, shared: bool = False, wait: bool = False) -> bool:
    """Lock a file until it is closed, and return False if another process has locked it."""
    import fcntl

    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
    except OSError as error:
        # Go on if the file system has no locks: each commit still checks who owns the split.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _is_locked(path: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return not _lock(file, shared=True)
    return False


def _open_lock_file(output: str, name: str) -> BinaryIO:
    os.makedirs(folder := os.path.join(output, PRIVATE, "locks"), exist_ok=True)
    return open(os.path.join(folder, name), "ab")


@contextlib.contextmanager
def lock_splits(output: str, splits: Iterable[str], job: str, rank: Rank) -> Iterator[None]:
    """Lock splits against all but this run's other ranks. Raises `Error` if they are in use."""
    with contextlib.ExitStack() as stack:
        if not paths.is_url(output):
            for split in splits:
                run = f"{split} {job} {rank.world_size} "
                file = stack.enter_context(_open_lock_file(output, f"{run}{rank.number}"))
                locked, folder = _lock(file), os.path.dirname(file.name)
                names = (name for name in os.listdir(folder) if name.startswith(f"{split} "))
                other_runs = [name for name in names if not name.startswith(run)]
                if not locked or any(_is_locked(os.path.join(folder, name)) for name in other_runs):
                    raise Error(
                        f"another run is writing the split {split} in {paths.shown(output)}",
                        "wait for it to end, or choose another output",
                    )
        yield


@contextlib.contextmanager
def publishing_lock(output: str) -> Iterator[None]:
    """Hold an exclusive, re-entrant lock on a local output folder, waiting for it if needed."""
    if paths.is_url(output) or _is_publishing.get():
        yield
        return
    with _open_lock_file(output, "publishing") as file, using(_is_publishing, True):
        _lock(file, wait=True)
        yield


@contextlib.contextmanager
def work_folder(output: str | None) -> Iterator[str]:
    """Yield a private folder for unfinished files, and remove it afterwards.

    It lies inside a local output, so that a rename can commit a file.
    """
    require_posix()
    local = output is not None and not paths.is_url(output)
    if output is not None and local:
        parent = os.path.join(output, PRIVATE, "work")
    else:
        parent = os.path.join(tempfile.gettempdir(), f"tfrecipes-scratch-{os.getuid()}")
    created = list(_missing_folders(parent)) if local else []
    try:
        os.makedirs(parent, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise ConfigError(f"{output}: the output must be a folder, and this is a file") from None
    clear_abandoned(parent)
    folder = os.path.join(parent, f"{os.uname().nodename} {os.urandom(6).hex()}")
    try:
        # The lock comes first, or another run would clear the folder away. It lies beside the
        # folder, since a mounted bucket cannot rename one.
        with open(_lock_path(folder), "ab") as lock:
            _lock(lock)
            os.mkdir(folder)
            os.chmod(folder, os.stat(parent).st_mode)
            yield folder
    except BaseException:
        _remove_work_folder(folder)
        with contextlib.suppress(OSError):  # a run that wrote nothing leaves nothing
            for empty in created:
                os.rmdir(empty)
        raise
    finally:
        _remove_work_folder(folder)


def _lock_path(folder: str) -> str:
    return os.path.join(os.path.dirname(folder), f".{os.path.basename(folder)}")


def _missing_folders(path: str) -> Iterator[str]:
    """Yield `path` and each of its parents, up to the first that exists."""
    while not os.path.lexists(path):
        yield path
        path = os.path.dirname(path)


def clear_abandoned(parent: str, *, any_host: bool = False) -> None:
    """Remove unlocked work folders: by default only this host's, as locks may not be shared."""
    for name in os.listdir(parent):
        folder = os.path.join(parent, name)
        is_eligible = any_host or name.startswith(f"{os.uname().nodename} ")
        if is_eligible and os.path.isdir(folder) and not _is_locked(_lock_path(folder)):
            _remove_work_folder(folder)


def _remove_work_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.remove(_lock_path(folder))
