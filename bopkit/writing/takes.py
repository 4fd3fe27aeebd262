"""The tasks that turn one take into scene folders: plan it, write its batches, join its scene files."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.bop import layout, records
from bopkit.bop.origin import MaskIndices, OriginWriter, origin_file
from bopkit.converters.survey import ImageCache, stable_batches
from bopkit.labels.accuracy import Accuracy
from bopkit.labels.frames import FrameJob, FrameWriter, plan_frames
from bopkit.labels.scene_files import KINDS, ImageEntries, SceneFiles, coco_header
from bopkit.model import Frame, Scene, Take
from bopkit.storage.build import Job, Planner, RunningStep
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document
from bopkit.storage.journal import Step

_MASK_BYTES = 4096  # one block of the disk


@dataclass(frozen=True, slots=True)
class TakeSettings:
    """What every job of one conversion needs."""

    dataset_name: str
    shapes: Mapping[int, str]  # a digest of each object's geometry
    delta_mm: float
    scratch: Path

    def models(self, root: Path) -> dict[int, Path]:
        return {obj_id: root / "models" / layout.model_file(obj_id) for obj_id in self.shapes}


class FileSet(NamedTuple):
    """The scene files of one camera in one scene."""

    scene_path: str
    sensor: str
    kinds: tuple[str, ...]
    supplied_masks: MaskIndices
    has_supplied_info: bool


@dataclass(frozen=True, slots=True)
class TakePlan:
    """All that the parent process keeps of a take. Its frames wait in the scratch folder."""

    batches: list[Job]
    scene_files: Job
    distinct_bytes: int  # roughly, of the batches that are due
    repeated_bytes: int  # what copies would add if there were no hard links
    labelled_splits: set[str]
    scenes: list[tuple[str, Document]]  # the split, and the entry in its manifest
    cameras: dict[str, Document]  # camera.json, by sensor
    warnings: list[str]


def plan_take(planner: Planner, settings: TakeSettings, take: Take) -> TakePlan:
    """Read a take and find out what has to be written. The output is not touched."""
    scenes = take()
    name = f"{scenes[0].split}-{scenes[0].scene_id}"
    moments: dict[int, list[tuple[str, Frame]]] = defaultdict(list)
    annotated: dict[tuple[str, str], bool] = {}
    streams: dict[tuple[str, str], list[Frame]] = defaultdict(list)
    first_frames: dict[str, Frame] = {}
    for scene in scenes:
        scene_path = layout.scene_path(scene.split, scene.scene_id)
        for frame in scene.frames:
            moments[frame.im_id].append((scene_path, frame))
            annotated[scene_path, frame.sensor] = (
                annotated.get((scene_path, frame.sensor)) or frame.instances is not None
            )
            streams[scene_path, frame.sensor].append(frame)
            first_frames.setdefault(frame.sensor, frame)

    batches, room = [], np.zeros(2, np.int64)
    for im_ids in stable_batches(sorted(moments), str, lambda im_id: len(moments[im_id])):
        jobs = plan_frames([item for im_id in im_ids for item in moments[im_id]], settings.shapes, settings.delta_mm)
        recipes = dict(target for job in jobs for target in job.targets())
        step = Step(
            f"{name}-{im_ids[0]}",
            digest(recipes, [(job.recipes.labels, _written_values(job.frame)) for job in jobs]),
            recipes,
        )
        batches.append(planner.spooled(step, partial(_write_batch, settings, jobs), len(jobs)))
        room += _room(jobs) if batches[-1].is_due else 0
    file_sets = [
        FileSet(*where, KINDS if has_gt else ("camera",), *_supplied(streams[where]))
        for where, has_gt in annotated.items()
    ]
    key = digest([batch.key for batch in batches], settings.dataset_name, sorted(settings.shapes))
    paths = [f"{path}/{layout.scene_file(kind, sensor)}" for path, sensor, kinds, *_ in file_sets for kind in kinds]
    paths += [f"{path}/{origin_file(sensor)}" for (path, sensor), has_gt in annotated.items() if has_gt]
    join = partial(_write_scene_files, settings, file_sets, [batch.name for batch in batches])
    return TakePlan(
        batches=batches,
        scene_files=planner.spooled(Step.of(name, key, paths), join),
        distinct_bytes=int(room[0]),
        repeated_bytes=int(room[1]),
        labelled_splits={path.partition("/")[0] for (path, _), has_gt in annotated.items() if has_gt},
        scenes=[(scene.split, _manifest_entry(scene)) for scene in scenes],
        cameras={sensor: records.camera_summary(frame) for sensor, frame in first_frames.items()},
        warnings=[warning for scene in scenes for warning in scene.warnings],
    )


def _supplied(frames: list[Frame]) -> tuple[MaskIndices, bool]:
    """Find the masks that are not rendered, and whether any gt_info came with the frames."""
    masks, has_info = MaskIndices(), False
    for frame in frames:
        for index, instance in enumerate(frame.instances or ()):
            has_info = has_info or bool(instance.info)
            for kind in layout.MASK_KINDS if instance.mask or instance.mask_visib else ():
                if getattr(instance, kind):
                    masks.setdefault(kind, {}).setdefault(frame.im_id, []).append(index)
    return masks, has_info


def _room(jobs: list[FrameJob]) -> tuple[int, int]:
    sizes, total = {}, 0
    for job in jobs:
        for modality, recipe in job.image_recipes.items():
            if recipe not in sizes:  # a PNG of a photo takes about half of 3 bytes a pixel
                sizes[recipe] = job.frame.images[modality].copied_bytes or math.prod(job.frame.camera.shape) * 3 // 2
            total += sizes[recipe]
        total += _MASK_BYTES * len(job.recipes.masks)
    return sum(sizes.values()), total - sum(sizes.values())


def _written_values(frame: Frame) -> Sequence[object]:
    """Return what goes into the scene files but into no image's or mask's recipe."""
    extras = None if frame.instances is None else [instance.extras for instance in frame.instances]
    return records.camera_entry(frame), extras, *([frame.brightness] if frame.brightness else [])


def _manifest_entry(scene: Scene) -> Document:
    return {
        "scene_id": scene.scene_id,
        "samples": len({frame.im_id for frame in scene.frames}),
        "sequence": scene.sequence,
        "conditions": dict(scene.conditions),
        **scene.extras,
    }


def _write_batch(settings: TakeSettings, jobs: list[FrameJob], running: RunningStep) -> Document:
    writer = FrameWriter(running.root, settings.models(running.root), settings.delta_mm)
    entries, cache = [], ImageCache.within(settings.scratch)
    for job in jobs:
        writer.write_images(job, cache.folder)
        writer.write_masks(job)
        entries.append(list(writer.entries(job, job.image_name(layout.picture_modality(job.frame.images)))))
    return {"entries": entries, "accuracy": writer.accuracy.state()}


def _write_scene_files(
    settings: TakeSettings, file_sets: list[FileSet], batches: list[str], running: RunningStep
) -> Document:
    files = {}
    for scene_path, sensor, kinds, *_ in file_sets:
        header = coco_header(settings.dataset_name, scene_path.partition("/")[0], settings.shapes)
        files[scene_path, sensor] = SceneFiles(running.root / scene_path, sensor, kinds, header)
    accuracy = Accuracy()
    for batch in batches:
        result = running.result(batch)
        accuracy.add_state(result["accuracy"])
        for entries in starmap(ImageEntries, result["entries"]):
            files[entries.scene_path, entries.sensor].add(entries)
    for scene_files in files.values():
        scene_files.close()
    notes = OriginWriter(settings.models(running.root), settings.delta_mm)
    for scene_path, sensor, kinds, supplied, has_info in file_sets:
        if "gt" in kinds:
            notes.write(running.root / scene_path, sensor, supplied, has_info, files[scene_path, sensor].masks)
    return accuracy.state()
