"""Adding labels to the frames of an existing dataset, in step with the ones it has."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bopkit.annotation.frame_writer import FrameWriter, plan_frames
from bopkit.annotation.labels import Label
from bopkit.annotation.scene_files import ImageEntries
from bopkit.bop import layout, records
from bopkit.bop.images import StoredImage, read_header
from bopkit.bop.scenes import ImageRecord
from bopkit.errors import DataError
from bopkit.model import Frame
from bopkit.storage.documents import read_json
from bopkit.storage.files import InputFile


@dataclass(frozen=True, slots=True)
class Settings:
    root: Path
    models: Mapping[int, Path]
    delta_mm: float
    overwrite: bool


class Located(NamedTuple):
    scene_path: str  # from the dataset's root
    record: ImageRecord


def has_all_masks(record: ImageRecord) -> bool:
    return not record.gt or all(all(record.masks.get(kind, [None])) for kind in layout.MASK_KINDS)


def complete_batch(settings: Settings, batch: Sequence[Located]) -> list[ImageEntries]:
    """Write the masks that these images lack, and return their entries for the scene files."""
    frames = [(item.scene_path, _frame(settings, item)) for item in batch]
    obj_ids = {instance.obj_id for _, frame in frames for instance in frame.instances or ()}
    jobs = plan_frames(frames, dict.fromkeys(obj_ids, ""), settings.delta_mm)
    writer = FrameWriter(settings.root, settings.models, settings.delta_mm, settings.overwrite)
    entries = []
    for job, item in zip(jobs, batch, strict=True):
        record, labels = item.record, None
        if not settings.overwrite and record.gt_info is not None and has_all_masks(record):
            labels = _stored_labels(record)
        else:
            _require_models(settings, item)
            writer.write_masks(job)
        entries.append(writer.entries(job, _image_name(record), labels))
    return entries


def _stored(path: str | None) -> StoredImage | None:
    return None if path is None else StoredImage(InputFile.at(path))


def _stored_labels(record: ImageRecord) -> list[Label]:
    masks = (
        [image.mask() for image in map(_stored, record.masks.get(kind, [])) if image] for kind in layout.MASK_KINDS
    )
    return [Label(*parts) for parts in zip(*masks, record.gt_info or [], strict=True)]


def _frame(settings: Settings, item: Located) -> Frame:
    record = item.record
    gt = record.gt or []
    kept = [None] * len(gt) if settings.overwrite else record.masks.get("mask_visib", [None] * len(gt))
    instances = tuple(records.instance_from_entry(entry, _stored(path)) for entry, path in zip(gt, kept, strict=True))
    camera = records.camera_from_entry(record.camera, *_image_size(settings.root, item))
    depth = _stored(record.images.get("depth"))
    if depth and "depth_scale" not in record.camera:
        path = settings.root / item.scene_path / layout.scene_file("camera", record.sensor)
        raise DataError(
            "there is depth but no depth_scale",
            "Add it: millimetres for each step.",
            path,
            f"image {record.im_id}",
        )
    images = {"depth": depth} if depth else {}
    return Frame(record.im_id, camera, images, instances, record.camera.get("depth_scale", 1.0), record.sensor)


def _image_size(root: Path, item: Located) -> tuple[int, int]:
    record = item.record
    if record.images:
        header = read_header(record.images[layout.picture_modality(record.images)])
        return header.width, header.height
    if (path := root / layout.camera_file(record.sensor)).exists():
        camera = read_json(path, "camera")
        return int(camera["width"]), int(camera["height"])
    hint = f"Restore the image, or give width and height in {path.name}."
    raise DataError(
        "there is no image file to take the size from", hint, root / item.scene_path, f"image {record.im_id}"
    )


def _image_name(record: ImageRecord) -> str:
    if not record.images:
        return layout.image_file("rgb", record.sensor, record.im_id, ".png")
    folder, name = os.path.split(record.images[layout.picture_modality(record.images)])
    return f"{os.path.basename(folder)}/{name}"


def _require_models(settings: Settings, item: Located) -> None:
    record = item.record
    for entry in record.gt or ():
        if entry["obj_id"] not in settings.models:
            raise DataError(
                f"object {entry['obj_id']} has no model to render",
                f"Add models/{layout.model_file(int(entry['obj_id']))}.",
                settings.root / item.scene_path / layout.scene_file("gt", record.sensor),
                f"image {record.im_id}",
            )
