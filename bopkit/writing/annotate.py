"""`bopkit annotate`: add what can be derived to any BOP dataset, in step with the labels that it has."""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout
from bopkit.bop.description import SceneEntry
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import (
    DERIVED_KINDS,
    OVERWRITING,
    UNFINISHED,
    OriginSummary,
    StaleImages,
    origin_file,
    read_scene_note,
)
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.checks.findings import parse_codes
from bopkit.checks.inputs import check_before_rendering
from bopkit.checks.spot.upkeep import following_poses
from bopkit.codecs.images import StoredImage
from bopkit.converters.survey import BATCH_FRAMES
from bopkit.errors import BopkitError, DataError, counted, located
from bopkit.labels.accuracy import Accuracy
from bopkit.labels.frames import FrameWriter, plan_frames
from bopkit.labels.scene_files import ImageEntries, SceneFiles, coco_header
from bopkit.model import Frame
from bopkit.storage.documents import Document, write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import InputFile, StrPath, remove, write_bytes
from bopkit.storage.output import locked
from bopkit.store.base import Store
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneFolders
from bopkit.writing.added_pinhole import AddedPinhole, remove_outdated
from bopkit.writing.outdated import StoredLabels
from bopkit.writing.root_files import add_models_info, resample_eval_meshes
from bopkit.writing.targets import add_targets, listing_splits

_MANY_IMAGES = 150  # which take longer to label than workers take to start


@dataclass(frozen=True, slots=True)
class LabelSettings:
    root: Path
    models: Mapping[int, Path]
    delta_mm: float
    overwrite: bool

    @classmethod
    def of(cls, store: Store, delta_mm: float, overwrite: bool) -> "LabelSettings":
        root = store.root.resolve()
        return cls(root, {obj_id: root / name for obj_id, name in store.model_files.items()}, delta_mm, overwrite)

    def stored(self, stream: "_Stream") -> StoredLabels:
        return StoredLabels(stream.scene, stream.sensor, self.models, self.delta_mm)


class Located(NamedTuple):
    scene_path: str  # from the dataset's root
    view: View
    entry: SceneEntry | None


def has_all_masks(view: View) -> bool:
    return not view.gt or all(all(view.masks.get(kind, [None])) for kind in layout.MASK_KINDS)


def complete_batch(settings: LabelSettings, batch: Sequence[Located]) -> tuple[list[ImageEntries], Document]:
    """Write the masks that these images lack. Returns their entries for the scene files, and an `Accuracy` state."""
    jobs = plan_frames([(item.scene_path, _frame(settings, item)) for item in batch], {}, settings.delta_mm)
    # Masks that are there may be from an interrupted run, so they are not held against the rendered ones.
    writer = FrameWriter(settings.root, settings.models, settings.delta_mm, settings.overwrite, compares_masks=False)
    entries = []
    for job, item in zip(jobs, batch, strict=True):
        view = item.view
        if view.gt_info is None or not has_all_masks(view):  # as always with `overwrite`, which reads no gt_info
            _require_models(settings, view)
            writer.write_masks(job)
        entries.append(writer.entries(job, _image_name(view)))
    return entries, writer.accuracy.state()


def _frame(settings: LabelSettings, item: Located) -> Frame:
    view = item.view
    view.require_depth_scale()
    with located(view.scene_file("camera"), f"image {view.im_id}"):
        frame = (replace(view, masks={}) if settings.overwrite else view).frame(view.shape())
        depth = {"depth": StoredImage(InputFile.at(view.images["depth"]))} if "depth" in view.images else {}
        mode, brightness = (item.entry.depth_mode, item.entry.brightness) if item.entry else (None, None)
        return replace(frame, images=depth, depth_mode=mode, brightness=brightness)


def _image_name(view: View) -> str:
    if not view.images:
        return layout.image_file("rgb", view.sensor, view.im_id, ".png")
    folder, name = os.path.split(view.picture_path)
    return f"{os.path.basename(folder)}/{name}"


