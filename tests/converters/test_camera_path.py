"""A camera's path: pairing its poses with frames, choosing among sources, holding it against depth, and saving it."""

import re
import shutil

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit.converters.trajectories.saved import save_path
from bopkit.errors import BopkitError
from bopkit.geometry.poses import rigid
from tests.support import recordings
from tests.support.recordings import BALLS_MM, FLIP, START_S, film, log_rows, orbit, read_take, save, tum_rows
from tests.support.truth import edit_text

WALK = film(orbit(12)).noisy(0.003)
OWN = '[units]\ndepth = "mm"\n' + WALK.camera_section
STILL = np.array([WALK.world_T_cam[0]] * 8)


@pytest.fixture
def take(tmp_path):
    return tmp_path / "take"


def assert_follows(path, stems, world_T_cam=WALK.world_T_cam, mm=0.01):
    assert list(path.cam_T_world) == list(map(str, stems))
    np.testing.assert_allclose(np.linalg.inv(list(path.cam_T_world.values())), world_T_cam, atol=mm)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "advice"),
    [
        (np.linalg.inv(WALK.poses()), 'set [poses] camera = "world_to_camera".'),
        (WALK.poses() @ FLIP, 'set [poses] axes = "opengl".'),
        (WALK.poses(1), 'set [units] pose = "mm", or else'),
        (WALK.poses(10), 'set [units] pose = "cm", or else'),
        (np.linalg.inv(WALK.poses(1) @ FLIP), '"world_to_camera" and [poses] axes = "opengl" and [units] pose = "mm"'),
    ],
)
def test_depth_names_the_reading_that_fits(take, stored, advice):
    with pytest.raises(BopkitError, match=re.escape(advice)):
        read_take(take, recordings.write_plain(take, WALK, stored))


@pytest.mark.slow
def test_the_named_keys_mend_a_tools_file(take):
    recordings.write_nerfstudio(take, WALK, flip=np.eye(4))
    with pytest.raises(BopkitError, match=re.escape('set [trajectory] axes = "opencv".')):
        read_take(take)
    path = read_take(take, '[trajectory]\naxes = "opencv"')[1]
    assert_follows(path, [f"frame_{index}" for index in range(12)], mm=3)
    assert re.search(r"one unit is 41[0-3]\.", path.warnings[0])


@pytest.mark.slow
def test_a_tum_folder_in_millimetres_is_noticed(take):
    settings = recordings.write_tum(take, WALK, steps_per_mm=1)
    with pytest.raises(BopkitError, match=re.escape("set [units] depth = 1, or else")):
        read_take(take, settings)
    assert not read_take(take, OWN)[1].warnings


def shifted(step_mm):
    return rigid(translation=np.outer(np.arange(8), step_mm))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["still", "trembling", "noisy", "moving object", "sliding", "turning", "turntable", "conveyor", "no depth"]
)
def test_a_right_path_raises_no_alarm(take, case):
    turns = rigid(Rotation.from_euler("z", np.arange(8)[:, None] * 0.1).as_matrix())
    rolling = [BALLS_MM + index * np.array([[25, 0, 0, 6], *[[0] * 4] * 3]) for index in range(8)]
    filmed = {
        "trembling": shifted((0.3, 0.1, 0.2)) @ STILL,
        "noisy": orbit(),
        "moving object": orbit(),
        "sliding": shifted((40, 90, 0)) @ STILL,
        "turning": STILL @ turns,
    }.get(case, STILL)
    walk = film(filmed, balls_mm=rolling if case in ("moving object", "conveyor") else None)
    walk = walk.noisy(0.03 if case == "noisy" else 0.005)
    if case == "no depth":
        walk.depths_mm[:] = np.zeros((8, 120, 160))
    # These two paths are relative to a thing that moves before a still background.
    poses = {"turntable": turns @ STILL, "conveyor": shifted((-25, 0, 0)) @ STILL}.get(case, filmed).copy()
    poses[:, :3, 3] /= 1000
    assert not read_take(take, recordings.write_plain(take, walk, poses))[1].warnings


@pytest.mark.slow
def test_a_path_of_another_take_is_doubted(take):
    poses = WALK.poses()[np.random.default_rng(0).permutation(12)]
    (warning,) = read_take(take, recordings.write_plain(take, WALK, poses))[1].warnings
    assert "fits neither" in warning


@pytest.mark.slow
def test_a_scale_is_never_made_up(take):
    settings = recordings.write_colmap(take, film(STILL).noisy(0.003))
    with pytest.raises(BopkitError, match=r"depth fits none better.*trajectory. unit"):
        read_take(take, settings)
    shutil.rmtree(take / "depth")
    with pytest.raises(BopkitError, match="no depth to give it one"):
        read_take(take, settings)
    assert_follows(read_take(take, "[trajectory]\nunit = 137")[1], range(8), STILL)


