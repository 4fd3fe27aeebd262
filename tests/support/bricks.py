"""One image of bricks, as another tool's dataset."""

import json

import numpy as np
import PIL.Image
import trimesh

from tests.support.truth import BOXES, HEIGHT, WIDTH, K, read_image


def write_dataset(root, poses, depth=None, suffix=""):
    """One image of bricks, in a dataset with a name that no tool knows."""
    scene = root / "val_odd" / "000007"
    (root / "models").mkdir(parents=True, exist_ok=True)
    trimesh.creation.box(bounds=BOXES["brick"]).export(root / "models/obj_000000.ply")
    for kind, pixels in {"rgb": np.zeros((HEIGHT, WIDTH, 3), np.uint8), "depth": depth}.items():
        if pixels is not None:
            (scene / f"{kind}{suffix}").mkdir(parents=True)
            PIL.Image.fromarray(pixels).save(scene / f"{kind}{suffix}" / "000005.png")
    gt = [{"obj_id": 0, "cam_R_m2c": p[:3, :3].ravel().tolist(), "cam_t_m2c": p[:3, 3].tolist()} for p in poses]
    (scene / f"scene_gt{suffix}.json").write_text(json.dumps({"5": gt}))
    (scene / f"scene_camera{suffix}.json").write_text(
        json.dumps({"5": {"cam_K": K.ravel().tolist(), "depth_scale": 0.1}})
    )
    return scene


def visible_mask(scene, index, suffix=""):
    return read_image(scene / f"mask_visib{suffix}" / f"000005_{index:06d}.png") > 0
