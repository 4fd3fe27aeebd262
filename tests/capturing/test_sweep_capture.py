import math
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import bopkit
from bopkit.cli.main import app
from bopkit.demo.scenery import BRACKET, describe_capture
from bopkit.demo.sweep import BOARD_T_MODEL, BOARD_TOML, cam_T_board
from tests.support import read_json, tree_hashes
from tests.support.simulated_rig import AUTO_LIGHT, SIZE, Rig, exposed, light_of, photograph
from tests.support.sweeps import scenes
from tests.support.truth import edit_text, read_image

pytestmark = pytest.mark.slow

CONFIG = f"""rig = "sweep"
license = "cc0-1.0"
[units]
model = "mm"
{BOARD_TOML}
[objects.bracket]
id = 1
model = "models/bracket.ply"
board_T_model = {BOARD_T_MODEL.ravel().tolist()}
[grids.test]
sequences = "test"
brightness = [5, 50]
rgb = ["AE"]
exposure = [39, 2500]
gain = [16, 112]
depth_mode = [0, 1, 2, 3]
[grids.train]
sequences = "train"
brightness = [50]
rgb = ["AE"]
depth_mode = [0]
"""


@pytest.fixture
def raw(tmp_path):
    describe_capture(tmp_path / "raw", CONFIG, ["sequence,split", "full,test", "quick,train"], [BRACKET])
    return tmp_path / "raw"


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = Rig(tmp_path / "inbox")
    monkeypatch.setitem(sys.modules, "pyrealsense2", rig.sdk)
    return rig


def capture(raw, sequence="quick", poses=3, **options):
    return bopkit.sweep_capture(raw, sequence, poses=poses, size=SIZE, patience_s=4, **options)


def angles(raw):
    """Tell each pose's angle by its depth."""
    depths = [read_image(path)[1:] for path in sorted(raw.glob("quick/B50/depth/0/*"))]
    return [next(angle for angle in (0, 120, 240) if (depth == photograph(angle)[1][1:]).all()) for depth in depths]


def test_every_image_has_its_setting_and_the_dataset_is_valid(raw, rig, tmp_path):
    edit_text(raw / "sequences.csv", "quick,train", "quick,skip")
    edit_text(raw / "capture.toml", CONFIG[CONFIG.index("[grids.train]") :], "")
    result = capture(raw, "full", 2, lamps=rig.lamps, turntable=rig.to_angle, start_deg=120, step_deg=120)
    assert (result.poses, result.images_each, rig.is_streaming) == ([0, 1], 20, False)
    for pose, degrees in enumerate((120, 240)):
        for brightness in (5, 50):
            folder, name = raw / f"full/B{brightness}", f"{pose:06d}.png"
            for gain in (16, 112):
                for exposure in (39, 2500):
                    true = exposed(degrees, light_of(brightness, exposure, gain))
                    assert np.abs(read_image(folder / f"rgb/E{exposure}G{gain}" / name) - true.astype(int)).max() <= 1
                level = read_image(folder / f"rgb/AEG{gain}" / name).mean()
                assert level == pytest.approx(exposed(degrees, AUTO_LIGHT).mean(), rel=0.02)
            assert [read_image(folder / f"depth/{mode}" / name)[0, 0] for mode in range(4)] == [0, 1, 2, 3]

    converted = bopkit.convert(raw, tmp_path / "out", workers=1)
    assert converted.samples == {"test": 80} and converted.warnings == []
    assert bopkit.validate(tmp_path / "out", workers=1).ok
    scene, _ = scenes(tmp_path / "out", "test")[0]
    shift_mm = read_json(tmp_path / "out/dataset_info.json")["objects"][0]["shift_mm"]
    true_mm = (cam_T_board(240) @ BOARD_T_MODEL @ [*np.negative(shift_mm), 1])[:3]
    assert read_json(scene / "scene_gt.json")["1"][0]["cam_t_m2c"] == pytest.approx(true_mm, abs=1.5)
    assert read_json(scene / "scene_camera.json")["1"]["depth_scale"] == 1


def unplug_in_pose_1(rig):
    def progress(stage, done, total):
        if (stage, done) == ("Pose 1", 1):
            rig.unplug_at_s = rig.now_s

    return progress


