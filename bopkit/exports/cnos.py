"""CNOS: rendered templates of each object, and the test images in the one place where it looks."""

from functools import partial
from pathlib import Path

from bopkit.bop import layout
from bopkit.exports.contents import Files, colour_image
from bopkit.exports.plan import Export, ExportedScene, ExportPlan, Selection, Workspace, overrides
from bopkit.exports.stand_in import StandIn
from bopkit.exports.templates import as_npy, colour_file, template_poses, templates, viewpoints
from bopkit.geometry.cameras import Pinhole
from bopkit.storage.documents import dumps

_CAMERA = Pinhole(640, 480, 572.4114, 573.57043, 325.2611, 242.04899)
_SUBDIVISIONS = 3  # it picks its 42, 162 or 642 views out of these


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    stand_in = StandIn.of(selection)
    parts = selection.scene_parts(partial(_scene_files, stand_in.name))
    parts["ids"] = stand_in.files
    for obj_id, path in selection.models().items():
        folder = f"templates_pyrender/{stand_in.name}/{layout.model_file(stand_in.ids[obj_id], '')}"
        parts[f"templates/{obj_id}"] = partial(_template_files, folder, path)
    usage = [
        f"To segment {split}, in CNOS: python run_inference.py "
        + overrides(
            {
                "dataset_name": stand_in.name,
                "model.onboarding_config.rendering_type": "pyrender",
                "data.query_dataloader.root_dir": f"{workspace.out}/{split}/",
                "data.reference_dataloader.template_dir": f"{workspace.out}/",
            }
        )
        for split in selection.streams
    ]
    caches = ("templates_pyrender/*/descriptors*.pth", "*/*/test_metaData.json")
    return ExportPlan(parts, "\n".join([*usage, *stand_in.steps()]), caches=caches)


def _template_files(folder: str, path: Path) -> Files:
    poses = template_poses(path, viewpoints(_SUBDIVISIONS))
    files: Files = {f"{folder}/poses.npy": as_npy(poses)}
    for number, template in enumerate(templates(path, poses, _CAMERA, is_lit=True)):
        files[f"{folder}/{number:06d}.png"] = partial(colour_file, template)
    return files


def _scene_files(name: str, stream: ExportedScene) -> Files:
    folder, cameras = f"{stream.scene.split}/{name}/test/{stream.scene.scene_id:06d}", {}
    files: Files = {}
    for view in stream.views():
        suffix, colour = colour_image(view)
        files[f"{folder}/{layout.image_file('rgb', '', view.im_id, suffix)}"] = colour
        cameras[view.im_id] = {"cam_K": view.camera["cam_K"]}
    return files | {f"{folder}/{layout.scene_file('camera', '')}": dumps(cameras)}


EXPORT = Export(_plan, takes_unlabelled=True, only_tests=True)
