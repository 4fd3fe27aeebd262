"""Ultralytics YOLO: one dataset of boxes and one of segments."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial

import cv2
import numpy as np
import yaml

from bopkit.bop.layout import sample_key
from bopkit.errors import DataError
from bopkit.exports.contents import Files, MaskFile, as_mask, colour_image
from bopkit.exports.plan import Export, ExportedScene, ExportPlan, Selection, Workspace, is_visible, mask_files
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask

_Instances = tuple[tuple[int, MaskFile], ...]  # each one's class and visible mask

_TASKS = ("detect", "segment")
_ROLES = ("train", "val", "test")
_SPECK_PX = 4  # depth noise leaves holes and islands of up to this area


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    names = selection.object_names()
    roles = {role: [split for split in selection.streams if _role(split) == role] for role in _ROLES}
    warnings = [
        f"data.yaml leaves out {split}, whose name has no train, val or test; list images/{split} in a copy to use it"
        for split in selection.streams
        if not _role(split)
    ]
    if not roles["val"] and any(roles.values()):
        stand_in = "test" if roles["test"] else "train"
        roles["val"] = roles[stand_in]
        warnings.append(f"there is no val split, so YOLO will choose its best weights on the {stand_in} images")
    folders = {role: [f"images/{split}" for split in splits] or None for role, splits in roles.items()}
    data = yaml.safe_dump({**folders, "names": dict(enumerate(names.values()))}, sort_keys=False).encode()
    parts = selection.scene_parts(partial(_scene_files, {obj_id: number for number, obj_id in enumerate(names)}))
    parts["data"] = partial(dict, {f"{task}/data.yaml": data for task in _TASKS})
    # Ultralytics checks its cache by the files' sizes alone.
    return ExportPlan(parts, "Train on detect/data.yaml or segment/data.yaml.", warnings, ("*/labels/*.cache",))


def _role(split: str) -> str | None:
    """The first word of the name decides. After that, holding a split out comes before training on it."""
    words = re.split("[^a-z]+", split.lower())
    named = (role for part in (words[:1], words) for role in _ROLES[::-1] for word in part if word.startswith(role))
    return next(named, None)


def _scene_files(classes: dict[int, int], stream: ExportedScene) -> Files:
    files: Files = {}
    for record in stream.views():
        masks, poses = mask_files(record), record.gt or []
        if unknown := {pose["obj_id"] for pose in poses} - classes.keys():
            raise DataError(f"object {min(unknown)} has no model", "Run `bopkit validate`.", stream.scene.path)
        instances = tuple(
            (classes[pose["obj_id"]], masks[index]) for index, pose in enumerate(poses) if is_visible(record, index)
        )
        name = f"{stream.scene.split}/{sample_key(record.scene_id, record.im_id, '')}"
        suffix, image = colour_image(record)
        for task in _TASKS:
            files[f"{task}/images/{name}{suffix}"] = image
            files[f"{task}/labels/{name}.txt"] = partial(_labels, task, instances)
    return files


def _labels(task: str, instances: _Instances) -> Iterator[bytes]:
    for number, mask in _masks(instances):
        fractions = (_box(mask) if task == "detect" else outline(mask)) / mask.shape[::-1]
        yield f"{number} {' '.join(f'{value:.6f}' for value in fractions.ravel().tolist())}\n".encode()


@lru_cache(1)  # an image's two label files are written one after the other
def _masks(instances: _Instances) -> list[tuple[int, Mask]]:
    masks = ((number, as_mask(file)) for number, file in instances)
    return [(number, mask) for number, mask in masks if not mask.window.is_empty]


def _box(mask: Mask) -> Array:
    left, top, right, bottom = mask.window
    return np.array([[(left + right) / 2, (top + bottom) / 2], [right - left, bottom - top]])


def outline(mask: Mask) -> Array:
    """Trace a polygon through pixel centres. YOLO allows only one, so pieces and holes hang on thin bridges."""
    contours, _ = cv2.findContours(mask.crop.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    largest, *others = sorted(contours, key=cv2.contourArea, reverse=True)
    polygon: Array = largest[:, 0]
    for ring in (contour[:, 0] for contour in others if cv2.contourArea(contour) > _SPECK_PX):
        from scipy.spatial import KDTree

        distances, nearest = map(np.asarray, KDTree(ring).query(polygon))
        here = distances.argmin()
        there = nearest[here]
        polygon = np.concatenate([polygon[: here + 1], ring[there:], ring[: there + 1], polygon[here:]])
    steps = np.diff(polygon, axis=0, append=polygon[:1])
    turns = (steps != np.roll(steps, 1, axis=0)).any(axis=1)
    turns[0] = True  # a lone pixel has none
    corners: Array = np.resize(polygon[turns], (max(turns.sum(), 3), 2))  # two points would be read as a box
    return corners + np.add(mask.window[:2], 0.5)


EXPORT = Export(_plan, takes_fisheyes=True)
