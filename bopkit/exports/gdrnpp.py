"""GDRNPP: scenes and settings for its loaders of YCB-V, the module for ref/, keypoints and ground-truth boxes."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.description import read_models_info
from bopkit.codecs.meshes.ply import read_ply, texture_names
from bopkit.errors import DataError
from bopkit.exports.contents import Files, Original
from bopkit.exports.detections import CAUTION, boxes_by_image
from bopkit.exports.plain_bop import model_parts, scene_files
from bopkit.exports.plan import ANNOTATE, Export, ExportedScene, ExportPlan, Selection, Workspace, is_test
from bopkit.exports.targets import searched_scenes, targets_file
from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import farthest_vertices
from bopkit.storage.documents import Document, dumps

_KEYPOINT_COUNTS = (4, 8, 12, 16, 20, 32, 64, 128, 256)
_M_PER_MM = 0.001
_TRAINING_SCENES = 50  # its PBR loaders read folders 0 to 49, no more and no fewer
_IMAGE_IDS = 10**6  # that are set aside for each scene in a folder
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
    table = _table(selection, workspace)
    assignments = "".join(f"{key} = {value!a}\n" for key, value in table.items())
    files: Files = {
        f"ref/{name}.py": f"{_REF_HEAD}{assignments}{_REF_TAIL}".encode(),
        "fps_points.pkl": partial(_keypoints, meshes),
    }
    parts = model_parts(selection, "") | boxes_by_image(selection)
    usage = [f"Copy ref/{name}.py over GDRNPP's ref/ycbv.py. In a copy of a YCB-V config, set:"]
    for split in selection.streams:
        suffixes = (".png",) if is_test(split) else (".jpg",)
        for number, streams in _folders(selection, split).items():
            parts[f"{split}/{number}"] = partial(scene_files, layout.scene_path(split, number), suffixes, streams)
        files[f"data_cfg/{split}.json"] = dumps(_loader_settings(selection, workspace.out, split))
        if is_test(split):
            files[f"targets/{split}.json"] = partial(targets_file, searched_scenes(selection, split), {})
    usage += _config(selection, workspace.out)
    usage += [CAUTION] if any(map(is_test, selection.streams)) else []
    # Its caches are checked by name alone.
    caches = ("data_cfg/cache/*.pkl", "models/models_*.pkl")
    return ExportPlan(parts | {"objects": partial(dict, files)}, "\n".join(usage), caches=caches)


def _folders(selection: Selection, split: str) -> dict[int, dict[int, ExportedScene]]:
    """Deal a split's scenes to folders, each under the number that is added to its image ids."""
    if is_test(split):
        return {stream.scene.scene_id: {0: stream} for stream in selection.streams[split]}
    folders: dict[int, dict[int, ExportedScene]] = {number: {} for number in range(_TRAINING_SCENES)}
    for stream in selection.streams[split]:
        turn, number = divmod(stream.scene.scene_id, _TRAINING_SCENES)
        folders[number][turn * _IMAGE_IDS] = stream
    return folders


def _loader_settings(selection: Selection, out: Path, split: str) -> Document:
    height, width = selection.streams[split][0].first_view().shape()
    settings = {
        "mod_name": "ycbv_bop_test" if is_test(split) else "ycbv_pbr",
        "name": f"{selection.identifier()}_{split}",
        "ref_key": "ycbv",
        "objs": list(selection.object_names().values()),
        "dataset_root": str(out / split),
        "models_root": str(out / "models"),
        "cache_dir": str(out / "data_cfg/cache"),
        "scale_to_meter": _M_PER_MM,
        "height": height,
        "width": width,
        "with_masks": True,
        "with_depth": True,
        "num_to_load": -1,
        "filter_invalid": not is_test(split),
    }
    return settings | ({"ann_file": str(out / f"targets/{split}.json")} if is_test(split) else {})


def _config(selection: Selection, out: Path) -> list[str]:
    """Write the lines of a config that name the export."""
    names = {split: f"{selection.identifier()}_{split}" for split in selection.streams}
    tests = list(filter(is_test, names))
    datasets = {
        "TRAIN": tuple(name for split, name in names.items() if split not in tests),
        "TEST": tuple(names[split] for split in tests),
        "DET_FILES_TEST": tuple(str(out / f"detections/{split}_ground_truth_boxes.json") for split in tests),
        "SYM_OBJS": [name for obj_id, name in selection.object_names().items() if obj_id in selection.symmetric_ids()],
    }
    settings = {name: str(out / f"data_cfg/{split}.json") for split, name in names.items()}
    return [
        f"  DATASETS = {datasets!a}",
        f"  DATA_CFG = {settings!a}",
        f"  NUM_CLASSES={len(selection.models())} and XYZ_ONLINE=True in MODEL.POSE_NET",
    ]


def _table(selection: Selection, workspace: Workspace) -> dict[str, object]:
    models, info_path = selection.models(), selection.models_info()
    infos = read_models_info(info_path)
    if missing := models.keys() - infos.keys():
        raise DataError(f"object {min(missing)} has no entry", ANNOTATE, info_path)
    record = next(iter(selection.streams.values()))[0].first_view()
    (height, width), out = record.shape(), workspace.out
    meshes = [out / "models" / layout.model_file(obj_id) for obj_id in models]
    has_textures = all(map(texture_names, models.values()))
    return {
        "bop_root": str(out.parent),
        "dataset_root": str(out),
        "split_dirs": {split: str(out / split) for split in selection.streams},
        "scene_ids": {split: list(_folders(selection, split)) for split in selection.streams},
        "model_dir": str(out / "models"),
        "model_eval_dir": str(out / "models_eval"),
        "models_info_path": str(out / "models" / layout.MODELS_INFO),
        "fps_points_path": str(out / "fps_points.pkl"),
        "id2obj": selection.object_names(),
        "model_paths": list(map(str, meshes)),
        "texture_paths": [str(path.with_suffix(".png")) for path in meshes] if has_textures else None,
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


EXPORT = Export(_plan)
