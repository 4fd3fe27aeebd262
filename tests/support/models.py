"""A dataset that exists for the sake of its meshes."""

import json
import shutil

import numpy as np
import PIL.Image

from tests.support.truth import HEIGHT, WIDTH, K


def dataset_with(root, meshes, infos=None):
    """`meshes` has a PLY's path, which brings the PNGs beside it, or its bytes, by object id."""
    (root / "models").mkdir(parents=True, exist_ok=True)
    for obj_id, mesh in meshes.items():
        (root / f"models/obj_{obj_id:06d}.ply").write_bytes(mesh if isinstance(mesh, bytes) else mesh.read_bytes())
        for texture in () if isinstance(mesh, bytes) else mesh.parent.glob("*.png"):
            shutil.copyfile(texture, root / "models" / texture.name)
    if infos is not None:
        (root / "models/models_info.json").write_text(json.dumps(infos))
    scene = root / "test/000001"
    (scene / "rgb").mkdir(parents=True)
    PIL.Image.fromarray(np.zeros((HEIGHT, WIDTH, 3), np.uint8)).save(scene / "rgb/000000.png")
    (scene / "scene_camera.json").write_text(json.dumps({"0": {"cam_K": K.ravel().tolist()}}))
    return root
