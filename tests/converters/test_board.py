import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tomli

import bopkit
from bopkit.codecs.meshes.ply import encode_ply
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Lens
from bopkit.converters.capture.objects import ObjectIndex
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.placements import ON_BOARD, require_placements
from bopkit.converters.rigs.board.detection import Board, locate_board, read_board
from bopkit.demo.scenery import BRACKET
from bopkit.demo.sweep import BOARD
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import rigid
from tests.support import read_json
from tests.support.turntable import CAMERA, cam_T_board, converted_errors, pose_error, upright, write_capture


def test_real_photos_agree_with_opencv(shared, tmp_path):
    source, raw = shared / "charuco", tmp_path / "raw"
    shutil.copytree(source, raw / "take/rgb", ignore=shutil.ignore_patterns("*.json", "*.yml"))
    calibration = cv2.FileStorage(str(source / "tutorial_camera_charuco.yml"), cv2.FILE_STORAGE_READ)
    (fx, _, cx), (_, fy, cy), _ = calibration.getNode("camera_matrix").mat().tolist()
    distortion = calibration.getNode("distortion_coefficients").mat().ravel().tolist()
    (raw / "model.ply").write_bytes(encode_ply(BRACKET.mesh, binary=True))
    (raw / "capture.toml").write_text(
        f'[units]\nmodel = "mm"\n[camera]\n{fx=}\n{fy=}\n{cx=}\n{cy=}\n{distortion=}\n'
        '[board]\nsquares = [5, 7]\nsquare_mm = 40\nmarker_mm = 20\ndictionary = "DICT_6X6_250"\n'
        f'[objects.a]\nid = 1\nmodel = "model.ply"\nboard_T_model = {np.eye(4).ravel().tolist()}\n'
    )
    assert bopkit.convert(raw, tmp_path / "out", workers=1).report.ok
    expected = read_json(source / "expected_opencv_5.1.0.json")
    (path,) = (tmp_path / "out").glob("*/*/scene_camera.json")
    cameras = read_json(path).values()
    assert len(cameras) == 5
    for camera in cameras:
        theirs = expected[f"{camera['frame']}.jpg"]
        truth = rigid(cv2.Rodrigues(np.array(theirs["rvec"]))[0], np.multiply(theirs["tvec_m"], 1000))
        mm, degrees = pose_error(rigid(np.reshape(camera["cam_R_w2c"], (3, 3)), camera["cam_t_w2c"]), truth)
        assert mm < 1
        assert degrees < 0.2
        assert camera["board_reprojection_px"] == pytest.approx(theirs["rms_px"], abs=0.05)


@pytest.mark.parametrize("rig", ["frames", "sweep"])
def test_a_turntable_gives_true_poses_and_names_a_frame_without_a_board(tmp_path, rig):
    truth = upright(60, 180)
    raw = write_capture(tmp_path / "raw", BRACKET, truth, rig)
    cv2.imwrite(str(next(raw.glob("**/rgb/**/4.png"))), np.full((*CAMERA.shape, 3), 120, np.uint8))
    result = bopkit.convert(raw, tmp_path / "out", workers=1)
    errors = converted_errors(tmp_path / "out", BRACKET, truth)
    assert sorted(errors) == [0, 1, 2, 3, 5]
    assert (np.array(list(errors.values())) < (1, 0.3)).all()
    assert any("4  # no board found" in warning for warning in result.warnings)
    result = bopkit.convert(raw, tmp_path / "out", stride=3, workers=1)
    assert sorted(converted_errors(tmp_path / "out", BRACKET, truth)) == [0, 3]
    assert not any("no board" in warning for warning in result.warnings)


@pytest.mark.slow
def test_an_object_on_the_board_ignores_another_tools_path(tmp_path):
    raw, truth = tmp_path / "raw", upright(50, 175)
    take = next(write_capture(raw, BRACKET, truth).glob("*/rgb")).parent
    standing = "".join(f"{frame} {frame} 6\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n" for frame in range(6))
    (take / "trajectory.log").write_text(standing)
    result = bopkit.convert(raw, tmp_path / "out", workers=1)
    errors = converted_errors(tmp_path / "out", BRACKET, truth)
    assert len(errors) == 6 and max(mm for mm, _ in errors.values()) < 1
    assert any("left out trajectory.log" in warning for warning in result.warnings)


@pytest.mark.slow
def test_init_asks_for_the_board_where_there_are_no_poses(tmp_path):
    raw, truth = tmp_path / "raw", upright(50, 175)
    answers = tomli.loads((write_capture(raw, BRACKET, truth, "sweep") / "capture.toml").read_text())
    answers = answers["objects"][BRACKET.name] | answers["units"] | answers["camera"] | answers["board"]
    (raw / "capture.toml").unlink()
    bopkit.init(raw)
    text = re.sub(r"(?m)^# (\[\w+\]).*\?$", r"\1", (raw / "capture.toml").read_text())
    text = re.sub(
        r"(?m)^# (\w+) = .*\?$|^# (distortion) .*", lambda m: f"{m[m.lastindex]} = {answers[m[m.lastindex]]!r}", text
    )
    (raw / "capture.toml").write_text(text)
    bopkit.convert(raw, tmp_path / "out", settling_check=False, workers=1)
    errors = converted_errors(tmp_path / "out", BRACKET, truth)
    assert len(errors) == 6 and max(mm for mm, _ in errors.values()) < 2


