"""`bopkit init`: a draft that asks for what the capture lacks, and for nothing else."""

import json
import random
import re
import shutil

import cv2
import numpy as np
import pytest
import tomli
import trimesh
import yaml

import bopkit
from bopkit.converters.formats.intrinsics import read_intrinsics
from bopkit.converters.starter import next_command
from bopkit.errors import BopkitError
from tests.robustness.test_fuzz import mutated
from tests.support import read_json, recordings, ros, run_cli
from tests.support.recordings import BAG_WRITERS, WRITERS, film, orbit, rows, save, save_images

WALK = film(orbit())
K, (FX, FY, CX, CY) = WALK.matrix, WALK.intrinsics
D = [0.1, -0.05, 0.001, 1e-05, 0.0]
PINHOLE, SIZE = {"fx": FX, "fy": FY, "cx": CX, "cy": CY}, {"width": 160, "height": 120}
FLAT = K.ravel().tolist()
ROS_YAML = {
    "image_width": 160,
    "image_height": 120,
    "camera_matrix": {"rows": 3, "cols": 3, "data": FLAT},
    "distortion_model": "plumb_bob",
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": D},
    "projection_matrix": {"rows": 3, "cols": 4, "data": [1.0] * 12},
}


def opencv_yaml():
    storage = cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("cameraMatrix", K)
    storage.write("distCoeffs", np.array(D)[:, None])
    return storage.releaseAndGetString()


PLAIN = {
    "cam_K.txt": rows(K),
    "camera-intrinsics.txt": rows(K, "\t").replace("\n", "\r\n"),
    "intrinsics.json": "\ufeff" + json.dumps(PINHOLE),
    "camera.json": json.dumps({"cam_K": FLAT, "depth_scale": 1.0}),
    "K.json": json.dumps(K.tolist()),
    "primesense.json": json.dumps({**SIZE, "intrinsic_matrix": K.T.ravel().tolist()}),
    "intrinsic/intrinsic_color.txt": rows(np.pad(K, (0, 1))),
    "streams.json": json.dumps({"depth": {**PINHOLE, "fx": 99}, "color": {"K": K.tolist(), "D": [0] * 5}}),
}
DISTORTED = {
    "Intrinsics.JSON": json.dumps({"fx": FX, "fy": FY, "ppx": CX, "ppy": CY, "model": "brown_conrady", "coeffs": D}),
    "calibration.json": json.dumps(
        {"intrinsics": PINHOLE, "distortion": dict(zip(("k1", "k2", "p1", "p2"), D, strict=False))}
    ),
    "ost.yaml": yaml.safe_dump(ROS_YAML),
    "d435.yml": opencv_yaml(),
    "camchain.yaml": yaml.safe_dump(
        {"cam0": {"intrinsics": WALK.intrinsics, "distortion_coeffs": D[:4], "resolution": [160, 120]}}
    ),
}


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    trimesh.creation.icosphere(3, 70).export(tmp_path / "raw/ball.ply")
    return tmp_path / "raw"


def drafted(raw):
    """Return the draft's values, and the keys that it asks for besides the optional board."""
    (raw / "capture.toml").unlink(missing_ok=True)
    bopkit.init(raw)
    text = (raw / "capture.toml").read_text()
    asked = re.findall(r"(?m)^# (\w+) = .*\?$", re.sub(r"(?s)# \[board\].*?\n\n|# board_T.*?\n", "", text))
    return tomli.loads(text), asked


def answer(raw, **answers):
    text = (raw / "capture.toml").read_text()
    for key, value in answers.items():
        text = re.sub(rf"(?m)^# {key} = .*", f"{key} = {json.dumps(value)}", text)
    (raw / "capture.toml").write_text(text)


def save_poses(folder, mm_per_unit=1.0):
    for index, pose in enumerate(np.linalg.inv(WALK.poses(mm_per_unit))):
        save(folder / f"{index}.txt", rows(pose @ trimesh.transformations.translation_matrix((0, 0, 70 / mm_per_unit))))


