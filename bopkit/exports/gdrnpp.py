"""GDRNPP: the dataset's module for ref/, farthest-point keypoints, and ground-truth boxes as detections."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bopkit.bop.description import read_models_info
from bopkit.codecs.meshes.ply import read_ply
from bopkit.errors import DataError
from bopkit.exports.contents import Files, Original
from bopkit.exports.plan import ANNOTATE, Export, ExportedScene, ExportPlan, Part, Selection, Workspace, is_visible
from bopkit.geometry.arrays import Floats
from bopkit.geometry.masks import Window
from bopkit.geometry.mesh import farthest_vertices
from bopkit.storage.documents import Document, dumps

_KEYPOINT_COUNTS = (4, 8, 12, 16, 20, 32, 64, 128, 256)
_M_PER_MM = 0.001
_REF_HEAD = '''"""A dataset's table for GDRNPP, written by `bopkit export`."""

import json
import pickle

import numpy as np

'''
_REF_TAIL = """
objects = list(id2obj.values())
obj_num = len(id2obj)
obj2id = {name: obj_id for obj_id, name in id2obj.items()}
diameters = np.array(diameters)
camera_matrix = np.array(camera_matrix)
center = (height / 2, width / 2)


def get_models_info():
    with open(models_info_path, "rb") as file:
        return json.load(file)


def get_fps_points():
    with open(fps_points_path, "rb") as file:
        return pickle.load(file)
"""


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    name, meshes = selection.identifier(), {obj_id: Original.at(path) for obj_id, path in selection.models().items()}
    assignments = "".join(f"{key} = {value!a}\n" for key, value in _table(selection, workspace).items())
    files: Files = {
        f"ref/{name}.py": f"{_REF_HEAD}{assignments}{_REF_TAIL}".encode(),
        "fps_points.pkl": partial(_keypoints, meshes),
    }
    parts: dict[str, Part] = {"objects": partial(dict, files)}
    for split, streams in selection.streams.items():
        parts[f"{split}/"] = partial(
            dict, {f"detections/{split}_ground_truth_boxes.json": partial(_detections, streams)}
        )
    warnings = [
        f"{split} holds the pinhole camera in rgb_{sensor}/ and scene_*_{sensor}.json: have your loader read those"
        for split, streams in selection.streams.items()
        for sensor in sorted({stream.sensor for stream in streams} - {""})
    ]
    usage = f"Copy ref/{name}.py into GDRNPP's ref/. The detections are ground truth: say so with any score."
    return ExportPlan(parts, usage, warnings)


def _table(selection: Selection, workspace: Workspace) -> dict[str, object]:
    models, info_path = selection.models(), selection.models_info()
    infos = read_models_info(info_path)
    if missing := models.keys() - infos.keys():
        raise DataError(f"object {min(missing)} has no entry", ANNOTATE, info_path)
    record = next(iter(selection.streams.values()))[0].first_view()
    (height, width), eval_dir = record.shape(), selection.store.root / "models_eval"
    textures = [path.with_suffix(".png") for path in models.values()]
    return {
        "bop_root": str(selection.store.root.parent),
        "dataset_root": str(selection.store.root),
        "split_dirs": {split: str(selection.store.root / split) for split in selection.streams},
        "scene_ids": {
            split: [stream.scene.scene_id for stream in streams] for split, streams in selection.streams.items()
        },
        "model_dir": str(info_path.parent),
        "model_eval_dir": str(eval_dir if eval_dir.is_dir() else info_path.parent),
        "models_info_path": str(info_path),
        "fps_points_path": str(workspace.out / "fps_points.pkl"),
        "id2obj": selection.object_names(),
        "model_paths": list(map(str, models.values())),
        "texture_paths": list(map(str, textures)) if all(path.exists() for path in textures) else None,
        "model_colors": [(number % 255 + 1,) * 3 for number in range(len(models))],
        "diameters": [infos[obj_id]["diameter"] * _M_PER_MM for obj_id in models],
        "vertex_scale": _M_PER_MM,
        "width": width,
        "height": height,
        "camera_matrix": np.reshape(record.camera["cam_K"], (3, 3)).astype(float).tolist(),
        "zNear": 0.05,
        "zFar": 10.0,
    }


@dataclass(frozen=True, slots=True)
class _PortableArray:
    """Unpickles as an array under any NumPy. NumPy 2's own pickles fail in the old one that GDRNPP needs."""

    values: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.values.tolist(),)


def _keypoints(meshes: dict[int, Original]) -> Iterator[bytes]:
    table = {}
    for obj_id, file in meshes.items():
        mesh = read_ply(file.path)
        points_m = mesh.vertices_mm.astype(np.float64) * _M_PER_MM
        farthest, mean = points_m[farthest_vertices(mesh, max(_KEYPOINT_COUNTS))], points_m.mean(axis=0)
        table[str(obj_id)] = {
            f"fps{count}_and_center": _PortableArray(np.vstack([farthest[:count], mean])) for count in _KEYPOINT_COUNTS
        }
    yield pickle.dumps(table, protocol=4)


def _detections(streams: list[ExportedScene]) -> Iterator[bytes]:
    yield b"{"
    separator = b""
    for stream in streams:
        for record in stream.views():
            if record.gt and record.gt_info is None:
                raise DataError("this scene has no gt_info", ANNOTATE, stream.scene.path)
            height, width = record.shape()
            found = [
                _detection(pose, info, Window(0, 0, width, height))
                for index, (pose, info) in enumerate(zip(record.gt or (), record.gt_info or (), strict=True))
                if is_visible(record, index)
            ]
            yield b'%b"%d/%d":%b' % (separator, record.scene_id, record.im_id, dumps(found))
            separator = b",\n"
    yield b"}\n"


def _detection(pose: Document, info: Document, image: Window) -> Document:
    x, y, width, height = info["bbox_obj"]
    box = Window(x, y, x + max(width, 1), y + max(height, 1)).intersection(image)
    bbox = [box.left, box.top, *box.shape[::-1]]
    return {"obj_id": pose["obj_id"], "bbox_est": bbox, "score": 1.0, "time": 0.0, "source": "ground truth"}


EXPORT = Export(_plan)
