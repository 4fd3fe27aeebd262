"""Poses against their neighbours in time and against other views, in made and in real motion."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.checks.findings import FrameId
from tests.support import edit_json, mistakes, read_json
from tests.support.motions import BOX, read_tum, write_motion
from tests.support.truth import gt_pose, pose

CODES = "pose-jump", "cameras-disagree", "label-gap"
HALF_TURN = np.diag([-1.0, -1, 1, 1])


def turned(rotvec, translation_mm=0):
    return pose(Rotation.from_rotvec(rotvec).as_matrix(), translation_mm)


def said(root):
    return bopkit.validate(root, quick=True, select=CODES, workers=1).findings


def at_fault(found):
    return [(frame.im_id, frame.instances) for frame in found.pictures]


def drifting(obj_ids=(1, 2), count=20):
    """Give frames in which objects drift and turn side by side."""
    return [
        [
            (obj_id, turned((0.03 * time, index, 0.4), (150 * index - 150 + 4 * time, 30 * np.sin(time / 5), 700)))
            for index, obj_id in enumerate(obj_ids)
        ]
        for time in range(count)
    ]


def scattered_views(count, rng):
    return [pose(rotation, rng.normal((0, 0, 800), 60)) for rotation in Rotation.random(count, rng).as_matrix()]


def seen_from(cam_T_worlds, obj_ids=(1, 2)):
    placed = [(obj_id, turned((0.2, index, 0.5), (130 * index - 60, 20, 0))) for index, obj_id in enumerate(obj_ids)]
    return [[(obj_id, cam_T_world @ world_T_model) for obj_id, world_T_model in placed] for cam_T_world in cam_T_worlds]


def spoil(frames, frame, index, change):
    obj_id, cam_T_model = frames[frame][index]
    frames[frame][index] = obj_id, change(cam_T_model, np.random.default_rng(frame))
    return frames


@pytest.mark.parametrize("change", [mistakes.shifted(20), mistakes.turned(30), mistakes.turned(141)])
def test_a_jump_is_found_by_frame_and_instance(tmp_path, change):
    assert not said(write_motion(tmp_path, drifting()))
    (found,) = said(write_motion(tmp_path, spoil(drifting(), 7, 1, change), im_ids=range(0, 60, 3)))
    assert (found.code, found.place, found.count) == ("pose-jump", "train/000001/scene_gt.json at /21/1", 1)
    assert found.pictures == (FrameId("train", 1, "", 21),) and at_fault(found) == [(21, (1,))]
    assert found.message.startswith("in image 21, object 2 jumps")


def test_a_jump_may_last_three_frames_but_a_move_for_good_is_none(tmp_path):
    for last, expected in ((9, [[(7, (0,)), (8, (0,)), (9, (0,))]]), (19, [])):
        frames = drifting()
        for frame in range(7, last + 1):
            spoil(frames, frame, 0, lambda cam_T_model, _: turned((0, 0, 0), (0, 45, 0)) @ cam_T_model)
        assert [sorted(at_fault(found)) for found in said(write_motion(tmp_path, frames))] == expected


def test_a_bounce_or_a_pause_in_the_recording_is_no_jump(tmp_path):
    bouncing = [[(1, turned((0, 0, 0), (0, -300 * abs(np.sin(time * np.pi / 20)), 900)))] for time in range(90)]
    assert not said(write_motion(tmp_path, bouncing))
    frames = spoil([[(1, turned((0, 0, 0), (0, 0, 900)))] for _ in range(13)], 6, 0, mistakes.shifted(90))
    assert said(write_motion(tmp_path, frames))
    assert not said(write_motion(tmp_path, frames, im_ids=[*range(6), 100, *range(200, 206)]))


@pytest.mark.parametrize(
    ("declared", "symmetry"),
    [
        ({"symmetries_discrete": [HALF_TURN.ravel().tolist()]}, HALF_TURN),
        ({"symmetries_continuous": [{"axis": [0, 0, 2], "offset": [30, 0, 0]}]}, turned((0, 0, np.pi), (60, 0, 0))),
    ],
)
def test_a_declared_symmetry_is_no_jump(tmp_path, declared, symmetry):
    frames, infos = spoil(drifting(), 7, 0, lambda cam_T_model, _: cam_T_model @ symmetry), {1: BOX | declared, 2: BOX}
    assert said(write_motion(tmp_path, frames)) and not said(write_motion(tmp_path, frames, infos=infos))
    spoil(frames, 8, 0, lambda cam_T_model, _: cam_T_model @ turned((0.6, 0, 0)))
    assert at_fault(*said(write_motion(tmp_path, frames, infos=infos))) == [(8, (0,))]


def test_copies_may_be_listed_in_any_order(tmp_path):
    rng = np.random.default_rng(0)
    frames = [[frame[index] for index in rng.permutation(3)] for frame in drifting((1, 1, 1))]
    assert not said(write_motion(tmp_path, frames))
    frames[14].pop(1)
    jump, gap = said(write_motion(tmp_path, spoil(frames, 7, 2, mistakes.shifted(25))))
    assert at_fault(jump) == [(7, (2,))] and (gap.code, gap.pointer, gap.count) == ("label-gap", "/14", 1)


def test_extrinsics_show_a_jump_among_unordered_views(tmp_path):
    views = scattered_views(9, np.random.default_rng(0))
    frames = spoil(seen_from(views), 4, 0, mistakes.shifted(20))
    assert not said(write_motion(tmp_path, frames))
    assert len(bopkit.validate(tmp_path, quick=True, workers=1).checked) == 1
    assert at_fault(*said(write_motion(tmp_path, frames, views))) == [(4, (0,))]
    assert "18 poses of resting objects against the extrinsics" in bopkit.validate(tmp_path, quick=True).checked


@pytest.mark.parametrize("wrong", range(3))
def test_one_of_three_views_of_a_resting_object(tmp_path, wrong):
    views = scattered_views(3, np.random.default_rng(0))
    frames = spoil(seen_from(views, (1, 1, 2)), wrong, 2, mistakes.turned(30))
    assert at_fault(*said(write_motion(tmp_path, frames, views))) == [(wrong, (2,))]
    fixed = views[:1] * 3  # before a fixed camera, the object may simply have been moved
    assert not said(write_motion(tmp_path, spoil(seen_from(fixed), wrong, 0, mistakes.turned(30)), fixed))


@pytest.mark.parametrize("seed", range(3))
def test_a_rendered_set_with_a_new_scene_every_few_views_is_right(tmp_path, seed):
    """As in BOP's PBR sets, but with labels missing at random, as where hidden objects are left out."""
    rng = np.random.default_rng(seed)
    views, frames = scattered_views(100, rng), []
    for first in range(0, 100, 25):
        placed = [(int(rng.integers(1, 3)), turned(rng.normal(size=3), rng.normal(0, 120, 3))) for _ in range(4)]
        shown = ((view, [each for each in placed if rng.random() > 0.15]) for view in views[first : first + 25])
        frames += [[(obj_id, view @ world_T_model) for obj_id, world_T_model in some] for view, some in shown]
    assert not said(write_motion(tmp_path, frames, views)) and not said(write_motion(tmp_path, frames))


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (mistakes.opengl, "OpenGL's and OpenCV's"),
        (np.linalg.inv, "from camera to world"),
        (lambda cam_T_world: np.linalg.inv(mistakes.opengl(cam_T_world)), "from an OpenGL camera"),
        (mistakes.transposed, "transposed"),
        (lambda cam_T_world: cam_T_world * (1, 1, 1, 0.001), "in metres"),
    ],
)
def test_wrong_extrinsics_are_named(tmp_path, written, words):
    views = scattered_views(3, np.random.default_rng(0))
    (found,) = said(write_motion(tmp_path, seen_from(views), list(map(written, views))))
    assert (found.code, found.path) == ("cameras-disagree", "train/000001/scene_camera.json") and words in found.message


