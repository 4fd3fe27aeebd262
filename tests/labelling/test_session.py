import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

import bopkit
from bopkit.codecs import png
from bopkit.demo.unlabelled import TableTake, write_capture
from bopkit.geometry.poses import rigid, transform_points, turn_about
from bopkit.labelling.session import LabelSession
from bopkit.registration.point_pairs import pose_from_pairs
from tests.support import read_json, tree_hashes
from tests.support.labelling import SMALL, centred_pose, converted, place, rewrite, with_bracket_moved, worst_error
from tests.support.truth import edit_text, write_poses

pytestmark = pytest.mark.slow
TRUE = [centred_pose(SMALL, 0, frame) for frame in range(12)]


def kept_poses(session):
    session.carry("table")
    state = session.state("table")
    assert not state.is_pending
    return {int(stem): [each.frames[stem].cam_T_model for each in state.instances] for stem in state.kept}


@pytest.mark.parametrize("shift_mm", [(0, -90, 0), (9, 9, 0)])
@pytest.mark.parametrize("motion", ["resting", None])
def test_a_moved_object_does_not_keep_its_pose(bare, shift_mm, motion):
    moved = with_bracket_moved(SMALL, shift_mm)
    rewrite(bare / "table", moved, range(8, 12))
    session = place(bare, 0)
    session.set_motion("table", 1, motion)
    poses = kept_poses(session)
    assert set(range(8)) <= poses.keys()
    for frame, found in poses.items():
        assert (worst_error({frame: found}, SMALL if frame < 8 else moved) < (4, 3)).all()


def test_an_object_that_is_lifted_before_its_own_place_moves(bare):
    still = replace(SMALL, cam_T_world=SMALL.cam_T_world[[0] * 12])
    towards_camera = -still.cam_T_world[0, :3, :3].T @ TRUE[0][:3, 3] / np.linalg.norm(TRUE[0][:3, 3])
    takes = [with_bracket_moved(still, 14 * max(frame - 4, 0) * towards_camera) for frame in range(12)]
    for frame, take in enumerate(takes):
        rewrite(bare / "table", take, [frame])
        np.savetxt(bare / f"table/camera_poses/{frame}.txt", np.linalg.inv(still.cam_T_world[0]))
    poses = kept_poses(place(bare, 0))
    assert len(poses) == 12
    for frame, found in poses.items():
        assert (worst_error({frame: found}, takes[frame]) < (4, 3)).all()


def test_a_hidden_or_unseen_object_keeps_its_frames(bare):
    (bare / "table/depth/4.png").write_bytes(png.encode(np.full((240, 320), 300, np.uint16)))
    away = replace(SMALL, cam_T_world=turn_about(np.array([0, 1.0, 0]), np.zeros(3), 0.6) @ SMALL.cam_T_world)
    rewrite(bare / "table", away, [11])
    np.savetxt(bare / "table/camera_poses/11.txt", np.linalg.inv(away.cam_T_world[11]))
    (instance,) = place(bare, 0).state("table").instances
    assert [instance.frames[stem].verdict for stem in ("3", "4", "11")] == ["good", "unseen", "unseen"]
    assert len(converted(bare)) == 12
    assert bopkit.validate(bare.parent / "out", workers=1).ok


def test_frames_between_tracks_that_disagree_are_left_out(bare):
    session = LabelSession(bare)
    session.accept("table", "2", 2, centred_pose(SMALL, 1, 2))
    session.set_motion("table", 1, "moving")
    session.accept("table", "8", 2, centred_pose(SMALL, 4, 8), instance=1)  # the other wedge
    assert sorted(kept_poses(session)) == [0, 1, 2, 8, 9, 10, 11]
    assert session.undo("table")
    poses = kept_poses(session)
    assert len(poses) == 12
    assert (worst_error(poses, SMALL, [1]) < (4, 3)).all()