@pytest.mark.parametrize("per_second", [1, 10**9])
def test_timed_poses_are_interpolated_except_in_gaps(take, per_second):
    times_s = START_S + np.arange(12) / 10
    names = [f"{time:.6f}" if per_second == 1 else str(round(time * per_second)) for time in times_s]
    recordings.save_images(take, WALK, names=names)
    dense_s, dense = np.linspace(times_s[0], times_s[-1], 101), orbit(101)
    dense[:, :3, 3] /= 1000
    kept = (dense_s < times_s[4] - 0.03) | (dense_s > times_s[5] + 0.03)
    save(take / "CameraTrajectory.txt", "timestamp tx ty tz qx qy qz qw\n" + tum_rows(dense_s[kept], dense[kept]))
    path = read_take(take, OWN)[1]
    assert_follows(path, np.delete(names, [4, 5]), np.delete(WALK.world_T_cam, [4, 5], axis=0), mm=0.02)
    assert "left out 2 frames" in path.warnings[0]
    save(take / "CameraTrajectory.txt", tum_rows(times_s[::3], WALK.poses()[::3]))
    assert_follows(read_take(take, OWN)[1], names[::3], WALK.world_T_cam[::3])


def test_numbered_frames_are_not_taken_for_times(take):
    recordings.save_images(take, WALK)
    save(take / "poses_tum.txt", tum_rows(np.arange(12) * 0.9, WALK.poses()))
    assert_follows(read_take(take, OWN)[1], range(12))
    save(take / "poses_tum.txt", tum_rows(np.arange(3, 12), WALK.poses()[3:]))
    assert_follows(read_take(take, OWN)[1], range(3, 12), WALK.world_T_cam[3:])


def test_a_log_keeps_its_order_through_exclusions(take):
    recordings.save_images(take, WALK)
    save(take / "run.log", log_rows(WALK.poses()))
    save(take / "camera.log", "started the camera\n")
    save(take / "exclude.txt", "0\n1")
    (take / "rgb/1.jpg").unlink()
    assert_follows(read_take(take, OWN)[1], range(2, 12), WALK.world_T_cam[2:])
    save(take / "run.log", log_rows(WALK.poses()[2:]))
    with pytest.raises(BopkitError, match="10 poses for 12 frames"):
        read_take(take, OWN)


def test_only_a_key_chooses_among_several(take):
    settings = recordings.write_colmap(take, WALK)
    save(take / "run.log", log_rows(WALK.poses()))
    with pytest.raises(BopkitError, match=r"any of sparse/0/images\.txt, run\.log"):
        read_take(take, settings)
    with pytest.raises(BopkitError, match=r"no camera's path called rum\.log"):
        read_take(take, settings + '[trajectory]\nfile = "rum.log"')
    path = read_take(take, settings + '[trajectory]\nfile = ["other.txt", "Run.log"]')[1]
    assert_follows(path, range(12))
    assert "left out sparse/0/images.txt" in path.warnings[0]
    assert "COLMAP" in read_take(take, settings + '[trajectory]\nfile = "./sparse/0/"\nunit = 137')[1].source


def test_a_saved_estimate_notices_a_new_image_of_the_same_size(take):
    recordings.save_images(take, WALK)
    for path in (take / "depth").glob("*.png"):
        np.save(path.with_suffix(".npy"), cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        path.unlink()
    save_path(take, read_take(take, OWN)[0], {})
    shutil.copy(take / "depth/8.npy", take / "depth/3.npy")
    assert read_take(take, OWN)[1].outdated == {"3"}


def test_a_saved_estimate_survives_a_copy_and_notices_changes(take, tmp_path):
    recordings.save_images(take, WALK)
    footage, path = read_take(take, OWN)
    assert path is None
    estimate = dict(zip(map(str, range(11)), np.linalg.inv(WALK.world_T_cam), strict=False))
    assert not save_path(take, footage, estimate).outdated
    copy = shutil.copytree(take, tmp_path / "copy", copy_function=shutil.copyfile)
    assert_follows(read_take(copy, OWN)[1], range(11), WALK.world_T_cam[:11])
    for name in ("3", "12"):
        shutil.copy(copy / "rgb/8.jpg", copy / f"rgb/{name}.jpg")
        shutil.copy(copy / "depth/8.png", copy / f"depth/{name}.png")
    path = read_take(copy, OWN)[1]
    assert path.outdated == {"3", "12"} and "3" not in path.cam_T_world
    assert len(read_take(take, OWN.replace("fx = 144", "fx = 150"))[1].outdated) == 12
    edit_text(take / "camera_path.csv", "\n2,", "\n1,")
    with pytest.raises(BopkitError, match="line 5: frame 1 is listed twice"):
        read_take(take, OWN)
