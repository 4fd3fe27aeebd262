"""Deciding which sample goes into which tar.

Each scene is parsed once, into a spool file of its views. The plan keeps only a short
row for each, and a tar's writer picks its views out of the spools.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader, image_names
from bopkit.bop.view import View
from bopkit.cards.statistics.measuring import ParsedImage, StreamMeasure, StreamMeter
from bopkit.errors import DataError, counted
from bopkit.geometry.arrays import Array
from bopkit.shards import tar
from bopkit.shards.manifest import JsonType, common_type, merge_types
from bopkit.shards.members import LONGEST_MEMBER, Variant, documents
from bopkit.storage.build import Spool
from bopkit.storage.digest import digest
from bopkit.storage.files import InputFile, list_names

SHARD_BYTES = 500_000_000
SHARD_SAMPLES = 1000
# A small dataset still gets several shards, so that workers and ranks have something to share.
_ENOUGH_SHARDS, _FEWEST_SAMPLES = 8, 16
_LABEL_BYTES = 4096  # roughly, a sample's tar headers and JSON
_BATCH = 256
_ROW = np.dtype([("order", "u8"), ("bytes", "i8"), ("scene_id", "i8"), ("offset", "i8"), ("recipe", "S24")])


@dataclass(slots=True)
class ScenePlan:
    rows: dict[str, Array] = field(default_factory=dict)  # by sensor
    fields: set[str] = field(default_factory=set)
    types: JsonType = field(default_factory=dict)  # of the JSON members
    measures: list[StreamMeasure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)  # by their paths from the top of the dataset


@dataclass(frozen=True, slots=True)
class ShardPlan:
    split: str
    number: int
    sensor: str
    sensor_number: int
    rows: Array
    codec: str | None
    variants: Mapping[int, Variant]  # of its scenes, if it is grouped

    @property
    def recipe(self) -> str:
        return digest(self.number, self.sensor_number, self.rows["recipe"], self.codec, self.variants)

    def groups(self, spools: Path) -> Iterator[list[View]]:
        """Yield the views of each WebDataset sample."""
        views = self.views(spools)
        for _, group in groupby(self.rows["order"].tolist() if self.variants else range(len(self.rows))):
            yield [next(views) for _ in group]

    def views(self, spools: Path) -> Iterator[View]:
        for scene_id, offset in self.rows[["scene_id", "offset"]].tolist():
            yield next(Spool(spools / layout.scene_path(self.split, scene_id)).read(offset))


def plan_scene(spools: Path, seed: int, is_private: bool, task: tuple[SceneFolder, Variant | None]) -> ScenePlan:
    """Private ground truth is not even read."""
    scene, variant = task
    plan = ScenePlan(fields=scene.fields().difference(layout.MASK_KINDS if is_private else ()))
    im_ids = {}
    with Spool(spools / layout.scene_path(scene.split, scene.scene_id)).writing() as append:
        for sensor in scene.cameras():
            reader = SensorReader(scene, sensor, ()) if is_private else SensorReader(scene, sensor)
            im_ids[sensor] = set(reader.im_ids)
            views, rows = map(_without_world_pose, reader) if is_private else iter(reader), []
            meter = StreamMeter(scene, sensor, is_public=not is_private)
            while batch := list(islice(views, _BATCH)):
                rows += [_row(view, variant, seed, append) for view in batch]
                plan.types = merge_types(plan.types, common_type(list(map(documents, batch))))
                meter.add(ParsedImage(view.im_id, view.camera, view.gt, view.gt_info) for view in batch)
            if rows:
                plan.measures.append(meter.measure())
                plan.rows[sensor] = np.array(rows, _ROW)
    plan.warnings += _unlisted_images(scene, im_ids)
    plan.strays += (f"{scene.relative_path}/{path}" for path in _strays(scene))
    return plan


def _strays(scene: SceneFolder) -> Iterator[str]:
    """List what is neither a scene file nor an image. Of two images with one id, only one is read."""
    folders = {name for of_sensor in scene.image_folders().values() for name in of_sensor.values()}
    for name in sorted(list_names(scene.path)):
        if name in folders:
            others = set(list_names(scene.path / name)).difference(image_names(scene.path / name).values())
            yield from (f"{name}/{other}" for other in sorted(others))
        elif not layout.is_scene_file(name):
            yield name


def _without_world_pose(view: View) -> View:
    """Where the world is a board or the objects stand still, the camera's pose gives theirs away."""
    return replace(view, camera={key: value for key, value in view.camera.items() if not key.endswith("_w2c")})


