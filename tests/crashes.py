"""Stops a job dead at a chosen change to its output, as a kill would."""

from contextlib import contextmanager, suppress

import pytest

from tfrecipes.storage import local, remote


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step, *, from_publishing=False):
    """That change and all later ones fail. Gives a list that has a member if it came to that."""
    struck, steps = [], []

    def guarded(change):
        def wrapper(*paths):
            if steps or not from_publishing or "/publishing/" in paths[-1]:
                steps.append(paths)
            if len(steps) > step:
                struck.append(paths)
                raise Killed
            return change(*paths)

        return wrapper

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        # A local move is a publish.
        for store, name in [(local, "publish"), (local, "remove")] + [
            (remote, name) for name in ("publish", "move", "remove")
        ]:
            patch.setattr(store, name, guarded(getattr(store, name)))
        yield struck
