"""A camera on a robot's flange."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit.converters.trajectories.robot_calibration import calibrate_hand_eye
from bopkit.demo import sweep
from bopkit.demo.scenery import BRACKET, looking_at, turned
from bopkit.demo.unlabelled import TableTake, write_capture
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.poses import angle_between_deg, invert, rigid
from tests.support.takes import read_path, worst_errors
from tests.support.truth import edit_text

FLANGE_T_CAMERA = rigid(Rotation.from_rotvec((0.2, -0.1, 1.5)).as_matrix(), (45, -80, 60))
BASE_T_WORLD = turned(30, (600, 100, -20))
MOUNT = f"flange_T_camera = {FLANGE_T_CAMERA.ravel().tolist()}\n"
# By the lines under [robot]: the columns, and their values.
FORMS = {
    "": ("qw,qx,qy,qz", lambda turn: np.roll(turn.as_quat(), 1)),
    "\n": ("r11,r12,r13,r21,r22,r23,r31,r32,r33", lambda turn: turn.as_matrix().ravel()),
    'rotation = "rotvec"\nangles = "rad"\n': ("rx,ry,rz", lambda turn: turn.as_rotvec()),
    # KUKA's A, B and C turn about z, the new y and the newest x.
    'rotation = "fixed_xyz"\nangles = "deg"\n': ("rz,ry,rx", lambda turn: turn.as_euler("ZYX", True)),
    'rotation = "fixed_zyx"\nangles = "rad"\n': ("rx,ry,rz", lambda turn: turn.as_euler("XYZ")),
}


def flange_poses(cam_T_world):
    return BASE_T_WORLD @ invert(cam_T_world) @ invert(FLANGE_T_CAMERA)


def add_robot(raw, cam_T_world, form="", mount=MOUNT):
    columns, values = FORMS[form]
    rows = [
        ",".join(map(str, (frame, *pose[:3, 3], *values(Rotation.from_matrix(pose[:3, :3])))))
        for frame, pose in enumerate(flange_poses(cam_T_world))
    ]
    (raw / "table/flange_poses.csv").write_text("\n".join([f"frame,tx,ty,tz,{columns}", *rows, ""]))
    with open(raw / "capture.toml", "a") as file:
        file.write(f"[robot]\n{form}{mount}")


@pytest.fixture
def take(tmp_path):
    return write_capture(tmp_path, TableTake.of(3, width=160, arc_deg=20))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_rotation(tmp_path, take, form):
    add_robot(tmp_path, take.cam_T_world, form)
    assert np.allclose(list(read_path(tmp_path).cam_T_world.values()), take.cam_T_world @ invert(BASE_T_WORLD))


def test_matrix_files_in_metres(tmp_path, take):
    edit_text(tmp_path / "capture.toml", 'pose = "mm"', 'pose = "m"')
    add_robot(tmp_path, take.cam_T_world)
    (tmp_path / "table/flange_poses.csv").unlink()
    (tmp_path / "table/flange_poses").mkdir()
    for frame, pose in enumerate(flange_poses(take.cam_T_world)[:2]):
        np.savetxt(tmp_path / f"table/flange_poses/{frame}.txt", rigid(pose[:3, :3], pose[:3, 3] / 1000))
    path = read_path(tmp_path)
    assert np.allclose(list(path.cam_T_world.values()), take.cam_T_world[:2] @ invert(BASE_T_WORLD))
    assert "left out 1 frame without a pose (2)" in "".join(path.warnings)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("capture.toml", 'angles = "deg"', "", "could be meant in several ways"),
        ("capture.toml", '"deg"', '"rad"', "over two whole turns in rad"),
        ("capture.toml", MOUNT, "", "cannot be found from 3 poses"),
        ("table/flange_poses.csv", "\n2,", "\n1,", "line 4: frame 1 is listed twice"),
        ("table/flange_poses.csv", "\n2,", "\n7,", "line 4: there is no image for frame '7'"),
        ("table/flange_poses.csv", ",rx", ",c", "no whole rotation"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, take, file, old, new, message):
    add_robot(tmp_path, take.cam_T_world, 'rotation = "fixed_xyz"\nangles = "deg"\n')
    edit_text(tmp_path / file, old, new)
    with pytest.raises(BopkitError, match=message):
        read_path(tmp_path)


def assert_mount_is_told(path, within_mm):
    (numbers,) = re.findall(r"flange_T_camera = \[(.*)\]", "\n".join(path.warnings))
    told = np.array(numbers.split(","), float).reshape(4, 4)
    assert (
        np.linalg.norm((told - FLANGE_T_CAMERA)[:3, 3]) < within_mm and angle_between_deg(told, FLANGE_T_CAMERA) < 0.3
    )


@pytest.mark.slow
def test_the_mount_is_found_by_odometry(tmp_path):
    take = write_capture(tmp_path, TableTake.of(10, width=320, arc_deg=70))
    add_robot(tmp_path, take.cam_T_world, mount="")
    path = read_path(tmp_path)
    assert_mount_is_told(path, 4)
    assert max(worst_errors(list(path.cam_T_world.values()), take.cam_T_world)) < 0.5


@pytest.mark.slow
def test_the_mount_is_found_from_a_board(tmp_path):
    import PIL.Image

    eyes = [(0, -330, 520), (250, -200, 560), (-250, -100, 600), (100, 300, 480), (-200, 250, 560), (30, -100, 650)]
    poses = np.array([looking_at((0, 0, 0), eye) @ sweep._WORLD_T_BOARD for eye in eyes])
    (tmp_path / "table/rgb").mkdir(parents=True)
    for frame, pose in enumerate(poses):
        colour, _ = sweep.photograph_on_board(sweep.CAMERA, pose, BRACKET, sweep.BOARD_T_MODEL)
        PIL.Image.fromarray(colour).save(tmp_path / f"table/rgb/{frame}.jpg", quality=95)
    camera = "[camera]\nfx = 800\nfy = 800\ncx = 319.5\ncy = 239.5\n"
    (tmp_path / "capture.toml").write_text(f'[units]\npose = "mm"\n{camera}{sweep.BOARD_TOML}')
    (tmp_path / "sequences.csv").write_text("sequence,split\ntable,train\n")
    add_robot(tmp_path, poses, mount="")
    assert_mount_is_told(read_path(tmp_path), 3)


@pytest.mark.parametrize("seed", range(3))
def test_calibration_bears_noise_and_a_wild_pose(seed):
    rng = np.random.default_rng(seed)
    truth = np.array([looking_at((0, 0, 0), eye) for eye in rng.uniform((-400, -400, 300), (400, 400, 700), (25, 3))])
    seen = truth @ rigid(Rotation.from_rotvec(rng.normal(0, 1e-3, (25, 3))).as_matrix(), rng.normal(0, 0.5, (25, 3)))
    seen[7] = seen[8]
    found = calibrate_hand_eye(flange_poses(truth), seen).flange_T_camera
    assert np.linalg.norm((found - FLANGE_T_CAMERA)[:3, 3]) < 2 and angle_between_deg(found, FLANGE_T_CAMERA) < 0.2
    with pytest.raises(DataError, match="miss its own motion"):
        calibrate_hand_eye(invert(flange_poses(truth)), seen)


def test_turns_about_one_axis_do_not_calibrate():
    circle = np.array([looking_at((0, 0, 0), (500, 0, 400)) @ turned(degrees) for degrees in range(0, 360, 30)])
    with pytest.raises(DataError, match="one axis at most"):
        calibrate_hand_eye(flange_poses(circle), circle)
