from pathlib import Path
from typing import ClassVar

from tfrecipes.builtin.readers import demo


class WithDemo:
    """A built-in reader, whose demo set is in `tfrecipes.demo`."""

    demo_set: ClassVar[str]

    def write_demo(self, folder: Path) -> None:
        demo.write(self.demo_set, folder)
