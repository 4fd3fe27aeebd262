"""What a copy takes over from the dataset that its samples were loaded from, since no sample can carry it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.records import camera_from_entry, gt_entry, instance_from_entry
from bopkit.bop.view import View
from bopkit.converters.layouts.bop.capture import carried_split
from bopkit.converters.layouts.bop.targets import carried_targets
from bopkit.errors import BopkitError
from bopkit.geometry.masks import Mask
from bopkit.labels.pinhole_version import SEGMENTED
from bopkit.loader.sample import as_given
from bopkit.model import Frame, ListedTargets, Scene, Split
from bopkit.storage.files import StrPath
from bopkit.store import opening
from bopkit.store.base import Store
from bopkit.store.objects import StoredObject
from bopkit.store.scenes import SceneFolders
from bopkit.store.split import StoredSplit
from bopkit.writing.writer.samples import AddedSample
from bopkit.writing.writer.spool import FrameSpool

_SAME_WITHIN = 0.01  # of a pose's or a camera's numbers, which may have been through float32


def find_source(source: Store | StrPath | None, models: Mapping[int, Any]) -> Store | None:
    """Open the dataset that was named, or else the one that the models belong to."""
    if source is not None:
        return source if isinstance(source, Store) else opening.open(source)
    for model in models.values():
        if isinstance(model, StoredObject):
            return model.store
        root = Path(model).absolute().parent.parent if isinstance(model, str | Path) else None
        if root and (root / layout.DATASET_INFO).is_file():
            return opening.open(root)
    return None


def split_of_origin(source: Store, sample: AddedSample) -> StoredSplit | None:
    """Find the split that has this frame's scene. Equal ids alone do not tell, as a simulator's may match by chance."""
    frame = sample.frame
    for split in sorted(source.splits.values(), key=lambda split: split.name != sample.split):
        if sample.scene_id in split.scene_ids and (view := _view(split, sample.scene_id, frame)):
            has_name, conditions = split.name == sample.split, split.conditions_of(sample.scene_id)
            is_same = _has_same_poses(view, frame) and (has_name or sample.conditions in (None, conditions))
            if is_same or (has_name and sample.is_loaded):
                return split
    return None


def _view(split: StoredSplit, scene_id: int, frame: Frame) -> View | None:
    problems: list[str] = []
    with suppress(BopkitError):  # the scene has no such camera
        view = split.view(scene_id, frame.im_id, frame.sensor, problems)
        return None if problems or not (view and view.camera) else view
    return None


def _has_same_poses(view: View, frame: Frame) -> bool:
    stored, given = list(map(instance_from_entry, view.gt or ())), frame.instances or ()
    return len(stored) == len(given) and all(
        old.obj_id == new.obj_id and np.abs(old.cam_T_model - new.cam_T_model).max() <= _SAME_WITHIN
        for old, new in zip(stored, given, strict=True)
    )


def with_stored_labels(origin: StoredSplit, scene_id: int, frame: Frame, spool: FrameSpool) -> Frame:
    """Keep the masks and gt_info of a frame that has changed in nothing that they follow from.

    Scores depend on them, and the tool that made them may have seen a depth image that the copy lacks.
    """
    view, instances = _view(origin, scene_id, frame), frame.instances or ()
    if not (view and view.gt_info and _has_same_poses(view, frame) and _has_same_camera(view, frame)):
        return frame
    frame = _with_mark(frame, view, layout.FISHEYE_ONLY)
    kinds = [kind for kind in view.masks if view.members or kind in view.mask_paths]
    stored = {kind: list(view.read_masks(kind)) for kind in kinds}
    for kind in (kind for kind in layout.MASK_KINDS if getattr(instances[0], kind)):
        if not _are_same_masks([getattr(instance, kind).mask() for instance in instances], stored.pop(kind, [])):
            return frame
    if "depth" in frame.images and not _has_same_depth(view, frame):
        return frame
    instances = _with_mark(frame, view, SEGMENTED).instances or ()  # only the source knows if its masks are renders
    labelled = (replace(instance, info=info) for instance, info in zip(instances, view.gt_info, strict=True))
    frame = replace(frame, instances=tuple(labelled))
    for kind, masks in stored.items():
        frame = spool.with_masks(frame, kind, masks)
    return frame


def _with_mark(frame: Frame, view: View, mark: str) -> Frame:
    """Give a mark to just those instances that have it in the source."""
    instances = []
    for instance, entry in zip(frame.instances or (), view.gt or (), strict=True):
        others = {key: value for key, value in instance.extras.items() if key != mark}
        instances.append(replace(instance, extras=others | {mark: True} if entry.get(mark) else others))
    return replace(frame, instances=tuple(instances))


def _has_same_camera(view: View, frame: Frame) -> bool:
    old, new = camera_from_entry(view.camera, view.shape()), frame.camera
    return old.shape == new.shape and all(
        abs(getattr(old, name) - getattr(new, name)) <= _SAME_WITHIN for name in ("fx", "fy", "cx", "cy")
    )


def _are_same_masks(first: Sequence[Mask], second: Sequence[Mask]) -> bool:
    return len(first) == len(second) and all(
        one.window == other.window and np.array_equal(one.crop, other.crop)
        for one, other in zip(first, second, strict=True)
    )


def _has_same_depth(view: View, frame: Frame) -> bool:
    if "depth" not in view.images:
        return False
    old_mm, new_mm = as_given(view.image("depth"), "depth", view), frame.images["depth"].pixels() * frame.depth_scale
    return old_mm.shape == new_mm.shape and bool(np.abs(old_mm - new_mm).max() <= frame.depth_scale)


def copied_split(name: str, origins: Mapping[int, StoredSplit], scenes: Sequence[Scene]) -> Split:
    """Describe a split, of whose scenes those in `origins` are copies. `scenes` are those of all splits."""
    stored = list({split.name: split for split in origins.values()}.values())
    targets: dict[int, ListedTargets] = {}
    for split in stored:
        listed = carried_targets(split, 0, {obj_id: obj_id for obj_id in split.store.objects}, is_repaired=False)
        targets |= {scene_id: listed[scene_id] for scene_id in listed if origins.get(scene_id) is split}
    carried = carried_split(name, stored, scenes, targets)
    return carried if name == stored[0].name else replace(carried, title="")


def holds_private_poses(source: Store, split: str, frames: Iterable[Frame]) -> bool:
    """Tell whether a scene goes by the name of one of the source's private splits, or has poses of one."""
    private = [name for name, stored in source.splits.items() if not stored.is_known_public]
    if split in private or not (private and isinstance(source, SceneFolders)):  # shards hold no private poses
        return split in private
    return source.private_poses.has_copies_in(
        gt_entry(instance) for frame in frames for instance in frame.instances or ()
    )
