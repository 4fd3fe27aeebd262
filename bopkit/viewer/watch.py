"""Noticing that files have changed, so that the page shows nothing outdated."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from threading import Lock

_MOST_ENTRIES = (100_000, 100_000, 500_000, 20_000)  # at the top, in splits, in scenes, and in folders of images
_REST = 20  # times as long as a look took, so that watching a slow disk costs little


class Watch:
    """Watches files and folders. Of very many images it sees those that come and go, by their folder's time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._lock = paths, Lock()
        self._stamp, self._rests_until = "", 0.0

    def stamp(self, *, now: bool = False) -> str:
        """Return a text that changes when the files do."""
        with self._lock:
            if now or time.monotonic() >= self._rests_until:
                start = time.monotonic()
                self._stamp = f"{hash(frozenset(map(_state, self._watched()))):x}"
                self._rests_until = time.monotonic() + _REST * (time.monotonic() - start)
            return self._stamp

    def _watched(self) -> Iterator[str]:
        folders = [str(path) for path in self._paths if path.is_dir()]
        yield from (str(path) for path in self._paths if not path.is_dir())
        for depth, most in enumerate(_MOST_ENTRIES):
            entries = list(islice(chain.from_iterable(map(_entries, folders)), most + 1))
            if len(entries) > most:
                return
            folders = [entry.path for entry in entries if _is_folder(entry)]
            yield from folders
            # People keep logs and notes at the top of a dataset.
            yield from (entry.path for entry in entries if depth or entry.name.endswith((".json", ".tar")))


def _entries(folder: str) -> Iterable[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (entry for entry in entries if not entry.name.startswith("."))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return entry.is_dir()
    return False


def _state(path: str) -> tuple[object, ...]:
    with suppress(OSError):
        status = os.stat(path)
        return path, status.st_size, status.st_mtime_ns
    return (path,)
