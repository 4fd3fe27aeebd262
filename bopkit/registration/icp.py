"""Projective point-to-plane ICP, for one pose or many, in one view or many."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import nearest_rotation, rigid
from bopkit.registration.anchors import NO_ANCHORS, outline_anchors
from bopkit.registration.fit import PosedImage, depth_and_lens, fit_of, scores_of, tolerance_for
from bopkit.registration.model import PreparedModel
from bopkit.registration.motions import back_along, own_motions
from bopkit.registration.projective.solving import iterate, solve
from bopkit.registration.rgbd import RgbdImage

_WIDEST_REACH = 0.15  # of the diameter
_OUTLINE_WEIGHT = 6.0  # of a point that the sensor sees past, beside 1 for a match


class DepthViews(NamedTuple):
    """Depth images of one scene, padded to one size."""

    cam_T_world: Floats  # (V, 4, 4)
    depths_mm: NDArray[np.float32]  # (V, H, W)
    lenses: Floats  # (V, 4): fx, fy, cx, cy

    @classmethod
    def single(cls, image: RgbdImage) -> "DepthViews":
        """Take the camera's frame as the world."""
        depth_mm, lens = depth_and_lens(image)
        return cls(np.eye(4)[None], depth_mm[None], lens[None])

    @classmethod
    def of(cls, views: Sequence[PosedImage]) -> "DepthViews":
        """Join images, each with its cam_T_world."""
        depths_mm, lenses = zip(*(depth_and_lens(image) for image, _ in views), strict=True)
        padded = np.zeros((len(views), *np.max([depth_mm.shape for depth_mm in depths_mm], axis=0)), np.float32)
        for into, depth_mm in zip(padded, depths_mm, strict=True):
            into[: depth_mm.shape[0], : depth_mm.shape[1]] = depth_mm
        return cls(np.array([cam_T_world for _, cam_T_world in views], np.float64), padded, np.array(lenses))


def align(
    model: PreparedModel,
    views: DepthViews,
    world_T_model: Floats,
    reaches_mm: ArrayLike,
    *,
    steps: int = 6,
    points: int = 600,
    anchors: Floats = NO_ANCHORS,
) -> Floats:
    """Improve (..., 4, 4) poses, each on its own. Motions that the views do not show stay as they are.

    Depth pulls on the model from as far as each of `reaches_mm` in turn, for at most `steps` steps, at `points` samples
    in each view. `anchors` add what the colours show, as (A, 7) for one view or (V, A, 7).
    """
    poses = np.array(world_T_model, np.float64, order="C")
    reaches = np.array(reaches_mm, np.float64, ndmin=1)
    iterate(
        model.samples,
        poses.reshape(-1, 4, 4),
        *views,
        _by_view(anchors, views),
        reaches,
        steps,
        points,
        _OUTLINE_WEIGHT,
    )
    return poses


def weakest_motions(
    model: PreparedModel, views: DepthViews, world_T_model: Floats, reach_mm: float, anchors: Floats = NO_ANCHORS
) -> tuple[Floats, Floats]:
    """Return six motions of 1 mm as rows, and how much of each is across the matched surface, the least first."""
    motions, sensitivities, _ = solve(
        model.samples, world_T_model, *views, _by_view(anchors, views), reach_mm, 1000, 0.0
    )
    return motions.T.copy(), sensitivities


def _by_view(anchors: Floats, views: DepthViews) -> Floats:
    return anchors.reshape(len(views.lenses), *anchors.shape[-2:])


def narrowing(model: PreparedModel, tolerance_mm: float) -> Floats:
    """Return reaches that lead from a rough pose down to the sensor's tolerance."""
    return np.geomspace(max(_WIDEST_REACH * model.diameter_mm, 2 * tolerance_mm), tolerance_mm, 3)


def made_rigid(pose: Floats) -> Floats:
    """Remove the error of numbers that were typed or rounded."""
    return rigid(nearest_rotation(pose[:3, :3]), pose[:3, 3])


def snap_to_depth(model: PreparedModel, image: RgbdImage, cam_T_model: Floats) -> Floats:
    """Move a nearly right pose onto the depth and the colour image's outline. It stays put if no depth is near it."""
    start, views = made_rigid(cam_T_model), DepthViews.single(image)
    tolerance_mm = tolerance_for(model, image, start)
    reaches_mm = narrowing(model, tolerance_mm)
    # A wide reach comes from farther, while a narrow one is not drawn to a hand or a neighbour.
    poses = np.array([align(model, views, start, reaches_mm[first:], steps=12, points=1500) for first in (2, 1, 0)])
    if fit_of(model, image, poses[0], tolerance_mm).verdict == "good":  # then one far away has found an occluder
        poses = poses[[model.distance_mm(pose, poses[0]) < 2 * reaches_mm[0] for pose in poses]]
    best: Floats = poses[scores_of(model, image, poses, tolerance_mm, 1500).argmax()]
    for _ in range(2):
        anchors = outline_anchors(model, image, best, tolerance_mm)
        best = align(model, views, best, tolerance_mm, steps=12, points=1500, anchors=anchors)
    return back_along(model, best, own_motions(model), start)
