"""The objects of an opened dataset: their meshes, sizes, symmetries and colours."""

import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from bopkit.bop.layout import MODELS_INFO, model_file
from bopkit.bop.models import cached_mesh, symmetry_transforms
from bopkit.codecs.meshes.appearance import appearance_of
from bopkit.codecs.meshes.ply import read_whole_ply
from bopkit.errors import BopkitError, DataError, located, some
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.diameter import diameter
from bopkit.geometry.mesh import Appearance, farthest_vertices
from bopkit.storage.files import InputFile

if TYPE_CHECKING:
    from bopkit.store.base import Store

_APPEARANCE_CACHE_BYTES = 3 << 29  # YCB-Video's 21 textures take 1 GB


class StoredObject:
    """One object of a dataset. Its mesh is read when it is first needed, and its arrays are read-only."""

    def __init__(self, store: "Store", obj_id: int, name: str) -> None:
        self.obj_id, self.name = obj_id, name
        self.store, self._info = store, store.models_info.get(obj_id)

    def __repr__(self) -> str:
        return f"<bopkit object {self.obj_id}, {self.name!r}>"

    @property
    def has_mesh(self) -> bool:
        """Whether the dataset has a mesh for it. Some datasets only describe their objects."""
        return self.obj_id in self.store.model_files

    @cached_property
    def mesh_path(self) -> Path:
        """The PLY file on this machine. That of a remote dataset is downloaded now, with its texture."""
        if not self.has_mesh:
            raise BopkitError(f"object {self.obj_id} has no mesh", "Put it in models/.", self.store.location)
        store, name = self.store, self.store.model_files[self.obj_id]
        header, named = store.read(name).partition(b"end_header")[0].lower(), [name.rpartition("/")[0]]
        for path in named:  # which grows, since a texture may lie in a subfolder
            named += (f"{path}/{inner}" for inner in store.names(path) if os.fsencode(inner.lower()) in header)
            store.path(path)
        return store.path(name)

    @property
    def vertices_mm(self) -> NDArray[np.float32]:
        """The (V, 3) vertices, in the order of the file and in the frame that the poses refer to."""
        return _read_only(cached_mesh(self.mesh_path).vertices_mm)

    @property
    def faces(self) -> NDArray[np.int32]:
        """The (F, 3) indices of each triangle's vertices."""
        return _read_only(cached_mesh(self.mesh_path).faces)

    @cached_property
    def diameter_mm(self) -> float:
        """The largest distance between two vertices, from models_info.json or else measured on the mesh."""
        return diameter(self.vertices_mm) if self._info is None else float(self._info["diameter"])

    @property
    def symmetries(self) -> Floats:
        """The (S, 4, 4) transforms that leave the object looking the same, in millimetres, with the identity first.

        A continuous symmetry is cut into the 315 turns that BOP scores with.
        """
        return _read_only(self._symmetries)

    def keypoints(self, count: int) -> NDArray[np.float32]:
        """Return (count, 3) vertices in millimetres, by farthest point sampling from the bounding box's centre.

        Fewer keypoints are the first ones of more. They repeat only if the mesh has too few distinct vertices.
        """
        if not (isinstance(count, int | np.integer) and count > 0):
            raise BopkitError(f"the number of keypoints is {count!r}", "Give a whole number from 1.")
        return self.vertices_mm[_keypoint_indices(InputFile.at(self.mesh_path), int(count))]

    @cached_property
    def _symmetries(self) -> Floats:
        with located(self.store.location, f"object {self.obj_id}"):
            if self._info is None:
                hint = "Run `bopkit annotate` to write the file, and add any symmetries to it."
                raise BopkitError(f"its symmetries are unknown, since it has no entry in {MODELS_INFO}", hint)
            return symmetry_transforms(self._info)


class UnknownObjectError(BopkitError, KeyError):
    """The dataset has no such object. It is a KeyError too, so that `in` and `get` work."""


class StoredObjects(Mapping[int, StoredObject]):
    """A dataset's objects by id. A name finds its object too."""

    def __init__(self, store: "Store") -> None:
        names, self._location = store.object_names, store.location
        self._by_id = {
            obj_id: StoredObject(store, obj_id, names.get(obj_id) or model_file(obj_id, ""))
            for obj_id in sorted({*names, *store.model_files, *store.models_info})
        }
        self._by_name = {stored.name: stored for stored in self._by_id.values()}

    def __repr__(self) -> str:
        return f"<bopkit objects: {self._listed() or 'none'}>"

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_id)

    def __len__(self) -> int:
        return len(self._by_id)

    def __getitem__(self, which: SupportsIndex | str) -> StoredObject:
        with suppress(KeyError, TypeError):
            return self._by_name[which] if isinstance(which, str) else self._by_id[operator.index(which)]
        hint = f"Choose one of {self._listed()}." if self else "It has no models."
        raise UnknownObjectError(f"there is no object {which!r}", hint, self._location)

    def _listed(self) -> str:
        return some((f"{obj_id} ({stored.name})" for obj_id, stored in self.items()), 30)


def _read_only(shared: Array) -> Array:
    view = shared.view()
    view.flags.writeable = False
    return view


@lru_cache(4096)
def _keypoint_indices(file: InputFile, count: int) -> Ints:
    return farthest_vertices(cached_mesh(file.path), count)


def appearance(mesh_path: Path) -> Appearance:
    """Return the colours of the faces of `cached_mesh`. A texture wins over vertex colours, as in bop_toolkit."""
    return _read_appearance(InputFile.at(mesh_path))


def _charge(colours: Appearance) -> int:
    return min(sum(array.nbytes for array in colours if array is not None), _APPEARANCE_CACHE_BYTES)


@cached(LRUCache(_APPEARANCE_CACHE_BYTES, getsizeof=_charge), lock=Lock())
def _read_appearance(file: InputFile) -> Appearance:
    (whole, warnings), mesh = read_whole_ply(file.path), cached_mesh(file.path)
    if warnings and whole.colors is None:
        raise DataError("its texture is not in its folder", "Put the file that its header names beside it.", file.path)
    corners = whole.faces
    wanted, given = (part.vertices_mm[part.faces].reshape(-1, 9) for part in (mesh, whole))
    if not np.array_equal(wanted, given):  # the faces of a mesh with several textures come sorted by texture
        corners = corners[np.lexsort(given.T)][np.lexsort(wanted.T).argsort()]
    return appearance_of(whole, file.path)._replace(corners=corners)
