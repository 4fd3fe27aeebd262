"""A split that has the pinhole versions of its fisheye cameras as if they were stored."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice, tee

import numpy as np

from bopkit.bop import layout
from bopkit.geometry.arrays import Array, Bools
from bopkit.shards.index import INSTANCE, LEFT_OUT, instance_tables
from bopkit.storage.executor import Executor
from bopkit.store.refs import Mixing, PinholeRef, ViewRef, stored_ref, with_stored
from bopkit.store.split import StoredSplit

_BATCH = 256
_MANY_VIEWS = 2000  # their rendering pays for starting workers


class PinholeSplit(StoredSplit):
    """Its index has the stored rows, and then one for each view that is made."""

    def __init__(self, stored: StoredSplit) -> None:
        super().__init__(stored.store, stored.name)
        self._stored, index = stored, stored.index
        is_source = np.zeros(len(index), bool)
        made = []
        for number, sensor in enumerate(stored.cameras):
            pinhole = layout.undistorted_sensor(sensor)
            if scene_ids := [scene_id for scene_id, sources in stored.made_cameras.items() if pinhole in sources]:
                is_source |= (index["sensor"] == number) & np.isin(index["scene_id"], scene_ids)
                made.append(pinhole)
        self._cameras = list(dict.fromkeys([*stored.cameras, *made]))
        self._sources = np.flatnonzero(is_source)  # the stored row of each view that is made
        self._known: tuple[Bools, tuple[Array, Array]] | None = None  # the last rows asked for, and their tables

    @property
    def cameras(self) -> list[str]:
        return self._cameras

    @property
    def fields(self) -> list[str]:
        return self._stored.fields

    @property
    def mixing(self) -> Mixing:
        return self._stored.mixing

    @property
    def tar_sizes(self) -> list[int]:
        return self._stored.tar_sizes

    @property
    def tar_versions(self) -> list[str]:
        return self._stored.tar_versions

    @cached_property
    def made_cameras(self) -> dict[int, dict[str, str]]:
        return {}

    @cached_property
    def index(self) -> Array:
        made, numbers = self._stored.index[self._sources], {name: n for n, name in enumerate(self.cameras)}
        twins = np.array([numbers.get(layout.undistorted_sensor(sensor), 0) for sensor in self.cameras])
        made["sensor"] = twins[made["sensor"]]
        return np.concatenate([self._stored.index, made])

    def stored_rows(self, rows: Array) -> Array:
        stored: Array = np.concatenate([np.arange(len(self._stored.index)), self._sources])[rows]
        return stored

    def ref(self, row: int) -> ViewRef:
        return self.ref_for(row, self.fields, needs_size=True)

    def ref_for(self, row: int, fields: Collection[str], needs_size: bool) -> ViewRef:
        if row < (first := len(self._stored.index)):
            return self._stored.ref_for(row, fields, needs_size)
        source = self._stored.ref_for(int(self._sources[row - first]), [*fields, "depth"], needs_size=False)
        return PinholeRef(source, self.store.pinhole_maker)  # depth tells what is visible

    def prefetched(self, groups: Iterable[tuple[ViewRef, ...]]) -> Iterator[tuple[ViewRef, ...]]:
        ahead, behind = tee(groups)
        fetched = self._stored.prefetched(tuple(map(stored_ref, refs)) for refs in ahead)
        for sources, refs in zip(fetched, behind, strict=True):
            yield tuple(map(with_stored, refs, sources))

    def instances(self) -> tuple[Array, Array]:
        return self.instances_of(np.ones(len(self.index), bool))

    def instances_of(self, chosen: Bools) -> tuple[Array, Array]:
        if self._known is None or (chosen & ~self._known[0]).any():
            self._known = chosen, self._tables_of(chosen)
        return self._known[1]

    def _tables_of(self, chosen: Bools) -> tuple[Array, Array]:
        first, counts = len(self._stored.index), np.zeros(len(self.index), int)
        stored = np.empty(0, INSTANCE)
        if chosen[:first].any():
            counts[:first], stored = self._stored.instances()
        rows = first + np.flatnonzero(chosen[first:])
        is_noted, noted_counts, noted = self._noted(self._sources[rows - first])
        counts[rows[is_noted]] = noted_counts
        counts[rows[~is_noted]], rendered = self._rendered(rows[~is_noted])
        from_notes = np.repeat(is_noted, counts[rows].clip(0))
        made = np.empty(len(from_notes), INSTANCE)
        made[from_notes], made[~from_notes] = noted, rendered
        return counts, np.concatenate([stored, made])

    def _noted(self, sources: Array) -> tuple[Bools, Array, Array]:
        """Tell which of these stored rows have their pinhole version's visibility in gt_info, and give its tables."""
        counts, instances = self._stored.pinhole_instances()
        owners, fractions = np.repeat(np.arange(len(counts)), counts.clip(0)), instances["visib_fract"]
        is_kept, is_noted = fractions != LEFT_OUT, np.zeros(len(counts), bool)
        has_mesh = np.isin(instances["obj_id"], list(self.store.model_files))  # without one, no labels can be made
        is_noted[sources] = True
        is_noted[owners[is_kept & (np.isnan(fractions) | ~has_mesh)]] = False
        counts = counts - np.bincount(owners[~is_kept], minlength=len(counts))
        return is_noted[sources], counts[is_noted], instances[is_kept & is_noted[owners]]

    def _rendered(self, rows: Array) -> tuple[Array, Array]:
        """Render these views, whose gt_info is from another tool or an earlier version."""
        counts, tables = np.zeros(len(rows), int), [np.empty(0, INSTANCE)]
        if not len(rows):
            return counts, tables[0]
        refs = (ref for (ref,) in self.prefetched((self.ref_for(row, (), False),) for row in map(int, rows)))
        batches, done = iter(lambda: list(islice(refs, _BATCH)), []), 0
        with Executor() as executor:
            total = len(rows)
            for sizes, table in executor.map(
                "Labels", _tables, batches, total=total, size=len, heavy=total > _MANY_VIEWS
            ):
                counts[done : done + len(sizes)] = sizes
                tables.append(table)
                done += len(sizes)
        return counts, np.concatenate(tables)


def _tables(refs: list[ViewRef]) -> tuple[Array, Array]:
    return instance_tables(ref.open() for ref in refs)