def picture(board, pose, camera=CAMERA, legacy=False, rows=slice(None)):
    """OpenCV's own drawing at 2 pixels to the millimetre, of which only `rows` show."""
    drawn = board.pattern(legacy).generateImage([round(2 * count * board.square_mm) for count in board.squares])
    sheet = np.full_like(drawn, 255)
    sheet[rows] = drawn[rows]
    warp = camera.matrix @ pose[:3, [0, 1, 3]] @ [[0.5, 0, 0.25], [0, 0.5, 0.25], [0, 0, 1]]
    return cv2.warpPerspective(cv2.GaussianBlur(sheet, (0, 0), 1), warp, camera.shape[::-1], borderValue=255)


def assert_located(sighting, truth):
    mm, degrees = pose_error(np.reshape(sighting["cam_T_board"], (4, 4)), truth)
    assert mm < 1
    assert degrees < 0.3


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("squares", [(5, 6), (6, 6), (6, 5)])
def test_both_patterns(squares, legacy):
    board, truth = Board(squares, 40, 24, "DICT_4X4_50"), cam_T_board(25)
    assert_located(locate_board(board, Lens(CAMERA), picture(board, truth, legacy=legacy)), truth)


@pytest.mark.parametrize("step", [4, 257])
def test_sixteen_bits(step):
    pixels = picture(BOARD, cam_T_board(25)).astype(np.uint16) * step
    assert_located(locate_board(BOARD, Lens(CAMERA), pixels), cam_T_board(25))


def test_a_board_that_faces_the_camera():
    truth = rigid(translation=(-100, -140, 520))
    assert_located(locate_board(BOARD, Lens(CAMERA), picture(BOARD, truth)), truth)


def test_doubtful_sightings_are_problems():
    pose, wide = cam_T_board(0), Board((9, 5), 30, 20, "DICT_4X4_50")
    assert "only 4 corners" in locate_board(BOARD, Lens(CAMERA), picture(BOARD, pose, rows=slice(160)))["problem"]
    assert "one line" in locate_board(wide, Lens(CAMERA), picture(wide, pose, rows=slice(120)))["problem"]
    squashed = Lens(Pinhole(640, 480, 790, 500, 320, 240))
    assert "reprojection" in locate_board(BOARD, squashed, picture(BOARD, cam_T_board(30)))["problem"]
    telephoto = Pinhole(640, 480, 1e5, 1e5, 319.5, 239.5)
    far = rigid(cv2.Rodrigues(np.array([0.3, 0, 0]))[0], (-100, -134, 1e5))
    assert "either way" in locate_board(BOARD, Lens(telephoto), picture(BOARD, far, telephoto))["problem"]


def board_config(**changes):
    values = {"squares": [5, 7], "square_mm": 40, "marker_mm": 24, "dictionary": "DICT_4X4_50"}
    return Config(Path("capture.toml"), {"board": values | changes})


@pytest.mark.parametrize("name", ["4x4_50", " dict_4X4_50", "AprilTag_36h11", "aruco_original", "aruco_mip_36h12"])
def test_dictionary_names(name):
    assert read_board(board_config(dictionary=name)).dictionary.endswith(name.strip().upper())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dictionary": "4x4"}, "4X4_50"),
        ({"marker_mm": 40}, "does not fit"),
        ({"squares": [11, 11]}, "60 markers"),
        ({"squares": [2, 9]}, "too few"),
        ({"square_mm": 0.04, "marker_mm": 0.02}, "metres"),
    ],
)
def test_bad_boards(changes, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        read_board(board_config(**changes))


def placed(cell, posed="ab"):
    sections = {name: {"board_T_model": np.eye(4).ravel().tolist()} if name in posed else {} for name in "ab"}
    objects = ObjectIndex({"a": 1, "1": 1, "b": 2, "2": 2}, {1: "a", 2: "b"}, {})
    sequence = RawSequence("take", Path("take"), conditions={"object": cell})
    return list(require_placements(Config(Path("capture.toml"), {"objects": sections}), objects, sequence, ON_BOARD))


def test_which_objects_are_on_the_board():
    assert [placed("B"), placed(2), placed("b + 1"), placed(None, "b")] == [[2], [2], [2, 1], [2]]
    for cell, posed, message in [
        (None, "ab", "column `object`"),
        (None, "", "board_T_model"),
        ("a", "b", r"objects\.a.*board_T_model"),
        ("c", "ab", "not in capture.toml"),
        ("a+1", "ab", "twice"),
    ]:
        with pytest.raises(bopkit.BopkitError, match=message):
            placed(cell, posed)
