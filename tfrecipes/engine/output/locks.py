"""File locks, which the system releases however a process ends."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.engine.execution.ranks import Rank
from tfrecipes.engine.output.folder import PRIVATE
from tfrecipes.storage import paths


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:
        # A file system without locks refuses nobody. Each commit still checks whose split it is.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _is_held(path: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)
    return False


@contextlib.contextmanager
def lock_splits(output: str, splits: Iterable[str], job: str, rank: Rank) -> Iterator[None]:
    """Admit the other ranks of this run to these splits, and nobody else."""
    folder = os.path.join(output, PRIVATE, "locks")
    with contextlib.ExitStack() as stack:
        for split in () if paths.is_url(output) else splits:
            os.makedirs(folder, exist_ok=True)
            run = f"{split} {job} {rank.world_size} "
            own = stack.enter_context(open(os.path.join(folder, f"{run}{rank.number}"), "ab"))
            locked = _try_lock(own, fcntl.LOCK_EX)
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
def work_folder(output: str | None) -> Iterator[str]:
    """A private folder for unfinished files: inside a local output, so that a rename commits."""
    local = output is not None and not paths.is_url(output)
    if output is not None and local:
        parent = os.path.join(output, PRIVATE, "work")
    else:
        parent = os.path.join(tempfile.gettempdir(), f"tfrecipes-work-{os.getuid()}")
    created = list(_missing_folders(parent))
    try:
        os.makedirs(parent, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise ConfigError(f"{output}: the output must be a folder, and this is a file") from None
    clear_abandoned(parent)
    # It is locked before it gets the name by which others would clear it away.
    fresh = tempfile.mkdtemp(prefix=".", dir=parent)
    os.chmod(fresh, os.stat(parent).st_mode)
    with open(os.path.join(fresh, "lock"), "ab") as lock:
        _try_lock(lock, fcntl.LOCK_EX)
        folder = os.path.join(parent, f"{os.uname().nodename} {os.urandom(6).hex()}")
        os.rename(fresh, folder)
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # a run that wrote nothing leaves nothing
                for empty in created if local else ():
                    os.rmdir(empty)
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _missing_folders(path: str) -> Iterator[str]:
    while not os.path.lexists(path):
        yield path
        path = os.path.dirname(path)


def clear_abandoned(parent: str, *, any_host: bool = False) -> None:
    """Remove what killed runs left. A lock does not always show on another host."""
    for name in os.listdir(parent):
        ours = name.startswith(f"{os.uname().nodename} ") or (any_host and name[0] != ".")
        if ours and not _is_held(os.path.join(parent, name, "lock")):
            shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
