"""File locks, which the system releases however a process ends."""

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
    import fcntl

    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait))
    except OSError as error:
        # A file system without locks refuses nobody. Each commit still checks whose split it is.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _is_held(path: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return not _lock(file, shared=True)
    return False


def _lock_file(output: str, name: str) -> BinaryIO:
    os.makedirs(folder := os.path.join(output, PRIVATE, "locks"), exist_ok=True)
    return open(os.path.join(folder, name), "ab")


@contextlib.contextmanager
def lock_splits(output: str, splits: Iterable[str], job: str, rank: Rank) -> Iterator[None]:
    """Admit the other ranks of this run to these splits, and nobody else."""
    with contextlib.ExitStack() as stack:
        for split in () if paths.is_url(output) else splits:
            run = f"{split} {job} {rank.world_size} "
            own = stack.enter_context(_lock_file(output, f"{run}{rank.number}"))
            locked, folder = _lock(own), os.path.dirname(own.name)
            rivals = [
                n for n in os.listdir(folder) if n.startswith(f"{split} ") and not n.startswith(run)
            ]
            if not locked or any(_is_held(os.path.join(folder, name)) for name in rivals):
                raise Error(
                    f"another run is writing the split {split} in {paths.shown(output)}",
                    "wait for it to end, or choose another output",
                )
        yield


@contextlib.contextmanager
def publishing(output: str) -> Iterator[None]:
    """On a disk, one process at a time looks at a folder in order to change it."""
    if paths.is_url(output) or _is_publishing.get():
        yield
        return
    with _lock_file(output, "publishing") as file, using(_is_publishing, True):
        _lock(file, wait=True)
        yield


@contextlib.contextmanager
def work_folder(output: str | None) -> Iterator[str]:
    """A private folder for unfinished files: inside a local output, so that a rename commits."""
    require_posix()
    local = output is not None and not paths.is_url(output)
    if output is not None and local:
        parent = os.path.join(output, PRIVATE, "work")
    else:
        parent = os.path.join(tempfile.gettempdir(), f"tfrecipes-scratch-{os.getuid()}")
    created = list(_missing_folders(parent))
    try:
        os.makedirs(parent, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise ConfigError(f"{output}: the output must be a folder, and this is a file") from None
    clear_abandoned(parent)
    folder = os.path.join(parent, f"{os.uname().nodename} {os.urandom(6).hex()}")
    try:
        # The lock comes first, or another run would clear the folder away. It lies beside the
        # folder, since a mounted bucket cannot rename one.
        with open(_lock_of(folder), "ab") as lock:
            _lock(lock)
            os.mkdir(folder)
            os.chmod(folder, os.stat(parent).st_mode)
            yield folder
    except BaseException:
        _clear(folder)
        with contextlib.suppress(OSError):  # a run that wrote nothing leaves nothing
            for empty in created if local else ():
                os.rmdir(empty)
        raise
    finally:
        _clear(folder)


def _lock_of(folder: str) -> str:
    return os.path.join(os.path.dirname(folder), f".{os.path.basename(folder)}")


def _missing_folders(path: str) -> Iterator[str]:
    while not os.path.lexists(path):
        yield path
        path = os.path.dirname(path)


def clear_abandoned(parent: str, *, any_host: bool = False) -> None:
    """Remove what killed runs left. A lock does not always show on another host."""
    for name in os.listdir(parent):
        folder = os.path.join(parent, name)
        ours = any_host or name.startswith(f"{os.uname().nodename} ")
        if ours and os.path.isdir(folder) and not _is_held(_lock_of(folder)):
            _clear(folder)


def _clear(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.remove(_lock_of(folder))
