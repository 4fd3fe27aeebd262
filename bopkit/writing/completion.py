"""Adding labels to the frames of an existing dataset, in step with the ones it has."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout
from bopkit.bop.view import View
from bopkit.codecs.images import StoredImage
from bopkit.errors import DataError, located
from bopkit.labels.frames import FrameWriter, plan_frames
from bopkit.labels.scene_files import ImageEntries
from bopkit.model import Frame
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile
from bopkit.store.base import Store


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


class Located(NamedTuple):
    scene_path: str  # from the dataset's root
    view: View
    depth_mode: int | None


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
            _require_models(settings, item)
            writer.write_masks(job)
        entries.append(writer.entries(job, _image_name(view)))
    return entries, writer.accuracy.state()


def _frame(settings: LabelSettings, item: Located) -> Frame:
    view = item.view
    view.require_depth_scale()
    with located(view.scene_file("camera"), f"image {view.im_id}"):
        frame = (replace(view, masks={}) if settings.overwrite else view).frame(view.shape())
        depth = {"depth": StoredImage(InputFile.at(view.images["depth"]))} if "depth" in view.images else {}
        return replace(frame, images=depth, depth_mode=item.depth_mode)


def _image_name(view: View) -> str:
    if not view.images:
        return layout.image_file("rgb", view.sensor, view.im_id, ".png")
    folder, name = os.path.split(view.picture_path)
    return f"{os.path.basename(folder)}/{name}"


def _require_models(settings: LabelSettings, item: Located) -> None:
    view = item.view
    for entry in view.gt or ():
        if entry["obj_id"] not in settings.models:
            raise DataError(
                f"object {entry['obj_id']} has no model to render",
                f"Add models/{layout.model_file(int(entry['obj_id']))}.",
                view.scene_file("gt"),
                f"image {view.im_id}",
            )
