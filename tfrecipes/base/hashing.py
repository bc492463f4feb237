"""Hashes that stay the same across processes, machines and releases.

A digest names content or a key. A stable hash is a number, which seeds or orders things. Outputs
and caches hold both, so neither may change.
"""

import hashlib
import struct
from collections.abc import Callable, Iterable

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from tfrecipes.base.text import to_bytes

DIGEST_LENGTH = 32  # hex digits
_EMPTY_HASH = hashlib.blake2b(digest_size=8)

digest_bytes: Callable[[bytes], str] = xxh3_128_hexdigest  # 128-bit XXH3, in hex
hash_url: Callable[[bytes], int] = xxh3_64_intdigest  # 64-bit XXH3: the key of a listed URL


def digest_key(*parts: object) -> str:
    """Return 32 hex digits that stand for a key, such as a URL, in a file's name.

    The parts are plain values, such as text, numbers and tuples, and count by their `repr`.
    """
    return digest_bytes(repr(parts).encode())


def stable_hash(*parts: object) -> int:
    """Return a 64-bit hash of the parts' text."""
    return stable_hashes([to_bytes("\0".join(map(str, parts)))])[0]


def stable_hashes(values: Iterable[bytes]) -> list[int]:
    """Return a 64-bit hash of each value."""
    hashes, new_hash = [], _EMPTY_HASH.copy  # copying is faster than parsing the digest size
    for value in values:
        (one := new_hash()).update(value)
        hashes.append(one.digest())
    return list(struct.unpack(f">{len(hashes)}Q", b"".join(hashes)))
