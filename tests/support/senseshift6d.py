"""A small tree like SenseShift6D's download, with all that its authors' code mentions."""

import json

import numpy as np
import trimesh

from tests.support.sweeps import save
from tests.support.truth import BOXES, HEIGHT, WIDTH, K, box_depth, random_poses

SMALL = {
    "train": ("AE", "AEG0", "AEG32", "E78G0", "E312G32"),
    "test": ("AE", "AEG16", "AEG48", "E39G16", "E156G48"),
}


def bias_mm(mark, light, mode):
    return 4 * (mark == "train") - 2 * (light != 50) + mode - 2


def write_labels(folder, poses, obj_id=2, depth_scale=1.0):
    tables = {"camera": {}, "gt": {}, "gt_info": {}}
    for im_id, pose in poses.items():
        mask = box_depth(BOXES["brick"], pose) > 0
        for kind in ("mask", "mask_visib"):
            save(folder / kind / f"{im_id:06d}_000000.png", mask.astype(np.uint8) * 255)
        rows, columns = np.nonzero(mask)
        box = [int(value) for value in (columns.min(), rows.min(), np.ptp(columns), np.ptp(rows))]
        counts = dict.fromkeys(("px_count_all", "px_count_valid", "px_count_visib"), len(rows))
        rotation, translation = pose[:3, :3].ravel().tolist(), pose[:3, 3].tolist()
        tables["camera"][im_id] = {"cam_K": K.ravel().tolist(), "depth_scale": depth_scale}
        tables["gt"][im_id] = [{"cam_R_m2c": rotation, "cam_t_m2c": translation, "obj_id": obj_id}]
        tables["gt_info"][im_id] = [{"bbox_obj": box, "bbox_visib": box, **counts, "visib_fract": 1.0}]
    for kind, table in tables.items():
        (folder / f"scene_{kind}.json").write_text(json.dumps(table))


def write_download(root, settings=SMALL, lights=(25, 50), im_ids=(0, 1)):
    """Return the poses of train and test. Every colour image is marked, and every depth image has its own bias."""
    rng, truth = np.random.default_rng(3), {}
    for folder in ("models", "models_eval"):
        (root / folder).mkdir(parents=True)
        for obj_id in (1, 2):
            trimesh.creation.box(bounds=BOXES["brick"]).export(root / folder / f"obj_{obj_id:06d}.ply")
        (root / folder / "models_info.json").write_text(json.dumps({key: {"diameter": 9800**0.5} for key in "12"}))
    for mark, names in settings.items():
        truth[mark] = {im_id: random_poses(rng)["brick"] for im_id in im_ids}
        for light in lights:
            folder = root / mark / f"B{light}" / "000001"
            write_labels(folder, truth[mark])
            for im_id, pose in truth[mark].items():
                for name in names:
                    colour = np.full((HEIGHT, WIDTH, 3), rng.integers(0, 256, 3), np.uint8)
                    save(folder / f"rgb/{name}/{im_id:06d}.png", colour)
                depth_mm = box_depth(BOXES["brick"], pose)
                for mode in range(4):
                    steps = np.rint(np.where(depth_mm > 0, depth_mm + bias_mm(mark, light, mode), 900))
                    save(folder / f"depth/{mode}/{im_id:06d}.png", steps.astype(np.uint16))
    return truth


def write_rendered(root):
    """Both objects have a scene 0, with JPEG colour and depth in tenths of a millimetre."""
    rng = np.random.default_rng(4)
    for obj_id in (1, 2):
        folder, pose = root / f"train_pbr/obj{obj_id}/000000", random_poses(rng)["brick"]
        write_labels(folder, {0: pose}, obj_id, 0.1)
        save(folder / "rgb/000000.jpg", np.full((HEIGHT, WIDTH, 3), 60 * obj_id, np.uint8))
        save(folder / "depth/000000.png", np.rint(box_depth(BOXES["brick"], pose) * 10).astype(np.uint16))
