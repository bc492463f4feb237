"""Facts about the installed package: its version, its data files, and how to add to it."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

__version__ = "0.4.0"


def data_folder(folder: str) -> Path:
    """Return `conf`, `recipes` or `plugins`: inside the package, or beside it in a checkout."""
    package = Path(__file__).parent.parent
    inside = package / "_shipped" / folder
    return inside if inside.is_dir() else package.parent / folder


def install_hint(package: str) -> str:
    """Return a command that installs a library, or one of our plugin packages, from any folder.

    It names this interpreter, whose environment may not be active. Our packages are on no
    registry, so the wheel carries their source, and the command gives its path.
    """
    is_ours = package.startswith("tfrecipes-")
    target = str(data_folder("plugins") / package) if is_ours else package
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", target])
    # The environments that uv creates have no pip.
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, target])
