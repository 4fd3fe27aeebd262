"""Fitting the one pose of a resting object to many views."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Window
from bopkit.geometry.mesh import box_corners, unit
from bopkit.geometry.poses import transform_points
from bopkit.registration.anchors import outline_anchors
from bopkit.registration.fit import PosedImage, compare_with_depth, deviation, mean_scores, tolerance_for
from bopkit.registration.freedom import unseen_motions
from bopkit.registration.icp import DepthViews, align, made_rigid, narrowing
from bopkit.registration.model import PreparedModel, far_apart
from bopkit.registration.motions import back_along
from bopkit.registration.projective.comparing import AGREES
from bopkit.registration.rgbd import RgbdImage

MOST_VIEWS = 48  # more add time and no accuracy
_MOST_PIXELS = 256 * 256
_MARGIN = 0.25  # of the diameter, around the model in a cropped view
_ROUGH_POINTS, _FINE_POINTS = 400, 3000
_LEAST_MATCHES = 50
_TUKEY_SIGMAS, _LEAST_REACH_MM = 4.685, 1.0


class Freedom(NamedTuple):
    """A motion that the depth does not show."""

    is_turn: bool
    axis: tuple[float, ...]  # in the world's frame, which may be a board's


class RestingPose(NamedTuple):
    world_T_model: Floats
    freedoms: list[Freedom]  # these stay as they were given


def box_around(model: PreparedModel, world_T_model: Floats, margin_mm: float) -> Floats:
    """Return the (8, 3) corners of a box that holds a model with a margin."""
    return transform_points(world_T_model, box_corners(model.extremes_mm, margin_mm))


def cropped(image: RgbdImage, corners: Floats) -> RgbdImage | None:
    """Return the part around corners in the camera's frame, thinned to a bounded size, or None if it has no depth."""
    camera, window = image.camera, image.camera.window
    if corners[:, 2].min() > 0:
        pixels = camera.project(corners)
        window = window.intersection(Window(*map(int, [*pixels.min(axis=0), *pixels.max(axis=0) + 1])))
    if image.depth_mm is None or window.is_empty or corners[:, 2].max() <= 0:
        return None
    step = max(1, round(math.sqrt(math.prod(window.shape) / _MOST_PIXELS)))
    depth_mm = image.depth_mm[window.slices][::step, ::step].astype(np.float32)
    rgb = None if image.rgb is None else image.rgb[window.slices][::step, ::step].copy()
    intrinsics = camera.fx, camera.fy, camera.cx - window.left, camera.cy - window.top
    height, width = depth_mm.shape
    return RgbdImage(Pinhole(width, height, *(value / step for value in intrinsics)), depth_mm, rgb)


def spread_views(
    model: PreparedModel,
    cameras: Sequence[Pinhole],
    cam_T_world: Floats,
    world_T_model: Floats,
    count: int = MOST_VIEWS,
) -> list[int]:
    """Choose at most `count` of (N, 4, 4) cameras that have the model in the picture, from places far apart.

    Each is the farthest from those before it, so any first part of the result is well spread too.
    """
    cam_T_model = np.reshape(cam_T_world, (-1, 4, 4)) @ world_T_model
    centres_mm, radius_mm = model.centre_in(cam_T_model), model.diameter_mm / 4
    rows = []
    for row, (camera, (x, y, z)) in enumerate(zip(cameras, centres_mm.tolist(), strict=True)):
        across = abs(camera.fx * x + (camera.cx - camera.width / 2) * z) < camera.width / 2 * z + camera.fx * radius_mm
        down = abs(camera.fy * y + (camera.cy - camera.height / 2) * z) < camera.height / 2 * z + camera.fy * radius_mm
        if z > 0 and across and down:
            rows.append(row)
    # Time counts a little, so that the frames of a camera that stands still are spread as well.
    directions = unit(np.einsum("nij,ni->nj", cam_T_model[rows, :3, :3], centres_mm[rows]))
    places = np.column_stack([directions, np.linspace(0, 0.5, len(rows))])
    return [rows[index] for index in far_apart(places, count)]


def refine_resting(
    model: PreparedModel, views: Iterable[PosedImage], world_T_model: Floats, within_mm: float = 0.0
) -> RestingPose | None:
    """Fit a nearly right pose to all the views at once, or return None if no depth lies near it.

    The pose may be off by a small part of the object's size, or by `within_mm` if that is more. Only a small part of
    each image is kept. Of a long take, give the frames that `spread_views` chooses.
    """
    start = made_rigid(world_T_model)
    corners_mm = box_around(model, start, max(within_mm, _MARGIN * model.diameter_mm))
    crops = [(crop, pose) for image, pose in views if (crop := cropped(image, transform_points(pose, corners_mm)))]
    if not crops:
        return None
    stack = DepthViews.of(crops)
    tolerance_mm = float(np.median([tolerance_for(model, image, pose @ start) for image, pose in crops]))
    reaches_mm = narrowing(model, tolerance_mm)
    schedules = [reaches_mm[-1:], reaches_mm] + [np.r_[within_mm, reaches_mm]] * bool(within_mm > reaches_mm[0])
    tried = np.array([align(model, stack, start, each, steps=12, points=_ROUGH_POINTS) for each in schedules])
    best, reach_mm = tried[mean_scores(model, crops, tried, tolerance_mm).argmax()], tolerance_mm
    for _ in range(2):
        compared = [compare_with_depth(model, image, pose @ best, tolerance_mm) for image, pose in crops]
        errors_mm = np.concatenate([view.errors_mm[view.findings == AGREES] for view in compared])
        if len(errors_mm) < _LEAST_MATCHES:
            return None
        reach_mm = max(_LEAST_REACH_MM, _TUKEY_SIGMAS * deviation(errors_mm))
        anchors = _outlines(model, crops, best, tolerance_mm)
        best = align(model, stack, best, reach_mm, points=_FINE_POINTS, anchors=anchors)
    freedoms = []
    for is_turn, motion in unseen_motions(model, crops, best, tolerance_mm):
        axis = unit(best[:3, :3] @ (motion[:3] if is_turn else motion[3:]))
        freedoms.append(Freedom(is_turn, tuple((axis * np.sign(axis[np.abs(axis).argmax()])).tolist())))
        best = back_along(model, best, motion[None], start)
    return RestingPose(best, freedoms)


def _outlines(model: PreparedModel, views: Sequence[PosedImage], world_T_model: Floats, tolerance_mm: float) -> Floats:
    """Return the anchors of all views, padded with some that have no weight."""
    found = [outline_anchors(model, image, pose @ world_T_model, tolerance_mm) for image, pose in views]
    most = max(map(len, found))
    return np.array([np.pad(anchors, ((0, most - len(anchors)), (0, 0))) for anchors in found])
