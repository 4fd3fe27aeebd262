"""What a dataset holds, in numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import NotRequired, TypedDict

from bopkit.bop import layout
from bopkit.bop.conditions import numbers_first
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SceneTable
from bopkit.cards.statistics.coverage import as_seen, describe_coverage
from bopkit.cards.statistics.figures import ConditionCounts, draw_figures
from bopkit.cards.statistics.measuring import ParsedImage, StreamMeasure, StreamMeter
from bopkit.cards.statistics.spreads import Spreads, count_values, to_four_digits
from bopkit.cards.statistics.summing import DatasetStatistics, sum_up
from bopkit.errors import BopkitError, DataError, located
from bopkit.geometry.arrays import Array
from bopkit.remote.address import is_remote
from bopkit.shards.index import NO_GROUND_TRUTH
from bopkit.shards.manifest import STATISTICS
from bopkit.storage.documents import as_struct, parse_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, write_bytes
from bopkit.store.base import Store
from bopkit.store.opening import open_store
from bopkit.store.scenes import SceneFolders
from bopkit.store.shards import ShardFolder, ShardSplit
from bopkit.store.split import StoredSplit

_BATCH = 512
_INSTANCES_AT_ONCE = 1 << 19
_SAMPLED_IMAGES = 2000


@dataclass(slots=True)
class _Tally:
    samples: Counter[int] = field(default_factory=Counter)  # by scene
    instances: Counter[int] = field(default_factory=Counter)  # by object
    annotated: int = 0
    sensors: set[str] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    distances_mm: Spreads = field(default_factory=Spreads)
    visibility: Spreads = field(default_factory=Spreads)
    measures: list[StreamMeasure] = field(default_factory=list)  # of scene folders
    seen: list[Array] = field(default_factory=list)  # of a sample from tars

    def add(self, other: "_Tally") -> None:
        self.samples.update(other.samples)
        self.instances.update(other.instances)
        self.annotated += other.annotated
        self.sensors |= other.sensors
        self.fields |= other.fields
        self.distances_mm.merge(other.distances_mm)
        self.visibility.merge(other.visibility)
        self.measures += other.measures

    def add_distances(self, obj_ids: Array, translations_mm: ArrayLike) -> None:
        with np.errstate(over="ignore"):
            self.distances_mm.add(obj_ids, to_four_digits(np.linalg.norm(np.reshape(translations_mm, (-1, 3)), axis=1)))

    def add_images(self, images: list[ParsedImage]) -> None:
        poses = [pose for image in images for pose in image.gt or ()]
        obj_ids = np.array([pose["obj_id"] for pose in poses], int)
        self.annotated += sum(image.gt is not None for image in images)
        self.instances.update(count_values(obj_ids))
        self.add_distances(obj_ids, [pose["cam_t_m2c"] for pose in poses])
        self.add_visibility(obj_ids, [share for image in images for share in image.visible_shares])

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
    """What a dataset holds, as plain JSON values.

    Attributes:
        name: The dataset's name.
        license: Its licence, if it states one.
        kind: "dataset", "shards" or "tars".
        distances_are_sampled: Whether the objects' distances come from a sample of the poses.
        splits: What each split holds, by its name.
        objects: An entry for each object.
        statistics: The statistics that the card shows.
    """

    name: str
    license: str | None
    kind: str
    distances_are_sampled: bool
    splits: dict[str, SplitSummary]
    objects: list[ObjectSummary]
    statistics: DatasetStatistics


def info(
    path: StrPath,
    *,
    distances: bool = True,
    figures: StrPath | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> DatasetSummary:
    """Count the splits, conditions and objects of whatever `bopkit.open` takes, and give the card's statistics.

    In a shard folder only `distances` read tars: a seeded sample of each split's poses, and none from a server.
    `figures` is a folder that gets the card's figures of viewpoints, distance, visibility and conditions, as SVG.
    """
    store = open_store(path)
    if figures is not None and Path(figures).resolve().is_relative_to(store.root.resolve()):
        raise BopkitError("this folder lies in the dataset, which info does not change", "Choose another.", figures)
    with Executor(workers, progress) as executor:
        summary = summarise(store, distances and not is_remote(path), executor)
    if figures is not None:
        if not (drawn := figures_of(summary)):
            raise BopkitError("there are neither public poses nor conditions to draw", path=store.location)
        for name, data in drawn.items():
            write_bytes(Path(figures, name), data)
    return summary


def figures_of(summary: DatasetSummary) -> dict[str, bytes]:
    return draw_figures(summary["statistics"]["coverage"], condition_counts(summary))


def condition_counts(summary: DatasetSummary) -> ConditionCounts:
    found: dict[str, dict[object, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for name, split in summary["splits"].items():
        for condition, entries in split["conditions"].items():
            for entry in entries:
                found[condition][entry["value"]][name] = entry["samples"]
    return {name: {value: of[value] for value in sorted(of, key=numbers_first)} for name, of in found.items()}


def summarise(
    store: Store, reads_tars: bool, executor: Executor, measures: Sequence[StreamMeasure] = ()
) -> DatasetSummary:
    """`measures` are those of the scenes that the tars have just been made from."""
    tallies, is_sampled = {name: _Tally() for name in store.splits}, False
    if isinstance(store, SceneFolders):
        public = {name for name, split in store.splits.items() if split.is_known_public}
        tasks = [(scene, scene.split in public) for scene in store.folders]
        for (scene, _), tally in zip(tasks, executor.map("reading scenes", _tally_scene, tasks), strict=True):
            tallies[scene.split].add(tally)
        measures = [measure for tally in tallies.values() for measure in tally.measures]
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
        "statistics": sum_up(store, measures) if measures else _statistics_of_tars(store, tallies, is_sampled),
    }


def _statistics_of_tars(store: Store, tallies: dict[str, _Tally], is_sampled: bool) -> DatasetStatistics:
    """Tars are shuffled, so only `shard` can measure motion. Without its file, there is only the sample of poses."""
    if isinstance(store, ShardFolder) and store.has(STATISTICS):
        with located(path := f"{store.location}/{STATISTICS}"):
            return as_struct(parse_json(store.read(STATISTICS), path), DatasetStatistics)
    seen = (part for name, split in store.splits.items() if not split.is_private for part in tallies[name].seen)
    return {
        "cameras": [],
        "splits": {},
        "total": None,
        "conditions": [],
        "coverage": describe_coverage(seen, is_sampled),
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
        keys = "obj_id", "cam_R_m2c", "cam_t_m2c"
        obj_ids, rotations, translations_mm = (
            np.concatenate([dict(sample)[key] for sample in samples]) for key in keys
        )
        shares = [sample.get("visib_fract", np.full(len(sample["obj_id"]), np.nan)) for sample in samples]
        tally.add_distances(obj_ids, translations_mm)
        tally.seen.append(as_seen(rotations, translations_mm, np.concatenate(shares)))
    return split.size <= _SAMPLED_IMAGES


def _tally_scene(task: tuple[SceneFolder, bool]) -> _Tally:
    """A scene without cameras counts too."""
    scene, is_public = task
    tally = _Tally(sensors=set(scene.sensors()), fields=scene.fields())
    for sensor in tally.sensors:
        paths = {kind: scene.path / layout.scene_file(kind, sensor) for kind in ("camera", "gt", "gt_info")}
        tables = {kind: SceneTable(path, kind) for kind, path in paths.items() if path.exists()}
        im_ids = sorted({im_id for kind, table in tables.items() if kind != "gt_info" for im_id in table.entries})
        tally.samples += Counter({scene.scene_id: len(im_ids)})
        meter = StreamMeter(scene, sensor, is_public)
        for start in range(0, len(im_ids), _BATCH):
            meter.add(images := _parse(tables, im_ids[start : start + _BATCH]))
            tally.add_images(images)
        tally.measures += [meter.measure()] if im_ids else []
    return tally


def _parse(tables: dict[str, SceneTable], im_ids: list[int]) -> list[ParsedImage]:
    def entries(kind: str) -> dict[int, Any]:
        listed = [im_id for im_id in im_ids if im_id in tables[kind].entries] if kind in tables else []
        return dict(zip(listed, tables[kind].parse(listed), strict=True)) if listed else {}

    cameras, poses, infos = {}, entries("gt"), entries("gt_info")
    with suppress(DataError):  # the labels are worth counting all the same
        cameras = entries("camera")
    return [ParsedImage(im_id, cameras.get(im_id, {}), poses.get(im_id), infos.get(im_id)) for im_id in im_ids]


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
