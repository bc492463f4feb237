"""Where seekable copies of compressed or remote files are kept."""

import atexit
import functools
import os
import shutil
from contextvars import ContextVar

scratch: ContextVar[str | None] = ContextVar("scratch", default=None)


def scratch_folder() -> str:
    """A folder for temporary files. One machine's workers share it; it ends with the job."""
    folder = scratch.get() or _process_folder()
    make_folder(folder)
    return folder


def make_folder(folder: str) -> None:
    """Create a job's scratch folder on a host where the job itself cannot clean up."""
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        _remove_at_exit(folder)


@functools.cache
def _process_folder() -> str:
    import tempfile

    folder = tempfile.mkdtemp(prefix="tfrecipes-")
    _remove_at_exit(folder)
    return folder


def _remove_at_exit(folder: str) -> None:
    owner = os.getpid()  # a forked child, such as a DataLoader's, must leave it alone

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
