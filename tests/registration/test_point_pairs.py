import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit.errors import BopkitError
from bopkit.geometry.cameras import Pinhole
from bopkit.registration.point_pairs import pose_from_pairs
from tests.support.truth import pose

CAMERA = Pinhole(640, 480, 600, 590, 322, 238)
SQUARE = np.array([(-50.0, -50, 0), (50, -50, 0), (50, 50, 0), (-50, 50, 0)])


def _pixels(points_mm, cam_T_model):
    x, y, z = (points_mm @ cam_T_model[:3, :3].T + cam_T_model[:3, 3]).T
    return np.column_stack([600 * x / z + 322, 590 * y / z + 238])


def _scene(seed, count, depth_mm=80):
    """Give points far from their model's origin, and a pose that shows them."""
    rng, origin_mm = np.random.default_rng(seed), np.array([900.0, -400, 2000])
    points_mm = rng.uniform(-1, 1, (count, 3)) * (80, 80, depth_mm) + origin_mm
    rotation = Rotation.from_euler("zxy", rng.uniform((-3, -0.9, -0.9), (3, 0.9, 0.9))).as_matrix()
    return points_mm, pose(rotation, (40, -30, 600) - rotation @ origin_mm)


@pytest.mark.parametrize(("count", "depth_mm"), [(4, 80), (4, 0), (6, 0), (30, 80)])
@pytest.mark.parametrize("seed", range(3))
def test_exact_pairs_give_the_pose(seed, count, depth_mm):
    points_mm, truth = _scene(seed, count, depth_mm)
    found = pose_from_pairs(points_mm, _pixels(points_mm, truth), CAMERA)
    np.testing.assert_allclose(found.cam_T_model, truth, atol=0.05)
    assert found.error_px < 0.01
    assert found.outliers == ()


def test_a_square_that_faces_the_camera():
    truth = pose(np.eye(3), (0, 0, 500))
    np.testing.assert_allclose(pose_from_pairs(SQUARE, _pixels(SQUARE, truth), CAMERA).cam_T_model, truth, atol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_wrong_pair_is_named_and_left_out(seed):
    points_mm, truth = _scene(seed, 6)
    pixels = _pixels(points_mm, truth) + np.random.default_rng(seed).normal(0, 0.7, (6, 2))
    pixels[2] += (45, -30)
    found = pose_from_pairs(points_mm, pixels, CAMERA)
    assert found.outliers == (2,)
    assert 0.1 < found.error_px < 1.5
    assert np.abs(_pixels(points_mm, found.cam_T_model) - _pixels(points_mm, truth)).max() < 6


@pytest.mark.parametrize(
    ("points_mm", "pixels", "cause"),
    [
        ([], [], "at least 4"),
        (SQUARE[:3], SQUARE[:3, :2], "at least 4"),
        (SQUARE, SQUARE, "shape"),
        (SQUARE, SQUARE[:, :2] * np.nan, "finite"),
        (SQUARE[[0, 1, 2, 2]], SQUARE[:, :2], "on the mesh differ"),
        (np.outer(range(5), (1, 2, 3)), [*SQUARE[:, :2], (0, 0)], "on the mesh lie on one line"),
        (SQUARE, np.outer(range(4), (10, 20)), "in the image lie on one line"),
        (SQUARE, SQUARE[[0, 2, 1, 3], :2] + 200, "no pose fits"),
    ],
)
def test_pairs_that_settle_no_pose_are_refused(points_mm, pixels, cause):
    with pytest.raises(BopkitError, match=cause):
        pose_from_pairs(points_mm, pixels, CAMERA)
