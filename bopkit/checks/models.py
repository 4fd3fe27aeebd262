"""Checks of the models folders' listings and models_info files. No mesh is opened."""

from collections.abc import Iterator, Mapping

import numpy as np

from bopkit.bop import layout
from bopkit.checks.findings import finding, finding_in_files
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import DatasetFiles, dataset_check
from bopkit.errors import some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import is_rotation, turn_about
from bopkit.storage.documents import Document
from bopkit.storage.files import list_names

_TRIED_ANGLES = np.radians([45, 100, 180])  # no few-fold symmetry fits them all
_SMALLEST_MM, _LARGEST_MM = 2.0, 10_000.0  # a screw is larger than the first, and a car smaller than the second


@dataset_check
def poses_have_models(dataset: DatasetFiles) -> Findings:
    has_poses = any("gt" in stream.files for stream in dataset.streams)
    if has_poses and dataset.obj_ids is None:
        yield finding("no-models", "models", _wrong_format(dataset, "models") or "no models folder holds a mesh")


@dataset_check
def meshes_match_models_info(dataset: DatasetFiles) -> Findings:
    for folder, meshes in dataset.meshes.items():
        path, info = f"{folder}/{layout.MODELS_INFO}", dataset.models_info.get(folder)
        listed = set(map(int, info or ()))
        if meshes and folder not in dataset.models_info:
            yield finding("missing-file", path, "the meshes have no models_info.json; `bopkit annotate` writes it")
        if info is not None and (unlisted := sorted(meshes.keys() - listed)):
            pointers = [f"/{obj_id}" for obj_id in unlisted]
            yield finding("missing-model-info", path, f"there is no entry for object {some(unlisted)}", pointers)
        # Scoring needs each object of `models` in `models_eval` too.
        originals = dataset.meshes.get(folder.removesuffix("_eval"), {})
        if absent := sorted(listed.union(originals) - meshes.keys()):
            paths = [f"{folder}/{layout.model_file(obj_id)}" for obj_id in absent]
            message = _wrong_format(dataset, folder, absent) or f"there is no mesh for object {some(absent)}"
            yield finding_in_files("missing-model", paths, message)


def _wrong_format(dataset: DatasetFiles, folder: str, obj_ids: list[int] | None = None) -> str:
    return layout.wrong_mesh_format(list_names(dataset.root / folder), obj_ids)


@dataset_check
def mesh_names_are_padded(dataset: DatasetFiles) -> Findings:
    for folder, meshes in dataset.meshes.items():
        if odd := [obj_id for obj_id, path in meshes.items() if path.name != layout.model_file(obj_id)]:
            paths = [f"{folder}/{meshes[obj_id].name}" for obj_id in odd]
            yield finding_in_files("unpadded-name", paths, f"BOP tools look for {layout.model_file(odd[0])}")


@dataset_check
def objects_have_a_likely_size(dataset: DatasetFiles) -> Findings:
    yield from unlikely_sizes(
        {f"{dataset.main_models}/{layout.model_file(obj_id)}": size for obj_id, size in dataset.diameters_mm.items()}
    )


def unlikely_sizes(diameters_mm: Mapping[str, float]) -> Findings:
    """Find the meshes, given by path, whose size is not that of an object in millimetres."""
    tiny = {path: size for path, size in diameters_mm.items() if size < _SMALLEST_MM}
    huge = {path: size for path, size in diameters_mm.items() if size > _LARGEST_MM}
    for odd, guess in ((tiny, "metres"), (huge, "a mesh that was scaled twice")):
        if odd:
            message = f"the object is {next(iter(odd.values())):.3g} mm across, which looks like {guess}"
            yield finding_in_files("mesh-units", list(odd), message)


@dataset_check
def symmetries_are_rigid(dataset: DatasetFiles) -> Findings:
    seen: set[str] = set()  # the other folders mostly repeat the mistake
    for folder, infos in dataset.models_info.items():
        with np.errstate(all="ignore"):
            entries = (infos or {}).items()
            bad = [f"/{key}/{place}" for key, info in entries for place, moves in symmetries(info) if not moves]
        if pointers := [pointer for pointer in bad if pointer not in seen]:
            message = "it is not a rotation and a translation, with a last row of 0, 0, 0, 1"
            message = "the axis has no direction" if "continuous" in pointers[0] else message
            yield finding("bad-symmetry", f"{folder}/{layout.MODELS_INFO}", message, pointers)
        seen.update(bad)


def symmetries(info: Document) -> Iterator[tuple[str, list[Floats]]]:
    """Yield each symmetry's place in a models_info entry and 4x4 transforms that stand for it, if it is rigid."""
    for index, values in enumerate(info.get("symmetries_discrete", ())):
        move = np.array(values, float).reshape(4, 4)
        is_rigid = is_rotation(move[:3, :3]) and np.allclose(move[3], (0, 0, 0, 1), atol=1e-4)
        yield f"symmetries_discrete/{index}", [move] if is_rigid else []
    for index, entry in enumerate(info.get("symmetries_continuous", ())):
        axis, offset_mm = np.array(entry["axis"], float), np.array(entry["offset"], float)
        length = np.linalg.norm(axis)
        angles = _TRIED_ANGLES if 0 < length < np.inf else ()
        yield f"symmetries_continuous/{index}", [turn_about(axis / length, offset_mm, angle) for angle in angles]
