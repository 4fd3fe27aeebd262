"""Pieces of shards on the local disk, for later epochs and for working offline."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from bopkit.storage.files import write_bytes

_KEPT_SHARE = 0.9  # of the limit, after making room


class SpanCache:
    """A file for each piece. Any number of processes may share it; what was used longest ago goes first."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder / "pieces", limit_bytes
        self._lock, self._tally = folder / "pieces.lock", folder / "pieces.bytes"

    def get(self, tar_sha256: str, offset: int) -> bytes | None:
        path = self._path(tar_sha256, offset)
        with suppress(OSError):
            os.utime(path)
        try:
            return path.read_bytes()
        except OSError:
            return None

    def put(self, tar_sha256: str, pieces: dict[int, bytes]) -> None:
        """`pieces` is by offset. A disk that is full or read-only costs only the next download."""
        size = sum(map(len, pieces.values()))
        if size > self._limit_bytes * _KEPT_SHARE:
            return
        with suppress(OSError), FileLock(self._lock):
            used = int(self._tally.read_bytes()) if self._tally.exists() else self._limit_bytes
            if used + size > self._limit_bytes:
                used = self._shrink_to(self._limit_bytes * _KEPT_SHARE - size)
            write_bytes(self._tally, b"%d" % (used + size))  # first, so that a kill can only overstate it
            for offset, data in pieces.items():
                write_bytes(self._path(tar_sha256, offset), data)

    def _path(self, tar_sha256: str, offset: int) -> Path:
        return self._folder / tar_sha256 / str(offset)

    def _shrink_to(self, wanted_bytes: float) -> int:
        files = sorted(
            (stat.st_mtime_ns, stat.st_size, str(path)) for path in self._folder.glob("*/*") if (stat := path.stat())
        )
        used = sum(size for _, size, _ in files)
        for _, size, path in files:
            if used <= wanted_bytes:
                break
            os.unlink(path)
            used -= size
        return used
