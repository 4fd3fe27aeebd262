"""A detector's boxes as the items of a dataset."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bopkit.bop.conditions import as_list
from bopkit.bop.detections import Detections, read_detections
from bopkit.codecs.coco_masks import RunLengths
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.geometry.arrays import Array
from bopkit.storage.files import StrPath
from bopkit.store.base import Store
from bopkit.store.cameras import camera_of_each_scene
from bopkit.store.split import StoredSplit

_FARTHEST_PX = 1e6


class Detected(NamedTuple):
    """One detection, as a worker gets it."""

    obj_id: int
    box_px: tuple[float, ...]  # BOP's, whose width and height are one less than COCO's
    score: float
    time_s: float
    runs: RunLengths | None


class DetectedItems(NamedTuple):
    detections: Detections
    with_masks: bool

    def __call__(self, number: int) -> Detected:
        """Return the detection that has this place in the file."""
        found = self.detections
        needs_mask = found.has_mask[number] and (self.with_masks or np.isnan(found.boxes_px[number, 0]))
        runs = next(found.masks([number])) if needs_mask else None
        x, y, width, height = found.boxes_px[number].tolist()
        if runs is not None and np.isnan(x):
            x, y, *_ = window = runs.mask().window
            height, width = window.shape
        score, time_s = float(found.scores[number]), float(found.times_s[number])
        return Detected(int(found.ids[number, 2]), (x, y, width - 1, height - 1), score, time_s, runs)


def open_detections(path: StrPath, store: Store) -> Detections:
    """Read a file of detections, and check it against the dataset's objects."""
    found = read_detections(Path(path).expanduser())
    for row in np.flatnonzero((np.abs(found.boxes_px) > _FARTHEST_PX).any(axis=1))[:1]:
        raise found.error(row, "its bbox lies far outside any image", "Give x, y, width and height in pixels.")
    for row in np.flatnonzero((found.boxes_px[:, 2:] < 0).any(axis=1))[:1]:
        raise found.error(row, "its bbox has a negative size", "Give x, y, width and height in pixels.")
    if known := list(store.objects):
        for row in np.flatnonzero(~np.isin(found.ids[:, 2], known))[:1]:
            hint = f"category_id has to be an object's id: {some(known)}."
            raise found.error(row, f"the dataset has no object {found.ids[row, 2]}", hint)
    return found


def rows_of_detections(found: Detections, split: StoredSplit, camera: Any) -> Array:
    """Return the row of each detection's image, or -1 if the split lacks it. The camera is chosen as `eval` does."""
    if len(cameras := as_list(camera)) != 1:
        raise BopkitError("detections are of one camera", "Name that one as `camera`.", found.path)
    index, sensors = split.index, camera_of_each_scene(split, cameras[0])
    views = zip(index["scene_id"].tolist(), index["im_id"].tolist(), index["sensor"].tolist(), strict=True)
    numbers = {scene_id: split.cameras.index(sensor) for scene_id, sensor in sensors.items()}
    row_of = {
        (scene_id, im_id): row for row, (scene_id, im_id, sensor) in enumerate(views) if sensor == numbers.get(scene_id)
    }
    rows = np.array([row_of.get((scene_id, im_id), -1) for scene_id, im_id in found.ids[:, :2].tolist()], np.int64)
    if len(lacking := np.flatnonzero(rows < 0)):
        scene_id, im_id, _ = found.ids[lacking[0]]
        first = f"(first: scene {scene_id}, image {im_id})"
        if len(lacking) == len(rows):
            cause = f"no detection is of an image of {split.name} {first}"
            raise DataError(cause, f"Check the split. Its scenes are {some(sorted(split.scene_ids))}.", found.path)
        what = f"{counted(len(lacking), 'detection')} of images that {split.name} lacks"
        warnings.warn(f"{found.path}: passed over {what} {first}", stacklevel=4)
    return rows
