import shutil

import cv2
import numpy as np
import pytest

import bopkit
from bopkit.codecs.meshes.ply import encode_ply
from bopkit.converters.formats.images import RawImage
from bopkit.converters.rigs.board.removal.extent import sight_board
from bopkit.converters.rigs.board.removal.painting import covered_by
from bopkit.converters.rigs.board.removal.pattern import find_pattern
from bopkit.demo.scenery import BRACKET, Prop, prism
from bopkit.demo.sweep import photograph_on_board
from bopkit.geometry.masks import Window
from bopkit.geometry.mesh import Mesh
from bopkit.storage.files import InputFile
from tests.support import edit_json, run_cli, tree_hashes
from tests.support.turntable import CAMERA, cam_T_board, upright, write_capture, write_config


def markers_in(path, dictionary):
    """Count what OpenCV finds with several settings, also in the image with its contrast stretched."""
    grey, count = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), 0
    keen = {"adaptiveThreshWinSizeMax": 63, "adaptiveThreshWinSizeStep": 20, "minMarkerPerimeterRate": 0.02}
    for pixels, settings in [(grey, {}), (grey, keen), (cv2.normalize(grey, None, 0, 255, cv2.NORM_MINMAX), {})]:
        parameters = cv2.aruco.DetectorParameters()
        for name, value in settings.items():
            setattr(parameters, name, value)
        detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(dictionary), parameters)
        count = max(count, len(detector.detectMarkers(pixels)[0]))
    return count


def but_colour(root):
    return {name: digest for name, digest in tree_hashes(root).items() if "/rgb/" not in name and "info" not in name}


def foreign_copy(dataset, copy, *left_out):
    """What another tool would have written: meshes, images, cameras and poses."""
    ignored = shutil.ignore_patterns(".*", "mask*", "scene_gt_*", *left_out)
    for name in ("models", "train/000000"):
        shutil.copytree(dataset / name, copy / name, ignore=ignored)
    return copy


def window_frame():
    """A flat frame, through which a whole marker shows."""
    bars = [(-45, -45, 45, -22), (-45, 22, 45, 45), (-45, -22, -22, 22), (22, -22, 45, 22)]
    parts = [prism([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], 0, 4) for x0, y0, x1, y1 in bars]
    faces = [part.faces + number * len(part.vertices_mm) for number, part in enumerate(parts)]
    return Prop("frame", Mesh(np.vstack([part.vertices_mm for part in parts]), np.vstack(faces)), BRACKET.colour)


@pytest.mark.slow
def test_a_sweep_loses_its_board_in_every_setting_and_keeps_all_else(tmp_path):
    raw, prop, placed = tmp_path / "raw", window_frame(), upright(100, 140, degrees=0)
    for pose, degrees in enumerate((10, 130)):
        colour, depth_mm = photograph_on_board(CAMERA, cam_T_board(degrees), prop, placed)
        images = {f"depth/{mode}": (depth_mm + mode).astype(np.uint16) for mode in (0, 1)}
        for setting, light in {"AE": 1, "E2G0": 0.02, "E5000G0": 6}.items():
            images[f"rgb/{setting}"] = (colour * float(light)).clip(0, 255).astype(np.uint8)
        for folder, pixels in images.items():
            (raw / "take/B50" / folder).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(raw / "take/B50" / folder / f"{pose}.png"), pixels)
    write_config(raw, prop, placed, "sweep")
    config = (raw / "capture.toml").read_text().splitlines()
    (raw / "capture.toml").write_text("\n".join(line for line in config if not line.startswith("distortion")))
    plain, clean, direct = (tmp_path / name for name in ("plain", "clean", "direct"))
    bopkit.convert(raw, plain, settling_check=False, workers=1)
    result = bopkit.convert(plain, clean, remove_board=True, workers=1)
    assert result.report.ok and not result.warnings
    assert but_colour(clean) == but_colour(plain)
    paths = sorted(clean.glob("*/*/rgb/*.png"))
    distinct = {path.stat().st_ino: path for path in paths}
    assert (len(paths), len(distinct)) == (12, 6)
    for path in distinct.values():
        source = plain / path.relative_to(clean)
        assert markers_in(source, cv2.aruco.DICT_4X4_50) >= 4 and markers_in(path, cv2.aruco.DICT_4X4_50) == 0
        before, after = cv2.imread(str(source)), cv2.imread(str(path))
        mask = cv2.imread(str(path.parents[1] / f"mask/{path.stem}_000000.png"), 0)
        assert (before == after)[mask > 0].all()
        table = after[cv2.dilate(mask, np.ones((3, 3))) == 0]
        assert np.ptp(table, axis=0).max() <= 2  # no square, no paper, and nothing in the hole
    bopkit.convert(raw, direct, remove_board=True, settling_check=False, workers=1)
    assert all(path.read_bytes() == (direct / path.relative_to(clean)).read_bytes() for path in paths)
    assert bopkit.convert(plain, clean, remove_board=True, workers=1).frames_written == 0
    bopkit.shard(clean, tmp_path / "shards", workers=1)
    bopkit.card(tmp_path / "shards")
    assert "board was painted out" in (tmp_path / "shards/README.md").read_text(encoding="utf-8")
    with pytest.raises(bopkit.BopkitError, match="no ChArUco board was found"):
        bopkit.convert(clean, tmp_path / "again", remove_board=True, workers=1)


