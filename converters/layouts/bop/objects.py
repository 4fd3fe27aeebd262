"""The objects of BOP datasets: with their meshes corrected, and several datasets' as one list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.models import centred
from bopkit.converters.layouts import published
from bopkit.converters.layouts.bop.repairs import Fixes, mesh_correction
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.mesh import Mesh, unit
from bopkit.geometry.poses import invert, rigid, transform_points, turn_about
from bopkit.geometry.surface import SurfacePoints
from bopkit.model import ContinuousSymmetry, ObjectModel
from bopkit.store.base import Store

_SAME_WITHIN_MM = 1e-3  # text files round
_CLEARLY_NEARER = 0.8


@dataclass(frozen=True, slots=True)
class MeshChanges:
    """What a source's poses need to know of its meshes, by object id."""

    paths: Mapping[int, Path]
    shifts_mm: Mapping[int, tuple[float, float, float]]  # what centring once added to the stored vertices
    new_T_olds: dict[int, Floats] = field(default_factory=dict)  # of the meshes that are corrected
    old_T_centred: dict[int, Floats] = field(default_factory=dict)  # of those that are then centred again


def read_objects(source: Store, fixes: Fixes) -> tuple[list[ObjectModel], MeshChanges, list[str]]:
    stored, warnings = published.read_models(source, source.object_names)
    changes = MeshChanges(source.models, {entry.id: entry.shift_mm for entry in source.info.objects if entry.shift_mm})
    models = []
    for model in stored:
        model = replace(model, shift_mm=changes.shifts_mm.get(model.obj_id, model.shift_mm))
        if (correction := mesh_correction(fixes, model.obj_id)).changes_mesh:
            was_centred = source.info.is_ours and centred(model) is model
            changes.new_T_olds[model.obj_id] = correction.new_T_old(model.shift_mm)
            model = corrected = _corrected(model, changes.new_T_olds[model.obj_id])
            if was_centred and (model := centred(corrected)) is not corrected:
                old_T_centred = rigid(translation=np.subtract(corrected.shift_mm, model.shift_mm))
                changes.old_T_centred[model.obj_id] = old_T_centred
                model = replace(model, eval_mesh=model.eval_mesh and _moved(model.eval_mesh, invert(old_T_centred)))
        models.append(model)
    return models, changes, warnings


def _corrected(model: ObjectModel, new_T_old: Floats) -> ObjectModel:
    """Correct the mesh. The mesh for scoring and each symmetry follow, unless they fit it better as they are."""
    mesh, old_T_new = _moved(model.mesh, new_T_old), invert(new_T_old)
    surface = SurfacePoints.of(mesh)

    def stays(as_it_is: Floats, following: Floats, points_mm: Floats | None = None) -> bool:
        if surface is None:
            return False
        return surface.gap_mm([as_it_is], points_mm) < _CLEARLY_NEARER * surface.gap_mm([following], points_mm)

    def discrete(symmetry: Floats) -> Floats:
        following = new_T_old @ symmetry @ old_T_new
        return symmetry if stays(symmetry, following) else following

    def continuous(line: ContinuousSymmetry) -> ContinuousSymmetry:
        following = ContinuousSymmetry(unit(new_T_old[:3, :3] @ line.axis), transform_points(new_T_old, line.offset_mm))
        turns = (turn_about(unit(choice.axis), choice.offset_mm, 2.0) for choice in (line, following))
        return line if stays(next(turns), next(turns)) else following

    eval_mesh = model.eval_mesh
    if eval_mesh and not stays(np.eye(4), new_T_old, eval_mesh.vertices_mm):
        eval_mesh = _moved(eval_mesh, new_T_old)
    return replace(
        model,
        mesh=mesh,
        eval_mesh=eval_mesh,
        symmetries_discrete=tuple(map(discrete, model.symmetries_discrete)),
        symmetries_continuous=tuple(map(continuous, model.symmetries_continuous)),
    )


def _moved(mesh: Mesh, new_T_old: Floats) -> Mesh:
    """Apply a transform that may scale evenly, or mirror."""
    return replace(
        mesh,
        vertices_mm=transform_points(new_T_old, mesh.vertices_mm).astype(np.float32),
        faces=np.ascontiguousarray(mesh.faces[:, ::-1]) if np.linalg.det(new_T_old) < 0 else mesh.faces,
        normals=None if mesh.normals is None else unit(mesh.normals @ new_T_old[:3, :3].T).astype(np.float32),
    )


def join_objects(
    joined: dict[int, ObjectModel], models: Sequence[ObjectModel], source: Store, renumber: bool
) -> dict[int, int]:
    """Add a dataset's objects to those of the earlier ones. Returns each one's id there."""
    new_ids: dict[int, int] = {}
    unmatched = dict(joined)
    for model in models:
        twins = [other for other in unmatched.values() if _is_same_mesh(model, other)]
        if twin := min(twins, key=lambda other: (other.name != model.name, other.obj_id != model.obj_id), default=None):
            if not _is_close(_symmetry_numbers(model), _symmetry_numbers(twin)):
                cause = f"object {model.obj_id} has the mesh of an earlier object {twin.obj_id}, but other symmetries"
                raise DataError(cause, f"Make them agree in {layout.MODELS_INFO}.", source.root)
            new_ids[model.obj_id] = unmatched.pop(twin.obj_id).obj_id
    names, next_id = {other.name for other in joined.values()}, max([*joined, *(other.obj_id for other in models)]) + 1
    for model in (other for other in models if other.obj_id not in new_ids):
        obj_id, name = model.obj_id, model.name
        if (obj_id in joined or name in names) and not renumber:
            what = "id" if obj_id in joined else "name"
            hint = "If they are different objects, add --renumber-objects. If not, give both datasets one mesh."
            raise DataError(
                f"object {obj_id} ({name}) has the {what} of an earlier one with another mesh", hint, source.root
            )
        if obj_id in joined:
            obj_id, next_id = next_id, next_id + 1
        joined[obj_id] = replace(model, obj_id=obj_id, name=f"{name}_{obj_id}" if name in names else name)
        new_ids[model.obj_id] = obj_id
    return new_ids


def _is_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, atol=_SAME_WITHIN_MM)


def _is_same_mesh(first: ObjectModel, second: ObjectModel) -> bool:
    """Two tins of one shape differ in their looks."""
    one, other = first.mesh, second.mesh
    same_looks = one.texture_png == other.texture_png and np.array_equal(
        np.asarray(one.colors), np.asarray(other.colors)
    )
    return same_looks and _is_close(one.vertices_mm, other.vertices_mm) and np.array_equal(one.faces, other.faces)


def _symmetry_numbers(model: ObjectModel) -> Array:
    axes = (part for symmetry in model.symmetries_continuous for part in (symmetry.axis, symmetry.offset_mm))
    return np.concatenate([[], *map(np.ravel, (*model.symmetries_discrete, *axes))])
