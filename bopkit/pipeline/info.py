"""What a BOP dataset or a shard folder holds, in numbers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop import description, layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SceneTable
from bopkit.geometry.arrays import Array
from bopkit.pipeline.executor import Executor
from bopkit.pipeline.shard_folders import open_shard_folder
from bopkit.remote.address import is_remote
from bopkit.shards import views
from bopkit.shards.index import NO_GROUND_TRUTH, read_index
from bopkit.shards.manifest import is_shard_folder
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath

_BATCH = 512


@dataclass(slots=True)
class _Tally:
    samples: Counter[int] = field(default_factory=Counter)  # by scene
    instances: Counter[int] = field(default_factory=Counter)  # by object
    annotated: int = 0
    sensors: set[str] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)

    def add(self, other: "_Tally") -> None:
        self.samples.update(other.samples)
        self.instances.update(other.instances)
        self.annotated += other.annotated
        self.sensors |= other.sensors
        self.fields |= other.fields


def info(path: StrPath) -> dict[str, Any]:
    """The splits, conditions and objects of a BOP dataset or a shard folder, as plain JSON values.

    `path` may be the hf://datasets/ or http(s) address of a shard folder. No tar is read.
    """
    if not (is_remote(path) or is_shard_folder(path)):
        root = Path(path)
        tallies = _tally_dataset(root)
        return _describe("dataset", root, description.read_dataset_info(root), tallies, layout.main_models(root))
    with open_shard_folder(path) as folder:
        manifest = folder.manifest
        folder.fetch_descriptions(manifest["splits"])
        tallies = {split: _tally_shards(folder.root, manifest, split) for split in manifest["splits"]}
        described = _describe("shards", folder.root, folder.dataset_info(), tallies, folder.model_ids())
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
        "splits": {name: _describe_split(root, name, tally) for name, tally in tallies.items()},
        "objects": _describe_objects(about, tallies, model_ids),
    }


def _count(values: Array) -> Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _tally_shards(root: Path, manifest: Document, split: str) -> _Tally:
    samples, instances, *_ = read_index(root, manifest, split)
    entry = manifest["splits"][split]
    return _Tally(
        samples=_count(samples["scene_id"]),
        instances=_count(instances["obj_id"]),
        annotated=int(np.count_nonzero(samples["instances"] != NO_GROUND_TRUTH)),
        sensors=set(entry["sensors"]),
        fields=set(entry["fields"]),
    )


def _tally_dataset(root: Path) -> dict[str, _Tally]:
    tallies = {}
    with Executor() as executor:
        for split, scenes in layout.require_dataset(root).items():
            tallies[split] = _Tally()
            for tally in executor.map(split, _tally_scene, scenes):
                tallies[split].add(tally)
    return tallies


def _tally_scene(scene: SceneFolder) -> _Tally:
    tally = _Tally(sensors=set(scene.sensors()), fields=views.scene_fields(scene))
    for sensor in tally.sensors:
        tally.samples += Counter({scene.scene_id: len(views.image_ids(scene, sensor))})
        if (path := scene.path / layout.scene_file("gt", sensor)).exists():
            table = SceneTable(path, "gt")
            im_ids = list(table.entries)
            tally.annotated += len(im_ids)
            for start in range(0, len(im_ids), _BATCH):
                images = table.parse(im_ids[start : start + _BATCH])
                tally.instances.update(int(pose["obj_id"]) for poses in images for pose in poses)
    return tally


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
            condition: [values[value] for value in sorted(values, key=_numbers_first)]
            for condition, values in conditions.items()
        },
    }


def _numbers_first(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))


def _describe_objects(about: Document, tallies: dict[str, _Tally], model_ids: Iterable[int]) -> list[dict[str, Any]]:
    names = {entry["id"]: entry["name"] for entry in about["objects"]} if "format_version" in about else {}
    seen = {obj_id for tally in tallies.values() for obj_id in tally.instances}
    return [
        {
            "id": obj_id,
            "name": names.get(obj_id),
            "instances": {split: tally.instances[obj_id] for split, tally in tallies.items()},
        }
        for obj_id in sorted({*names, *seen, *model_ids})
    ]
