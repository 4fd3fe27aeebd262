"""bop_toolkit: the parameters that it has built in for the datasets it knows, and a script that supplies them."""

import os
from functools import partial
from importlib.resources import files

from bopkit.bop import layout
from bopkit.errors import BopkitError
from bopkit.exports.plan import Export, ExportedScene, ExportPlan, Selection, Workspace
from bopkit.storage.documents import Document, dumps

_ERRORS_WITHOUT_DEPTH = ("ad", "add", "adi", "mssd", "mspd", "cus", "proj")


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    splits = {}
    for split, streams in selection.streams.items():
        for stream in (stream for stream in streams if stream.maker):
            cause = "bop_toolkit reads the dataset's own files, and this scene's pinhole version is not stored"
            raise BopkitError(cause, "Run `bopkit undistort` on the dataset first.", stream.scene.path)
        first, *others = workspace.map(f"reading {split}", _scene_parameters, streams)
        if odd := next((stream for stream, other in zip(streams[1:], others, strict=True) if other != first), None):
            cause = f"its camera, image size or file types differ from {streams[0].scene.path.name}'s"
            raise BopkitError(cause, "bop_toolkit has one of each for a split: give it its own.", odd.scene.path)
        splits[split] = {
            **first,
            "scene_ids": [stream.scene.scene_id for stream in streams],
            "targets": selection.store.splits[split].targets_files,
        }
    parameters = {
        "name": selection.identifier(),
        "base_path": str(selection.store.root),
        "camera_file": layout.camera_file(next(iter(selection.streams.values()))[0].sensor),
        "models_folder": selection.models_info().parent.name,
        "obj_ids": list(selection.models()),
        "symmetric_obj_ids": selection.symmetric_ids(),
        "delta_mm": selection.store.info.labels.delta_mm,
        "splits": splits,
    }
    if official := selection.store.official:
        parameters["delta_mm"] = official.delta_mm
    runner = files("bopkit.exports").joinpath("toolkit_runner.py").read_bytes()
    usage = f"With the toolkit's Python: run.py SCRIPT [OPTIONS]. The dataset's name there is {parameters['name']}."
    return ExportPlan({"all": partial(dict, {"dataset_params.json": dumps(parameters), "run.py": runner})}, usage)


def _scene_parameters(stream: ExportedScene) -> Document:
    """Describe a scene. Its path templates start at a scene's folder."""
    record, sensor = stream.first_view(), stream.sensor
    height, width = record.shape()
    templates = {
        f"scene_{kind}_tpath": layout.scene_file(kind, sensor) for kind in ("camera", "gt", "gt_info", "gt_coco")
    }
    for kind in layout.MASK_KINDS:
        templates[f"{kind}_tpath"] = layout.with_sensor(kind, sensor) + "/{im_id:06d}_{gt_id:06d}.png"
    for modality in ("rgb", "gray", "depth"):
        folder, name = os.path.split(record.images.get(modality, f"{layout.with_sensor(modality, sensor)}/0.png"))
        templates[f"{modality}_tpath"] = f"{os.path.basename(folder)}/{{im_id:06d}}{os.path.splitext(name)[1]}"
    return {
        "im_size": [width, height],
        "im_modalities": sorted(record.images, key=layout.MODALITIES.index),
        "supported_error_types": [*_ERRORS_WITHOUT_DEPTH, *(["vsd"] if "depth" in record.images else [])],
        "templates": templates,
    }


EXPORT = Export(_plan)
