"""What a colour image adds to the ICP: the object's outline, and where its texture has moved.

Depth says little about a motion along a surface, and a sensor's bias passes for one. An anchor is a row of seven:
a point of the model, the normal of a plane through the camera in which the point should lie, and a weight.
"""

import cv2
import numpy as np

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Window
from bopkit.geometry.mesh import unit
from bopkit.geometry.poses import invert, transform_points
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage

NO_ANCHORS = np.zeros((0, 7))
_OUTLINE_WEIGHT, _TEXTURE_WEIGHT = 0.5, 0.2  # of all such anchors, beside 1 for the depth
_LINES, _HALF_LINE = 96, 10  # across the outline, and their steps to either side
_LINE_REACH = 0.1  # of the diameter
_COLOUR_BINS = np.array([64, 8, 1])  # for the three highest bits of each channel
_MOST_EVIDENCE, _CLEAR_EDGE = 2.0, 6.0  # logarithms of the odds: of one pixel, and of either side of a sure edge
_FOLLOWED, _FLOW_WINDOW_PX, _LEAST_TEXTURE, _MOST_ROUND_TRIP_PX = 80, (11, 11), 1e-3, 0.7


def outline_anchors(model: PreparedModel, image: RgbdImage, cam_T_model: Floats, tolerance_mm: float) -> Floats:
    """Find where the object's colours give way to the background's, along lines across the model's outline."""
    if image.rgb is None or image.depth_mm is None:
        return NO_ANCHORS
    camera = image.camera
    patch = model.rendered(cam_T_model, camera)
    mask, corner = (patch.depth_mm > 0).view(np.uint8), np.array([patch.window.left, patch.window.top])
    if np.count_nonzero(mask) < _LINES:
        return NO_ANCHORS
    contour = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)[:, 0]
    rows = np.arange(0, len(contour), len(contour) // _LINES + 1)
    outwards = unit((contour[(rows + 3) % len(contour)] - contour[(rows - 3) % len(contour)])[:, ::-1] * (-1.0, 1.0))
    z_mm = _at(patch.depth_mm, contour[rows])
    edges_px = contour[rows] + corner + outwards / 2
    step_px = max(1.0, _LINE_REACH * model.diameter_mm * camera.fx / float(np.median(z_mm)) / _HALF_LINE)
    offsets_px = (np.arange(-_HALF_LINE, _HALF_LINE) + 0.5) * step_px
    pixels = np.rint(edges_px[:, None] + offsets_px[:, None] * outwards[:, None]).astype(int)

    measured_mm, is_inner = _at(image.depth_mm, pixels), offsets_px < 0
    drawn_mm = _at(patch.depth_mm, pixels - corner) * _is_inside(mask, pixels - corner)
    is_hidden = (measured_mm > 0) & (measured_mm < np.where(drawn_mm > 0, drawn_mm, z_mm[:, None]) - 3 * tolerance_mm)
    is_usable = _is_inside(image.rgb, pixels) & ~is_hidden & ((drawn_mm > 0) == is_inner)
    bins = (_at(image.rgb, pixels) >> 5) @ _COLOUR_BINS
    inner, outer = (np.bincount(bins[is_usable & side], minlength=512) + 1 for side in (is_inner, ~is_inner))
    odds = np.log(inner / inner.sum() * outer.sum() / outer).clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
    evidence = np.cumsum(odds[bins] * is_usable, axis=1)  # that the object reaches this far
    peaks = evidence.max(axis=1)
    sureness = (np.minimum(peaks, peaks - evidence[:, -1]) / _CLEAR_EDGE).clip(0, 1) ** 2
    last = evidence.argmax(axis=1)
    is_found = (sureness > 0) & is_usable[np.arange(len(rows)), np.minimum(last + 1, len(offsets_px) - 1)]

    found_px = edges_px + (offsets_px[last] + step_px / 2)[:, None] * outwards
    points_cam = np.column_stack([(edges_px - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(len(rows))])
    points_mm = transform_points(invert(cam_T_model), points_cam * z_mm[:, None])
    anchors: Floats = _anchors(camera, points_mm, found_px, outwards, _OUTLINE_WEIGHT * sureness / len(rows))[is_found]
    return anchors


def texture_anchors(before: RgbdImage, cam_T_model: Floats, points_mm: Floats, after: RgbdImage) -> Floats:
    """Follow the texture at points of the model, which one image shows at a pose, into the next image."""
    points_mm = points_mm[:_FOLLOWED]
    if before.rgb is None or after.rgb is None or before.rgb.shape != after.rgb.shape or not len(points_mm):
        return NO_ANCHORS
    pixels = before.camera.project(transform_points(cam_T_model, points_mm))
    margin_px = np.ptp(pixels, axis=0).max() / 2 + _FLOW_WINDOW_PX[0]
    around = Window(*map(int, [*pixels.min(axis=0) - margin_px, *pixels.max(axis=0) + margin_px]))
    window = around.intersection(before.camera.window)
    first, second = (cv2.cvtColor(rgb[window.slices], cv2.COLOR_RGB2GRAY) for rgb in (before.rgb, after.rgb))
    starts = (pixels - (window.left, window.top)).astype(np.float32)
    ends = _flow(first, second, starts)
    is_found = np.linalg.norm(_flow(second, first, ends) - starts, axis=1) < _MOST_ROUND_TRIP_PX
    points_mm, found_px = points_mm[is_found], ends[is_found] + (window.left, window.top)
    weights = np.full(len(points_mm), _TEXTURE_WEIGHT / _FOLLOWED)
    return np.vstack([_anchors(after.camera, points_mm, found_px, across, weights) for across in np.eye(2)])


def _flow(first: Array, second: Array, starts: Array) -> Array:
    """Return where pixels have gone. Those without texture are put far outside the picture."""
    ends, is_found, _ = cv2.calcOpticalFlowPyrLK(
        first, second, starts, starts.copy(), winSize=_FLOW_WINDOW_PX, maxLevel=2, minEigThreshold=_LEAST_TEXTURE
    )
    return np.where(is_found, ends, np.float32(-1e4))


def _anchors(camera: Pinhole, points_mm: Floats, pixels: Floats, across: Floats, weights: Floats) -> Floats:
    """Tie each point to the line through its pixel whose normal is `across`."""
    across = np.broadcast_to(across, pixels.shape)
    lines = np.column_stack([across, -(across * pixels).sum(axis=1)])
    return np.column_stack([points_mm, unit(lines @ camera.matrix), weights])


def _is_inside(image: Array, pixels: Array) -> Array:
    x, y = pixels[..., 0], pixels[..., 1]
    return (x >= 0) & (y >= 0) & (x < image.shape[1]) & (y < image.shape[0])


def _at(image: Array, pixels: Array) -> Array:
    """Look up (..., 2) pixels. For one outside the image, that is the nearest one inside."""
    values: Array = image[pixels[..., 1].clip(0, image.shape[0] - 1), pixels[..., 0].clip(0, image.shape[1] - 1)]
    return values
