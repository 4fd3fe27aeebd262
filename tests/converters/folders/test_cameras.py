import os
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from tests.converters.folders.reading import add_config, read, rename
from tests.support import read_json
from tests.support.truth import (
    BOXES,
    box_depth,
    edit_text,
    pinhole_rays,
    pose,
    pose_rows,
    read_image,
    write_poses,
    write_raw,
)

K2 = np.array([[90.0, 0, 40.2], [0, 91, 29.6], [0, 0, 1]])
CAM2_T_MAIN = pose(Rotation.from_euler("y", 10, degrees=True).as_matrix(), (-80, 0, 20))
SECTION = "[sensors.Cam2]\nfx = 90\nfy = 91\ncx = 40.2\ncy = 29.6"
EXTRINSICS = f"cam_T_main = {CAM2_T_MAIN.ravel().tolist()}"
READ_WITH_TOOLKIT = """
import sys
from bop_toolkit_lib import inout
scene = sys.argv[1]
gt = inout.load_scene_gt(f"{scene}/scene_gt_cam2.json")
cameras = inout.load_scene_camera(f"{scene}/scene_camera_cam2.json")
print(list(gt), cameras[2]["cam_K"][1, 1], inout.load_depth(f"{scene}/depth_cam2/000002.png").shape)
"""


def seen(name, cam_T_source):
    return box_depth(BOXES[name], CAM2_T_MAIN @ cam_T_source, pinhole_rays(K2, range(80), range(60)))


@pytest.fixture
def rig(tmp_path):
    raw = tmp_path / "raw"
    truth = write_raw(raw)["a"]
    for stem, poses in truth.items():
        depths = np.array([seen(*item) for item in poses.items()])
        depth = np.rint(np.where(depths > 0, depths, 900).min(axis=0)).astype(np.uint16)
        for kind, pixels in (("rgb", np.full((60, 80, 3), int(stem), np.uint8)), ("depth", depth)):
            (raw / f"a/{kind}_cam2").mkdir(exist_ok=True)
            PIL.Image.fromarray(pixels).save(raw / f"a/{kind}_cam2/{stem}.png")
    return raw, truth


def write_both(raw, truth, names=("cam1", "CAM2")):
    rows = pose_rows(truth)
    write_poses(raw / "a/poses.csv", rows + [(stem, name, CAM2_T_MAIN @ known) for stem, name, known in rows])
    head, *lines = (raw / "a/poses.csv").read_text().splitlines()
    cells = [f"{line},{names[index >= len(rows)]}" for index, line in enumerate(lines)]
    (raw / "a/poses.csv").write_text("\n".join([f"{head},camera", *cells]))


@pytest.mark.slow
@pytest.mark.parametrize("has_rows", [False, True])
def test_a_second_camera_gets_its_suffix_and_true_labels(rig, has_rows):
    raw, truth = rig
    add_config(raw, SECTION if has_rows else f"{SECTION}\n{EXTRINSICS}")
    if has_rows:
        write_both(raw, truth)
    result, scene = bopkit.convert(raw, raw.parent / "out", workers=1), raw.parent / "out/train/000000"
    assert result.report.ok and not result.warnings
    assert [len(entries) for entries in read_json(scene / "scene_gt.json").values()] == [2, 2, 2]
    for stem, poses in truth.items():
        for index, item in enumerate(poses.items()):
            mask = read_image(scene / f"mask_cam2/{int(stem):06}_{index:06}.png") > 0
            assert mask.any() and (mask != (seen(*item) > 0)).sum() <= 1
    if has_rows and "BOP_TOOLKIT" in os.environ:
        command = [os.environ.get("BOP_TOOLKIT_PYTHON", sys.executable), "-c", READ_WITH_TOOLKIT, scene]
        output = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": os.environ["BOP_TOOLKIT"]})
        assert output.strip() == "[0, 1, 2] 91.0 (60, 80)"


def test_a_camera_is_declared_and_placed_or_else_named(rig):
    raw, truth = rig
    scene, (warning,) = read(raw)
    assert len(scene.frames) == 3 and "depth_cam2/, rgb_cam2/" in warning and "[sensors.cam2]" in warning
    add_config(raw, SECTION)
    with pytest.raises(bopkit.BopkitError, match="nothing says where this camera is"):
        read(raw)
    write_both(raw, truth, ("cam1", "cam_2"))
    with pytest.raises(bopkit.BopkitError, match="line 8: there is no camera 'cam_2'"):
        read(raw)


def test_rows_of_an_undeclared_camera_never_become_more_objects(rig):
    write_both(*rig, ("", "cam2"))
    with pytest.raises(bopkit.BopkitError, match=r"\[sensors.cam2\]"):
        read(rig[0])


def test_rows_of_a_misspelt_camera_never_become_more_objects(rig):
    add_config(rig[0], f"{SECTION}\n{EXTRINSICS}")
    write_both(*rig, ("", "cam 2"))
    with pytest.raises(bopkit.BopkitError, match="there is no camera 'cam 2'"):
        read(rig[0])


def test_all_cameras_have_names_and_their_own_times(rig):
    raw, truth = rig
    (raw / "a/rgb_cam2/0.png").unlink()
    (raw / "a/depth_cam2/0.png").unlink()
    rename(raw / "a", rgb="left_color/5.{}00.png", depth="left_depth/5.{}02.png")
    rename(raw / "a", rgb_cam2="cam2/rgb/5.{}07.png", depth_cam2="cam2/depth/5.{}08.png")
    write_poses(raw / "a/poses.csv", [(f"5.{stem}", *rest) for stem, *rest in pose_rows(truth)])
    add_config(raw, f"{SECTION}\n{EXTRINSICS}")
    with pytest.raises(bopkit.BopkitError, match=r"\[sensors.left\]"):
        read(raw)
    edit_text(raw / "capture.toml", "[camera]", "[sensors.left]")
    (raw / "a/exclude.txt").write_text("5.1")
    scene, warnings = read(raw)
    assert ([(frame.sensor, frame.im_id) for frame in scene.frames], warnings) == (
        [("left", 0), ("left", 2), ("cam2", 2)],
        [],
    )
    assert scene.frames[2].images["rgb"].pixels().max() == 2
