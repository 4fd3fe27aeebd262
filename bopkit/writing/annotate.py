"""`bopkit annotate`: add what can be derived to any BOP dataset."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout
from bopkit.bop.description import read_dataset_info, scene_entries
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.converters.survey import BATCH_FRAMES
from bopkit.errors import BopkitError, counted
from bopkit.labels.accuracy import Accuracy
from bopkit.labels.derive import DEFAULT_DELTA_MM
from bopkit.labels.scene_files import SceneFiles, coco_header
from bopkit.storage.documents import Document, write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.storage.output import locked
from bopkit.writing.completion import Located, Settings, complete_batch, has_all_masks
from bopkit.writing.root_files import add_models_info, add_targets

_DERIVED = ("gt_info", "gt_coco")


@dataclass(slots=True)
class Annotation:
    images: int = 0  # that were labelled
    root_files: list[str] = field(default_factory=list)  # the models_info and targets that were written
    warnings: list[str] = field(default_factory=list)


class _View(NamedTuple):
    """One camera of one scene, and what it lacks."""

    scene: SceneFolder
    sensor: str
    listed: Document  # the scene's entry in its split's manifest, or nothing
    images: int = 0  # 0 if it lacks nothing
    kinds: tuple[str, ...] = ()
    without_depth: int = 0

    @property
    def scene_path(self) -> str:
        return f"{self.scene.split}/{self.scene.path.name}"

    @property
    def depth_mode(self) -> int | None:
        mode = self.listed.get("conditions", {}).get("depth_mode")
        return mode if isinstance(mode, int) else None


def annotate(
    dataset: StrPath,
    *,
    overwrite: bool = False,
    delta_mm: float = DEFAULT_DELTA_MM,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Annotation:
    """Add masks, scene_gt_info, COCO files, models_info and targets. Files that exist stay unless `overwrite`."""
    if not (math.isfinite(delta_mm) and delta_mm >= 0):
        raise BopkitError(f"delta is {delta_mm}", "Give a tolerance of 0 mm or more.")
    root = Path(dataset)
    splits = layout.require_dataset(root)
    info = read_dataset_info(root)
    settings = Settings(root.resolve(), layout.main_models(root.resolve()), delta_mm, overwrite)
    result = Annotation()
    with locked(root), Executor(workers, progress, scheduler) as executor:
        measures = bool(settings.models) and (overwrite or not (root / layout.LABEL_ACCURACY).exists())
        views = list(executor.map("Reading", partial(_inspect, overwrite, measures), list(_views(root, splits))))
        views = [view for view in views if view.images]
        tally = _label(settings, info["name"], views, executor)
        accuracy, result.warnings = tally.report(), tally.warnings()
        if measures and (accuracy or (root / layout.LABEL_ACCURACY).exists()):
            write_json(root / layout.LABEL_ACCURACY, accuracy)
            result.root_files.append(layout.LABEL_ACCURACY)
        result.images = sum(view.images for view in views)
        if count := sum(view.without_depth for view in views):
            result.warnings.append(
                f"no depth for {counted(count, 'image')}: there, only annotated objects hide each other"
            )
        result.root_files += add_models_info(root, overwrite, executor)
        # Another author's targets define a benchmark, and may not follow from gt_info: LM-O's do not.
        redo_targets = overwrite and "format_version" in info
        if redo_targets and info.get("labels", {}).get("visibility_delta_mm") != delta_mm:
            labels = {**info.get("labels", {}), "visibility_delta_mm": delta_mm}
            write_json(root / layout.DATASET_INFO, {"format_version": info["format_version"], **info, "labels": labels})
        for split, names in layout.targets_files(splits).items():
            result.root_files += add_targets(root, splits[split], names, redo_targets, executor)
    return result


def label_sensors(root: Path, sensors: Collection[str], delta_mm: float, executor: Executor) -> list[str]:
    """Add the labels that these cameras lack, and nothing else. Returns warnings."""
    views = [view for view in _views(root, layout.find_scenes(root)) if view.sensor in sensors]
    views = [view for view in executor.map("Reading", partial(_inspect, False, False), views) if view.images]
    settings = Settings(root.resolve(), layout.main_models(root.resolve()), delta_mm, overwrite=False)
    return _label(settings, read_dataset_info(root)["name"], views, executor).warnings()


def _views(root: Path, splits: dict[str, list[SceneFolder]]) -> Iterator[_View]:
    for split, scenes in splits.items():
        entries = scene_entries(root, split)
        for scene in scenes:
            sensors = scene.sensors()
            # EgoXtreme ships scene files for undistorted images that `undistort` has yet to make.
            awaited = set(map(layout.undistorted_sensor, sensors)).intersection(sensors)
            awaited -= scene.image_folders().keys() if awaited else set()
            for sensor in sensors:
                if sensor not in awaited and (scene.path / layout.scene_file("gt", sensor)).exists():
                    yield _View(scene, sensor, entries.get(scene.scene_id, {}))


def _reader(view: _View, overwrite: bool) -> SensorReader:
    return SensorReader(view.scene, view.sensor, ("gt",) if overwrite else ("gt", "gt_info"))


def _inspect(overwrite: bool, measures: bool, view: _View) -> _View:
    reader = _reader(view, overwrite)
    paths = {kind: view.scene.path / layout.scene_file(kind, view.sensor) for kind in _DERIVED}
    kinds = tuple(kind for kind, path in paths.items() if overwrite or not path.exists())
    rendered = ["depth" not in record.images for record in reader if overwrite or not has_all_masks(record)]
    if not (kinds or rendered or (measures and "depth" in reader.folders)):
        return view
    return view._replace(images=len(reader.im_ids), kinds=kinds, without_depth=sum(rendered))


def _label(settings: Settings, dataset_name: str, views: list[_View], executor: Executor) -> Accuracy:
    by_place = {(view.scene_path, view.sensor): view for view in views}
    remaining = {place: view.images for place, view in by_place.items()}
    files: dict[tuple[str, str], SceneFiles] = {}
    accuracy, total = Accuracy(), sum(remaining.values())
    batches = (batch for group in _groups(views) for batch in _batches(group, settings.overwrite))
    complete = partial(complete_batch, settings)
    for batch, state in executor.map("Labels", complete, batches, total=total, size=len, heavy=total > BATCH_FRAMES):
        accuracy.add_state(state)
        for entries in batch:
            place = entries.scene_path, entries.sensor
            if place not in files:
                view = by_place[place]
                header = coco_header(dataset_name, view.scene.split, settings.models or _objects_in(view))
                files[place] = SceneFiles(view.scene.path, view.sensor, view.kinds, header)
            files[place].add(entries)
            remaining[place] -= 1
            if not remaining[place]:
                files.pop(place).close()
    return accuracy


def _objects_in(view: _View) -> set[int]:
    """For a dataset without models."""
    return {entry["obj_id"] for record in _reader(view, True) for entry in record.gt or ()}


def _groups(views: list[_View]) -> Iterator[list[_View]]:
    """Scenes made from one sequence go together, so that the masks they share are rendered and stored once."""
    groups = defaultdict(list)
    for view in views:
        groups[view.listed.get("sequence", view.scene.path)].append(view)
    return iter(groups.values())


def _batches(group: list[_View], overwrite: bool) -> Iterator[list[Located]]:
    readers = [(view, _reader(view, overwrite)) for view in group]
    im_ids = sorted({im_id for _, reader in readers for im_id in reader.im_ids})
    step = max(1, BATCH_FRAMES // 2 // len(readers))
    for start in range(0, len(im_ids), step):
        batch = [
            Located(view.scene_path, record, view.depth_mode)
            for view, reader in readers
            for record in reader.read([im_id for im_id in im_ids[start : start + step] if im_id in reader])
        ]
        yield sorted(batch, key=lambda item: item.record.im_id)
