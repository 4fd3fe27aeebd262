"""Bytes that are kept on the local disk for later epochs and runs, within a limit.

    pieces/SHELF/PACK        many entries, one after another
    pieces/SHELF/PACK.index  the key, place and checksum of each

Files only grow or vanish, and every entry is checked as it is read. So readers need no lock, and whatever a kill, a
full disk or another process does to an entry merely makes it absent.
"""

import errno
import hashlib
import os
import shutil
import struct
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from bopkit.errors import BopkitError
from bopkit.storage import memory
from bopkit.storage.files import StrPath, remove

_RECORD = struct.Struct("<16sQQI")  # the key's hash, and the entry's offset, size and checksum
_KEPT_SHARE = 0.9  # of the limit, after making room
_SPARED_BYTES = 1 << 29  # of the disk, so that a checkpoint can still be saved
_LOCK_WAIT_S = 10
_FULL_FOR_S = 60  # before looking for room again
_FORGOTTEN_AFTER_S = 24 * 3600


def checked_cache(cache: StrPath, cache_gb: float) -> tuple[Path, int]:
    """Return the folder that a user has named, which is made if need be, and its limit in bytes."""
    if not (isinstance(cache_gb, Real) and float(cache_gb) >= 0):
        raise BopkitError(f"cache_gb is {cache_gb!r}", "Give a number of gigabytes, 0 or more.")
    try:
        (folder := Path(cache).expanduser().absolute()).mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):  # a full disk costs only time
            raise BopkitError(f"cannot use this as a cache: {error}", "Give a folder's path.", str(cache)) from None
    return folder, int(min(cache_gb * 1e9, 1 << 62))


class DiskCache:
    """Any number of threads, processes and datasets may share the folder.

    Room is made by removing the packs that were used longest ago, but none that anybody has used since this was
    opened, and none on its own `shelves`: epochs go round, so each would push out just what is needed next.
    """

    def __init__(self, folder: Path, limit_bytes: int, shelves: Iterable[str], left_bytes: int = 0) -> None:
        """`left_bytes` of the limit are left free for entries that matter more."""
        self._limit_bytes, self._shelves, self._left_bytes = limit_bytes, set(shelves), left_bytes
        self._folder, self._opened_s, self._full_until_s = str(folder / "pieces"), time.time(), 0.0

    @property
    def is_full(self) -> bool:
        """Whether there was no room a short while ago."""
        return time.time() < self._full_until_s

    def has(self, pack: str, key: bytes) -> bool:
        """Tell whether an entry is listed, without reading it. `pack` is a shelf, a slash and a name."""
        return self._find(pack, key) is not None

    def get(self, pack: str, key: bytes) -> NDArray[np.uint8] | None:
        """Return an entry's bytes, in an array that is the caller's own."""
        if (record := self._find(pack, key)) is None:
            return None
        name, offset, size, checksum = record
        with suppress(OSError), open(f"{self._folder}/{pack}", "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            if offset + size > stat.st_size:
                return None
            if stat.st_mtime < max(self._opened_s, time.time() - 1):
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(file.name)
            data = memory.array((size,), np.uint8)
            file.seek(offset)
            if file.readinto(data.data) == size and _checksum(name, [data]) == checksum:
                return data
        return None

    def put(self, pack: str, key: bytes, parts: Sequence[Any]) -> None:
        """Keep an entry, which is given as some buffers, if there is room. A disk that fails costs only time."""
        from filelock import FileLock

        if self.is_full:
            return
        try:
            with FileLock(f"{self._folder}.lock").acquire(_LOCK_WAIT_S, poll_interval=0.001):
                if self.get(pack, key) is None:  # or another job was quicker
                    self._append(pack, _hashed(key), parts)
        except OSError:
            self._full_until_s = time.time() + _FULL_FOR_S

    def drop(self, pack: str) -> None:
        """Remove a pack whose entries are outdated."""
        with suppress(OSError):
            remove(f"{self._folder}/{pack}.index")
            remove(f"{self._folder}/{pack}")
        self._full_until_s = 0.0

    def _find(self, pack: str, key: bytes) -> tuple[bytes, int, int, int] | None:
        with suppress(OSError, struct.error), open(f"{self._folder}/{pack}.index", "rb", buffering=0) as file:
            index = file.read()
            return _RECORD.unpack_from(index, at) if (at := index.rfind(_hashed(key))) >= 0 else None
        return None

    def _append(self, pack: str, name: bytes, parts: Sequence[Any]) -> None:
        path, size = f"{self._folder}/{pack}", sum(memoryview(part).nbytes for part in parts)
        if size > self._limit_bytes * _KEPT_SHARE:
            return
        self._reserve(size + _RECORD.size)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            offset = file.tell()
            file.writelines(parts)
        with open(f"{path}.index", "ab") as file:
            file.write(_RECORD.pack(name, offset, size, _checksum(name, parts)))

    def _reserve(self, size: int) -> None:
        """Count bytes before they are written, so that a kill can only overstate the tally."""
        free = shutil.disk_usage(os.path.dirname(self._folder)).free - _SPARED_BYTES
        with open(os.open(f"{self._folder}.bytes", os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as tally:
            used = int(text) if (text := tally.read(20)).isdigit() else self._limit_bytes
            if not (fits := size <= min(self._limit_bytes - self._left_bytes - used, free)):
                used, fits = self._make_room(size, free)
            tally.seek(0)
            tally.write(b"%020d" % (used + size * fits))
        if not fits:
            raise OSError("the cache is full")

    def _make_room(self, size: int, free: int) -> tuple[int, bool]:
        """Return how many bytes are in use afterwards, and whether `size` more fit."""
        packs: dict[str, tuple[float, int]] = {}
        for path in Path(self._folder).glob("*/*"):
            with suppress(FileNotFoundError):
                stat, pack = path.stat(), f"{path.parent.name}/{path.name.removesuffix('.index')}"
                used_s, length = packs.get(pack, (0, 0))
                packs[pack] = max(used_s, stat.st_mtime), length + stat.st_size
        used = sum(length for _, length in packs.values())
        most = min(self._limit_bytes - self._left_bytes, used + free)
        if used + size <= most:
            return used, True
        for pack, (used_s, length) in sorted(packs.items(), key=lambda item: item[1]):
            if used + size <= most * _KEPT_SHARE or used_s >= self._opened_s:
                break
            shelf = pack.partition("/")[0]
            if shelf not in self._shelves or used_s < self._opened_s - _FORGOTTEN_AFTER_S or used > self._limit_bytes:
                self.drop(pack)
                used -= length
                with suppress(OSError):  # it has other packs
                    os.rmdir(f"{self._folder}/{shelf}")
        return used, used + size <= most


def _hashed(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=16).digest()


def _checksum(name: bytes, parts: Iterable[Any]) -> int:
    checksum = isal_zlib.crc32(name)
    for part in parts:
        checksum = isal_zlib.crc32(part, checksum)
    return checksum
