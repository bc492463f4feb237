"""Tells masks from further pictures, where `reader.masks` does not say."""

import re

_NAME = re.compile(
    r"(?<![a-z])(mask|seg|segmap|segmentation|annotation|label|gt|trimap|semantic|depth)s?(?![a-z])",
    re.IGNORECASE,
)


def looks_like_mask(name: str, data: bytes | None) -> bool:
    return bool(_NAME.search(name) and data and data.startswith(b"\x89PNG"))