def test_a_video_is_tracked_backwards(bare):
    (bare / "table/rgb").rename(bare.parent / "unused")
    video = cv2.VideoWriter(str(bare / "table/rgb.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (320, 240))
    for frame in range(12):
        video.write(np.ascontiguousarray(SMALL.measured(frame)[0][..., ::-1]))
    video.release()
    session = LabelSession(bare)
    session.set_motion("table", session.accept("table", "10", 1, TRUE[10]), "moving")
    poses = kept_poses(session)
    assert len(poses) == 12
    assert (worst_error(poses, SMALL) < (4, 3)).all()


def test_a_nudge_stays_until_it_is_snapped(labelled):
    session, nudged = LabelSession(labelled), rigid(translation=(2, 0, 0)) @ TRUE[3]
    session.set_pose("table", 1, "3", nudged)
    with pytest.raises(bopkit.DataError, match=r"instance 1 \(bracket\).*bopkit label"):
        converted(labelled)
    np.testing.assert_allclose(kept_poses(LabelSession(labelled))[3][0], nudged, atol=1e-3)
    session.snap("table", 1, "3")
    assert (worst_error(kept_poses(session), SMALL) < (1, 0.5)).all()


def test_every_change_can_be_undone(labelled):
    session, file = LabelSession(labelled), labelled / "table/instances.json"
    saved = [file.read_bytes()]
    for change in (
        lambda: session.drop("table", "7", "3"),
        lambda: session.restore("table", "5"),
        lambda: session.flip("table", 1, "0"),
        lambda: session.set_motion("table", 1, "moving"),
        lambda: session.accept("table", "0", 3, centred_pose(SMALL, 2, 0)),
        lambda: session.delete("table", 1),
    ):
        change()
        assert file.read_bytes() not in saved
        saved.append(file.read_bytes())
    assert read_json(file)["dropped"] == [["3", "4"], ["6", "7"]]
    for before in saved[-2::-1]:
        assert session.undo("table")
        assert file.read_bytes() == before
    assert not session.undo("table")


def test_two_sessions_and_a_hand_lose_nothing(labelled):
    first, second, file = LabelSession(labelled), LabelSession(labelled), labelled / "table/instances.json"
    first.drop("table", "1")
    first.accept("table", "0", 3, centred_pose(SMALL, 2, 0))

    def meanwhile(stage, done, total):
        if (stage, done) == ("Measuring the fit", 5) and not second.state("table").can_undo:
            second.drop("table", "9")
            second.set_motion("table", 2, "moving")
            edit_text(file, '"dropped": [', '"dropped": [["4", "4"], ')

    first.carry("table", meanwhile)
    assert [instance.is_moving for instance in first.state("table").instances] == [False, True]
    with pytest.raises(bopkit.BopkitError, match="changed from elsewhere"):
        first.undo("table")
    first.undo("table")
    assert second.state("table").dropped == {"4", "9"}
    assert sorted(converted(labelled)) == [0, 1, 2, 3, 5, 6, 7, 8, 10, 11]


def test_an_interrupted_carry_goes_on_in_the_next_session(bare):
    session = LabelSession(bare)
    session.accept("table", "0", 1, TRUE[0])

    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        session.carry("table", interrupt)
    assert bopkit.label(bare).sequences["table"].left_out == []


def test_a_placement_of_capture_toml_is_corrected_in_one_take(bare):
    wrong = with_bracket_moved(SMALL, (0, -90, 0)).instances[0][1]
    edit_text(bare / "capture.toml", 'bracket.ply"', f'bracket.ply"\nworld_T_model = {wrong.ravel().tolist()}')
    before, session = tree_hashes(bare), LabelSession(bare)
    session.carry("table")
    (instance,) = session.state("table").instances
    assert (instance.is_supplied, instance.frames["0"].verdict) == (True, "doubtful")
    session.accept("table", "0", 1, TRUE[0])
    session.carry("table")
    assert (worst_error(converted(bare), SMALL) < (1, 0.5)).all()
    assert before.items() < tree_hashes(bare).items()


def test_poses_csv_is_corrected_frame_by_frame(bare):
    (bare / "table/camera_poses").rename(bare.parent / "unused")
    poses = SMALL.cam_T_world @ SMALL.instances[0][1]
    poses[5, 0, 3] += 6
    rows = [(str(frame), name, pose) for frame, pose in enumerate(poses) for name in ("bracket", "can")]
    write_poses(bare / "table/poses.csv", rows)
    session = LabelSession(bare)
    bracket, can = (instance.id for instance in session.state("table").instances)
    session.snap("table", bracket, "5")
    session.delete("table", can)
    session.drop("table", "0")
    found = converted(bare)
    assert sorted(found) == list(range(1, 12))
    assert (worst_error({5: found.pop(5)}, SMALL) < (2, 2)).all()
    assert (worst_error(found, SMALL) < 1e-2).all()


def test_point_pairs_need_no_depth(bare):
    (bare / "table/depth").rename(bare.parent / "unused")
    session = LabelSession(bare)
    points_mm = np.unique(session.objects[1].mesh.vertices_mm, axis=0)
    pixels = SMALL.camera.project(points_mm @ TRUE[2][:3, :3].T + TRUE[2][:3, 3])
    session.accept("table", "2", 1, pose_from_pairs(points_mm, pixels, SMALL.camera).cam_T_model)
    session.carry("table")
    poses = converted(bare)
    assert len(poses) == 12
    assert (worst_error(poses, SMALL) < 0.05).all()


def test_a_file_written_by_hand_is_taken_as_it_is(bare):
    instances = [{"object": "Wedge", "world_T_model": SMALL.instances[index][1].ravel().tolist()} for index in (1, 4)]
    (bare / "table/instances.json").write_text(json.dumps({"instances": instances}), "utf-8-sig")
    assert (worst_error(converted(bare), SMALL, (1, 4)) < 1e-2).all()
    assert (worst_error(kept_poses(LabelSession(bare)), SMALL, (1, 4)) < 1e-2).all()


def test_point_pairs_in_two_frames_label_a_take_of_colour_alone(tmp_path):
    pytest.importorskip("pycolmap")
    take = write_capture(tmp_path / "raw", TableTake.of(8, arc_deg=50), False)
    shutil.rmtree(tmp_path / "raw/table/depth")
    session = LabelSession(tmp_path / "raw")
    points_mm = session.take("table").objects.prepared("bracket").extremes_mm.astype(float)
    for frame in (0, 7):
        pixels = session.image("table", "0").camera.project(transform_points(centred_pose(take, 0, frame), points_mm))
        pose = pose_from_pairs(points_mm, pixels.round(), take.camera).cam_T_model
        session.accept("table", str(frame), 1, pose, instance=1 if frame else None)
        session.carry("table")
    poses = converted(tmp_path / "raw")
    assert len(poses) == 8
    assert (worst_error(poses, take) < (6, 1.5)).all()
