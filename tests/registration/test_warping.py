from dataclasses import replace

import numpy as np
import pytest

from bopkit.demo.unlabelled import TableTake
from bopkit.geometry.poses import OPENCV_T_OPENGL, invert, rigid, scaled
from bopkit.registration.warping import FramePair, fit_scale, is_same_view, warp_residual_mm
from tests.support.takes import images_of, ray_cast_take


@pytest.fixture(scope="module")
def pairs():
    images, poses = ray_cast_take(3, frames_per_arc=6)
    return [FramePair(images[a], images[b], poses[b] @ invert(poses[a])) for a, b in ((0, 1), (1, 2))]


@pytest.mark.slow
def test_a_camera_that_circles_a_table_does_not_stand_still(pairs):
    a, b, _ = pairs[0]
    assert is_same_view(a, replace(a, rgb=a.rgb // 2))
    assert not is_same_view(a, replace(a, rgb=b.rgb))
    assert not is_same_view(a, replace(a, depth_mm=a.depth_mm + 30))


@pytest.mark.slow
def test_only_the_true_motion_leaves_a_small_residual(pairs):
    a, b, b_T_a = pairs[0]
    assert warp_residual_mm(a, b, b_T_a) < 5
    assert warp_residual_mm(a, b, OPENCV_T_OPENGL @ b_T_a @ OPENCV_T_OPENGL) > 25
    assert warp_residual_mm(a, b, rigid(translation=(5000, 0, 0))) == np.inf
    assert warp_residual_mm(replace(a, depth_mm=a.depth_mm * 0), b, b_T_a) == np.inf


@pytest.mark.slow
@pytest.mark.parametrize("mm_per_unit", [0.004, 1000])
def test_an_arbitrary_scale_is_found(pairs, mm_per_unit):
    fit = fit_scale([FramePair(a, b, scaled(b_T_a, 1 / mm_per_unit)) for a, b, b_T_a in pairs])
    assert fit.is_determined and fit.mm_per_unit == pytest.approx(mm_per_unit, rel=0.01)


def test_a_slide_along_a_bare_table_has_a_scale_only_in_colour():
    take = TableTake.of(1, width=160)
    slide = np.array([take.cam_T_world[0], take.cam_T_world[0] @ rigid(translation=(60, 30, 0))])
    a, b = images_of(replace(take, cam_T_world=slide, instances=[], clutter=[]))
    b_T_a = slide[1] @ invert(slide[0])
    assert fit_scale([FramePair(a, b, b_T_a)]).mm_per_unit == pytest.approx(1, rel=0.05)
    assert not fit_scale([FramePair(replace(a, rgb=None), b, b_T_a)]).is_determined
    assert not fit_scale([FramePair(a, a, np.eye(4))]).is_determined