@pytest.mark.slow
def test_real_photos_with_no_word_of_a_board_lose_it(shared, tmp_path):
    raw = tmp_path / "raw"
    shutil.copytree(shared / "charuco", raw / "take/rgb", ignore=shutil.ignore_patterns("*.json", "*.yml"))
    (raw / "model.ply").write_bytes(encode_ply(BRACKET.mesh, binary=True))
    (raw / "capture.toml").write_text(
        '[units]\nmodel = "mm"\npose = "mm"\n[camera]\nfx = 450\nfy = 450\ncx = 320\ncy = 240\n'
        '[objects.a]\nid = 1\nmodel = "model.ply"\n'
    )
    (raw / "take/poses").mkdir()
    for path in (raw / "take/rgb").iterdir():
        (raw / f"take/poses/{path.stem}.txt").write_text("1 0 0 0\n0 1 0 0\n0 0 1 1500\n0 0 0 1\n")
    bopkit.convert(raw, tmp_path / "plain", workers=1)
    assert not bopkit.convert(tmp_path / "plain", tmp_path / "clean", remove_board=True, workers=1).warnings
    for name, fewest, most in (("plain", 12, 17), ("clean", 0, 0)):
        counts = [markers_in(path, cv2.aruco.DICT_6X6_250) for path in (tmp_path / name).glob("*/*/rgb/*.jpg")]
        assert len(counts) == 5 and fewest <= min(counts) <= max(counts) <= most


@pytest.mark.slow
@pytest.mark.parametrize("keeps_its_place", [True, False])
def test_a_blurred_board_is_placed_by_the_object_on_it_or_else_named(tmp_path, keeps_its_place):
    raw = write_capture(tmp_path / "raw", BRACKET, upright(60, 180))
    plain = tmp_path / "plain"
    bopkit.convert(raw, plain, workers=1)
    (scene,) = plain.glob("train/*")
    cv2.imwrite(str(scene / "rgb/000002.png"), cv2.GaussianBlur(cv2.imread(str(scene / "rgb/000002.png")), (0, 0), 7))
    assert markers_in(scene / "rgb/000002.png", cv2.aruco.DICT_4X4_50) == 0
    edit_json(
        scene / "scene_camera.json", lambda views: [one.pop(f"cam_{x}_w2c") for one in views.values() for x in "Rt"]
    )
    if not keeps_its_place:
        edit_json(
            scene / "scene_gt.json", lambda gt: [gt[im_id][0].update(cam_t_m2c=[-150, 0, 600]) for im_id in "034"]
        )
    other = foreign_copy(plain, tmp_path / "other")
    result = bopkit.convert(other, tmp_path / "clean", remove_board=True, workers=1)
    grey, mask = (
        cv2.imread(str(next((tmp_path / "clean").glob(f"*/*/{name}/000002*"))), 0) for name in ("rgb", "mask")
    )
    assert (grey[mask == 0].max() < 180) == keeps_its_place  # the paper has 215, and the table 140
    assert any("train/000000/2" in warning for warning in result.warnings) != keeps_its_place


