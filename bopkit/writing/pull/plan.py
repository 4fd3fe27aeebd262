"""Cutting the chosen samples of a split into batches, and finding each scene's among them."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice

import numpy as np

from bopkit.bop import layout
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.labels.scene_files import KINDS, coco_header
from bopkit.shards.manifest import MANIFEST, RESTORE, index_file
from bopkit.storage.build import Job, Planner, Write
from bopkit.storage.digest import digest
from bopkit.storage.journal import Journal, Step
from bopkit.store.shards import ShardSplit, Span
from bopkit.writing.pull.samples import SPOOLED_ENTRY, KeptFolders, write_batch, write_scene_files

_BATCH_BYTES, _BATCH_SAMPLES = 12 << 20, 256
_SENSOR = re.compile(r"[\w-]{0,100}")


class SplitPlan:
    """The jobs that pull some scenes of a split: batches of samples in tar order, and then each camera's scene files.

    A job is named by a digest of its samples. So what is outdated gets dropped first, and it can declare files late.
    """

    def __init__(self, split: ShardSplit, scene_ids: Collection[int], kept: KeptFolders, planner: Planner) -> None:
        self.split, self._kept = split, kept
        self._rows = dict(_batches(split, scene_ids))  # of the index, by job
        self.batches = [
            planner.job(Step.of(name, name), None, len(rows), force=not (kept.labels / name).exists())
            for name, rows in self._rows.items()
        ]
        obj_ids = {*split.store.model_files, *np.unique(split.instances()[1]["obj_id"]).tolist()}
        self._header = coco_header(split.store.info.name, split.name, obj_ids)
        key = digest(list(self._rows), self._header)
        self._streams = {f"scene.{digest(key, *stream[:2])}": stream for stream in self._find_streams()}
        self.scene_files = [
            planner.job(Step(name, name, {}, [f"{path}/{layout.scene_file(kind, sensor)}" for kind in KINDS]), None)
            for name, (path, sensor, _) in self._streams.items()
        ]

    def feed_batches(self, journal: Journal, jobs: list[Job]) -> Iterator[Write]:
        split, is_sweep = self.split, self.split.is_sweep
        refs = split.prefetched((split.ref(row),) for job in jobs for row in self._rows[job.name].tolist())
        for job in jobs:
            batch = [ref for (ref,) in islice(refs, job.size)]
            yield partial(write_batch, self._kept, split.name, is_sweep, batch)

    def feed_scene_files(self, journal: Journal, jobs: list[Job]) -> Iterator[Write]:
        names = list(self._rows)
        entries = np.empty(sum(map(len, self._rows.values())), SPOOLED_ENTRY)
        start = 0
        for batch, sizes in enumerate(np.array(journal.result(name)) for name in names):
            part, start = entries[start : start + len(sizes)], start + len(sizes)
            part["batch"], part["offset"], part["size"] = batch, sizes.cumsum() - sizes, sizes
        for job in jobs:
            path, sensor, places = self._streams[job.name]
            spools = {batch: self._kept.labels / names[batch] for batch in np.unique(entries["batch"][places]).tolist()}
            yield partial(write_scene_files, path, sensor, spools, entries[places], self._header)

    def _find_streams(self) -> Iterator[tuple[str, str, Array]]:
        """Yield each camera of each scene: path, sensor, and where its images are in the run of all batches."""
        rows = np.concatenate(list(self._rows.values()))
        scene_ids, sensors, im_ids = (self.split.index[column][rows] for column in ("scene_id", "sensor", "im_id"))
        order = np.lexsort((im_ids, sensors, scene_ids))
        starts = np.flatnonzero((np.diff(scene_ids[order]) != 0) | (np.diff(sensors[order]) != 0)) + 1
        for places in np.split(order, starts):
            path = layout.scene_path(self.split.name, int(scene_ids[places[0]]))
            if not np.diff(im_ids[places]).all():
                raise DataError(f"an image of {path} is in the index twice", RESTORE, self.split.store.location)
            yield path, self.split.cameras[sensors[places[0]]], places


def require_safe_names(split: ShardSplit) -> None:
    """Refuse whatever would not make a proper file name."""
    location = split.store.location
    if odd := [name for name in split.cameras if not _SENSOR.fullmatch(name)]:
        raise DataError(f"{odd[0]!r} cannot be a camera's name", RESTORE, f"{location}/{MANIFEST}")
    if not split.size:
        raise DataError(f"{split.name} has no samples", RESTORE, f"{location}/{MANIFEST}")
    columns = (split.index[column] for column in ("scene_id", "im_id"))
    if not all(layout.is_number(str(end)) for ids in columns for end in (ids.min(), ids.max())):
        raise DataError(
            "it has a scene or image id that is out of range", RESTORE, f"{location}/{index_file(split.name)}"
        )


def _batches(split: ShardSplit, scene_ids: Collection[int]) -> Iterator[tuple[str, Array]]:
    index = split.index
    chosen = np.flatnonzero(np.isin(index["scene_id"], list(scene_ids)))
    for of_tar in np.split(chosen, np.flatnonzero(np.diff(index["shard"][chosen])) + 1):
        sha256 = split.store.manifest.files[split.entry.shards[index["shard"][of_tar[0]]].path].sha256
        for rows in np.split(of_tar, list(_cuts(split, of_tar))):
            yield f"samples.{digest(split.name, split.cameras, sha256, index[rows])}", rows


def _cuts(split: ShardSplit, rows: Array) -> Iterator[int]:
    """Find where batches start among some rows of one tar. Samples that share members stay together."""
    start, size = 0, 0
    known: set[Span] = set()
    for place, row in enumerate(rows.tolist()):
        spans = split.ref(row).spans
        if known.isdisjoint(spans) and (size >= _BATCH_BYTES or place - start >= _BATCH_SAMPLES):
            yield place
            start, size, known = place, 0, set()
        size += sum(span.size for span in spans if span not in known)
        known.update(spans)
