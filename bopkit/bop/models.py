"""Object models as BOP stores them: centred, described in models_info, and resampled for scoring."""

import math
from collections.abc import Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from bopkit.bop.layout import model_file
from bopkit.codecs.meshes.ply import encode_ply, read_ply
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.diameter import diameter
from bopkit.geometry.mesh import Mesh, unit, with_normals
from bopkit.geometry.poses import rigid, turn_about
from bopkit.geometry.resample import resample
from bopkit.model import ContinuousSymmetry, ObjectModel
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile, StrPath

CENTRED_WITHIN_MM = 0.01
_TURNS = math.ceil(math.pi / 0.01)  # BOP's: no vertex moves more than 1% of the diameter in a step
_CACHE_BYTES = 150 << 20


def _box_mm(mesh: Mesh) -> tuple[Floats, Floats]:
    return mesh.vertices_mm.min(axis=0).astype(np.float64), mesh.vertices_mm.max(axis=0).astype(np.float64)


def centred(model: ObjectModel) -> ObjectModel:
    """Move the origin to the centre of the bounding box, as BOP asks. Poses have to follow `shift_mm`."""
    low_mm, high_mm = _box_mm(model.mesh)
    shift_mm = -(low_mm + high_mm) / 2
    if np.abs(shift_mm).max() <= CENTRED_WITHIN_MM:
        return model
    new_T_old, old_T_new = rigid(translation=shift_mm), rigid(translation=-shift_mm)
    return replace(
        model,
        mesh=replace(model.mesh, vertices_mm=(model.mesh.vertices_mm + shift_mm).astype(np.float32)),
        symmetries_discrete=tuple(new_T_old @ symmetry @ old_T_new for symmetry in model.symmetries_discrete),
        symmetries_continuous=tuple(
            replace(symmetry, offset_mm=symmetry.offset_mm + shift_mm) for symmetry in model.symmetries_continuous
        ),
        shift_mm=tuple((shift_mm + model.shift_mm).tolist()),
    )


def model_info(
    mesh: Mesh,
    symmetries_discrete: Sequence[Floats] = (),
    symmetries_continuous: Sequence[ContinuousSymmetry] = (),
) -> dict[str, Any]:
    """Make the object's entry in models_info.json."""
    low_mm, high_mm = _box_mm(mesh)
    info: dict[str, Any] = {"diameter": diameter(mesh.vertices_mm)}
    for name, values in (("min", low_mm), ("size", high_mm - low_mm)):
        info |= {f"{name}_{axis}": float(value) for axis, value in zip("xyz", values, strict=True)}
    if len(symmetries_discrete):
        info["symmetries_discrete"] = np.array(symmetries_discrete, float).reshape(-1, 16).tolist()
    if symmetries_continuous:
        info["symmetries_continuous"] = [
            {
                "axis": unit(np.array(symmetry.axis, float)).tolist(),
                "offset": np.array(symmetry.offset_mm, float).tolist(),
            }
            for symmetry in symmetries_continuous
        ]
    return info


def symmetry_transforms(info: Document) -> Floats:
    """Expand an entry of models_info to (S, 4, 4): the identity first, and every discrete symmetry with every turn."""
    discrete = np.array([np.eye(4).ravel(), *info.get("symmetries_discrete", ())], float).reshape(-1, 4, 4)
    continuous = info.get("symmetries_continuous", ())
    if not all(any(line["axis"]) for line in continuous):
        raise DataError("a symmetry's axis has no direction", "Correct it.")
    turns = [
        turn_about(np.divide(line["axis"], np.linalg.norm(line["axis"])), np.array(line["offset"], float), angle)
        for line in continuous
        for angle in np.arange(_TURNS) * 2 * math.pi / _TURNS
    ]
    return (np.array(turns)[:, None] @ discrete).reshape(-1, 4, 4) if turns else discrete


def model_paths(model: ObjectModel) -> list[str]:
    """List the model's files, relative to the dataset: the mesh, its texture if any, and the mesh for scoring."""
    name = model_file(model.obj_id)
    texture = [f"models/{model_file(model.obj_id, '.png')}"] if model.mesh.texture_png else []
    return [f"models/{name}", *texture, f"models_eval/{name}"]


def encode_model(model: ObjectModel) -> dict[str, bytes]:
    """Make the content of each of `model_paths`."""
    mesh = with_normals(model.mesh)
    eval_mesh = model.eval_mesh or resample(mesh)
    texture = [mesh.texture_png] if mesh.texture_png else []
    text = encode_ply(mesh, binary=False, texture_name=model_file(model.obj_id, ".png") if texture else None)
    return dict(
        zip(model_paths(model), [text, *texture, encode_ply(with_normals(eval_mesh), binary=True)], strict=True)
    )


def cached_mesh(path: StrPath) -> Mesh:
    """Read a PLY, and remember it in this process until the file changes. Callers share the arrays."""
    try:
        file = InputFile.at(path)
    except FileNotFoundError:
        return read_ply(path)  # which says so
    return _read_once(file)


def _charge(mesh: Mesh) -> int:
    # A mesh too large for the cache has it to itself, rather than being parsed again for every frame.
    return min(mesh.vertices_mm.nbytes + mesh.faces.nbytes, _CACHE_BYTES)


@cached(LRUCache(_CACHE_BYTES, getsizeof=_charge), lock=Lock())
def _read_once(file: InputFile) -> Mesh:
    return read_ply(file.path)