def test_objects_may_move_in_the_world_or_with_the_camera(tmp_path):
    gantry = [turned((0.1, 0, 0), (30 * time, 0, 500)) for time in range(20)]
    assert not said(write_motion(tmp_path, drifting(), gantry))
    assert not said(write_motion(tmp_path, drifting()[:1] * 20, gantry))


def write_rig(root, frames, written=lambda cam_T_world: cam_T_world):
    """Show moving objects to three fixed cameras. The last lists them backwards, and has its extrinsics `written`."""
    for number, sensor in enumerate(("left", "middle", "right")):
        cam_T_world = turned((0, 0.3 * number - 0.3, 0.1), (200 - 200 * number, 0, 40))
        seen = [[(obj_id, cam_T_world @ world_T_model) for obj_id, world_T_model in frame] for frame in frames[number]]
        seen = [frame[::-1] for frame in seen] if sensor == "right" else seen
        write_motion(root, seen, [written(cam_T_world) if sensor == "right" else cam_T_world] * 3, sensor=sensor)
    return root


def test_the_camera_that_disagrees_with_the_others_is_named(tmp_path):
    right = drifting((1, 1, 2), 3)
    assert not said(write_rig(tmp_path, [right] * 3))
    assert "the cameras of 1 scene against each other" in bopkit.validate(tmp_path, quick=True).checked
    (found,) = said(write_rig(tmp_path, [right] * 3, mistakes.opengl))
    assert (found.code, found.path) == ("cameras-disagree", "train/000001/scene_gt_right.json")
    (found,) = said(write_rig(tmp_path, [right, spoil(drifting((1, 1, 2), 3), 1, 2, mistakes.turned(30)), right]))
    assert found.place == "train/000001/scene_gt_middle.json at /1/2" and at_fault(found) == [(1, (2,))]


