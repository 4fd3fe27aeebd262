"""What a colour image adds to the ICP: the object's outline.

Depth says little about a motion along a surface, and a sensor's bias passes for one. An anchor is a row of seven:
a point of the model, the normal of a plane through the camera in which the point should lie, and a weight.
"""

import cv2
import numpy as np

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.mesh import unit
from bopkit.geometry.poses import invert, transform_points
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage

NO_ANCHORS = np.zeros((0, 7))
_WEIGHT = 0.5  # of all anchors, beside 1 for the depth
_LINES, _HALF_LINE = 96, 10  # across the outline, and their steps to either side
_LINE_REACH = 0.1  # of the diameter
_COLOUR_BINS = np.array([64, 8, 1])  # for the three highest bits of each channel
_MOST_EVIDENCE, _CLEAR_EDGE = 2.0, 6.0  # logarithms of the odds: of one pixel, and of either side of a sure edge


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
    step_px = max(1.0, _LINE_REACH * model.diameter_mm * camera.fx / float(z_mm.mean()) / _HALF_LINE)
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
    points_mm = transform_points(invert(cam_T_model), camera.back_project(edges_px[:, 0], edges_px[:, 1], z_mm))
    planes = unit(np.column_stack([outwards, -(outwards * found_px).sum(axis=1)]) @ camera.matrix)
    anchors: Floats = np.column_stack([points_mm, planes, _WEIGHT * sureness / len(rows)])[is_found]
    return anchors


def _is_inside(image: Array, pixels: Array) -> Array:
    x, y = pixels[..., 0], pixels[..., 1]
    is_inside: Array = (x >= 0) & (y >= 0) & (x < image.shape[1]) & (y < image.shape[0])
    return is_inside


def _at(image: Array, pixels: Array) -> Array:
    """Look up (..., 2) pixels. For one outside the image, that is the nearest one inside."""
    flat = np.ravel_multi_index((pixels[..., 1], pixels[..., 0]), image.shape[:2], mode="clip")
    values: Array = image.reshape(-1, *image.shape[2:]).take(flat, axis=0)
    return values
