"""The ego rig, from written recordings to a dataset."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.demo import ego
from bopkit.demo.ego import START_S, SimulatedTake
from bopkit.demo.recordings import SERIAL_NUMBER
from bopkit.geometry.poses import angle_between_deg, invert, rigid
from tests.support import output_files, read_json, run_cli, writable_copy
from tests.support.vrs import add_gyro

TAKE = SimulatedTake(201, duration_s=12)
TIMES_S = ego.frame_times_s(TAKE, 12)  # at half past each second
HIDDEN_S = {"Aria": [(START_S + 3, START_S + 4)], "CanLeft": [(START_S + 6, START_S + 8)]}
KEPT = [0, 1, 2, 3, 4, 5, 8, 9, 10, 11]
BODIES = {(1, 0): "Bat", (2, 0): "CanLeft", (2, 1): "CanRight"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    raw = tmp_path_factory.mktemp("ego") / "raw"
    ego.write_description(raw, {"swing": "train,Sports,LOW,"})
    ego.write_sequence(raw / "swing", TAKE, TIMES_S, HIDDEN_S, 1.0)
    return raw


@pytest.fixture(scope="module")
def converted(original):
    return original.parent / "out", bopkit.convert(original, original.parent / "out", workers=1)


@pytest.fixture
def raw(original, tmp_path):
    return writable_copy(original, tmp_path / "raw")


def convert(raw, **options):
    bopkit.convert(raw, raw.parent / "out", workers=1, **options)
    return raw.parent / "out"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def scene_of(out):
    (folder,) = (out / "train").iterdir()
    return folder


def entry_of(out):
    return read_json(out / "splits" / "train.json")["scenes"][0]


def label_errors(out, late_s=0.0, objects_late_s=0.0):
    """Millimetres and degrees of each label, against the truth for the centred mesh."""
    errors = []
    for frame, labels in read_json(scene_of(out) / "scene_gt.json").items():
        at_s = TIMES_S[[int(frame)]] + late_s
        for label in labels:
            name = BODIES[label["obj_id"], label["instance_id"]]
            prop, body_T_mesh = ego.PROPS[name]
            centre = (prop.mesh.vertices_mm.min(axis=0) + prop.mesh.vertices_mm.max(axis=0)) / 2
            cam_T_body = invert(TAKE.world_T_head(at_s)) @ ego.world_T_body(TAKE, name, at_s + objects_late_s)
            truth = cam_T_body[0] @ body_T_mesh @ rigid(translation=centre)
            found = rigid(np.reshape(label["cam_R_m2c"], (3, 3)), label["cam_t_m2c"])
            errors.append((np.linalg.norm((found - truth)[:3, 3]), angle_between_deg(found, truth)))
    return np.array(errors)


def test_each_instance_has_its_true_pose(converted):
    errors = label_errors(converted[0])
    assert len(errors) == 3 * len(KEPT)
    assert (errors.mean(axis=0) <= (1, 0.2)).all() and errors[:, 0].max() < 3


def test_cameras_have_world_poses_and_timestamps(converted):
    for frame, camera in read_json(scene_of(converted[0]) / "scene_camera.json").items():
        at_s = TIMES_S[[int(frame)]]
        world_T_cam = invert(rigid(np.reshape(camera["cam_R_w2c"], (3, 3)), camera["cam_t_w2c"]))
        assert np.allclose(world_T_cam, TAKE.world_T_head(at_s)[0], atol=1.5)
        assert camera["timestamp_ns"] == round(at_s[0] * 1e9) and "cam_model" in camera


def test_masks_lie_on_the_objects_in_the_pictures(converted):
    scene = scene_of(converted[0])
    for frame in KEPT:
        is_object = np.array(Image.open(scene / "rgb" / f"{frame:06}.jpg")).max(axis=2) > 55
        masks = np.any([np.array(Image.open(path)) for path in scene.glob(f"mask_visib/{frame:06}_*")], axis=0)
        assert (is_object & masks).sum() > 0.9 * (is_object | masks).sum()


def test_frames_with_a_lost_object_are_left_out_and_reported(converted):
    out, result = converted
    assert list(map(int, read_json(scene_of(out) / "scene_gt.json"))) == KEPT
    assert any("kept 10 of 12 frames; CanLeft is lost in 2 frames" in warning for warning in result.warnings)
    measured = entry_of(out)["alignment"]
    assert (measured["frames_lost"], measured["frames_left_out"], measured["headset_gaps"]) == ({"CanLeft": 2}, 2, 1)
    at_s = np.array([measured["time_offset_at_s"]])
    assert measured["time_offset_s"] == pytest.approx((TAKE.mocap_times_s(at_s) - at_s)[0], abs=1e-3)


@pytest.mark.slow
def test_a_stride_and_a_range_keep_the_ids(raw):
    (raw / "swing/exclude.txt").write_text("0-2")
    frames = read_json(scene_of(convert(raw, stride=2)) / "scene_gt.json")
    assert list(map(int, frames)) == [frame for frame in KEPT if frame > 2 and frame % 2 == 0]


@pytest.mark.slow
def test_lost_frames_can_be_kept(raw):
    edit(raw / "capture.toml", "[mocap]", "[mocap]\nkeep_lost_frames = true")
    out = convert(raw)
    labels = read_json(scene_of(out) / "scene_gt.json")
    assert [(label["obj_id"], label["instance_id"]) for label in labels["6"]] == [(1, 0), (2, 1)]
    assert read_json(scene_of(out) / "scene_camera.json")["6"]["unlabelled_obj_ids"] == [2]
    assert len(labels) == 12 and label_errors(out)[:, 0].max() < 3


@pytest.mark.slow
def test_an_object_offset_moves_only_the_objects_in_time(raw):
    (raw / "sequences.csv").write_text("sequence,split,scenario,light,object_offset_ms\nswing,train,sports,low,20\n")
    out = convert(raw)
    assert label_errors(out, objects_late_s=0.02)[:, 0].mean() < 1 < 5 < label_errors(out)[:, 0].mean()
    assert (
        entry_of(out)["alignment"]["object_offset_ms"] == 20 and "object_offset_ms" not in entry_of(out)["conditions"]
    )


@pytest.mark.slow
def test_a_time_offset_moves_the_camera_and_the_objects(raw):
    (raw / "sequences.csv").write_text("sequence,split,scenario,light,time_offset_ms\nswing,train,sports,low,20\n")
    out = convert(raw)
    assert label_errors(out, late_s=0.02)[:, 0].mean() < 1 < 5 < label_errors(out, objects_late_s=0.02)[:, 0].mean()
    assert read_json(scene_of(out) / "scene_camera.json")["0"]["timestamp_ns"] == round(TIMES_S[0] * 1e9)
    assert entry_of(out)["alignment"]["manual_offset_ms"] == 20 and "time_offset_ms" not in entry_of(out)["conditions"]


def test_no_serial_number_is_written(original, converted):
    assert SERIAL_NUMBER.encode() in (original / "swing" / "recording.vrs").read_bytes()
    assert not [p for p in converted[0].rglob("*") if p.is_file() and SERIAL_NUMBER.encode() in p.read_bytes()]


@pytest.mark.slow
def test_the_pinhole_version_is_stored_only_on_request(raw, converted):
    result = run_cli("convert", raw, raw.parent / "out", "--jpeg", "--undistort", "--workers", 1)
    assert result.returncode == 0, result.stderr
    for out, suffixes in ((converted[0], [".jpg"] * 10), (raw.parent / "out", [".jpg"] * 20)):
        assert [path.suffix for name, path in output_files(out).items() if "/rgb" in name] == suffixes


@pytest.mark.slow
def test_a_supplied_mask_is_undistorted_by_every_route(raw, converted, tmp_path):
    (masks := raw / "swing/masks").mkdir()
    for index in range(3):
        pixels = np.array(Image.open(scene_of(converted[0]) / f"mask_visib/000000_{index:06}.png"))
        pixels[::2] = 0
        Image.fromarray(pixels).save(masks / f"0_{index}.png")

    def first(source):
        return bopkit.load(source, "train", camera="undist")["000000_000000_undist"]

    made = first(out := convert(raw))
    assert 0.4 < made["visib_fract"].max() < 0.6
    bopkit.shard(out, tmp_path / "shards", workers=1)
    bopkit.undistort(out, workers=1)
    bopkit.convert(raw, tmp_path / "both", undistort=True, workers=1)
    for source in (tmp_path / "shards", out, tmp_path / "both"):
        np.testing.assert_equal(first(source), made)
    (masks / "0_0.png").write_bytes((masks / "0_1.png").read_bytes())
    assert not list(convert(raw).glob("train/*/mask*undist"))


def test_the_protocol_derives_the_light_class(converted):
    expected = {"scenario": "sports", "light": "low", "smoke": False, "light_class": "extreme"}
    assert entry_of(converted[0])["conditions"] == expected


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("sequences.csv", "LOW,", "flash,", "light cannot be 'flash' in sports"),
        ("sequences.csv", "LOW,", "low,yes", "smoke cannot be .* in sports"),
        ("sequences.csv", "Sports", "cooking", "scenario cannot be 'cooking'"),
        ("sequences.csv", "Sports", "emergency", "no smoke is given"),
        ("sequences.csv", "train", "extra", "the split cannot be extra"),
        ("capture.toml", '"Aria"', '"Glasses"', "no rigid body Glasses"),
        ("capture.toml", '"CanRight"', '"Bat"', "used twice"),
        ("capture.toml", 'bodies = ["Bat"]', "", "bodies is not set"),
    ],
)
def test_a_wrong_description_is_refused(raw, file, old, new, message):
    edit(raw / file, old, new)
    with pytest.raises(bopkit.BopkitError, match=message):
        convert(raw)


def test_mocap_of_another_take_is_refused_by_sequence(raw, tmp_path):
    ego.write_sequence(tmp_path / "other", SimulatedTake(202, 12), TIMES_S[:1], {}, 1.0)
    (tmp_path / "other" / "mocap.csv").replace(raw / "swing" / "mocap.csv")
    with pytest.raises(bopkit.DataError, match=r"swing.*another take"):
        convert(raw)


def add_gyro_of(raw, take):
    times_s = START_S + np.arange(12_000) / 1000
    first, last = (Rotation.from_matrix(take.world_T_head(times_s + lag_s)[:, :3, :3]) for lag_s in (-5e-4, 5e-4))
    errors = np.random.default_rng(0).normal(0.02, 0.01, (len(times_s), 3))
    add_gyro(raw / "swing" / "recording.vrs", times_s, (first.inv() * last).as_rotvec() * 1000 + errors)


def test_a_recording_of_another_take_at_the_same_times_is_refused(raw):
    add_gyro_of(raw, SimulatedTake(202, 12))
    with pytest.raises(bopkit.DataError, match=r"swing.*another take.*gyroscope"):
        convert(raw)


def test_a_recording_whose_gyroscope_agrees_is_converted(raw, converted):
    add_gyro_of(raw, TAKE)
    assert read_json(scene_of(convert(raw)) / "scene_gt.json") == read_json(scene_of(converted[0]) / "scene_gt.json")


def test_init_drafts_what_the_rig_needs(raw):
    for name in ("capture.toml", "sequences.csv"):
        (raw / name).unlink()
    bopkit.init(raw)
    lines = (raw / "capture.toml").read_text().splitlines()[1:]
    draft = "\n".join(line.removeprefix("# ") if line.endswith("?") else line for line in lines)
    (raw / "capture.toml").write_text(draft.replace("NAME", "Bat", 1).replace("NAME", "CanRight"))
    assert 'rig = "ego"' in draft and "[camera]" not in draft
    assert len(read_json(scene_of(convert(raw)) / "scene_gt.json")) == 12


@pytest.mark.slow
def test_the_demo_runs_and_keeps_test_labels_private(tmp_path):
    result = run_cli("demo", tmp_path / "demo", "--rig", "ego", "--workers", 1)
    assert result.returncode == 0, result.stdout + result.stderr
    manifests = {path.stem: read_json(path) for path in (tmp_path / "demo" / "dataset" / "splits").iterdir()}
    assert {name: each["samples"] for name, each in manifests.items()} == {"train": 24, "val": 24, "test": 24}
    assert [name for name, each in manifests.items() if each.get("private_ground_truth")] == ["test"]
