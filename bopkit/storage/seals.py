"""Whether a file's content has changed.

A file's seal is "size:time:checksum". A file with another size or checksum has changed; the time only saves reading it.
"""

import os
from stat import S_ISREG

from isal import isal_zlib

from bopkit.storage.files import StrPath, file_hash

# The checksums that one pass has read, so that a file's other hard links are not read again.
Known = dict[object, str]

_SHA256_DIGITS = 64


def stamp(stat: os.stat_result) -> str:
    """Return how the seal of a file with this size and time begins."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:"


def seal_of(path: StrPath) -> str:
    stat = os.stat(path)
    return stamp(stat) + checksum(path, stat, {})


def is_unchanged(path: StrPath, seal: str) -> bool:
    stat = os.stat(path)
    return seal.startswith(stamp(stat)) or holds(path, stat, seal, {})


def holds(path: StrPath, stat: os.stat_result, seal: str, known: Known) -> bool:
    """Compare a file's content with a seal, whatever its time. The seal may end in a SHA-256."""
    if not (S_ISREG(stat.st_mode) and seal.startswith(f"{stat.st_size}:")):
        return False
    sealed = seal.rpartition(":")[2]
    return sealed == (file_hash(path) if len(sealed) == _SHA256_DIGITS else checksum(path, stat, known))


def checksum_if_there(path: StrPath) -> str | None:
    try:
        stat = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return checksum(path, stat, {}) if S_ISREG(stat.st_mode) else None


def checksum(path: StrPath, stat: os.stat_result, known: Known) -> str:
    """Return a file's CRC-32."""
    identity = (stat.st_dev, stat.st_ino) if stat.st_nlink > 1 and stat.st_ino else path
    if identity not in known:
        crc, left = 0, stat.st_size
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # twice as fast as `open` on a mask
        try:
            while left > 0 and (block := os.read(descriptor, min(left, 1 << 16))):
                crc, left = isal_zlib.crc32(block, crc), left - len(block)
        finally:
            os.close(descriptor)
        known[identity] = f"{crc:x}"
    return known[identity]
