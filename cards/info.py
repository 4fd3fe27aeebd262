"""What a BOP dataset or a shard folder holds, in numbers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bopkit.bop import description, layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SceneTable
from bopkit.cards.markdown import numbers_first
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array
from bopkit.remote.address import is_remote
from bopkit.shards import views
from bopkit.shards.index import NO_GROUND_TRUTH, read_index
from bopkit.shards.manifest import is_shard_folder
from bopkit.storage.documents import Document
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.folders import open_shard_folder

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


def info(
    path: StrPath, *, distances: bool = True, workers: int | None = None, progress: Progress | None = None
) -> dict[str, Any]:
    """The splits, conditions and objects of a BOP dataset or a shard folder, as plain JSON values.

    `path` may be the hf://datasets/ or http(s) address of a shard folder.
    Only `distances` read tars: a seeded sample of each split's poses, and none from a remote folder.
    """
    if not (is_remote(path) or is_shard_folder(path)):
        root = Path(path)
        with Executor(workers, progress) as executor:
            tallies = _tally_dataset(root, executor)
        return _describe("dataset", root, description.read_dataset_info(root), tallies, layout.main_models(root))
    with open_shard_folder(path) as folder:
        manifest = folder.manifest
        folder.fetch_descriptions(manifest["splits"])
        tallies = {split: _tally_shards(folder.root, manifest, split) for split in manifest["splits"]}
        is_read = distances and not folder.remote
        is_whole = [is_read and _sample_distances(folder.root, split, tally) for split, tally in tallies.items()]
        described = _describe("shards", folder.root, folder.dataset_info(), tallies, folder.model_ids())
        described["distances_are_sampled"] = is_read and not all(is_whole)
    for name, split in described["splits"].items():
        sizes = [manifest["files"][shard["path"]]["size"] for shard in manifest["splits"][name]["shards"]]
        split.update(shards=len(sizes), size_bytes=sum(sizes))
    return described


def _describe(
    kind: str, root: Path, about: Document, tallies: dict[str, _Tally], model_ids: Iterable[int]
) -> dict[str, Any]:
    return {
        "name": about["name"],
        "license": about.get("license"),
        "kind": kind,
        "distances_are_sampled": False,
        "splits": {name: _describe_split(root, name, tally) for name, tally in tallies.items()},
        "objects": _describe_objects(description.object_names(root), tallies, model_ids),
    }


def _tally_shards(root: Path, manifest: Document, split: str) -> _Tally:
    samples, instances, *_ = read_index(root, manifest, split)
    entry = manifest["splits"][split]
    tally = _Tally(
        samples=count_values(samples["scene_id"]),
        annotated=int(np.count_nonzero(samples["instances"] != NO_GROUND_TRUTH)),
        sensors=set(entry["sensors"]),
        fields=set(entry["fields"]),
    )
    for part in np.array_split(instances, 1 + len(instances) // _INSTANCES_AT_ONCE):
        tally.instances.update(count_values(part["obj_id"]))
        tally.add_visibility(part["obj_id"], part["visib_fract"])
    return tally


def _sample_distances(root: Path, split: str, tally: _Tally) -> bool:
    """Returns whether that was every pose."""
    from bopkit.loader.dataset import load

    if not tally.instances:
        return True
    try:
        data = load(root, split, fields=[], camera=sorted(tally.sensors), shuffle=True)
        samples = [each for each in islice(data, _SAMPLED_IMAGES) if "cam_t_m2c" in each]
    except BopkitError:  # as in a partial download, whose counts are still worth showing
        return False
    if samples:
        tally.add_distances(*(np.concatenate([each[key] for each in samples]) for key in ("obj_id", "cam_t_m2c")))
    return len(data) <= _SAMPLED_IMAGES


def _tally_dataset(root: Path, executor: Executor) -> dict[str, _Tally]:
    splits = layout.require_dataset(root)
    scenes, tallies = list(chain.from_iterable(splits.values())), {split: _Tally() for split in splits}
    for scene, tally in zip(scenes, executor.map("reading scenes", _tally_scene, scenes), strict=True):
        tallies[scene.split].add(tally)
    return tallies


def _tally_scene(scene: SceneFolder) -> _Tally:
    tally = _Tally(sensors=set(scene.sensors()), fields=views.scene_fields(scene))
    for sensor in tally.sensors:
        tally.samples += Counter({scene.scene_id: len(views.image_ids(scene, sensor))})
        if (path := scene.path / layout.scene_file("gt", sensor)).exists():
            _tally_poses(tally, SceneTable(path, "gt"), scene.path / layout.scene_file("gt_info", sensor))
    return tally


def _tally_poses(tally: _Tally, table: SceneTable, info_path: Path) -> None:
    infos, im_ids = SceneTable(info_path, "gt_info") if info_path.exists() else None, list(table.entries)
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


def _describe_split(root: Path, name: str, tally: _Tally) -> dict[str, Any]:
    listing = description.read_manifest(root, name) or {}
    conditions: dict[str, dict[Any, dict[str, Any]]] = {}
    for scene in listing.get("scenes", ()):
        if samples := tally.samples[scene["scene_id"]]:
            for condition, value in scene["conditions"].items():
                values = conditions.setdefault(condition, {})
                entry = values.setdefault(value, {"value": value, "scenes": 0, "samples": 0})
                entry["scenes"] += 1
                entry["samples"] += samples
    return {
        "title": listing.get("title", name),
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


def _describe_objects(
    names: dict[int, str], tallies: dict[str, _Tally], model_ids: Iterable[int]
) -> list[dict[str, Any]]:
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
