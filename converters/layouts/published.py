"""Reading the BOP-like parts of a published dataset, whose models and labels are kept as they are."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from bopkit.bop import layout, records
from bopkit.bop.scenes import ImageRecord
from bopkit.codecs.meshes.ply import read_ply
from bopkit.converters.formats.meshes import read_mesh
from bopkit.errors import DataError, located, some
from bopkit.geometry.arrays import Floats
from bopkit.model import ContinuousSymmetry, Frame, Instance, ObjectModel
from bopkit.storage.documents import Document, read_json

_INFO_NAMES = (layout.MODELS_INFO, "modles_info.json")  # the second as EgoXtreme's README has it


def read_models(root: Path, names: Mapping[int, str]) -> tuple[list[ObjectModel], list[str]]:
    """The objects in their own frames, with their symmetries and their meshes for scoring."""
    meshes, eval_meshes = layout.main_models(root), layout.find_models(root / "models_eval")
    if not meshes:
        raise DataError("there is no mesh like obj_000001.ply", "Download the models too.", root / "models")
    folder, infos = next(iter(meshes.values())).parent, read_model_infos(root)
    models = []
    warnings = [] if infos else [f"{folder}: there is no {layout.MODELS_INFO}, so no object has symmetries"]
    if others := [name for name in layout.model_folders(root) if name not in (folder.name, "models_eval")]:
        warnings.append(f"{root}: the meshes are those of {folder.name}, without {some(others)}")
    for obj_id, mesh_path in sorted(meshes.items()):
        mesh, mesh_warnings = read_mesh(mesh_path, 1.0)
        warnings += mesh_warnings
        discrete, continuous = symmetries(infos.get(obj_id, {}))
        eval_mesh = read_ply(eval_meshes[obj_id]) if obj_id in eval_meshes else None
        models.append(
            ObjectModel(obj_id, names.get(obj_id, mesh_path.stem), mesh, discrete, continuous, eval_mesh=eval_mesh)
        )
    return models, warnings


def read_model_infos(root: Path) -> dict[int, Document]:
    """The entries of models_info, from the first folder of models that has one."""
    paths = (root / folder / name for folder in layout.model_folders(root) for name in _INFO_NAMES)
    path = next(filter(Path.exists, paths), None)
    return {int(key): info for key, info in read_json(path, "models_info").items()} if path else {}


def symmetries(info: Document) -> tuple[tuple[Floats, ...], tuple[ContinuousSymmetry, ...]]:
    """The discrete and the continuous ones in an entry of models_info."""
    discrete = tuple(np.reshape(np.array(each, float), (4, 4)) for each in info.get("symmetries_discrete", ()))
    continuous = tuple(
        ContinuousSymmetry(np.array(each["axis"], float), np.array(each["offset"], float))
        for each in info.get("symmetries_continuous", ())
    )
    return discrete, continuous


def labelled_frame(record: ImageRecord, shape: tuple[int, int], obj_ids: frozenset[int], folder: Path) -> Frame:
    with located(folder, f"image {record.im_id}"):
        frame = records.stored_frame(record, shape)
    require_models(frame.instances or (), obj_ids, folder, record.im_id)
    return frame


def require_models(instances: Iterable[Instance], obj_ids: frozenset[int], path: Path, im_id: int) -> None:
    for instance in instances:
        if instance.obj_id not in obj_ids:
            raise DataError(f"object {instance.obj_id} has no model", "Download all models.", path, f"image {im_id}")
