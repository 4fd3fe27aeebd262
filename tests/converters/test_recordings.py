"""The contract that every recording's layout keeps, each one's traps, and the real samples."""

import json
import random
import shutil
import zipfile

import numpy as np
import pytest

import bopkit
from bopkit.converters.capture.identities import fingerprint
from bopkit.converters.capture.rgbd import read_rgbd
from bopkit.converters.recordings import colmap, nerfstudio, record3d, stray
from bopkit.converters.recordings.layouts import LAYOUTS, recording_at
from bopkit.errors import BopkitError
from bopkit.registration.warping import warp_residual_mm
from tests.converters.folders.reading import read
from tests.converters.test_import import convert_by_contract
from tests.robustness.test_fuzz import count_refusals, mutated
from tests.support import read_json, recordings
from tests.support.recordings import BAG_WRITERS, WRITERS, film, orbit, read_take, save, write_capture
from tests.support.truth import edit_text, gt_pose, read_image

WALK = film(orbit())


@pytest.fixture
def take(tmp_path):
    return tmp_path / "raw/take"


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS | BAG_WRITERS)
def test_every_layout_gives_the_same_dataset(name, take):
    raw = take.parent
    write_capture(raw, (WRITERS | BAG_WRITERS)[name](take, WALK))
    is_scaled = name.startswith(("colmap", "nerf"))
    result, out = convert_by_contract(raw)
    assert ["scale from depth" in warning for warning in result.warnings] == [True] * is_scaled
    (scene,) = out.glob("train/0*")
    gt, cameras = read_json(scene / "scene_gt.json"), read_json(scene / "scene_camera.json")
    assert list(gt) == list(map(str, range(8)))
    for im_id, cam_T_world in enumerate(np.linalg.inv(WALK.world_T_cam)):
        pose, camera = gt_pose(gt[str(im_id)][0]), cameras[str(im_id)]
        np.testing.assert_allclose(pose[:3, :3], cam_T_world[:3, :3], atol=1e-5)
        np.testing.assert_allclose(pose[:, 3], cam_T_world @ (0, 0, 70, 1), atol=2 if is_scaled else 0.01)
        np.testing.assert_allclose(camera["cam_K"], WALK.matrix.ravel())
        depth_mm = read_image(scene / f"depth/{im_id:06}.png") * camera["depth_scale"]
        np.testing.assert_allclose(depth_mm, WALK.depths_mm[im_id], atol=0.7)
        (colour,) = scene.glob(f"rgb/{im_id:06}.*")
        assert np.abs(read_image(colour) - WALK.colours[im_id].astype(int)).mean() < 5


def test_the_contract_covers_every_layout(tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name, WALK)
    assert {recording_at(tmp_path / name) for name in WRITERS} == set(LAYOUTS)


@pytest.mark.parametrize("name", WRITERS)
def test_a_bare_recording_is_named_and_can_be_its_own_capture(name, take):
    settings = WRITERS[name](take, WALK)
    with pytest.raises(BopkitError, match=f"{recording_at(take).name}.*bopkit init.*bopkit label"):
        bopkit.convert(take, take.parent / "out")
    write_capture(take, placed=False)
    (take / "capture.toml").unlink()
    bopkit.init(take)
    draft = (take / "capture.toml").read_text()
    assert ("fx" in draft) == ("fx" in settings) and "[board]" not in draft
    assert (take / "sequences.csv").read_text().splitlines()[1:] == ["take,train,0"]
    assert len(read_take(take, settings)[1].cam_T_world) == 8


def test_an_app_keeps_its_camera_beside_that_of_other_sequences(take):
    recordings.write_stray(take, WALK)
    for path in (take / "depth").iterdir():
        save(path, read_image(path)[::2, ::2])
    other = "fx = 500\nfy = 500\ncx = 80\ncy = 60\n"
    assert read_take(take)[0].warnings == []
    footage = read_take(take, f'[camera]\n{other}[camera.depth]\nmeasures = "ray"\n')[0]
    np.testing.assert_allclose(footage.lens.camera.matrix, WALK.matrix)
    np.testing.assert_array_equal(footage.frames[0].depth.pixels()[::2, ::2], read_image(take / "depth/000000.png"))
    assert "only [cameras.take] would replace" in footage.warnings[0]
    assert read_take(take, f"[trajectory]\nconfirm = false\n[cameras.take]\n{other}")[0].lens.camera.fx == 500


