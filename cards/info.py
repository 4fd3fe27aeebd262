"""What a dataset holds, in numbers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import NotRequired, TypedDict

from bopkit.bop import layout
from bopkit.bop.conditions import numbers_first
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SceneTable
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array
from bopkit.remote.address import is_remote
from bopkit.shards.index import NO_GROUND_TRUTH
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.base import Store, StoredSplit
from bopkit.store.opening import open_store
from bopkit.store.scenes import SceneFolders
from bopkit.store.shards import ShardFolder, ShardSplit

_BATCH = 512
_INSTANCES_AT_ONCE = 1 << 19
_SAMPLED_IMAGES = 2000


@dataclass(slots=True)
class Spreads:
    """For each object, how often each value occurs. Callers round the values, which bounds their number."""

    counts: dict[int, Counter[float]] = field(default_factory=dict)

    def add(self, obj_ids: Array, values: Array) -> None:
        is_known = np.isfinite(values)
        for obj_id in np.unique(obj_ids[is_known]).tolist():
            self.counts.setdefault(obj_id, Counter()).update(count_values(values[is_known & (obj_ids == obj_id)]))

    def merge(self, other: "Spreads") -> None:
        for obj_id, counts in other.counts.items():
            self.counts.setdefault(obj_id, Counter()).update(counts)

    def describe(self, obj_id: int) -> dict[str, float] | None:
        if obj_id not in self.counts:
            return None
        values, counts = zip(*sorted(self.counts[obj_id].items()), strict=True)
        ranks = np.cumsum(counts)
        return {name: values[np.searchsorted(ranks, share * ranks[-1])] for name, share in _QUANTILES.items()}


@dataclass(slots=True)
class _Tally:
    samples: Counter[int] = field(default_factory=Counter)  # by scene
    instances: Counter[int] = field(default_factory=Counter)  # by object
    annotated: int = 0
    sensors: set[str] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    distances_mm: Spreads = field(default_factory=Spreads)
    visibility: Spreads = field(default_factory=Spreads)

    def add(self, other: "_Tally") -> None:
        self.samples.update(other.samples)
        self.instances.update(other.instances)
        self.annotated += other.annotated
        self.sensors |= other.sensors
        self.fields |= other.fields
        self.distances_mm.merge(other.distances_mm)
        self.visibility.merge(other.visibility)

    def add_distances(self, obj_ids: Array, translations_mm: ArrayLike) -> None:
        self.distances_mm.add(obj_ids, to_four_digits(np.linalg.norm(np.reshape(translations_mm, (-1, 3)), axis=1)))

    def add_visibility(self, obj_ids: Array, shares: ArrayLike) -> None:
        self.visibility.add(obj_ids, np.round(np.array(shares, float), 3))


class SplitSummary(TypedDict):
    """What one split holds. A sample is one camera's view of one frame."""

    title: str
    scenes: int
    samples: int
    annotated_samples: int
    instances: int
    sensors: list[str]
    fields: list[str]
    conditions: dict[str, list[dict[str, Any]]]  # each `value` of each condition, with its `scenes` and `samples`
    shards: NotRequired[int]
    size_bytes: NotRequired[int]


class ObjectSummary(TypedDict):
    """How often and how an object is seen. A spread has `min`, `q1`, `median`, `q3` and `max`."""

    id: int
    name: str | None
    instances: dict[str, int]  # by split
    distance_mm: dict[str, float] | None
    visib_fract: dict[str, float] | None


class DatasetSummary(TypedDict):
    """What a dataset holds, as plain JSON values."""

    name: str
    license: str | None
    kind: str  # "dataset", "shards" or "tars"
    distances_are_sampled: bool
    splits: dict[str, SplitSummary]
    objects: list[ObjectSummary]


def info(
    path: StrPath, *, distances: bool = True, workers: int | None = None, progress: Progress | None = None
) -> DatasetSummary:
    """Count the splits, conditions and objects of whatever `bopkit.open` takes.

    In a shard folder only `distances` read tars: a seeded sample of each split's poses, and none from a server.
    """
    with Executor(workers, progress) as executor:
        return summarise(open_store(path), distances and not is_remote(path), executor)


def summarise(store: Store, reads_tars: bool, executor: Executor) -> DatasetSummary:
    tallies, is_sampled = {name: _Tally() for name in store.splits}, False
    if isinstance(store, SceneFolders):
        scenes = store.folders
        for scene, tally in zip(scenes, executor.map("reading scenes", _tally_scene, scenes), strict=True):
            tallies[scene.split].add(tally)
    else:
        if isinstance(store, ShardFolder):
            store.fetch_descriptions(store.splits.values())
        for name, split in store.splits.items():
            tallies[name] = _tally_index(split)
            is_sampled |= reads_tars and not _sample_distances(split, tallies[name])
    return {
        "name": store.info.name,
        "license": store.info.license,
        "kind": store.kind,
        "distances_are_sampled": is_sampled,
        "splits": {name: _describe_split(store.splits[name], tally) for name, tally in tallies.items()},
        "objects": _describe_objects(store.object_names, tallies, store.model_files),
    }


