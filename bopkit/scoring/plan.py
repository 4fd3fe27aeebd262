"""What is scored and how, as the user or the dataset says, in parts that workers can take."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from uuid import UUID, uuid4

import numpy as np

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.records import declared_shape
from bopkit.bop.scenes import SensorReader, image_names
from bopkit.codecs.images import read_header
from bopkit.errors import DataError, some
from bopkit.scoring.metrics import Metric
from bopkit.scoring.objects import ModelFolder
from bopkit.scoring.results import Estimates
from bopkit.storage.documents import read_json_list
from bopkit.storage.files import list_names
from bopkit.store.scenes import SceneSplit

Targets = dict[int, dict[int, int]]  # how many instances to find, by image and object
_LEAST_IMAGES, _MOST_PARTS = 25, 16  # each worker that gets a part of a scene opens its files


@dataclass(frozen=True, slots=True)
class Rules:
    recalls: tuple[Metric, ...]
    precisions: tuple[Metric, ...]
    models: ModelFolder
    sensor: str
    delta_mm: float
    with_proxy: bool
    with_errors: bool
    usual_shape: tuple[int, int] | None = None  # for scenes without images
    run: UUID = field(default_factory=uuid4)  # tells what this run has read from an earlier one's

    @property
    def errors(self) -> list[str]:
        """VSD is last, since it cannot tell far estimates apart."""
        kinds = dict.fromkeys(metric.error for metric in (*self.recalls, *self.precisions))
        return sorted(kinds, key=lambda kind: kind == "vsd")

    @property
    def needs_depth(self) -> bool:
        return self.with_proxy or "vsd" in self.errors

    @property
    def needs_camera(self) -> bool:
        return self.needs_depth or "mspd" in self.errors

    def image_shape(self, scene: SceneFolder) -> tuple[int, int]:
        if shape := stored_shape(scene, self.sensor) or self.usual_shape:
            return shape
        hint = f"Add its images, or a {layout.camera_file(self.sensor)} with width and height."
        raise DataError("MSPD depends on the image's width, which nothing tells", hint, scene.path)


def stored_shape(scene: SceneFolder, sensor: str) -> tuple[int, int] | None:
    for folder in scene.image_folders().get(sensor, {}).values():
        for stem, suffix in map(os.path.splitext, list_names(scene.path / folder)):
            if suffix.lower() in layout.IMAGE_SUFFIXES and layout.is_number(stem.replace("_", "")):
                header = read_header(scene.path / folder / f"{stem}{suffix}")
                return header.height, header.width
    return None


@dataclass(frozen=True, slots=True)
class ScoringRun:
    scene: SceneFolder
    im_ids: range
    targets: Targets | None  # None: every instance that is visible enough
    searched: set[int] | None  # the images that detection is scored on; None: all
    estimates: Estimates
    first_row: int  # of these estimates among all


def read_targets(path: Path, schema: str, scenes: Sequence[SceneFolder]) -> dict[int, Targets] | None:
    """Read targets by scene, or return None without the file."""
    if not path.exists():
        return None
    targets: dict[int, Targets] = defaultdict(dict)
    for entry in read_json_list(path, schema):
        counts = targets[entry["scene_id"]].setdefault(entry["im_id"], {})
        if "obj_id" in entry:
            counts[entry["obj_id"]] = entry["inst_count"]
    if unknown := sorted(targets.keys() - {scene.scene_id for scene in scenes}):
        raise DataError(f"{scenes[0].split} has no scene {some(unknown)}", "Add them, or remove these targets.", path)
    return targets


def plan_jobs(
    scenes: Sequence[SceneFolder],
    estimates: Estimates,
    targets: Mapping[int, Targets] | None,
    searched: Mapping[int, Targets] | None,
) -> Iterator[ScoringRun]:
    """Cut each scene into runs of images, with about equally many that have estimates. They cover every image id."""
    scene_ids = np.ascontiguousarray(estimates.ids[:, 0])
    for scene in scenes:
        first, last = np.searchsorted(scene_ids, (scene.scene_id, scene.scene_id + 1)).tolist()
        im_ids = estimates.ids[first:last, 1]
        distinct = np.unique(im_ids)
        parts = np.array_split(distinct, np.clip(len(distinct) // _LEAST_IMAGES, 1, _MOST_PARTS))
        for low, high in pairwise([0, *(int(part[0]) for part in parts[1:]), 2**62]):
            start, stop = (first + np.searchsorted(im_ids, (low, high))).tolist()
            sought, seen = (_within(listed, scene.scene_id, range(low, high)) for listed in (targets, searched))
            yield ScoringRun(
                scene, range(low, high), sought, None if seen is None else set(seen), estimates[start:stop], start
            )


def _within(targets: Mapping[int, Targets] | None, scene_id: int, im_ids: range) -> Targets | None:
    if targets is None:
        return None
    return {im_id: counts for im_id, counts in targets.get(scene_id, {}).items() if im_id in im_ids}


_VGA = (480, 640)
_CENTRED_WITHIN = 0.1  # of the image


def listed_targets(split: SceneSplit, sensor: str) -> tuple[dict[int, Targets] | None, dict[int, Targets] | None]:
    """Return BOP19's targets and BOP24's images, each None where no file lists them."""
    root, names = split.store.root, split.targets_files
    if not names or sensor.endswith(layout.undistorted_sensor("")):  # that camera sees fewer instances
        return None, None
    targets = read_targets(root / names["bop19"], "targets_bop19", split.folders)
    return targets, read_targets(root / names["bop24"], "targets_bop24", split.folders) or targets


def usual_groups(protocol: str, conditions: Sequence[str]) -> list[str]:
    return [name for name in ("scenario", "light_class", "smoke") if protocol == "egoxtreme" and name in conditions]


def usual_metrics(
    protocol: str,
    scenes: Sequence[SceneFolder],
    sensor: str,
    targets: Mapping[int, Targets] | None,
    warnings: list[str],
) -> list[str]:
    """Choose the protocol's metrics, or those of BOP19 that the data allows."""
    if protocol in ("senseshift6d", "egoxtreme"):
        return [protocol]
    has_depth = ["depth" in scene.image_folders().get(sensor, {}) for scene in scenes]
    if all(has_depth) and all(_has_every_depth(scene, sensor, targets) for scene in scenes):
        return ["bop19"]
    if any(has_depth):
        warnings.append("VSD was left out, because some images have no depth")
    return ["mssd", "mspd"]


def _has_every_depth(scene: SceneFolder, sensor: str, targets: Mapping[int, Targets] | None) -> bool:
    stored = image_names(scene.path / scene.image_folders()[sensor]["depth"])
    wanted = SensorReader(scene, sensor, (), False).im_ids if targets is None else targets.get(scene.scene_id, ())
    return all((im_id,) in stored for im_id in wanted)


def usual_shape(
    folders: Sequence[Path], scene: SceneFolder, sensor: str, warnings: list[str]
) -> tuple[int, int] | None:
    """Find the size of the images in scenes that have none."""
    if shape := stored_shape(scene, sensor):
        return shape
    if (view := next(iter(SensorReader(scene, sensor, (), False)), None)) is None:
        return None
    entry = view.camera
    if shape := declared_shape(entry, (folder / layout.camera_file(sensor) for folder in folders)):
        return shape
    centre = entry["cam_K"][5], entry["cam_K"][2]
    if all(abs(position / size - 0.5) < _CENTRED_WITHIN for position, size in zip(centre, _VGA, strict=True)):
        warnings.append("nothing tells the size of the images, so 640x480 was taken from the principal point")
        return _VGA
    return None
