"""After any change to a labelled capture, `convert` is right or stops with the cause, and `label` mends it."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import bopkit
from bopkit.codecs.meshes.ply import encode_ply
from bopkit.demo.scenery import turned
from bopkit.labelling.session import LabelSession
from tests.support import read_json
from tests.support.labelling import SMALL, click_rows, converted, rewrite, with_bracket_moved, worst_error
from tests.support.truth import edit_text

pytestmark = pytest.mark.slow


def assert_right(raw, frames=range(12)):
    poses = converted(raw)
    assert sorted(poses) == list(frames)
    assert (worst_error(poses, SMALL) < (1, 0.5)).all()


def test_renamings_and_exclusions_need_no_new_labels(labelled):
    (labelled / "table").rename(labelled / "desk")
    edit_text(labelled / "sequences.csv", "table", "desk")
    edit_text(labelled / "capture.toml", "objects.bracket", "objects.angle")
    edit_text(labelled / "capture.toml", "objects.wedge", "objects.bracket")
    (labelled / "desk/exclude.txt").write_text("0")  # the key frame
    assert_right(labelled, range(1, 12))


def move_the_mesh(raw):
    mesh = SMALL.instances[0][0].mesh
    (raw / "models/bracket.ply").write_bytes(encode_ply(replace(mesh, vertices_mm=mesh.vertices_mm + 200), binary=True))


def move_the_world(raw):
    for frame, cam_T_world in enumerate(SMALL.cam_T_world):
        np.savetxt(raw / f"table/camera_poses/{frame}.txt", turned(40, (0, 30, 0)) @ np.linalg.inv(cam_T_world))


CHANGES = {
    "its mesh": move_the_mesh,
    "path has changed": move_the_world,
    "intrinsics": lambda raw: edit_text(raw / "capture.toml", "fx = 300.0", "fx = 300.1"),
    "does not have": lambda raw: shutil.rmtree(raw / "table/camera_poses"),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_change_stops_convert_until_label_has_run(labelled, cause):
    CHANGES[cause](labelled)
    with pytest.raises(bopkit.DataError, match=f"instance 1 .*{cause}.*bopkit label"):
        converted(labelled)
    assert bopkit.label(labelled).sequences["table"].resting == ["bracket"]
    assert (worst_error(converted(labelled), SMALL) < (3, 1)).all()


def test_labels_that_cannot_be_mended_stay_refused(labelled):
    edit_text(labelled / "capture.toml", 'model = "mm"', 'model = "cm"')
    assert "place it again" in bopkit.label(labelled).warnings[-1]
    with pytest.raises(bopkit.DataError, match="the mesh's unit"):
        converted(labelled)
    edit_text(labelled / "capture.toml", 'model = "cm"', 'model = "mm"')
    assert_right(labelled)


def test_added_frames_wait_for_label(bare):
    (bare / "table/exclude.txt").write_text("10,11")
    bopkit.label(bare, clicks=click_rows(SMALL)[:1])
    (bare / "table/exclude.txt").unlink()
    assert_right(bare, range(10))
    bopkit.label(bare)
    assert_right(bare)


def test_frames_that_were_extracted_anew_are_tracked_again(labelled):
    session = LabelSession(labelled)
    session.set_motion("table", 1, "moving")
    session.carry("table")
    slower = replace(SMALL, cam_T_world=SMALL.cam_T_world[np.arange(12) // 2])
    rewrite(labelled / "table", slower, range(1, 12))
    with pytest.raises(bopkit.DataError, match="images have changed"):
        converted(labelled)
    bopkit.label(labelled)
    assert (worst_error(converted(labelled), slower) < (4, 3)).all()


def test_a_pose_edited_by_hand_stays(labelled):
    document = read_json(file := labelled / "table/instances.json")
    document["instances"][0]["world_T_model"][3] += 2
    file.write_text(json.dumps(document))
    bopkit.label(labelled)
    assert read_json(file)["instances"][0]["world_T_model"] == pytest.approx(document["instances"][0]["world_T_model"])


def add_rearranged_take(raw):
    rewrite(shutil.copytree(raw / "table", raw / "later"), with_bracket_moved(SMALL, (0, -90, 0)), range(12))
    (raw / "sequences.csv").write_text("sequence,split,object\ntable,train,bracket\nlater,train,bracket\n")


def test_a_rearranged_take_never_gets_a_copied_file_s_poses(labelled):
    add_rearranged_take(labelled)
    with pytest.raises(bopkit.DataError, match=r"later.instances.json.*the image of its key frame 0"):
        converted(labelled)


def test_without_depth_the_outlines_show_that_a_take_was_rearranged(bare):
    add_rearranged_take(bare)
    for name in ("table", "later"):
        shutil.rmtree(bare / name / "depth")
    placement = SMALL.instances[0][1].ravel().tolist()
    edit_text(bare / "capture.toml", 'bracket.ply"', f'bracket.ply"\nworld_T_model = {placement}')
    with pytest.raises(bopkit.DataError, match="fits the images of table but not of later"):
        converted(bare)
    shutil.copytree(bare / "table/rgb", bare / "later/rgb", dirs_exist_ok=True)
    assert len(converted(bare)) == 12


def test_a_rearranged_take_never_gets_capture_toml_s_poses(bare):
    add_rearranged_take(bare)
    placement = SMALL.instances[0][1].ravel().tolist()
    edit_text(bare / "capture.toml", 'bracket.ply"', f'bracket.ply"\nworld_T_model = {placement}')
    with pytest.raises(bopkit.DataError, match=r"fits the images of table but not of later.*bopkit label"):
        converted(bare)
    bopkit.label(bare, clicks=click_rows(with_bracket_moved(SMALL, (0, -90, 0)), 0, "later")[:1])
    assert_right(bare)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"instances": [}', "line 1.*not valid JSON"),
        ('{"instance": []}', "'instance' was unexpected"),
        ('{"instances": [{"object": "mug"}]}', "'mug' is not an object"),
        ('{"instances": [{"object": "can", "id": 1}, {"object": "can", "id": 1}]}', "one id"),
        (json.dumps({"instances": [{"object": "can", "world_T_model": [1] * 16}]}), "not a rigid transform"),
    ],
)
def test_a_broken_file_is_named_and_left_alone(bare, text, message):
    (file := bare / "table/instances.json").write_text(text)
    for command in (converted, bopkit.label):
        with pytest.raises(bopkit.DataError, match=f"instances.json.*{message}"):
            command(bare)
    assert file.read_text() == text


def test_a_drafted_config_needs_no_pose_unit(bare):
    shutil.rmtree(bare / "table/camera_poses")
    (bare / "capture.toml").unlink()
    bopkit.init(bare)
    draft = (bare / "capture.toml").read_text()
    assert "bopkit label" in draft
    assert "pose =" not in draft
    answers = {"model": '"mm"', "depth": '"mm"', **vars(SMALL.camera)}
    draft = re.sub(r"(?m)^# (model|depth|f[xy]|c[xy]) = .*\?$", lambda line: f"{line[1]} = {answers[line[1]]}", draft)
    (bare / "capture.toml").write_text(draft)
    with pytest.raises(bopkit.DataError, match="bopkit label"):
        converted(bare)
    assert bopkit.label(bare, clicks=click_rows(SMALL)[:1]).ok
    assert (worst_error(converted(bare), SMALL) < (3, 1)).all()