def _tally_index(split: StoredSplit) -> _Tally:
    counts, instances = split.instances()
    tally = _Tally(
        samples=count_values(split.index["scene_id"]),
        annotated=int(np.count_nonzero(counts != NO_GROUND_TRUTH)),
        sensors=set(split.cameras),
        fields=set(split.fields),
    )
    for part in np.array_split(instances, 1 + len(instances) // _INSTANCES_AT_ONCE):
        tally.instances.update(count_values(part["obj_id"]))
        tally.add_visibility(part["obj_id"], part["visib_fract"])
    return tally


def _sample_distances(split: StoredSplit, tally: _Tally) -> bool:
    """Add the distances of a seeded sample, and return whether that was every pose."""
    from bopkit.loader.order import shuffled
    from bopkit.loader.pixels import Pixels
    from bopkit.loader.sample import build_sample

    if not tally.instances:
        return True
    try:
        rows = shuffled(split.size, split.mixing, seed=0, epoch=0)[:_SAMPLED_IMAGES]
        views = (Pixels(split.ref(row).open()) for row in rows)
        samples = [sample for view in views if "obj_id" in (sample := build_sample(view, (), {}))]
    except BopkitError:  # as in a partial download, whose counts are still worth showing
        return False
    if samples:
        obj_ids = np.concatenate([sample["obj_id"] for sample in samples])
        tally.add_distances(obj_ids, np.concatenate([sample["cam_t_m2c"] for sample in samples]))
    return split.size <= _SAMPLED_IMAGES


def _tally_scene(scene: SceneFolder) -> _Tally:
    """Only the labels are parsed, and a scene without cameras counts too."""
    tally = _Tally(sensors=set(scene.sensors()), fields=scene.fields())
    for sensor in tally.sensors:
        paths = {kind: scene.path / layout.scene_file(kind, sensor) for kind in ("camera", "gt", "gt_info")}
        tables = {kind: SceneTable(path, kind) for kind, path in paths.items() if path.exists()}
        im_ids = {im_id for kind, table in tables.items() if kind != "gt_info" for im_id in table.entries}
        tally.samples += Counter({scene.scene_id: len(im_ids)})
        if "gt" in tables:
            _tally_poses(tally, tables["gt"], tables.get("gt_info"))
    return tally


def _tally_poses(tally: _Tally, table: SceneTable, infos: SceneTable | None) -> None:
    im_ids = list(table.entries)
    tally.annotated += len(im_ids)
    for batch in (im_ids[start : start + _BATCH] for start in range(0, len(im_ids), _BATCH)):
        poses = [pose for image in table.parse(batch) for pose in image]
        obj_ids = np.array([pose["obj_id"] for pose in poses], int)
        tally.instances.update(count_values(obj_ids))
        tally.add_distances(obj_ids, [pose["cam_t_m2c"] for pose in poses])
        if infos and all(im_id in infos.entries for im_id in batch):
            shares = [entry["visib_fract"] for image in infos.parse(batch) for entry in image]
            if len(shares) == len(poses):  # `validate` says if not
                tally.add_visibility(obj_ids, shares)


def _describe_split(split: StoredSplit, tally: _Tally) -> SplitSummary:
    conditions: dict[str, dict[Any, dict[str, Any]]] = {}
    for scene in split.manifest.scenes:
        if samples := tally.samples[scene.scene_id]:
            for condition, value in scene.conditions.items():
                values = conditions.setdefault(condition, {})
                entry = values.setdefault(value, {"value": value, "scenes": 0, "samples": 0})
                entry["scenes"] += 1
                entry["samples"] += samples
    summary: SplitSummary = {
        "title": split.manifest.title or split.name,
        "scenes": len(tally.samples),
        "samples": tally.samples.total(),
        "annotated_samples": tally.annotated,
        "instances": tally.instances.total(),
        "sensors": sorted(tally.sensors),
        "fields": sorted(tally.fields),
        "conditions": {
            condition: [values[value] for value in sorted(values, key=numbers_first)]
            for condition, values in conditions.items()
        },
    }
    if (sizes := split.tar_sizes) or isinstance(split, ShardSplit):
        summary.update({"shards": len(sizes), "size_bytes": sum(sizes)})
    return summary


def _describe_objects(
    names: dict[int, str], tallies: dict[str, _Tally], model_ids: Iterable[int]
) -> list[ObjectSummary]:
    total = _Tally()
    for tally in tallies.values():
        total.add(tally)
    return [
        {
            "id": obj_id,
            "name": names.get(obj_id),
            "instances": {split: tally.instances[obj_id] for split, tally in tallies.items()},
            "distance_mm": total.distances_mm.describe(obj_id),
            "visib_fract": total.visibility.describe(obj_id),
        }
        for obj_id in sorted({*names, *total.instances, *model_ids})
    ]


_QUANTILES = {"min": 0.0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1.0}


def count_values(values: Array) -> Counter[Any]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def to_four_digits(values: Array) -> Array:
    scale = 10.0 ** (3 - np.floor(np.log10(values.clip(1e-3, 9999))))
    rounded: Array = np.round(values * scale) / scale
    return rounded
