"""Looking for an object around the place where it was last seen."""

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import rigid, rotation_from_rotvec_deg, transform_points
from bopkit.registration.fit import compare_with_depth, depth_and_lens, scores_of
from bopkit.registration.icp import DepthViews, align, narrowing
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage

_SPACING, _APART = 0.06, 0.2  # in diameters: of the places that are tried, and of those that are followed up
_MOST_PLACES, _FOLLOWED_UP, _FINISHED = 2500, 12, 4
_HANDLES = 4  # points of the model that take turns to be put on the depth, since any one of them may be hidden
_TURNS = np.array([rotation_from_rotvec_deg(30 * axis) for axis in (np.zeros(3), *np.eye(3), *-np.eye(3))])


def poses_nearby(
    model: PreparedModel, image: RgbdImage, cam_T_model: Floats, within_mm: float, tolerance_mm: float
) -> Floats:
    """Fit the model at a few places within reach of a pose, turned much as it is. The best of (M, 4, 4) is first."""
    views, reaches_mm = DepthViews.single(image), narrowing(model, tolerance_mm)
    placed = _on_the_depth(model, image, cam_T_model, within_mm)
    placed = _best_apart(model, placed, scores_of(model, image, placed, reaches_mm[1], 60), _FOLLOWED_UP)
    settled = align(model, views, placed, reaches_mm[:2], steps=3, points=80)
    placed = placed[np.argsort(-scores_of(model, image, settled, reaches_mm[1], 80))[:_FINISHED]]
    rotations = _TURNS @ cam_T_model[:3, :3]
    starts = rigid(rotations, model.centre_in(placed)[:, None] - rotations @ model.samples.centre_mm).reshape(-1, 4, 4)
    rough = align(model, views, starts, reaches_mm[:2], steps=4, points=80)
    rough = _best_apart(model, rough, scores_of(model, image, rough, tolerance_mm, 150), _FINISHED)
    poses = align(model, views, rough, reaches_mm[1:], points=300)
    return _best_apart(model, poses, scores_of(model, image, poses, tolerance_mm, 500), _FINISHED)


def without(model: PreparedModel, image: RgbdImage, cam_T_model: Floats, tolerance_mm: float) -> RgbdImage:
    """Return an image whose depth has a hole in place of the object at a pose."""
    patch, depth_mm = model.rendered(cam_T_model, image.camera), depth_and_lens(image)[0].copy()
    around = depth_mm[patch.window.slices]
    around[(patch.depth_mm > 0) & (np.abs(around - patch.depth_mm) < 3 * tolerance_mm)] = 0
    return RgbdImage(image.camera, depth_mm, image.rgb)


def _on_the_depth(model: PreparedModel, image: RgbdImage, cam_T_model: Floats, within_mm: float) -> Floats:
    """Shift a pose so that its near side lies on each of a grid of measured points. The pose itself comes first."""
    camera, depth_mm, centre_mm = image.camera, depth_and_lens(image)[0], model.centre_in(cam_T_model)
    diameter_px = model.diameter_mm * min(camera.fx, camera.fy) / max(centre_mm[2], model.diameter_mm)
    step = max(1, round(_SPACING * diameter_px))
    rows, columns = np.nonzero(depth_mm[::step, ::step] > 0)
    points_mm = camera.back_project(step * columns, step * rows, depth_mm[step * rows, step * columns])
    front = compare_with_depth(model, image, cam_T_model, 1.0, 40)
    handles = front.indices[0, np.argsort(-front.areas[0])[:_HANDLES]]
    handles_mm = transform_points(cam_T_model, model.samples.points_mm[handles])
    shifts_mm = points_mm - handles_mm[(rows % 2 * 2 + columns % 2)]
    shifts_mm = shifts_mm[np.linalg.norm(shifts_mm, axis=1) < within_mm]
    shifts_mm = np.vstack([np.zeros(3), shifts_mm[:: len(shifts_mm) // _MOST_PLACES + 1]])
    return rigid(cam_T_model[:3, :3], cam_T_model[:3, 3] + shifts_mm)


def _best_apart(model: PreparedModel, poses: Floats, scores: Floats, count: int) -> Floats:
    """Choose the best poses, and pass over any that lies at the place of a better one."""
    centres_mm, left = model.centre_in(poses), np.argsort(-scores)
    chosen: list[int] = []
    while len(left) and len(chosen) < count:
        chosen.append(left[0])
        left = left[np.linalg.norm(centres_mm[left] - centres_mm[left[0]], axis=1) > _APART * model.diameter_mm]
    return poses[chosen]
