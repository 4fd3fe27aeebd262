"""Adding labels to the frames of an existing dataset, in step with the ones it has."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout, records
from bopkit.bop.scenes import ImageRecord, image_shape, require_depth_scale
from bopkit.codecs.images import StoredImage
from bopkit.errors import DataError, located
from bopkit.labels.frames import FrameWriter, plan_frames
from bopkit.labels.scene_files import ImageEntries
from bopkit.model import Frame, Image
from bopkit.storage.documents import Document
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
    depth_mode: int | None


def has_all_masks(record: ImageRecord) -> bool:
    return not record.gt or all(all(record.masks.get(kind, [None])) for kind in layout.MASK_KINDS)


def complete_batch(settings: Settings, batch: Sequence[Located]) -> tuple[list[ImageEntries], Document]:
    """Write the masks that these images lack. Returns their entries for the scene files, and an `Accuracy` state."""
    jobs = plan_frames([(item.scene_path, _frame(settings, item)) for item in batch], {}, settings.delta_mm)
    # Masks that are there may be from an interrupted run, so they are not held against the rendered ones.
    writer = FrameWriter(settings.root, settings.models, settings.delta_mm, settings.overwrite, compares_masks=False)
    entries = []
    for job, item in zip(jobs, batch, strict=True):
        record = item.record
        if record.gt_info is None or not has_all_masks(record):  # as always with `overwrite`, which reads no gt_info
            _require_models(settings, item)
            writer.write_masks(job)
        entries.append(writer.entries(job, _image_name(record)))
    return entries, writer.accuracy.state()


def _frame(settings: Settings, item: Located) -> Frame:
    record, folder = item.record, settings.root / item.scene_path
    require_depth_scale(record, folder)
    with located(folder / layout.scene_file("camera", record.sensor), f"image {record.im_id}"):
        shape = image_shape(settings.root, record)
        frame = records.stored_frame(replace(record, masks={}) if settings.overwrite else record, shape)
        return replace(frame, images=_depth_image(record), depth_mode=item.depth_mode)


def _depth_image(record: ImageRecord) -> dict[str, Image]:
    if "depth" not in record.images:
        return {}
    return {"depth": StoredImage(InputFile.at(record.images["depth"]))}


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
