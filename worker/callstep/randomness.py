"""Secure random numbers, read from the system in bulk.

Each read lets go of the GIL, and so costs a busy process a switch of threads.
"""

import os
import struct
from collections import deque

_BYTES, _AT_ONCE = 16, 256
_unused = deque[bytes]()
os.register_at_fork(after_in_child=_unused.clear)


def random_bytes() -> bytes:
    """Give 16 bytes that are fit for a secret. Safe for threads."""
    while True:
        try:
            return _unused.popleft()
        except IndexError:
            _unused.extend(struct.unpack(f"{_BYTES}s" * _AT_ONCE, os.urandom(_BYTES * _AT_ONCE)))


def random_hex(digits: int) -> str:
    """Give up to 32 hexadecimal digits."""
    return random_bytes().hex()[:digits]
