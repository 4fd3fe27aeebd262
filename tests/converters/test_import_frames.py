"""The `frames` rig with a matrix file for each frame, with camera poses, and with a video."""

import struct

import cv2
import numpy as np
import pytest

import bopkit
from bopkit.errors import BopkitError
from tests.support import read_json
from tests.support.layouts import in_metres, save
from tests.support.truth import BOXES, HEIGHT, IDS, WIDTH, edit_text, gt_pose, pose, random_poses, read_image, write_raw

GL = np.diag([1.0, -1, -1, 1])


def convert(raw):
    return bopkit.convert(raw, raw.parent / "out", workers=1), raw.parent / "out/train/000000"


def add_config(raw, text):
    save(raw / "capture.toml", (raw / "capture.toml").read_text() + text)


def assert_poses(scene, truth):
    gt = read_json(scene / "scene_gt.json")
    assert list(gt) == list(truth)
    for stem, poses in truth.items():
        assert [entry["obj_id"] for entry in gt[stem]] == [IDS[name] for name in poses]
        for entry, (name, expected) in zip(gt[stem], poses.items(), strict=True):
            np.testing.assert_allclose(gt_pose(entry), expected @ pose(np.eye(3), np.mean(BOXES[name], 0)), atol=1e-4)


@pytest.fixture
def capture(tmp_path):
    raw = tmp_path / "raw"
    truth = write_raw(raw, depth=False)["a"]
    (raw / "a/poses.csv").unlink()
    edit_text(raw / "capture.toml", 'pose = "mm"', 'pose = "m"')
    return raw, truth


def test_a_folder_of_matrices_for_each_object_in_the_declared_convention(capture):
    raw, truth = capture
    add_config(raw, '[poses]\naxes = "opengl"\ndirection = "camera_to_model"\n')
    del truth["1"], truth["2"]["post"]
    for stem, poses in truth.items():
        for name, cam_T_model in poses.items():
            suffix = ".txt" if name == "post" else ".npy"
            save(raw / f"a/poses/{name}/00{stem}{suffix}", in_metres(np.linalg.inv(GL @ cam_T_model)))
    result, scene = convert(raw)
    assert_poses(scene, truth)
    assert "left out 1 frame without a pose (1)" in result.warnings[0]


def test_loose_matrices_need_their_object_named(capture):
    raw, truth = capture
    for stem, poses in truth.items():
        rows = (", ".join(map(str, row)) for row in in_metres(poses["post"])[:3])
        save(raw / f"a/poses/{stem}.txt", "\ufeff# pose\r\n" + "\r\n".join(rows))
    with pytest.raises(BopkitError, match="which object"):
        convert(raw)
    save(raw / "sequences.csv", "sequence,split,object\na,train,post\n")
    assert_poses(convert(raw)[1], {stem: {"post": poses["post"]} for stem, poses in truth.items()})
    save(raw / "a/poses.csv", "")
    with pytest.raises(BopkitError, match="Keep one"):
        convert(raw)


@pytest.mark.parametrize("direction", ["camera_to_world", "world_to_camera"])
def test_a_static_scene_from_camera_poses(capture, direction):
    raw, truth = capture
    world = random_poses(np.random.default_rng(5))
    cameras = {stem: poses["brick"] @ np.linalg.inv(world["brick"]) for stem, poses in truth.items()}
    for stem, cam_T_world in cameras.items():
        stored = np.linalg.inv(GL @ cam_T_world) if direction == "camera_to_world" else GL @ cam_T_world
        save(raw / f"a/camera_poses/{stem}.txt", in_metres(stored))
    with pytest.raises(BopkitError, match="camera is not set"):
        convert(raw)
    add_config(raw, f'[poses]\naxes = "opengl"\ncamera = "{direction}"\n')
    with pytest.raises(BopkitError, match="world_T_model is not set"):
        convert(raw)
    for name, placed in world.items():
        edit_text(raw / "capture.toml", f'{name}.ply"', f'{name}.ply"\nworld_T_model = {placed.ravel().tolist()}')
    _, scene = convert(raw)
    assert_poses(scene, {stem: {name: cameras[stem] @ world[name] for name in world} for stem in truth})
    np.testing.assert_allclose(read_json(scene / "scene_camera.json")["1"]["cam_t_w2c"], cameras["1"][:3, 3])


def write_video(raw, name, codec, pictures):
    truth = write_raw(raw, stems=[str(index) for index in range(len(pictures))], depth=name == "rgb.mkv")["a"]
    (raw / "a/rgb").rename(raw.parent / "unused")
    video = cv2.VideoWriter(str(raw / "a" / name), cv2.VideoWriter.fourcc(*codec), 30, (WIDTH, HEIGHT))
    for picture in pictures:
        video.write(np.ascontiguousarray(picture[..., ::-1]))
    video.release()
    return truth


def test_a_video_gives_each_frame_its_own_pixels_and_pose(tmp_path):
    raw = tmp_path / "raw"
    pictures = np.random.default_rng(2).integers(0, 256, (40, HEIGHT, WIDTH, 3), np.uint8)
    truth = write_video(raw, "rgb.mkv", "FFV1", pictures)  # lossless
    save(raw / "a/exclude.txt", "7\n")
    del truth["7"]
    result, scene = convert(raw)
    assert_poses(scene, truth)
    assert not result.warnings
    (scene / "rgb/000003.png").unlink()
    assert 0 < convert(raw)[0].frames_written < 39
    for index in map(int, truth):
        assert np.array_equal(read_image(scene / f"rgb/{index:06d}.png"), pictures[index])
    save(raw / "a/rgb.mkv", "not a video")
    with pytest.raises(BopkitError, match="not a video"):
        convert(raw)


def test_a_turned_video_is_asked_about(tmp_path):
    raw, pictures = tmp_path / "raw", np.zeros((2, HEIGHT, WIDTH, 3), np.uint8)
    pictures[:, :32, :32] = 255
    write_video(raw, "rgb.mp4", "mp4v", pictures)
    data = bytearray((raw / "a/rgb.mp4").read_bytes())
    # The track's matrix as a phone held upright writes it: a quarter turn clockwise.
    struct.pack_into(">6i", data, data.rindex(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0, 0)
    (raw / "a/rgb.mp4").write_bytes(data)
    with pytest.raises(BopkitError, match="exif_orientation"):
        convert(raw)
    edit_text(raw / "capture.toml", "[camera]", '[camera]\nexif_orientation = "apply"')
    assert np.array_equal(read_image(convert(raw)[1] / "rgb/000001.png") > 128, np.rot90(pictures[1], -1) > 128)
