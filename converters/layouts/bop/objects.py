"""The objects of several datasets as one list."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bopkit.bop import layout
from bopkit.converters.layouts import published
from bopkit.converters.layouts.bop.repairs import Fix, factors_at, rescaled
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.model import ObjectModel
from bopkit.store.base import Store

_SAME_WITHIN_MM = 1e-3  # text files round


def read_objects(source: Store, fixes: Sequence[Fix]) -> tuple[list[ObjectModel], list[str]]:
    shifts_mm = {entry.id: entry.shift_mm for entry in source.info.objects}
    (models, warnings), infos = published.read_models(source, source.object_names), source.models_info
    repaired = []
    for model in models:
        if factor := factors_at(fixes, str(model.obj_id), of_mesh=True).get("mesh"):
            model = rescaled(model, factor, infos.get(model.obj_id, {}).get("diameter"))
        repaired.append(replace(model, shift_mm=shifts_mm.get(model.obj_id) or model.shift_mm))
    return repaired, warnings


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