def test_what_a_stray_recording_has_to_spare_or_lacks_is_named(take):
    write_capture(take.parent, recordings.write_stray(take, WALK))
    shutil.copytree(take / "depth", take / "confidence")
    assert "left out confidence/" in read(take.parent)[1][0]
    (take / "rgb.mp4").unlink()
    with pytest.raises(BopkitError, match=r"Stray Scanner recording without rgb\.mp4"):
        read_take(take)


def test_a_stray_video_that_is_one_frame_short_lacks_its_first(take):
    recordings.write_stray(take, WALK, lacks_first=True)
    footage, path = read_take(take)
    assert list(path.cam_T_world) == list("1234567") and "(0)" in footage.warnings[0]
    errors = [np.abs(footage.frames[0].colour.pixels() - colour.astype(int)).mean() for colour in WALK.colours]
    assert np.argmin(errors) == 1
    (take / "odometry.csv").write_text("".join((take / "odometry.csv").read_text().splitlines(True)[:-3]))
    with pytest.raises(BopkitError, match="7 frames for the 5 rows"):
        read_take(take)


def test_lost_poses_and_marked_depth_are_no_measurements(take):
    recordings.write_seven_scenes(take, WALK)
    save(take / "frame-000003.pose.txt", "-inf -inf -inf -inf\n" * 4)
    save(take / "frame-000001.depth.png", np.full((120, 160), 65535, np.uint16))
    footage, path = read_take(take)
    assert len(path.cam_T_world) == 7 and "frame-000003" in path.warnings[0]
    assert not footage.frames[1].depth.pixels().any()
    assert footage.frames[0].depth.encoded() == (take / "frame-000000.depth.png").read_bytes()


def test_scannet_has_a_depth_camera_of_its_own(take):
    recordings.write_scannet(take, WALK)
    small = film(WALK.world_T_cam, width=120)
    recordings.save_images(take, small, None)
    edit_text(take / "intrinsic/intrinsic_depth.txt", "144.0 0.0 81.5", "108.0 0.0 61.5")
    edit_text(take / "intrinsic/intrinsic_depth.txt", "144.0 58.0", "108.0 43.0")
    assert np.median(np.abs(read_take(take)[0].frames[2].depth.pixels() - WALK.depths_mm[2])) < 5
    recordings.save_images(take, film(WALK.world_T_cam, width=80), "color/{}.jpg")
    with pytest.raises(BopkitError, match="images of another size"):
        read_take(take)


def test_an_unzipped_r3d_is_the_same(take, tmp_path):
    recordings.write_r3d(take, WALK)
    zipfile.ZipFile(take / "take.r3d").extractall(tmp_path / "open")
    (packed, path), (unpacked, same_path) = read_take(take), read_take(tmp_path / "open")
    assert np.array_equal(packed.frames[5].depth.pixels(), unpacked.frames[5].depth.pixels())
    assert np.array_equal(path.cam_T_world["5"], same_path.cam_T_world["5"])


def test_the_untracked_front_camera_has_no_path(take):
    recordings.write_r3d(take, film([WALK.world_T_cam[0]] * 3))
    assert read_take(take)[1] is None


def test_colmap_has_a_camera_for_each_image_and_may_lack_some(take):
    settings = recordings.write_colmap(take, WALK)
    lines = [line for line in (take / "sparse/0/images.txt").read_text().splitlines() if line.endswith("jpg")]
    save(take / "sparse/0/images.txt", "\n".join(lines[1:]).replace(" 7 2.jpg", " 9 2.jpg"))
    with open(take / "sparse/0/cameras.txt", "a") as file:
        file.write("9 SIMPLE_RADIAL 320 240 290 160 120 0.01\n")
    footage, path = read_take(take, settings)
    lens = footage.lens_of(footage.frames[2])
    assert (lens.camera.fx, lens.camera.cx, lens.camera.cy, lens.distortion) == (145, 79.5, 59.5, (0.01, 0, 0, 0))
    assert footage.lens.camera.fx == 144 and "without a pose (7)" in path.warnings[0]
    edit_text(take / "sparse/0/cameras.txt", "SIMPLE_RADIAL", "SIMPLE_RADIAL_FISHEYE")
    with pytest.raises(BopkitError, match="image_undistorter"):
        read_take(take, settings)


def test_a_list_draws_in_no_file_from_outside_its_sequence(take):
    recordings.write_nerfstudio(take, WALK)
    shutil.move(take / "images/frame_3.jpg", take.parent)
    edit_text(take / "transforms.json", "./images/frame_3", "../frame_3")
    footage, path = read_take(take)
    assert len(footage.frames) == 7 and "no image for 1 pose (frame_3)" in path.warnings[0]


