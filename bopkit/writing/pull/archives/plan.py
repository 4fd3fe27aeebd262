"""Cutting archives into jobs.

A file's recipe is its size and CRC-32, and no key holds bopkit's version. So the same archive from another source, or
after an upgrade, is not unpacked again.
"""

import hashlib
import os
import shutil
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.errors import BopkitError, DataError, some
from bopkit.storage.build import Job, Planner
from bopkit.storage.journal import Step
from bopkit.writing.pull.archives.catalogue import ALWAYS, Archive, Catalogue, size_text
from bopkit.writing.pull.archives.places import Placed, placed
from bopkit.writing.pull.archives.unpacking import write_clip, write_members
from bopkit.writing.pull.archives.zips import Zip

_BATCH_BYTES, _BATCH_FILES, _FEWEST_FILES = 32 << 20, 2000, 100


class ArchivePlan:
    """The jobs of some archives. Where two have a file, the one that was added first gives it."""

    def __init__(self, catalogue: Catalogue, planner: Planner) -> None:
        self._catalogue, self._planner = catalogue, planner
        self.jobs: dict[str, list[Job]] = {}  # by archive
        self.taken: set[str] = set()  # the paths that a later archive may have too
        self._due_bytes: dict[str, int] = {}  # by job

    def add(self, archive: Archive, may_overlap: bool) -> None:
        """Plan an archive. It `may_overlap` if a later one fills the same folder."""
        if archive.scene_id is not None:
            self.jobs[archive.name] = [self._clip_job(archive, archive.scene_id)]
            return
        opened, hashes = Zip.of(archive.files), array("q")

        def new_files() -> Iterator[Placed]:
            for path, member in placed(opened.members(), self._catalogue.dataset, archive.part, opened.location):
                hashes.append(hash(path))  # a set of a million paths would take more memory than all else
                if path not in self.taken:
                    if may_overlap or archive.part in ALWAYS or "/" not in path:
                        self.taken.add(path)
                    yield path, member

        self.jobs[archive.name] = [self._batch_job(archive.name, opened, batch) for batch in _batches(new_files())]
        if not hashes or len(np.unique(hashes)) < len(hashes):
            cause = "two of its files would have the same place" if hashes else "it holds no files"
            raise DataError(cause, "Use the archive as BOP publishes it.", opened.location)

    def keep(self, name: str, steps: Mapping[str, str]) -> None:
        """Count in what an earlier pull has written from an archive that is gone."""
        paths = {path for step in steps for path in self._planner.journal.declared(step)}
        if shared := sorted(paths & self.taken):
            cause = f"{name} is missing, and another archive replaces some of its files ({some(shared, 3)})"
            raise BopkitError(cause, "Put it back, and repeat.", self._catalogue.offer.location)
        self.taken |= paths

    def require_room(self, out: Path) -> None:
        disk, needed, journal = shutil.disk_usage(out), sum(self._due_bytes.values()), self._planner.journal
        if needed > disk.free:
            there = (journal.root / path for name in self._due_bytes for path in journal.declared(name))
            needed -= sum(os.path.getsize(path) for path in there if os.path.isfile(path))
        if disk.total and needed > disk.free:  # some network file systems tell no size
            cause = f"this takes {size_text(needed)} more, and its disk has {size_text(disk.free)} free"
            raise BopkitError(cause, "Free some space, or choose another disk or fewer splits.", out)

    def _batch_job(self, archive: str, opened: Zip, batch: list[Placed]) -> Job:
        recipes = {path: f"{member.size}:{member.crc:x}" for path, member in batch}
        name, key = f"{archive}.{_short_hash(batch[0][0])}", _short_hash(repr(recipes))
        packed = sum(member.packed_size for _, member in batch)
        job = self._planner.spooled(Step(name, key, recipes), partial(write_members, opened, batch), _megabytes(packed))
        return self._counted(job, sum(member.size for _, member in batch))

    def _clip_job(self, clip: Archive, scene_id: int) -> Job:
        source, scene = clip.files["tar"], layout.scene_path(self._catalogue.folder(clip.part), scene_id)
        write = partial(write_clip, source, scene, clip.is_converted, self._planner.scratch)
        job = self._planner.job(Step.of(clip.name, f"{scene}:{source.version}"), write, _megabytes(source.size))
        return self._counted(job, source.size)

    def _counted(self, job: Job, size: int) -> Job:
        if job.is_due:
            self._due_bytes[job.name] = size
        return job


def _megabytes(size: int) -> int:
    return max(1, round(size / 1e6))


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _batches(files: Iterable[Placed]) -> Iterator[list[Placed]]:
    """Cut by unpacked size and between scenes, so that a change to one scene leaves the others' batches as they are."""
    batch: list[Placed] = []
    scene: list[str] = []
    size = 0
    for path, member in files:
        previous, scene = scene, path.split("/", 2)[:2]
        if size >= _BATCH_BYTES or len(batch) >= (_BATCH_FILES if scene == previous else _FEWEST_FILES):
            yield batch
            batch, size = [], 0
        batch.append((path, member))
        size += member.size
    if batch:
        yield batch
