"""FoundationPose: a folder like its demo's for each object of each scene, and meshes in metres."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from bopkit.bop import layout
from bopkit.bop.records import instance_from_entry
from bopkit.bop.view import View
from bopkit.errors import BopkitError
from bopkit.exports.contents import Files, colour_image, depth_image, model_files
from bopkit.exports.plan import Export, ExportedScene, ExportPlan, Selection, Workspace, is_visible, mask_files
from bopkit.geometry.arrays import Floats

_MM_PER_M = 1000


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    parts = selection.scene_parts(_scene_files)
    for obj_id, path in selection.models().items():
        parts[f"model {obj_id}"] = partial(model_files, "models", obj_id, path, unit_mm=_MM_PER_M)
    trap = 'FoundationPose replaces "rgb" throughout a path to find depth, so give it a path without that word'
    usage = "Give run_demo.py a mesh from models/ as --mesh_file, and an object's folder as --test_scene_dir."
    return ExportPlan(parts, usage, [trap] if "rgb" in str(workspace.out) else [])


def _scene_files(stream: ExportedScene) -> Files:
    files: Files = {}
    scene = layout.scene_path(stream.scene.split.replace("rgb", "RGB"), stream.scene.scene_id)
    for view in stream.views():
        if "depth" not in view.images:
            cause = f"image {view.im_id} has no depth, which FoundationPose needs"
            raise BopkitError(cause, "Choose a split that has depth with --split.", stream.scene.path)
        masks, cam_K = mask_files(view), _text(np.reshape(view.camera["cam_K"], (3, 3)))
        _, colour = colour_image(view, (".png",))
        depth = depth_image(view, step_mm=1.0)
        for index, (name, cam_T_model_m) in enumerate(_instances(view)):
            folder, stem = f"{scene}/{name}", f"{view.im_id:06d}"
            if f"{folder}/cam_K.txt" not in files and not is_visible(view, index):
                continue  # tracking starts from the first frame's mask
            if files.setdefault(f"{folder}/cam_K.txt", cam_K) != cam_K:
                cause = f"cam_K changes at image {view.im_id}, and FoundationPose's folder has only one"
                raise BopkitError(cause, "Give the dataset to its BOP reader instead.", stream.scene.path)
            files[f"{folder}/rgb/{stem}.png"] = colour
            files[f"{folder}/depth/{stem}.png"] = depth
            files[f"{folder}/masks/{stem}.png"] = masks[index]
            files[f"{folder}/annotated_poses/{stem}.txt"] = _text(cam_T_model_m)
    return files


def _instances(view: View) -> Iterator[tuple[str, Floats]]:
    """Yield each instance's folder and pose. BOP does not track them, so copies of an object go by their order."""
    seen: Counter[int] = Counter()
    for instance in map(instance_from_entry, view.gt or ()):
        seen[instance.obj_id] += 1
        copy = f"_{seen[instance.obj_id]}" if seen[instance.obj_id] > 1 else ""
        cam_T_model_m = instance.cam_T_model.copy()
        cam_T_model_m[:3, 3] /= _MM_PER_M
        yield layout.model_file(instance.obj_id, copy), cam_T_model_m


def _text(matrix: Floats) -> bytes:
    return "".join(f"{' '.join(map(repr, row))}\n" for row in matrix.astype(float).tolist()).encode()


EXPORT = Export(_plan)