@pytest.mark.parametrize("command", ["by_step", "to_angle"])
def test_an_unplugged_camera_costs_one_pose_and_no_turn(raw, rig, command):
    with pytest.raises(bopkit.BopkitError, match=r"the camera failed .*Repeat the command"):
        capture(raw, turntable=getattr(rig, command), progress=unplug_in_pose_1(rig))
    before, rig.unplug_at_s = tree_hashes(raw), math.inf
    assert angles(raw) == [0]
    assert capture(raw, turntable=getattr(rig, command)).poses == [1, 2]
    assert angles(raw) == [0, 120, 240]
    assert all(tree_hashes(raw)[name] == value for name, value in before.items() if "/.sweep" not in name)
    assert capture(raw, turntable=getattr(rig, command)).poses == []


def test_after_a_failed_turn_the_user_is_asked_to_place_the_table(raw, rig):
    with pytest.raises(bopkit.BopkitError, match="status 1 for step 120: jammed"):
        capture(raw, turntable=[sys.executable, "-Sc", "import sys; sys.exit('jammed')"])
    asked = []

    def ask(request):
        asked.append(request)
        rig.degrees = rig.wanted_degrees = 120.0

    capture(raw, turntable=rig.by_step, ask=ask)
    assert angles(raw) == [0, 120, 240] and len(asked) == 1 and "120 degrees" in asked[0]
    with pytest.raises(bopkit.BopkitError, match="--step 120"):
        capture(raw, poses=4, turntable=rig.by_step)


def test_a_kill_while_a_whole_pose_moves_in_loses_nothing(raw, rig, monkeypatch):
    rename = Path.rename

    def killed(path, place):
        if "rgb" in place.parts:
            raise KeyboardInterrupt
        rename(path, place)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", killed)
        capture(raw, poses=1, ask=len)
    assert capture(raw, poses=1).poses == [] and (raw / "quick/B50/rgb/AE/000000.png").exists()


def test_the_command_asks_for_each_pose_and_never_mixes_two_scenes_or_cameras(raw, rig):
    arguments = ["sweep-capture", str(raw), "quick", "--poses", "2", "--size", "640x480"]
    assert "nobody is there to do this: Arrange pose 1" in str(CliRunner().invoke(app, arguments, input="\n").exception)
    assert "took 1 pose of 2 images" in CliRunner().invoke(app, arguments, input="\n").output
    rig.serial = "43"
    with pytest.raises(bopkit.BopkitError, match="are from Intel RealSense D455 42"):
        capture(raw, ask=len)
    (raw / "quick/B50/depth/0/000001.png").unlink()
    with pytest.raises(bopkit.BopkitError, match="pose 1 has no image in B50/depth/0"):
        capture(raw, ask=len)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"has_metadata": False}, "have no metadata"),
        ({"lamp_works": False}, "stayed the same when the lamps went from 5% to 50%"),
        ({"unplug_at_s": -1}, "no RealSense gives"),
    ],
)
def test_a_faulty_rig_leaves_no_pose(raw, rig, fault, message):
    vars(rig).update(fault)
    with pytest.raises(bopkit.BopkitError, match=message):
        capture(raw, "full", lamps=rig.lamps, ask=len)
    assert not list(raw.glob("full/B*")) and not rig.is_streaming


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequence": "other"}, "no row for other"),
        ({"sequence": "../full"}, "cannot be a sequence's name"),
        ({"lamps": "touch"}, "does not say how bright"),
        ({"lamps": "touch {brightness} && touch b"}, "no shell runs it"),
        ({"lamps": "touch '{brightness}"}, "Check its quotes"),
        ({"turntable": "no-such-program"}, "has no program"),
        ({"turntable": "touch", "step_deg": 180}, "would repeat one"),
        ({"poses": 0}, "out of range"),
        ({}, "somebody has to do this"),
    ],
)
def test_a_mistake_is_named(raw, rig, options, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        capture(raw, **options)


def test_a_setting_beyond_the_camera_and_a_missing_extra_are_named(raw, rig, monkeypatch):
    edit_text(raw / "capture.toml", "112", "200")
    with pytest.raises(bopkit.BopkitError, match=r"cannot take the gain 200.*0 to 128"):
        capture(raw, "full")
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    with pytest.raises(bopkit.BopkitError, match=r'pip install "bopkit\[capture\]"'):
        capture(raw)
