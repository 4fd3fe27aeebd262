"""Small datasets without images, and results for them."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from tests.support.handmade import write_json
from tests.support.truth import pose

CAM_K = [500.0, 0, 320, 0, 500, 240, 0, 0, 1]
DIAMETER_MM = 100.0
HALF_TURN = np.diag([-1.0, -1, 1, 1])
# 1 has no symmetry, 2 a half turn, and 3 an axis beside the origin and a flip.
INFOS = {
    1: {},
    2: {"symmetries_discrete": [HALF_TURN.ravel().tolist()]},
    3: {
        "symmetries_continuous": [{"axis": [0, 0, 1], "offset": [5, 0, 0]}],
        "symmetries_discrete": [np.diag([1.0, -1, -1, 1]).ravel().tolist()],
    },
}
MESHES = {
    1: trimesh.creation.box((80, 48, 36)),
    2: trimesh.creation.box((80, 48, 36)),
    3: trimesh.creation.cylinder(30, 80, sections=24).apply_translation((5, 0, 0)),
}


def at(x_mm=0.0, y_mm=0.0, z_mm=500.0, rotvec=(0, 0, 0)):
    return pose(Rotation.from_rotvec(rotvec).as_matrix(), (x_mm, y_mm, z_mm))


def write_truth(root, scenes, conditions=None, camera=None, split="test", **about):
    """`scenes` holds, by scene and image, (obj_id, pose) or (obj_id, pose, visib_fract)."""
    write_json(root / "models/models_info.json", {n: {"diameter": DIAMETER_MM, **info} for n, info in INFOS.items()})
    for obj_id, mesh in MESHES.items():
        mesh.export(root / f"models/obj_{obj_id:06d}.ply")
    write_json(root / "camera.json", {"width": 640, "height": 480, "fx": 500, "fy": 500, "cx": 320, "cy": 240})
    for scene_id, images in scenes.items():
        folder = root / split / f"{scene_id:06d}"
        write_json(folder / "scene_camera.json", dict.fromkeys(images, camera or {"cam_K": CAM_K, "depth_scale": 1}))
        for kind, entry in (("gt", _gt_entry), ("gt_info", _info_entry)):
            table = {im_id: [entry(*each) for each in instances] for im_id, instances in images.items()}
            write_json(folder / f"scene_{kind}.json", table)
    if conditions:
        entries = [{"scene_id": n, "samples": len(scenes[n]), **conditions[n]} for n in scenes]
        samples = sum(map(len, scenes.values()))
        write_json(root / f"splits/{split}.json", {"name": split, "samples": samples, "scenes": entries})
    objects = [{"id": 1, "name": "box"}, {"id": 2, "name": "=brick|"}, {"id": 3, "name": "tin"}]
    write_json(root / "dataset_info.json", {"format_version": 1, "name": "small", "objects": objects, **about})
    return root


def _gt_entry(obj_id, cam_T_model, visib_fract=1.0):
    rotation, translation = cam_T_model[:3, :3].ravel().tolist(), cam_T_model[:3, 3].tolist()
    return {"obj_id": obj_id, "cam_R_m2c": rotation, "cam_t_m2c": translation}


def _info_entry(obj_id, cam_T_model, visib_fract=1.0):
    counts = dict.fromkeys(("px_count_all", "px_count_valid", "px_count_visib"), 100)
    return {"bbox_obj": [0, 0, 9, 9], "bbox_visib": [0, 0, 9, 9], "visib_fract": visib_fract, **counts}


def write_results(path, rows):
    """Each row is (scene_id, im_id, obj_id, score, pose)."""
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for *head, cam_T_model in rows:
        vectors = (" ".join(map(str, part.ravel().tolist())) for part in (cam_T_model[:3, :3], cam_T_model[:3, 3]))
        lines.append(",".join([*map(str, head), *vectors, "-1"]))
    path.write_text("\n".join(lines) + "\n")
    return path
