"""Rendered captures of an object on a board, with a distorting lens and a noisy sensor."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from bopkit.codecs.meshes.ply import encode_ply
from bopkit.demo.scenery import looking_at, turned
from bopkit.demo.sweep import BOARD_TOML, photograph_on_board
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import rigid
from tests.support import read_json

CAMERA = Pinhole(640, 480, 790.0, 796.0, 324.2, 235.1)
DISTORTION = [-0.18, 0.09, 0.001, -0.002, 0.0]
ANGLES = (10, 70, 130, 190, 250, 310)


def upright(x_mm, y_mm, height_mm=0, degrees=20):
    return rigid(np.diag([1.0, -1, -1]), (x_mm, y_mm, -height_mm)) @ turned(degrees)


def cam_T_board(degrees):
    return looking_at((0, 0, 0), (0, -340, 480)) @ turned(degrees) @ rigid(np.diag([1.0, -1, -1]), (-100, 140, 0))


def pose_error(found, truth, point_mm=(0, 0, 0)):
    """Millimetres at a point of the model, and degrees."""
    turn = Rotation.from_matrix(found[:3, :3].T @ truth[:3, :3])
    return np.linalg.norm((found - truth) @ [*point_mm, 1]), np.degrees(turn.magnitude())


def write_config(raw, prop, board_T_model, rig="frames"):
    (raw / "model.ply").write_bytes(encode_ply(prop.mesh, binary=True))
    (raw / "capture.toml").write_text(
        f'rig = "{rig}"\n[units]\nmodel = "mm"\ndepth = "mm"\n'
        f"[camera]\nfx = {CAMERA.fx}\nfy = {CAMERA.fy}\ncx = {CAMERA.cx}\ncy = {CAMERA.cy}\ndistortion = {DISTORTION}\n"
        f'{BOARD_TOML}[objects.{prop.name}]\nid = 1\nmodel = "model.ply"\n'
        f"board_T_model = {board_T_model.ravel().tolist()}\n"
    )


def write_capture(raw, prop, board_T_model, rig="frames", clutter=None):
    """`clutter` is a further prop and its pose, of which the capture says nothing."""
    rng = np.random.default_rng(1)
    pixels = np.indices(CAMERA.shape, np.float32)[::-1].reshape(2, -1).T.copy()
    ideal = cv2.undistortPoints(pixels[:, None], CAMERA.matrix, np.array(DISTORTION), P=CAMERA.matrix)
    ideal = ideal.reshape(*CAMERA.shape, 2)
    folders = [raw / "take" / name for name in (("rgb", "depth") if rig == "frames" else ("B50/rgb/AE", "B50/depth/0"))]
    for index, degrees in enumerate(ANGLES):
        colour, depth_mm = photograph_on_board(CAMERA, cam_T_board(degrees), prop, board_T_model)
        if clutter:
            other_colour, other_mm = photograph_on_board(CAMERA, cam_T_board(degrees), *clutter)
            colour = np.where((other_mm < depth_mm)[..., None], other_colour, colour)
            depth_mm = np.minimum(depth_mm, other_mm)
        colour = cv2.remap(colour, ideal, None, cv2.INTER_LINEAR) + rng.normal(0, 3, (*CAMERA.shape, 1))
        depth_mm = cv2.remap(depth_mm, ideal, None, cv2.INTER_NEAREST)
        valid = (depth_mm > 0) & (rng.random(CAMERA.shape) > 0.05)
        depth_mm = valid * (depth_mm + rng.normal(0, 1.5, CAMERA.shape))
        images = colour[..., ::-1].clip(0, 255).astype(np.uint8), np.rint(depth_mm).astype(np.uint16)
        for folder, image in zip(folders, images, strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / f"{index}.png"), image)
    write_config(raw, prop, board_T_model, rig)
    return raw


def converted_errors(out, prop, board_T_model):
    """The error of every pose in a converted capture."""
    vertices = prop.mesh.vertices_mm
    source_T_model = rigid(translation=(vertices.min(axis=0) + vertices.max(axis=0)) / 2)
    return {
        int(im_id): pose_error(
            rigid(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"]),
            cam_T_board(ANGLES[int(im_id)]) @ board_T_model @ source_T_model,
        )
        for path in out.glob("*/*/scene_gt.json")
        for im_id, (entry,) in read_json(path).items()
    }
