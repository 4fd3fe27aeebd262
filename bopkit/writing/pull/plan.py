"""Cutting the chosen samples of a split into batches, and finding each scene's among them."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bopkit.bop import layout
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.loader.shard_source import ShardSource, Span
from bopkit.loader.sources import Ticket
from bopkit.shards.manifest import MANIFEST, RESTORE, index_file
from bopkit.storage.digest import digest
from bopkit.store.folders import ShardFolder
from bopkit.writing.pull.samples import Batch

_BATCH_BYTES, _BATCH_SAMPLES = 12 << 20, 256
_SENSOR = re.compile(r"[\w-]{0,100}")


@dataclass(frozen=True, slots=True)
class SplitPlan:
    name: str
    source: ShardSource
    is_sweep: bool
    batches: dict[str, Array]  # rows of the source's table, by step name

    def fetched(self, names: Sequence[str]) -> Iterator[Batch]:
        rows = (row for name in names for row in self.batches[name].tolist())
        tickets = self.source.fetched(Ticket((self.source.address(row),), ({},)) for row in rows)
        for name in names:
            addresses = [ticket.addresses[0] for ticket in islice(tickets, len(self.batches[name]))]
            yield Batch(name, self.name, self.is_sweep, addresses)

    def scenes(self) -> Iterator[tuple[str, str, Array]]:
        """Each camera of each scene: path, sensor, and where its images are in the run of all batches."""
        table = self.source.table[["scene_id", "sensor", "im_id"]]
        rows = np.concatenate(list(self.batches.values()))
        scene_ids, sensors, im_ids = (table[column][rows] for column in ("scene_id", "sensor", "im_id"))
        order = np.lexsort((im_ids, sensors, scene_ids))
        starts = np.flatnonzero((np.diff(scene_ids[order]) != 0) | (np.diff(sensors[order]) != 0)) + 1
        for places in np.split(order, starts):
            path = layout.scene_path(self.name, int(scene_ids[places[0]]))
            if not np.diff(im_ids[places]).all():
                raise DataError(f"an image of {path} is in the index twice", RESTORE, self.source.location)
            yield path, self.source.sensors[sensors[places[0]]], places


def open_split(folder: ShardFolder, split: str) -> ShardSource:
    """Refuses whatever would not make a proper file name."""
    if odd := [name for name in folder.manifest["splits"][split]["sensors"] if not _SENSOR.fullmatch(name)]:
        raise DataError(f"{odd[0]!r} cannot be a camera's name", RESTORE, folder.root / MANIFEST)
    if not folder.manifest["splits"][split]["samples"]:
        raise DataError(f"{split} has no samples", RESTORE, folder.root / MANIFEST)
    source: ShardSource
    if folder.remote:
        from bopkit.loader.remote_source import RemoteSource

        source = RemoteSource(folder.remote, split, None)
    else:
        source = ShardSource(folder.root, folder.manifest, split, folder.location)
    ids = (source.table[column] for column in ("scene_id", "im_id"))
    if not all(layout.is_number(str(end)) for each in ids for end in (each.min(), each.max())):
        raise DataError("it has a scene or image id that is out of range", RESTORE, folder.root / index_file(split))
    return source


def plan_split(
    folder: ShardFolder, split: str, source: ShardSource, scene_ids: Collection[int], is_sweep: bool
) -> SplitPlan:
    table, tars = source.table, folder.manifest["splits"][split]["shards"]
    chosen = np.flatnonzero(np.isin(table["scene_id"], list(scene_ids)))
    batches = {}
    for of_tar in np.split(chosen, np.flatnonzero(np.diff(table["shard"][chosen])) + 1):
        sha256 = folder.manifest["files"][tars[table["shard"][of_tar[0]]]["path"]]["sha256"]
        for rows in np.split(of_tar, list(_cuts(source, of_tar))):
            batches[f"samples.{digest(split, source.sensors, sha256, table[rows])}"] = rows
    return SplitPlan(split, source, is_sweep, batches)


def _cuts(source: ShardSource, rows: Array) -> Iterator[int]:
    """Where batches start among some rows of one tar. Samples that share members stay together."""
    start, size = 0, 0
    known: set[Span] = set()
    for place, row in enumerate(rows.tolist()):
        spans = source.address(row).spans
        if known.isdisjoint(spans) and (size >= _BATCH_BYTES or place - start >= _BATCH_SAMPLES):
            yield place
            start, size, known = place, 0, set()
        size += sum(span.size for span in spans if span not in known)
        known.update(spans)