def _row(view: View, variant: Variant | None, seed: int, append: Callable[[View], int]) -> tuple[object, ...]:
    view.require_whole()
    key = view.key
    if len(f"{key}.{LONGEST_MEMBER}".encode()) > tar.LONGEST_NAME:
        raise DataError(f"the key {key} is too long for a tar", "Shorten the camera's name.", view.origin)
    files = list(map(InputFile.at, chain(view.images.values(), *view.mask_paths.values())))
    unit = f"{variant.group}/{view.im_id}" if variant else key
    order = int.from_bytes(hashlib.sha256(f"{seed}/{unit}".encode()).digest()[:8], "big")
    # A mask's run lengths take about as much room as its PNG.
    size = round((_LABEL_BYTES + sum(file.size for file in files)) * (variant.share if variant else 1))
    # Earlier versions kept the tags of a grey TIFF, so their tars are out of date.
    recipe = digest(view, files, "no tags") if "gray" in view.images else digest(view, files)
    return order, size, view.scene_id, append(view), recipe


def _unlisted_images(scene: SceneFolder, im_ids: dict[str, set[int]]) -> Iterator[str]:
    for sensor, folders in scene.image_folders().items():
        listed = im_ids.get(sensor, set())
        for name in (name for kind, name in folders.items() if kind in layout.MODALITIES):
            if count := sum(numbers[0] not in listed for numbers in image_names(scene.path / name)):
                cameras = layout.scene_file("camera", sensor)
                yield f"{scene.path / name}: left out {counted(count, 'image')} with no entry in {cameras}"


def plan_shards(
    split: str, scenes: list[ScenePlan], shard_bytes: float, codec: str | None, variants: Mapping[int, Variant]
) -> list[ShardPlan]:
    """Shuffle each camera's samples and cut them into tars. Takes the rows out of `scenes`."""
    shards: list[ShardPlan] = []
    for sensor_number, sensor in enumerate(sorted({sensor for scene in scenes for sensor in scene.rows})):
        rows = np.concatenate([scene.rows.pop(sensor) for scene in scenes if sensor in scene.rows])
        rows = rows[np.argsort(rows["order"], kind="stable")]
        starts = np.unique(rows["order"], return_index=True)[1] if variants else np.arange(len(rows))
        for part in np.split(rows, starts[_even_cuts(np.add.reduceat(rows["bytes"], starts), shard_bytes)]):
            of_part = (
                {scene_id: variants[scene_id] for scene_id in np.unique(part["scene_id"]).tolist()} if variants else {}
            )
            shards.append(ShardPlan(split, len(shards), sensor, sensor_number, part, codec, of_part))
    return shards


def _even_cuts(sizes: Array, shard_bytes: float) -> Array:
    ends, total = np.cumsum(sizes), int(sizes.sum())
    count = max(
        math.ceil(total / shard_bytes),
        math.ceil(len(sizes) / SHARD_SAMPLES),
        min(_ENOUGH_SHARDS, len(sizes) // _FEWEST_SAMPLES),
    )
    if count >= len(sizes):
        return np.arange(1, len(sizes))
    # A sample goes to the shard in whose share of the bytes its middle lies.
    cuts = np.searchsorted(ends - sizes // 2, [total * number // count for number in range(1, count)])
    return np.unique(cuts[(cuts > 0) & (cuts < len(sizes))])
