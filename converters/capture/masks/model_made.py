"""Giving a capture the masks that `bopkit segment` made, as long as they hold for its poses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.codecs.derived_images import UndistortedMask
from bopkit.codecs.images import read_header
from bopkit.converters.capture.footage import require_shape
from bopkit.converters.capture.masks.own import MASK_SIZE_HINT, Foreground, masks_folder
from bopkit.converters.capture.masks.records import (
    RECORD_FILE,
    MaskEntry,
    MaskMatch,
    SegmentedFrame,
    match_masks,
    read_records,
)
from bopkit.converters.formats.images import file_checks
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Camera, Fisheye
from bopkit.geometry.mesh import box_corners
from bopkit.geometry.poses import transform_points
from bopkit.labels.pinhole_version import marked_if_segmented
from bopkit.model import Capture, Frame, Instance, MaskSlot, MaskSource, ObjectModel, Scene, Take
from bopkit.storage.files import InputFile

_NEAREST_MM = 10.0  # a corner behind the camera has no place in the image


class PosedPicture(NamedTuple):
    """One picture that has masks of its own, with what `segment` knows of it. A sweep has one for each pose."""

    slot: MaskSlot
    instances: tuple[Instance, ...]
    corners_px: list[Floats]  # of each instance's box
    record: SegmentedFrame | None
    match: MaskMatch


class MaskFolder(NamedTuple):
    path: Path
    records: dict[str, SegmentedFrame]
    pictures: list[PosedPicture]


def object_boxes(models: Sequence[ObjectModel]) -> dict[int, Floats]:
    """Return the (8, 3) corners of each object's box. Their places in an image follow pose, mesh and camera alike."""
    return {model.obj_id: box_corners(model.mesh.vertices_mm) for model in models}


def mask_folders(scenes: Sequence[Scene], boxes_mm: Mapping[int, Floats]) -> Iterator[MaskFolder]:
    """Yield the folder of masks of each camera of a take, whether it exists or not."""
    cameras: dict[tuple[Path, str], dict[str, tuple[MaskSlot, tuple[Instance, ...]]]] = {}
    for frame in (frame for scene in scenes for frame in scene.frames):
        if slot := frame.mask_slot:
            cameras.setdefault((slot.sequence, slot.sensor), {}).setdefault(slot.stem, (slot, frame.instances or ()))
    for camera, by_stem in cameras.items():
        records = read_records(folder := masks_folder(*camera))
        pictures = []
        for stem, (slot, instances) in by_stem.items():
            corners_px = [_corners_px(slot, instance, boxes_mm[instance.obj_id]) for instance in instances]
            match = MaskMatch([None] * len(instances), False)
            if record := records.get(stem):
                placed = [(instance.obj_id, corners) for instance, corners in zip(instances, corners_px, strict=True)]
                match = match_masks(folder, record, placed, image_check(slot))
            pictures.append(PosedPicture(slot, instances, corners_px, record, match))
        yield MaskFolder(folder, records, pictures)


def image_check(slot: MaskSlot) -> int:
    """Return the number by which a replaced image is noticed: its size, or the check of the file that it is from."""
    return slot.image.copied_bytes or sum(file_checks(slot.image))


def _corners_px(slot: MaskSlot, instance: Instance, box_mm: Floats) -> Floats:
    points_mm = transform_points(instance.cam_T_model, box_mm)
    points_mm[:, 2] = np.maximum(points_mm[:, 2], _NEAREST_MM)
    return slot.camera.project(points_mm).ravel()


def rejections(folder: Path, pictures: Sequence[PosedPicture]) -> list[str]:
    """Return a warning about the masks that were not kept, unless the user has supplied one since."""
    lines = [
        f"frame {picture.slot.stem}, object {entry.obj_id} ({entry.problem})"
        for picture in pictures
        for instance, entry in zip(picture.instances, picture.match.entries, strict=True)
        if entry and entry.problem and not instance.mask_visib
    ]
    cause = f"{counted(len(lines), 'mask')} did not fit the pose, and will be rendered instead"
    return [f"{folder}: {cause}: {some(lines)}"] if lines else []