def test_an_angle_of_view_gives_the_intrinsics(take):
    recordings.write_nerfstudio(take, WALK)
    frames = read_json(take / "transforms.json")["frames"]
    save(take / "transforms.json", json.dumps({"camera_angle_x": 2 * np.arctan(80 / 144), "frames": frames}))
    np.testing.assert_allclose(read_take(take)[0].lens.camera.matrix, [[144, 0, 79.5], [0, 144, 59.5], [0, 0, 1]])


@pytest.mark.parametrize(
    ("sample", "settings", "pair", "residual_mm"),
    [
        ("record3d-exr", "", (0, 3), 4.9),
        ("open3d-redwood", 'file = "trajectory.log"', (0, 4), 5.3),
        ("7scenes-frames", "", (0, 4), 13),
        ("tum-fr1-rpy", "", (0, 3), 24),
    ],
)
@pytest.mark.slow
def test_real_recordings_fit_their_depth_and_no_other_reading(shared, sample, settings, pair, residual_mm):
    folder, settings = shared / "recordings" / sample, f"[trajectory]\n{settings}\n"
    footage, path = read_take(folder, settings)
    first, second = (footage.frames[index] for index in pair)
    motion = path.cam_T_world[second.stem] @ np.linalg.inv(path.cam_T_world[first.stem])
    assert warp_residual_mm(read_rgbd(footage, first), read_rgbd(footage, second), motion) < 1.15 * residual_mm
    assert len(path.cam_T_world) == len(footage.frames) and not [each for each in path.warnings if "depth" in each]
    with pytest.raises(BopkitError, match=r'set .trajectory. direction = "camera_to_world".$'):
        read_take(folder, settings + 'direction = "world_to_camera"')


def test_real_files_without_their_frames(shared):
    folder = shared / "recordings"
    files = folder / "colmap-text/sparse/0/images.txt", folder / "colmap-binary/sparse/0/images.bin"
    text, binary = (dict(zip(path.names, path.matrices, strict=True)) for path in map(colmap.read_path, files))
    assert len(text) == 40 and all(np.allclose(text[name], binary[name], atol=1e-4) for name in binary)
    lens = read_take(folder / "colmap-binary", '[trajectory]\nunit = "m"')[0].lens
    np.testing.assert_allclose([lens.camera.fx, lens.camera.cx, lens.distortion[0]], [2395.65, 399.5, -0.684122], 1e-5)
    assert nerfstudio.read_path(folder / "nerfstudio-transforms/transforms.json").names[0] == "frame_00111"
    assert len(record3d.read_path(folder / "record3d-r3d-metadata/data.r3d").matrices) == 49
    cameras = stray.read_cameras(folder / "stray-csv/odometry.csv", folder / "stray-csv/camera_matrix.csv")
    assert [cameras[stem].fx for stem in "03"] == [1596.0804, 1596.5323]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("colmap-text", "sparse/0/cameras.txt"),
        ("colmap-text", "sparse/0/images.txt"),
        ("colmap-binary", "sparse/0/cameras.bin"),
        ("colmap-binary", "sparse/0/images.bin"),
        ("nerfstudio", "transforms.json"),
        ("tum", "rgb.txt"),
        ("tum", "groundtruth.txt"),
        ("stray", "odometry.csv"),
        ("record3d", "metadata.json"),
        ("r3d", "take.r3d"),
        ("open3d", "trajectory.log"),
        ("open3d", "camera_intrinsic.json"),
        ("scannet", "intrinsic/intrinsic_depth.txt"),
        ("7-scenes", "frame-000001.pose.txt"),
    ],
)
def test_a_damaged_file_gives_a_result_or_a_message(name, file, take):
    settings = WRITERS[name](take, film(orbit(2), width=16)) + '[trajectory]\nunit = "m"\nconfirm = false'
    valid = (take / file).read_bytes()

    def attempt(rng: random.Random):
        save(take / file, mutated(valid, rng))
        footage, path = read_take(take, settings)
        assert footage.frames[0].depth.encoded() and footage.frames[0].colour.encoded()
        assert path is None or np.isfinite(list(path.cam_T_world.values())).all()

    assert count_refusals(attempt)


def test_a_renamed_r3d_is_known_by_its_fingerprint(tmp_path):
    for name, content in (("first", b"one take"), ("renamed", b"one take"), ("other", b"another")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "scan.r3d").write_bytes(content)
    assert fingerprint(tmp_path / "first") == fingerprint(tmp_path / "renamed") != fingerprint(tmp_path / "other")
