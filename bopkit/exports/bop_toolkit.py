"""bop_toolkit: the parameters that it has built in for the datasets it knows, and a script that supplies them."""

import os
from functools import partial
from importlib.resources import files

from bopkit.bop import layout
from bopkit.bop.description import read_dataset_info
from bopkit.codecs.images import read_header
from bopkit.errors import BopkitError
from bopkit.exports.plan import Plan, Workspace
from bopkit.exports.source import Source, View, picture
from bopkit.labels.derive import DEFAULT_DELTA_MM
from bopkit.storage.documents import Document, dumps, read_json

_ERRORS_WITHOUT_DEPTH = ("ad", "add", "adi", "mssd", "mspd", "cus", "proj")


def plan(source: Source, workspace: Workspace) -> Plan:
    infos, about = read_json(source.models_info(), "models_info"), read_dataset_info(source.root)
    labels = about.get("labels", {}) if "format_version" in about else {}
    targets = layout.targets_files(layout.find_scenes(source.root))
    splits = {}
    for split, views in source.views.items():
        first, *others = workspace.map(f"reading {split}", _scene_parameters, views)
        if odd := next((view for view, each in zip(views[1:], others, strict=True) if each != first), None):
            cause = f"its camera, image size or file types differ from {views[0].scene.path.name}'s"
            raise BopkitError(cause, "bop_toolkit has one of each for a split: give it its own.", odd.scene.path)
        splits[split] = {
            **first,
            "scene_ids": [view.scene.scene_id for view in views],
            "targets": targets.get(split, {}),
        }
    parameters = {
        "name": source.identifier(),
        "base_path": str(source.root),
        "camera_file": layout.camera_file(next(iter(source.views.values()))[0].sensor),
        "models_folder": source.models_info().parent.name,
        "obj_ids": list(source.models()),
        "symmetric_obj_ids": sorted(
            int(key)
            for key, info in infos.items()
            if info.get("symmetries_discrete") or info.get("symmetries_continuous")
        ),
        "delta_mm": labels.get("visibility_delta_mm", DEFAULT_DELTA_MM),
        "splits": splits,
    }
    runner = files("bopkit.exports").joinpath("toolkit_runner.py").read_bytes()
    usage = f"With the toolkit's Python: run.py SCRIPT [OPTIONS]. The dataset's name there is {parameters['name']}."
    return Plan({"all": partial(dict, {"dataset_params.json": dumps(parameters), "run.py": runner})}, usage)


def _scene_parameters(view: View) -> Document:
    """Its path templates start at a scene's folder."""
    record, sensor = view.first_record(), view.sensor
    header = read_header(picture(record))
    templates = {
        f"scene_{kind}_tpath": layout.scene_file(kind, sensor) for kind in ("camera", "gt", "gt_info", "gt_coco")
    }
    for kind in layout.MASK_KINDS:
        templates[f"{kind}_tpath"] = layout.with_sensor(kind, sensor) + "/{im_id:06d}_{gt_id:06d}.png"
    for modality in ("rgb", "gray", "depth"):
        folder, name = os.path.split(record.images.get(modality, f"{layout.with_sensor(modality, sensor)}/0.png"))
        templates[f"{modality}_tpath"] = f"{os.path.basename(folder)}/{{im_id:06d}}{os.path.splitext(name)[1]}"
    return {
        "im_size": [header.width, header.height],
        "im_modalities": sorted(record.images, key=layout.MODALITIES.index),
        "supported_error_types": [*_ERRORS_WITHOUT_DEPTH, *(["vsd"] if "depth" in record.images else [])],
        "templates": templates,
    }