@pytest.mark.parametrize(
    ("squares", "dictionary", "legacy", "first_id", "marker"),
    [
        ((5, 7), "DICT_4X4_50", False, 0, 0.6),
        ((8, 6), "DICT_5X5_100", True, 0, 0.75),
        ((8, 5), "DICT_6X6_250", False, 37, 0.7),
        ((7, 4), "DICT_APRILTAG_36h11", True, 0, 0.8),
    ],
)
def test_a_board_is_measured_though_its_last_row_has_no_readable_marker(
    tmp_path, squares, dictionary, legacy, first_id, marker
):
    columns, rows = squares
    markers = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, dictionary))
    board = cv2.aruco.CharucoBoard(squares, 1.0, marker, markers, np.arange(columns * rows // 2) + first_id)
    board.setLegacyPattern(legacy)
    sheet = board.generateImage((columns * 60 + 120, rows * 60 + 120), marginSize=60)
    sheet[-120:-60] = cv2.GaussianBlur(sheet[-120:-60], (0, 0), 6)
    image_H_sheet = np.array([[0.9, 0.2, 40], [-0.05, 0.9, 60], [0, 0.0003, 1]])
    cv2.imwrite(str(tmp_path / "0.png"), cv2.warpPerspective(sheet, image_H_sheet, (720, 560), borderValue=110))
    images = [RawImage.of(InputFile.at(tmp_path / "0.png"))]
    found = sight_board(find_pattern(images)[1], images)
    assert found["markers"] < columns * rows // 2
    left, top, right, bottom = found["squares"]
    corners_px = cv2.perspectiveTransform(
        np.array([[[left, top], [right, bottom]]], float), np.array(found["homography"])
    )
    expected_px = cv2.perspectiveTransform(np.array([[[1, 1], [columns + 1, rows + 1]]]) * 60.0, image_H_sheet)
    assert np.abs(corners_px - expected_px).max() < 4
    assert found["paper"] == pytest.approx([1] * 4, abs=0.2)


def test_an_outline_may_reach_behind_the_camera():
    floor = np.array([[-1, 1, -5], [1, 1, -5], [1, 1, 4], [-1, 1, 4]], float)  # one unit below the camera
    covered = covered_by([floor @ np.array([[40, 0, 50], [0, 40, 50], [0, 0, 1]]).T], Window(0, 0, 100, 100))
    y, x = np.indices((100, 100)) - 50
    assert (covered == ((y >= 10) & (np.abs(x) <= y))).all()


@pytest.mark.slow
def test_a_dataset_without_a_board_is_refused(shared, tmp_path):
    result = run_cli(
        "convert", shared / "raw/lmo", tmp_path / "out", "--remove-board", "--stride", "9", "--workers", "1"
    )
    assert result.returncode == 2 and "no ChArUco board was found" in result.stderr  # its markers are of another kind
    assert not (tmp_path / "out/dataset_info.json").exists()


@pytest.mark.slow
def test_images_without_poses_are_refused(tmp_path):
    bopkit.convert(write_capture(tmp_path / "raw", BRACKET, upright(60, 180)), tmp_path / "plain", stride=6, workers=1)
    bare = foreign_copy(tmp_path / "plain", tmp_path / "bare", "scene_gt.json")
    with pytest.raises(bopkit.DataError, match="without poses, the objects would be painted out"):
        bopkit.convert(bare, tmp_path / "out", remove_board=True, workers=1)


@pytest.mark.slow
def test_grey_images_of_16_bits_stay_so_and_a_scene_without_a_board_is_named(tmp_path):
    raw = write_capture(tmp_path / "raw", BRACKET, upright(60, 180))
    for path in (raw / "take/rgb").iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path), 0) * np.uint16(16))
    bopkit.convert(raw, tmp_path / "plain", stride=3, workers=1)
    other = foreign_copy(tmp_path / "plain", tmp_path / "other")
    for path in shutil.copytree(other / "train/000000", other / "train/000001").glob("rgb/*"):
        cv2.imwrite(str(path), np.full(CAMERA.shape, 900, np.uint16))
    result = bopkit.convert(other, tmp_path / "clean", remove_board=True, workers=1)
    assert result.warnings == [f"{other}: no board was found in train/000001, whose images are unchanged"]
    path = tmp_path / "clean/train/000000/rgb/000003.png"
    grey = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    assert (grey.shape, grey.dtype) == (CAMERA.shape, np.uint16) and markers_in(path, cv2.aruco.DICT_4X4_50) == 0
    assert np.percentile(grey, 99) < 16 * 170
