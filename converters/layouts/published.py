"""Reading the BOP-like parts of a published dataset, whose models and labels are kept as they are."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.view import View
from bopkit.codecs.meshes.ply import read_ply
from bopkit.converters.formats.meshes import read_mesh
from bopkit.errors import DataError, located, some
from bopkit.geometry.arrays import Floats
from bopkit.model import ContinuousSymmetry, Frame, Instance, ObjectModel
from bopkit.storage.documents import Document
from bopkit.store.base import Store


def read_models(store: Store, names: Mapping[int, str]) -> tuple[list[ObjectModel], list[str]]:
    """Read the objects in their own frames, with their symmetries and their meshes for scoring."""
    root, meshes = store.root, store.models
    for name in store.model_folders[:1]:
        if cause := layout.wrong_mesh_format(store.names(name), store.models_info if meshes else None):
            raise DataError(cause, "Export it as PLY in millimetres, with the same origin and axes.", root / name)
    if not meshes:
        raise DataError("there is no mesh like obj_000001.ply", "Download the models too.", root / "models")
    folder, infos = next(iter(meshes.values())).parent, store.models_info
    warnings = [] if infos else [f"{folder}: there is no {layout.MODELS_INFO}, so no object has symmetries"]
    if others := [name for name in store.model_folders if name not in (folder.name, "models_eval")]:
        warnings.append(f"{root}: the meshes are those of {folder.name}, without {some(others)}")
    read = [read_model(store, obj_id, names.get(obj_id, path.stem)) for obj_id, path in sorted(meshes.items())]
    return [model for model, _ in read], warnings + [warning for _, of_mesh in read for warning in of_mesh]


def read_model(store: Store, obj_id: int, name: str) -> tuple[ObjectModel, list[str]]:
    mesh, warnings = read_mesh(store.objects[obj_id].mesh_path, 1.0)
    info, eval_name = store.models_info.get(obj_id, {}), layout.model_names(store.names("models_eval")).get(obj_id)
    eval_mesh = read_ply(store.path(f"models_eval/{eval_name}")) if eval_name else None
    is_transparent = info.get("transparent", False)
    return ObjectModel(
        obj_id, name, mesh, *symmetries(info), eval_mesh=eval_mesh, is_transparent=is_transparent
    ), warnings


def symmetries(info: Document) -> tuple[tuple[Floats, ...], tuple[ContinuousSymmetry, ...]]:
    """Return the discrete and the continuous symmetries in an entry of models_info."""
    discrete = tuple(np.reshape(np.array(matrix, float), (4, 4)) for matrix in info.get("symmetries_discrete", ()))
    continuous = tuple(
        ContinuousSymmetry(np.array(turn["axis"], float), np.array(turn["offset"], float))
        for turn in info.get("symmetries_continuous", ())
    )
    return discrete, continuous


def labelled_frame(view: View, shape: tuple[int, int], obj_ids: frozenset[int], folder: Path) -> Frame:
    with located(folder, f"image {view.im_id}"):
        frame = view.frame(shape)
    require_models(frame.instances or (), obj_ids, folder, view.im_id)
    return frame


def require_models(instances: Iterable[Instance], obj_ids: frozenset[int], path: Path, im_id: int) -> None:
    for instance in instances:
        if instance.obj_id not in obj_ids:
            raise DataError(f"object {instance.obj_id} has no model", "Download all models.", path, f"image {im_id}")
