from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit.demo.unlabelled import TableTake
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import angle_between_deg, invert, rigid
from bopkit.registration.odometry import estimate_path, mapping
from bopkit.registration.odometry.graph import GraphEdge, reconcile
from bopkit.registration.rgbd import RgbdImage
from tests.support.takes import images_of, ray_cast_take, worst_errors
from tests.support.truth import read_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def take():
    take = TableTake.of(50, width=320, seed=1, arc_deg=120)
    return replace(take, cam_T_world=take.cam_T_world[:16])


def lost_frames(images, cam_T_world):
    """List the frames that get no pose, having checked that all others are right."""
    path = estimate_path(images)
    error_mm, error_deg = worst_errors(path, cam_T_world)
    assert error_mm < 3 and error_deg < 1
    return [number for number, pose in enumerate(path) if pose is None]


def plain(take):
    return replace(take, table_rgb=np.full_like(take.table_rgb, 140))


def with_card(images, speed_px):
    """Hold a boldly printed card before a fifth of the picture."""
    rng = np.random.default_rng(0)
    card = np.kron(rng.integers(0, 255, (18, 25, 3), np.uint8), np.ones((6, 6, 1), np.uint8))
    for number, image in enumerate(images):
        left = 10 + int(speed_px * number)
        image.rgb[100:208, left : left + 150] = card
        image.depth_mm[100:208, left : left + 150] = rng.normal(400, 1, card.shape[:2])
    return images


def test_a_take_that_bopkit_did_not_render():
    assert lost_frames(*ray_cast_take(8, frames_per_arc=10)) == []


def test_a_full_circle_with_few_key_frames_remembered(monkeypatch):
    monkeypatch.setattr(mapping, "_MOST_REMEMBERED", 8)
    circle = TableTake.of(24, width=320, arc_deg=380)
    assert lost_frames(images_of(circle), circle.cam_T_world) == []


def test_shape_or_colour_alone_is_enough(take):
    colourless = [replace(image, rgb=None) for image in images_of(take)]
    assert lost_frames(colourless, take.cam_T_world) == []
    assert lost_frames(images_of(replace(take, instances=[], clutter=[])), take.cam_T_world) == []


def test_a_bare_plain_table_places_no_second_frame(take):
    bare = replace(plain(take), instances=[], clutter=[], cam_T_world=take.cam_T_world[:5])
    assert len(lost_frames(images_of(bare), bare.cam_T_world)) == 4


def test_a_chequered_cloth_does_not_slip_by_a_square(take):
    squares = np.kron(np.indices((64, 64)).sum(axis=0) % 2 * 150 + 50, np.ones((32, 32))).astype(np.uint8)
    cloth = replace(take, table_rgb=cv2.blur(np.dstack([squares] * 3), (3, 3)), cam_T_world=take.cam_T_world[::5])
    assert lost_frames(images_of(cloth), cloth.cam_T_world) == []


def test_something_that_moves_is_not_followed(take):
    assert lost_frames(with_card(images_of(take), 0), take.cam_T_world) == []
    still = replace(take, cam_T_world=take.cam_T_world[[0] * 16])
    assert lost_frames(with_card(images_of(still), 0.5), still.cam_T_world) == []


def test_a_plain_table_behind_a_bold_card_loses_frames_but_misplaces_none(take):
    short = replace(plain(take), cam_T_world=take.cam_T_world[:6])
    assert len(lost_frames(with_card(images_of(short), 0.5), short.cam_T_world)) < 6


def test_bad_frames_are_left_out_and_the_track_is_found_again(take):
    images = images_of(take)
    images[0] = replace(images[0], depth_mm=None)
    images[3] = replace(images[3], rgb=cv2.blur(images[3].rgb, (11, 2)))
    images[6:9] = images_of(TableTake.of(3, width=320, seed=5, arc_deg=5))
    images[11] = replace(images[11], depth_mm=images[11].depth_mm * 0)
    images[13] = replace(images[13], rgb=images[13].rgb * 0)
    assert set(lost_frames(images, take.cam_T_world)) - {13} == {0, 6, 7, 8, 11}


def test_the_shortest_takes_and_progress(take):
    calls, (image,) = [], images_of(replace(take, cam_T_world=take.cam_T_world[:1]))
    assert estimate_path([]) == []
    assert np.allclose(estimate_path([image], lambda *told: calls.append(told)), np.eye(4)) and calls == [(1, 1)]
    assert estimate_path([RgbdImage(Pinhole(3, 2, 5, 5, 1, 1), np.ones((2, 3), np.float32))] * 2) == [None, None]


def test_a_loop_takes_out_drift_and_a_false_one_is_outvoted():
    truth = np.array(
        [rigid(Rotation.from_rotvec((0, turn, 0)).as_matrix(), (0, 0, 700)) for turn in np.arange(20) * 0.3]
    )
    information = np.diag([1e6] * 3 + [1.0] * 3)
    pairs = [(a, (a + step) % 20) for a in range(20) for step in (1, 2)]
    edges = [GraphEdge(a, b, truth[b] @ invert(truth[a]), information) for a, b in pairs]
    drifted = rigid(translation=np.outer(np.arange(20), (3, 1, 0))) @ truth
    assert np.allclose(reconcile(drifted, edges), truth, atol=1e-6)
    false = GraphEdge(3, 12, rigid(translation=(400, 0, 0)) @ truth[12] @ invert(truth[3]), information)
    assert np.abs(reconcile(drifted, [*edges, false]) - truth).max() < 1


def real_images(camera, colours, depths):
    pairs = zip(sorted(colours), sorted(depths), strict=True)
    return [RgbdImage(camera, read_image(depth).astype(np.float32), read_image(colour)) for colour, depth in pairs]


def test_a_real_kinect_agrees_with_its_published_path(shared):
    folder = shared / "recordings/7scenes-frames"
    images = real_images(Pinhole(640, 480, 585, 585, 320, 240), folder.glob("*.jpg"), folder.glob("*.png"))
    world_T_cams = np.array([np.loadtxt(path) for path in sorted(folder.glob("*.pose.txt"))])
    for pose, first_T_cam in zip(estimate_path(images), invert(world_T_cams[0]) @ world_T_cams, strict=True):
        # This sensor's colour is not registered to its depth, and the room is three metres deep.
        assert np.linalg.norm(invert(pose)[:3, 3] - 1000 * first_T_cam[:3, 3]) < 40
        assert angle_between_deg(invert(pose), first_T_cam) < 3


def test_a_still_camera_stays_still_while_a_robot_moves(shared):
    folder = shared / "raw/mustard/take"
    colours, depths = (sorted((folder / kind).iterdir())[::8] for kind in ("rgb", "depth"))
    for pose in estimate_path(real_images(Pinhole(640, 480, 319.582, 417.1187, 320.215, 244.3487), colours, depths)):
        assert np.linalg.norm((pose - np.eye(4)) @ (0, 0, 700, 1)) < 3 and angle_between_deg(pose, np.eye(4)) < 0.3