@pytest.mark.parametrize("name", PLAIN | DISTORTED)
def test_intrinsics_are_copied_from_their_usual_files(raw, name):
    save_images(raw / "take", film(orbit(1)))
    save(raw / ("take" if len(name) % 2 else ".") / name, (PLAIN | DISTORTED)[name])
    values, asked = drafted(raw)
    assert values["camera"] == PINHOLE | SIZE | ({"distortion": D} if name in DISTORTED else {})
    assert asked == ["model", "depth"]


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("cam_K.txt", rows(K.T), "not a camera matrix"),
        ("cam_K.txt", rows(K * [[4], [4], [1]]), "for images of another size"),
        ("intrinsics.json", json.dumps({"fx": FX}), "nor all of fx"),
        ("intrinsics.json", json.dumps({**PINHOLE, "dist": "0.1 0.2"}), "dist is not a list"),
        ("intrinsics.json", json.dumps({**PINHOLE, "width": 160, "height": 90}), "is 160x90"),
        ("intrinsics.json", json.dumps({**PINHOLE, "width": 320, "height": 240}), "fx = 72.0  # were they scaled"),
        ("intrinsics.json", json.dumps({"a\nb": PINHOLE, "c": {**PINHOLE, "fx": 9}}), "These differ"),
        ("camera.yaml", yaml.safe_dump({**ROS_YAML, "distortion_model": "equidistant"}), "not OpenCV's pinhole"),
        ("camera.yaml", "a: &a [1]\nb: [*a, *a]", "aliases"),
    ],
)
def test_doubtful_intrinsics_are_asked_for_with_the_reason(raw, name, content, note):
    save_images(raw / "take", film(orbit(1)))
    save(raw / "take" / name, content)
    save(raw / "cam_K.txt", rows(K))
    values, asked = drafted(raw)
    assert values["camera"] == SIZE and asked[2:] == list(PINHOLE) and note in (raw / "capture.toml").read_text()


def test_damaged_intrinsics_give_a_camera_or_a_message(tmp_path):
    rng, refused = random.Random(0), 0
    for name, content in [*(PLAIN | DISTORTED).items()] * 40:
        save(tmp_path / name, mutated(content.encode(), rng))
        try:
            assert all(
                np.isfinite([*each.pinhole, *each.distortion]).all() for each in read_intrinsics(tmp_path / name)
            )
        except BopkitError:
            refused += 1
    assert refused > 100


@pytest.mark.slow
def test_each_sequence_gets_its_own_intrinsics_and_a_later_one_is_noticed(raw, tmp_path):
    def add(name, focal):
        save_images(raw / name, WALK)
        save_poses(raw / name / "poses/ball")
        save(raw / name / "intrinsics.json", json.dumps({**PINHOLE, "fx": focal}))

    add("a", FX)
    drafted(raw)
    answer(raw, model="mm", pose="mm", depth="mm")
    assert not bopkit.convert(raw, tmp_path / "out", workers=1).warnings
    add("b 2", FX + 1)
    bopkit.init(raw)
    assert "b 2/intrinsics.json: its intrinsics are not" in str(
        bopkit.convert(raw, tmp_path / "out", workers=1).warnings
    )
    recordings.write_open3d(raw / "c", WALK)
    values, _ = drafted(raw)
    assert "camera" not in values
    assert {name: camera["fx"] for name, camera in values["cameras"].items()} == {"a": FX, "b 2": FX + 1}


@pytest.mark.parametrize("name", WRITERS | BAG_WRITERS)
def test_a_recording_is_asked_only_for_what_it_lacks(raw, name):
    needed = tomli.loads((WRITERS | BAG_WRITERS)[name](raw / "take", WALK))
    assert drafted(raw)[1] == ["model", *(key for section in needed.values() for key in section)]
    assert next_command(raw) == "label" and "[board]" not in (raw / "capture.toml").read_text()


def test_further_cameras_small_depth_and_rival_paths_are_asked_about(raw):
    save_images(raw / "take", WALK)
    save_images(raw / "take", film(WALK.world_T_cam, 80), "rgb_side/{}.jpg")
    save(raw / "intrinsics_side.json", json.dumps({"fx": 72, "fy": 72, "cx": 41, "cy": 28}))
    save(raw / "intrinsics.json", json.dumps(PINHOLE))
    for name in ("odometry.log", "trajectory.log"):
        save(raw / "take" / name, recordings.log_rows(WALK.poses()))
    values, asked = drafted(raw)
    assert asked == ["model", "depth", "file", "same_view", "cam_T_main"]
    assert (values["camera"]["fx"], values["sensors"]["side"]["fx"]) == (FX, 72)
    recordings.write_plain(raw / "take", WALK)
    assert drafted(raw)[1] == ["model", "pose", "depth", "camera", "cam_T_main"]


@pytest.mark.slow
def test_a_bag_with_choices_converts_once_they_are_made(raw, tmp_path):
    records = ros.walk_records(WALK)
    records += [("/rear/image_raw", ros.START_NS, ros.image(ros.START_NS, WALK.colours[0], "rgb8", "rear"))]
    for time_ns, x in ((ros.START_NS, 0), (ros.START_NS + 8 * ros.STEP_NS, 0.005)):
        link = "map", "odom", trimesh.transformations.translation_matrix((x, 0, 0))
        records.append(("/tf", time_ns, ros.tf(time_ns, link)))
    ros.write_bag(raw / "take", records)
    assert drafted(raw)[1] == ["model", "fixed_frame", "topic"]
    placement = trimesh.transformations.translation_matrix((0, 0, 70)).ravel().tolist()
    answer(raw, model="mm", fixed_frame="odom", topic="/camera/color/image_raw/compressed", world_T_model=placement)
    result = bopkit.convert(raw, tmp_path / "out", workers=1)
    assert result.report.ok and result.frames_written == 8 and next_command(raw) == "convert"


