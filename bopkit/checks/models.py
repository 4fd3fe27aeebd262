"""Checks of the models folders' listings."""

from bopkit.bop import layout
from bopkit.checks.findings import finding, finding_in_files
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import Dataset, dataset_check
from bopkit.errors import some


@dataset_check
def poses_have_models(dataset: Dataset) -> Findings:
    has_poses = any("gt" in summary.stream.files for split in dataset.splits for summary in dataset.streams(split))
    if has_poses and dataset.obj_ids is None:
        yield finding("no-models", "models", "no models folder holds a mesh")


@dataset_check
def meshes_match_models_info(dataset: Dataset) -> Findings:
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
            yield finding_in_files("missing-model", paths, f"there is no mesh for object {some(absent)}")


@dataset_check
def mesh_names_are_padded(dataset: Dataset) -> Findings:
    for folder, meshes in dataset.meshes.items():
        if odd := [obj_id for obj_id, path in meshes.items() if path.name != layout.model_file(obj_id)]:
            paths = [f"{folder}/{meshes[obj_id].name}" for obj_id in odd]
            yield finding_in_files("unpadded-name", paths, f"BOP tools look for {layout.model_file(odd[0])}")