def test_one_camera_may_be_the_world_but_not_both(tmp_path):
    write_motion(tmp_path, drifting(), [np.eye(4)] * 20, sensor="left")
    cam_T_world = turned((0, 0.1, 0), (-100, 0, 0))
    seen = [[(obj_id, cam_T_world @ world_T_model) for obj_id, world_T_model in frame] for frame in drifting()]
    for written, count in ((cam_T_world, 0), (np.linalg.inv(cam_T_world), 1), (np.eye(4), 0)):
        assert len(said(write_motion(tmp_path, seen, [written] * 20, sensor="right"))) == count


def test_cameras_may_see_different_copies(tmp_path):
    first, second = drifting((1, 1, 2), 3), drifting((1, 1, 2), 3)
    del first[1][0], second[1][1]
    assert not said(write_rig(tmp_path, [first, second, second]))


def without(frames, index, *lost):
    return [frame[:index] + frame[index + 1 :] if number in lost else frame for number, frame in enumerate(frames)]


def test_a_label_that_is_lost_for_a_few_frames(tmp_path):
    (found,) = said(write_motion(tmp_path, without(drifting(), 1, 6, 7)))
    assert (found.code, found.severity, at_fault(found)) == ("label-gap", "note", [(6, ()), (7, ())])
    assert found.message.startswith("object 2 has no label in images 6 to 7,")


def test_a_label_that_is_lost_on_a_walk_round_the_table(tmp_path):
    frames = seen_from([turned((0.7, 0, 0), (0, 0, 1200)) @ turned((0, 0, 0.7 * step)) for step in range(9)], (1, 1, 2))
    assert at_fault(*said(write_motion(tmp_path, without(frames, 2, 4)))) == [(4, ())]


def test_an_object_may_be_hidden_out_of_view_or_taken_away(tmp_path):
    at_the_border = [[(1, turned((0, 0, 0), (440, 0, 700)))]] * 20
    assert not said(write_motion(tmp_path, without(at_the_border, 0, 6, 7)))
    assert not said(write_motion(tmp_path, without(drifting(), 1, *range(5, 15))))
    marked = spoil(drifting(), 6, 1, lambda *_: -np.ones((4, 4)))  # as HOT3D marks what is out of view
    assert not said(write_motion(tmp_path, marked))
    scene = write_motion(tmp_path, without(drifting(), 1, 6, 7)) / "train/000001"
    for visible, count in ((0.9, 1), (0.2, 0)):
        info = {"bbox_obj": [0, 0, 10, 10], "bbox_visib": [0, 0, 10, 10], "px_count_all": 100, "px_count_valid": 100}
        info |= {"px_count_visib": round(100 * visible), "visib_fract": visible}
        infos = {key: [info] * len(entries) for key, entries in read_json(scene / "scene_gt.json").items()}
        (scene / "scene_gt_info.json").write_text("{}")
        edit_json(scene / "scene_gt_info.json", lambda table: table.update(infos))  # noqa: B023
        assert len(said(tmp_path)) == count


@pytest.mark.parametrize("name", ["lmo", "lmo-all-annotations", "tudl-render"])
def test_official_labels_are_right(shared, name):
    assert not said(shared / "bop" / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["freiburg1_xyz-groundtruth", "freiburg1_xyz-rgbdslam", "fr2_desk_ORB"])
def test_a_hand_held_camera_is_right_at_any_frame_rate(shared, tmp_path, name):
    world_T_cams = read_tum(shared / f"trajectories/{name}.txt")
    cam_T_worlds = np.linalg.inv(world_T_cams) @ world_T_cams[0] @ turned((0, 0, 0), (0, 0, 900))
    for step in (1, 3, 10, 30):
        assert not said(write_motion(tmp_path, seen_from(cam_T_worlds[::step][:800])))


@pytest.mark.slow
def test_a_robots_quick_move_is_right_and_a_jump_in_it_is_named(shared, tmp_path):
    converted = bopkit.convert(shared / "raw/mustard", root := tmp_path / "mustard", workers=1)
    assert not said(root) and converted.report.ok
    poses = [gt_pose(entry) for (entry,) in read_json(root / "train/000000/scene_gt.json").values()]
    for step in (2, 3, 5):
        assert not said(write_motion(tmp_path / "sparse", [[(1, cam_T_model)] for cam_T_model in poses[::step]]))
    mistakes.seeded_poses(mistakes.shifted(40), lambda *_: [(root / "train/000000", "102", 0)])(
        root, np.random.default_rng(0)
    )
    (found,) = said(root)
    assert found.message.startswith("in image 102, object 1 (mustard) jumps") and at_fault(found) == [(102, (0,))]