@pytest.mark.slow
def test_a_draft_does_not_keep_foundationposes_importer_away(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    for name, radius_m in (("small", 0.07), ("again", 0.07), ("large", 0.0701)):
        save_images(raw / name, WALK)
        save(raw / name / "cam_K.txt", rows(K))
        save(raw / name / "mesh/textured.obj", trimesh.creation.icosphere(3, radius_m).export(file_type="obj"))
    with pytest.raises(BopkitError, match="lacks only the poses in ob_in_cam/"):
        bopkit.convert(raw, out)
    assert run_cli("init", raw, check=True).stdout.endswith(f"bopkit label {raw}\n")
    for name in ("small", "again", "large"):
        save_poses(raw / name / "ob_in_cam", 1000)
    assert bopkit.convert(raw, out, workers=1).report.ok
    assert [read_json(path)["0"][0]["obj_id"] for path in sorted(out.glob("train/*/scene_gt.json"))] == [1, 2, 1]
    save(raw / "large/cam_K.txt", rows(K * [[1.1], [1], [1]]))
    with pytest.raises(BopkitError, match=r"differs from .*cam_K.txt"):
        bopkit.convert(raw, out, workers=1)


def test_scans_of_the_scene_and_second_formats_are_no_objects(raw):
    save_images(raw / "take", film(orbit(1)))
    save(raw / "ball.stl", trimesh.creation.box().export(file_type="stl"))
    save(raw / "scan/cloud.ply", trimesh.PointCloud(np.eye(3)).export(file_type="ply"))
    save(raw / "scene/integrated.ply", (raw / "ball.ply").read_bytes())
    assert drafted(raw)[0]["objects"] == {"ball": {"id": 1, "model": "ball.ply"}}


@pytest.mark.parametrize(
    ("table", "added"),
    [
        ("sequence,split,scene_id\na,train,7\n", "./=c,train,8\nb,train,9\ntest_d,,10\n"),
        (
            "\ufeffMy takes\r\n;Scene ID;Light;Split;Sequence\r\n0;4;0,5;test;a",
            "\r\n;5;;;./=c\r\n;6;;;b\r\n;7;;test;test_d\r\n",
        ),
        ("sequence\tsplit\tscene_id\nb\ttrain\t\ngone\tskip\t\n# a note\n", "./=c\ttrain\t\na\ttrain\t\ntest_d\t\t\n"),
    ],
)
def test_new_sequences_are_added_after_the_users_own_text(raw, table, added):
    for name in ("a", "b", "=c", "test_d"):
        save_images(raw / name, film(orbit(1), 16))
    save(raw / "capture.toml", "")
    save(raw / "Sequences.csv", table)
    assert bopkit.init(raw) == [raw / "Sequences.csv"]
    assert (raw / "Sequences.csv").read_bytes().decode() == table + added
    assert bopkit.init(raw) == []
    (raw / "a").rename(raw / "z")
    with pytest.raises(BopkitError, match=r"no sequence 'a', and no row for z.*renamed"):
        bopkit.init(raw)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "answers", "frames"),
    [("7scenes-frames", {}, 5), ("open3d-redwood", {"file": "trajectory.log"}, 5), ("record3d-exr", {}, 6),
     ("tum-fr1-rpy", {}, 4), ("colmap-binary", {"unit": 1000}, 3)],
)  # fmt: skip
def test_real_recordings_open_for_labelling_with_only_what_was_asked(shared, raw, name, answers, frames):
    shutil.copytree(shared / "recordings" / name, raw / "take")
    assert drafted(raw)[1] == ["model", *answers]
    answer(raw, model="mm", **answers)
    settings = (raw / "capture.toml").read_text()
    assert len(recordings.read_take(raw / "take", settings)[1].cam_T_world) == frames


@pytest.mark.slow
def test_a_simulators_output_gets_its_objects(shared, tmp_path):
    raw = shutil.copytree(shared / "layouts/ndds", tmp_path / "raw/take").parent
    shutil.copy(shared / "layouts/ndds-mesh.ply", raw)
    values, asked = drafted(raw)
    assert asked == ["model"] and values["objects"] == {
        "ndds-mesh": {"id": 1, "model": "ndds-mesh.ply", "bodies": [""]}
    }
    assert next_command(raw) == "convert"