def _require_models(settings: LabelSettings, view: View) -> None:
    for entry in view.gt or ():
        if entry["obj_id"] not in settings.models:
            raise DataError(
                f"object {entry['obj_id']} has no model to render",
                f"Add models/{layout.model_file(int(entry['obj_id']))}.",
                view.scene_file("gt"),
                f"image {view.im_id}",
            )


@dataclass(slots=True)
class Annotation:
    """What `annotate` added.

    Attributes:
        images: The number of images that were labelled.
        root_files: The models_info and targets files that were written.
        warnings: Sentences about anything that deserves a look.
    """

    images: int = 0
    root_files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Stream(NamedTuple):
    """One camera of one scene, and what it lacks."""

    scene: SceneFolder
    sensor: str
    entry: SceneEntry | None  # in its split's manifest
    images: int = 0  # 0 if it lacks nothing
    kinds: tuple[str, ...] = ()
    without_depth: int = 0
    gets_labels: bool = False  # and is not only measured


def annotate(
    dataset: StrPath,
    *,
    overwrite: bool = False,
    delta_mm: float | None = None,
    ignore: str | Iterable[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Annotation:
    """Add masks, scene_gt_info, COCO files, models_info and targets. Files that exist stay unless `overwrite`.

    Labels that bopkit derived are made again where their poses, camera or mesh have been edited since.

    A pixel of an object counts as visible if the model is at most `delta_mm` behind the measured depth. That is
    the dataset's own tolerance by default, and changing it takes `overwrite`.

    It stops at poses, cameras and meshes that could only give wrong labels, unless `ignore` has the code that
    `validate` gives the fault.
    """
    if delta_mm is not None and not (math.isfinite(delta_mm) and delta_mm >= 0):
        raise BopkitError(f"delta is {delta_mm}", "Give a tolerance of 0 mm or more.")
    store = open_dataset(dataset)
    delta_mm = tolerance_mm(store, delta_mm, overwrite)
    root, info, settings = store.root, store.info, LabelSettings.of(store, delta_mm, overwrite)
    result = Annotation()
    # The figures of a pulled dataset come without their clicks, and go only with the rest of label_accuracy.json.
    following = following_poses(root) if store.has(layout.SPOT_CHECK) else nullcontext(list[str]())
    with locked(root), following as uncounted, Executor(workers, progress, scheduler) as executor:
        if not overwrite and (root / OVERWRITING).exists():
            raise BopkitError(UNFINISHED.cause, UNFINISHED.hint, root)
        check_before_rendering(store, parse_codes(ignore), executor)
        had_accuracy = (root / layout.LABEL_ACCURACY).exists()
        _follow_edits(store, settings, executor, result)
        measures = bool(settings.models) and (overwrite or not (root / layout.LABEL_ACCURACY).exists())
        streams = list(executor.map("Reading", partial(_inspect, settings, measures), list(_streams(store))))
        streams = [stream for stream in streams if stream.images]
        if overwrite:
            write_bytes(root / OVERWRITING, b"")
        tally = _label(settings, info.name, streams, executor)
        accuracy = tally.report()
        result.warnings += tally.warnings()
        if measures and (accuracy or had_accuracy):
            write_json(root / layout.LABEL_ACCURACY, accuracy)
            result.root_files.append(layout.LABEL_ACCURACY)
        result.images = sum(stream.images for stream in streams)
        if count := sum(stream.without_depth for stream in streams):
            result.warnings.append(
                f"no depth for {counted(count, 'image')}: there, only annotated objects hide each other"
            )
        result.root_files += add_models_info(store, overwrite, executor)
        if overwrite and info.is_ours and info.labels.visibility_delta_mm != delta_mm:
            labels = {**info.document.get("labels", {}), "visibility_delta_mm": delta_mm}
            write_json(
                root / layout.DATASET_INFO, {"format_version": info.format_version, **info.document, "labels": labels}
            )
        for split in listing_splits(store):
            result.root_files += add_targets(split, overwrite, executor, result.warnings)
        remove(root / OVERWRITING)
    result.warnings += uncounted
    return result


def tolerance_mm(store: SceneFolders, given_mm: float | None = None, overwrite: bool = False) -> float:
    """Choose the visibility tolerance. A dataset's own is that of dataset_info.json, or else of earlier labels."""
    known_mm = store.info.labels.visibility_delta_mm
    if known_mm is None:
        notes = (stream.scene.path / origin_file(stream.sensor) for stream in _streams(store))
        known_mm = next((note.delta_mm for path in notes if (note := read_scene_note(path, OriginSummary))), None)
    if given_mm is None:
        usual_mm = store.official.delta_mm if store.official else layout.DEFAULT_DELTA_MM
        return usual_mm if known_mm is None else known_mm
    if not overwrite and known_mm is not None and known_mm != given_mm:
        raise BopkitError(
            f"this dataset's labels have a visibility tolerance of {known_mm:g} mm, not {given_mm:g}",
            "Leave out --delta, or add --overwrite to make them all again.",
            store.root,
        )
    return given_mm


def _follow_edits(store: SceneFolders, settings: LabelSettings, executor: Executor, result: Annotation) -> None:
    """Remove all that was derived from poses, cameras and meshes which have been edited since."""
    edited = _edited(list(map(settings.stored, _streams(store))), executor)
    pinholes = [AddedPinhole(labels.scene, labels.sensor) for labels, changes in edited if changes.cameras]
    for pinhole in pinholes:
        pinhole.require_ours()
    result.warnings += remove_outdated(store.root, pinholes, executor)
    places = {(stream.scene, stream.sensor) for stream in _streams(store)} if edited else set()
    fisheyes = [labels for labels, _ in edited if (labels.scene, layout.undistorted_sensor(labels.sensor)) in places]
    executor.run("Reading", StoredLabels.pass_poses_on, fisheyes)
    if pinholes or fisheyes:
        edited = _edited(list(map(settings.stored, _streams(store))), executor)
    outdated = [] if settings.overwrite else [labels for labels, _ in edited]
    executor.run("Reading", StoredLabels.require_able_to_follow, outdated)
    reshaped = {obj_id for _, changes in edited for obj_id in changes.meshes}
    result.root_files += resample_eval_meshes(store, reshaped)
    if not outdated:
        return
    remove(store.root / layout.LABEL_ACCURACY)
    if reshaped:
        result.root_files += add_models_info(store, reshaped, executor)
    splits = {labels.scene.split for labels in outdated}
    for split in (split for split in listing_splits(store) if split.name in splits):
        if split.has_own_targets:
            add_targets(split, False, executor, result.warnings)  # so that BOP24's file keeps the choice of images
            remove(store.root / split.targets_files["bop19"])
        elif any(map(store.has, split.targets_files.values())):
            result.warnings.append(
                f"labels of {split.name} have changed, but the targets of another author's dataset stay"
            )
    executor.run("Reading", StoredLabels.remove_outdated, outdated)


def _edited(stored: list[StoredLabels], executor: Executor) -> list[tuple[StoredLabels, StaleImages]]:
    every = zip(stored, executor.map("Reading", StoredLabels.changes, stored), strict=True)
    return [(labels, changes) for labels, changes in every if changes.images]


def label_sensors(store: SceneFolders, sensors: Collection[str], executor: Executor) -> list[str]:
    """Add the labels that these cameras lack or that are outdated, and nothing else. Returns warnings."""
    settings = LabelSettings.of(store, tolerance_mm(store), overwrite=False)
    streams = [stream for stream in _streams(store) if stream.sensor in sensors]
    outdated = [labels for labels, _ in _edited(list(map(settings.stored, streams)), executor)]
    executor.run("Reading", StoredLabels.require_able_to_follow, outdated)
    executor.run("Reading", StoredLabels.remove_outdated, outdated)
    streams = [
        stream for stream in executor.map("Reading", partial(_inspect, settings, False), streams) if stream.images
    ]
    return _label(settings, store.info.name, streams, executor).warnings()


def _streams(store: SceneFolders) -> Iterator[_Stream]:
    for scene in store.folders:
        sensors = scene.sensors()
        # EgoXtreme ships scene files for undistorted images that `undistort` has yet to make.
        awaited = set(sensors).difference(layout.recorded_sensors(sensors))
        awaited -= scene.image_folders().keys() if awaited else set()
        for sensor in sensors:
            if sensor not in awaited and (scene.path / layout.scene_file("gt", sensor)).exists():
                yield _Stream(scene, sensor, store.splits[scene.split].scenes.get(scene.scene_id))


def _reader(stream: _Stream, overwrite: bool) -> SensorReader:
    return SensorReader(stream.scene, stream.sensor, ("gt",) if overwrite else ("gt", "gt_info"))


def _inspect(settings: LabelSettings, measures: bool, stream: _Stream) -> _Stream:
    reader = _reader(stream, overwrite := settings.overwrite)
    paths = {kind: stream.scene.path / layout.scene_file(kind, stream.sensor) for kind in DERIVED_KINDS}
    kinds = tuple(kind for kind, path in paths.items() if overwrite or not path.exists())
    rendered = []
    for view in reader:
        if overwrite or not has_all_masks(view):
            view.require_depth_scale()  # both before any label is replaced
            _require_models(settings, view)
            rendered.append("depth" not in view.images)
    if not (kinds or rendered or (measures and "depth" in reader.folders)):
        return stream
    return stream._replace(
        images=len(reader.im_ids), kinds=kinds, without_depth=sum(rendered), gets_labels=bool(kinds or rendered)
    )


def _label(settings: LabelSettings, dataset_name: str, streams: list[_Stream], executor: Executor) -> Accuracy:
    stored = [settings.stored(stream) for stream in streams if stream.gets_labels]
    if not settings.overwrite:
        executor.run("Reading", StoredLabels.note_origin, stored)
    by_place = {(stream.scene.relative_path, stream.sensor): stream for stream in streams}
    remaining = {place: stream.images for place, stream in by_place.items()}
    files: dict[tuple[str, str], SceneFiles] = {}
    accuracy, total = Accuracy(), sum(remaining.values())
    batches = (batch for group in _groups(streams) for batch in _batches(group, settings.overwrite))
    complete = partial(complete_batch, settings)
    results = executor.map("Labels", complete, batches, total=total, size=len, heavy=total > _MANY_IMAGES, renders=True)
    for batch, state in results:
        accuracy.add_state(state)
        for entries in batch:
            place = entries.scene_path, entries.sensor
            if place not in files:
                stream = by_place[place]
                header = coco_header(dataset_name, stream.scene.split, settings.models or _objects_in(stream))
                files[place] = SceneFiles(stream.scene.path, stream.sensor, stream.kinds, header)
            files[place].add(entries)
            remaining[place] -= 1
            if not remaining[place]:
                _finish(settings, by_place[place], files.pop(place))
    return accuracy


def _finish(settings: LabelSettings, stream: _Stream, files: SceneFiles) -> None:
    if settings.overwrite:
        settings.stored(stream).note_all_rendered(files.masks)
    elif stream.gets_labels:
        settings.stored(stream).note_complete(files.masks)
    files.close()


def _objects_in(stream: _Stream) -> set[int]:
    """List the objects that it shows, for a dataset without models."""
    return {entry["obj_id"] for view in _reader(stream, True) for entry in view.gt or ()}


def _groups(streams: list[_Stream]) -> Iterator[list[_Stream]]:
    """Scenes made from one sequence go together, so that the masks they share are rendered and stored once."""
    groups = defaultdict(list)
    for stream in streams:
        groups[(stream.entry and stream.entry.sequence) or stream.scene.path].append(stream)
    return iter(groups.values())


def _batches(group: list[_Stream], overwrite: bool) -> Iterator[list[Located]]:
    readers = [(stream, _reader(stream, overwrite)) for stream in group]
    im_ids = sorted({im_id for _, reader in readers for im_id in reader.im_ids})
    step = max(1, BATCH_FRAMES // 2 // len(readers))
    for start in range(0, len(im_ids), step):
        batch = [
            Located(stream.scene.relative_path, view, stream.entry)
            for stream, reader in readers
            for view in reader.read([im_id for im_id in im_ids[start : start + step] if im_id in reader])
        ]
        yield sorted(batch, key=lambda item: item.view.im_id)
