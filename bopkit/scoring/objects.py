"""The models that estimates are scored on."""

import posixpath
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.description import read_models_info
from bopkit.bop.models import cached_mesh, symmetry_transforms
from bopkit.errors import BopkitError, DataError, located
from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import Mesh
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile
from bopkit.store.base import Store

_OUTLINE_DIRECTIONS = 48


@dataclass(frozen=True, slots=True)
class ModelFolder:
    name: str
    info: InputFile
    meshes: dict[int, InputFile]
    diameters_mm: dict[int, float]

    @classmethod
    def find(cls, store: Store, prefers_full: bool = False) -> "ModelFolder":
        """Find the models in a folder of them, or in a dataset, where models_eval is the usual choice."""
        for folder in (*([] if prefers_full else ["models_eval"]), *store.model_folders, ""):
            info_name = posixpath.join(folder, layout.MODELS_INFO)
            if store.has(info_name) and (names := layout.model_names(store.names(folder))):
                infos = read_models_info(path := store.checked_path(info_name))
                meshes = {
                    obj_id: InputFile.at(store.checked_path(posixpath.join(folder, name)))
                    for obj_id, name in names.items()
                    if obj_id in infos
                }
                diameters_mm = {obj_id: infos[obj_id]["diameter"] for obj_id in meshes}
                return cls(folder or store.default_name, InputFile.at(path), meshes, diameters_mm)
        hint = "Run `bopkit annotate`, or name the folder with --models."
        raise BopkitError(f"found no models with a {layout.MODELS_INFO}", hint, store.location)

    def __getitem__(self, obj_id: int) -> "Shape":
        if obj_id not in self.meshes:
            raise DataError(f"object {obj_id} has no model", "Run `bopkit validate`.", self.info.path)
        return _shape(self.info, self.meshes[obj_id], obj_id)


@lru_cache(128)
def _shape(info: InputFile, mesh: InputFile, obj_id: int) -> "Shape":
    infos = read_models_info(info.path)
    with located(info.path, f"object {obj_id}"):
        return Shape(cached_mesh(mesh.path), infos[obj_id])


class Shape:
    def __init__(self, mesh: Mesh, info: Document) -> None:
        self.mesh, self.diameter_mm = mesh, float(info["diameter"])
        self.points_mm = np.ascontiguousarray(mesh.vertices_mm.T, np.float64)  # 3xN
        self.symmetries = symmetry_transforms(info)

    @cached_property
    def outline_mm(self) -> Floats:
        """A few outermost points under each symmetry, whose largest error is nearly the whole model's."""
        directions = np.random.default_rng(0).normal(size=(_OUTLINE_DIRECTIONS, 3))
        outermost = self.points_mm[:, np.unique((directions @ self.points_mm).argmax(axis=1))]
        moved: Floats = self.symmetries[:, :3, :3] @ outermost + self.symmetries[:, :3, 3:]
        return moved.transpose(0, 2, 1).copy()

    @cached_property
    def ball_mm(self) -> tuple[Floats, float]:
        """The homogeneous centre and the radius of a ball around the model."""
        centre_mm = (self.points_mm.min(axis=1) + self.points_mm.max(axis=1)) / 2
        return np.append(centre_mm, 1), float(np.linalg.norm(self.points_mm.T - centre_mm, axis=1).max())

    @cached_property
    def tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points_mm.T, leafsize=32, compact_nodes=False, balanced_tree=False)
