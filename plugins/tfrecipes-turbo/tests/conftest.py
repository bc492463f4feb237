import os
from importlib.util import find_spec

import pytest

HINT = "codec=turbo is not built: apt-get install gcc libjpeg-dev, then remove .venv-dev"


@pytest.fixture(scope="session")
def turbo():
    """The package. Where CI is set, its absence is a failure."""
    if not (find_spec("tfrecipes_turbo") and find_spec("tfrecipes_turbo._kernel")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(HINT)
    import tfrecipes_turbo

    return tfrecipes_turbo
