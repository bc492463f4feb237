"""File names that cannot lead out of their folder."""

import re

from tfrecipes.base.text import to_bytes

LONGEST_NAME = 160  # bytes, which leaves room for what is added


def safe(name: str, longest: int = LONGEST_NAME) -> str:
    plain = re.sub(r'[/\\:*?"<>|\x00-\x1f\x7f-\x9f]', "_", name).strip(". ")
    return to_bytes(plain)[-longest:].decode("utf-8", "ignore").strip(". ")