def with_model_masks(capture: Capture, raw: Path, sequences: Sequence[Path]) -> Capture:
    """Use the model-made masks in these sequences' folders, and say so in the capture's description."""
    paths = [path for folder in sequences for up in ("*", "*/*") for path in folder.glob(f"{up}/{RECORD_FILE}")]
    models = sorted({record.model for path in paths for record in read_records(path.parent).values()})
    if not models:
        return capture
    words = (
        f"The visible masks are model-made, by SAM ({', '.join(models)}) from each object's rendered box, and cut to "
        "its rendered outline. Masks that the authors supplied or corrected go first. Where there is neither kind, "
        "the mask is rendered from the pose."
    )
    about = {**capture.about, "labels": {**capture.about["labels"], "masks": words}}
    read = partial(_read_take, raw, object_boxes(capture.objects))
    return replace(capture, about=about, takes=[partial(read, take) for take in capture.takes])


def _read_take(raw: Path, boxes_mm: Mapping[int, Floats], take: Take) -> list[Scene]:
    scenes, warnings = take(), []
    paths: dict[tuple[Path, str, str], list[Path | None]] = {}
    for folder, _, pictures in mask_folders(scenes, boxes_mm):
        if outdated := [picture.slot.stem for picture in pictures if picture.record and not picture.match.is_current]:
            cause = f"the poses or images of {counted(len(outdated), 'frame')} have changed since their masks were made"
            raise DataError(f"{cause} ({some(outdated)})", f"`bopkit segment {raw}` brings them up to date.", folder)
        for picture in pictures:
            usable = map(partial(_usable_file, folder, picture.slot), picture.instances, picture.match.entries)
            paths[picture.slot.sequence, picture.slot.sensor, picture.slot.stem] = list(usable)
        warnings += rejections(folder, pictures)
        if lacking := [picture.slot.stem for picture in pictures if is_incomplete(folder, picture)]:
            cause = f"masks are missing in {counted(len(lacking), 'frame')}, and will be rendered ({some(lacking)})"
            warnings.append(f"{folder}: {cause}; `bopkit segment {raw}` makes them")
    known: dict[object, tuple[Instance, ...]] = {}  # a sweep's scenes share their instances

    def masked(frame: Frame) -> Frame:
        if not (slot := frame.mask_slot):
            return frame
        if (key := (slot.stem, frame.sensor, id(frame.instances))) not in known:
            files = paths[slot.sequence, slot.sensor, slot.stem]
            known[key] = tuple(map(partial(_with_mask, slot, frame.camera), frame.instances or (), files))
        return replace(frame, instances=known[key])

    first, *others = (replace(scene, frames=list(map(masked, scene.frames))) for scene in scenes)
    return [replace(first, warnings=[*first.warnings, *warnings]), *others]


def is_incomplete(folder: Path, picture: PosedPicture) -> bool:
    """Say whether an instance still waits for the model."""
    return any(
        not instance.mask_visib and (not entry or entry.had_own_mask or (entry.file and not entry.path_in(folder)))
        for instance, entry in zip(picture.instances, picture.match.entries, strict=True)
    )


def _usable_file(folder: Path, slot: MaskSlot, instance: Instance, entry: MaskEntry | None) -> Path | None:
    if not (entry and (path := entry.path_in(folder))):
        return None
    if instance.mask_visib:
        if entry.is_edited(folder):
            raise DataError("you have edited this mask, but its instance has another of yours", "Remove one.", path)
        return None
    header = read_header(path)
    require_shape(str(path), (header.height, header.width), slot.camera.shape, MASK_SIZE_HINT)
    return path


def _with_mask(slot: MaskSlot, camera: Camera, instance: Instance, path: Path | None) -> Instance:
    """Give an instance its mask as this camera sees it, which may be the slot's without its distortion."""
    if path is None:
        return instance
    mask: MaskSource = Foreground(InputFile.at(path))
    if any(slot.distortion) or camera != slot.camera:
        mask = UndistortedMask(mask, slot.camera, slot.distortion)
    instance = replace(instance, mask_visib=mask, mask_follows_pose=True)
    return marked_if_segmented(instance) if isinstance(slot.camera, Fisheye) else instance
