"""Measuring how badly a rendered pose fits each kind of evidence. `limits` judges the figures."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from bopkit.bop.corrections import Correction
from bopkit.checks.pixels import FEWEST_PIXELS, whole_box
from bopkit.checks.poses.evidence import UNCHANGED, DepthSteps, Evidence, Sighting
from bopkit.geometry import depth_fit
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask, Window
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import invert, is_rotation, transform_points
from bopkit.geometry.render import DepthPatch, nearest_surface

# A table has a row for each instance. A misfit is 0 for a perfect fit and 1 for none, and NaN is no evidence.
_FIGURES = (
    "outline",  # the misfit with the whole mask, or else with the box
    "visible",  # the misfit with the visible mask
    "astray",  # what is left of that if the mask may be loose or tight all round, as a segmenter's is
    "confirmed",  # the share of the render that the visible mask has
    "bias",  # by how much the sensor reads all of it too far, in tolerances; the figures below are without that
    "depth",  # the mean difference where nothing hides the model, in tolerances and capped at 1
    "seen_through",  # the share of the model behind which the sensor measured
    "agreeing",  # the share of it that the sensor met, which is 0 if it measured hardly anything there
    "covered",  # the share of the visible mask in front of which the sensor measured
    "rim",  # the share of its outline at which the depth falls away
    "snapped_depth",  # the next four are of the best pose nearby, where that was searched for
    "snapped_agreeing",
    "gain",
    "moved",  # as a share of the most that a sensor may be off
    "edges",  # the misfit with the edges of the colour image
    "edges_limit",  # which varies with the object, since a white one on a white table has few
)
ROW = np.dtype(
    [
        *((name, np.float16) for name in _FIGURES),
        ("shift_mm", np.float16, 3),  # to that best pose, in the camera's frame
        ("is_unseen", bool),  # hardly anything of it is in the image
        ("is_impossible", bool),  # the lens is inside its box, or it is scaled
        ("is_scaled", bool),  # its rotation has a scale, which the check of its numbers reports
    ]
)
SNAP_ABOVE = 0.3
ECHO_BELOW = 0.01  # masks that fit as well as this may be renders of the pose
_POINTS, _FEWEST_POINTS = 150, 15
_NEAR_MM = 150.0
FITTING_EDGES = 0.45


def blank_table(rows: int) -> Array:
    table = np.zeros(rows, ROW)
    for name in (*_FIGURES, "shift_mm"):
        table[name] = np.nan
    table["edges_limit"] = 0.7
    return table


def measure(
    view: Evidence,
    sightings: Sequence[Sighting],
    correction: Correction = UNCHANGED,
    reach: int = 2,
    snap_above: float = SNAP_ABOVE,
) -> Array:
    """Make the table for some instances of a view, once they are corrected.

    Where the misfit with the depth is over `snap_above`, a better pose is searched for within `reach` tolerances.
    """
    table, camera, patches = blank_table(len(sightings)), correction.camera(view.camera), dict(view.patches)
    poses = [view.pose(seen, correction) for seen in sightings]
    if correction is not UNCHANGED:
        patches |= {
            seen.index: view.render(seen, pose, correction) for seen, pose in zip(sightings, poses, strict=True)
        }
    depth = view.depth_steps(correction)
    for row, seen, pose in zip(table, sightings, poses, strict=True):
        if pose is None:
            continue
        patch = patches[seen.index]
        row["is_unseen"] = np.count_nonzero(patch.depth_mm) < FEWEST_PIXELS
        row["is_scaled"] = not (correction.normalised or is_rotation(seen.cam_T_model[:3, :3]))
        row["is_impossible"] = row["is_scaled"] or _has_lens_inside(view.mesh(correction.obj_id(seen.obj_id)), pose)
        if seen.supplied:
            _measure_masks(row, seen, as_mask(patch, camera), slack_px(camera))
        if row["is_unseen"]:
            continue
        front = nearest_surface(list(patches.values()), patch.window)
        if depth and not view.objects[seen.obj_id].is_transparent:
            surface = _RenderedPoints(patch, front.depth_mm, camera, depth)
            _measure_depth(row, surface, seen.supplied_mask("mask_visib"), reach, snap_above)
        is_told = row["depth"] >= 0 or (
            correction is UNCHANGED and np.fmax(row["outline"], row["visible"]) >= ECHO_BELOW
        )
        if not is_told and view.picture:
            row["edges"] = view.picture.misfit(patch, front, camera)
            if row["edges"] > FITTING_EDGES and seen.supplied_mask("mask_visib") and not row["confirmed"] > 0.8:
                row["edges"] = np.nan  # its mask says that something hides the outline
    return table


def _has_lens_inside(mesh: Mesh | None, cam_T_model: Floats) -> bool:
    if mesh is None or np.abs(cam_T_model[:3, 3]).max() > _NEAR_MM:
        return False
    around_lens_mm = mesh.vertices_mm - invert(cam_T_model)[:3, 3]
    return bool((around_lens_mm.min(axis=0) < 1).all() and (around_lens_mm.max(axis=0) > -1).all())


def as_mask(patch: DepthPatch, camera: Camera) -> Mask:
    return Mask.from_crop(camera.shape, patch.depth_mm > 0, patch.window.left, patch.window.top)


def slack_px(camera: Camera) -> int:
    """Give the distance by which the outline in a segmenter's mask, or in a depth image, may miss the true one."""
    return max(3, round(camera.fx / 200))


def _measure_masks(row: np.void, sighting: Sighting, rendered: Mask, slack: int) -> None:
    if (whole := sighting.supplied_mask("mask")) is not None:
        row["outline"] = mask_misfit(whole, rendered)
    elif "gt_info" in sighting.supplied:
        row["outline"] = box_misfit(whole_box(sighting.info), rendered)
    if (visible := sighting.supplied_mask("mask_visib")) is not None and visible.area >= FEWEST_PIXELS:
        misfit = visible_misfit(visible, rendered)
        astray = 1 - visible.overlap(_grown(rendered, slack)) / visible.area if misfit > ECHO_BELOW else misfit
        row["confirmed"] = confirmed = visible.overlap(rendered) / max(1, rendered.area)
        if confirmed > 0.5:  # then occluders leave it some side on which it reaches the outline
            gaps_px = sorted(abs(a - b) for a, b in zip(visible.window, rendered.window, strict=True))
            gap = 2 * (gaps_px[0] - 1) / min(rendered.window.shape)
            # A segmenter errs alike on all sides, while a mesh of another size errs most at its ends.
            misfit, astray = max(misfit, gap), max(astray, gap * (gaps_px[2] > min(gaps_px[0] + 2, slack + 1)))
        row["visible"], row["astray"] = misfit, min(misfit, astray)


def _grown(mask: Mask, by_px: int) -> Mask:
    crop = np.pad(mask.crop, by_px)
    for _ in range(by_px):
        for turned in (crop, crop.T):
            turned[1:] |= turned[:-1]
            turned[:-1] |= turned[1:]
    window = Window(0, 0, *crop.shape[::-1]).shifted(mask.window.left - by_px, mask.window.top - by_px)
    inside = window.intersection(Window(0, 0, *mask.shape[::-1]))
    return Mask.from_crop(mask.shape, crop[inside.slices_in(window)], inside.left, inside.top)


def mask_misfit(whole: Mask, rendered: Mask) -> float:
    """Give one less the IoU."""
    shared = whole.overlap(rendered)
    return _unshared(shared, whole.area + rendered.area - shared, whole.window)


def box_misfit(box: Window | None, rendered: Mask) -> float:
    image = Window(0, 0, *rendered.shape[::-1])
    if box is None or _area(box.intersection(image)) < _area(box) * 0.9:
        return np.nan  # what is left of a box at the border says little about the pixels in it
    shared = _area(box.intersection(rendered.window))
    return _unshared(shared, _area(box.intersection(image)) + _area(rendered.window) - shared, box)


def visible_misfit(visible: Mask, rendered: Mask) -> float:
    """Give the share of a visible mask that lies off the model."""
    return _unshared(visible.overlap(rendered), visible.area, visible.window)


def _area(window: Window) -> int:
    return window.shape[0] * window.shape[1]


def _unshared(shared: int, whole: int, window: Window) -> float:
    """Renderers disagree by half a pixel all round, which does not count."""
    rounding = min(sum(window.shape), whole / 4)
    return max(0.0, 1 - shared / (whole - rounding)) if whole >= FEWEST_PIXELS else np.nan


class _RenderedPoints:
    """Some points of a render that no other labelled object hides, and the depth to hold them against."""

    def __init__(self, patch: DepthPatch, front_mm: Floats, camera: Camera, depth: DepthSteps) -> None:
        self.lens = float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)
        self.steps, self.range_mm = (depth.steps, depth.scale), depth.range_mm
        corner = patch.window.left, patch.window.top
        self.labelled, rim = depth_fit.sample(patch.depth_mm, front_mm, corner, *self.steps, self.lens, _POINTS)
        z_mm = float(self.labelled[:, 2].sum()) / max(1, len(self.labelled))
        bias_mm = depth_fit.bias_mm(self.differences(self.labelled), z_mm)
        self.bias = bias_mm / depth_fit.tolerance_mm(z_mm)
        # These have slid along their rays by the sensor's bias.
        self.points, self.rim = (points * (1 + bias_mm / points[:, 2:]) for points in (self.labelled, rim))

    def differences(self, points: Floats) -> Floats:
        found: Floats = depth_fit.differences(points, *self.steps, self.lens)
        measured: Floats = found[~np.isnan(found)]
        return measured

    def within(self, mask: Mask) -> Floats:
        pixels = (self.points[:, :2] / self.points[:, 2:] * self.lens[:2] + self.lens[2:]).astype(int)
        inside: Floats = self.points[mask.pixels()[pixels[:, 1], pixels[:, 0]]]
        return inside

    def rim_share(self, rim: Floats) -> float:
        """Measure where the depth falls away or ends, among the places at which nothing is in front."""
        behind = depth_fit.differences(rim, *self.steps, self.lens)
        return int(np.count_nonzero(~(behind < 0.5))) / max(1, int(np.count_nonzero(~(behind < -1))))


def _depth_misfit(behind: Floats) -> tuple[float, float]:
    sizes = np.minimum(np.abs(behind[behind > -1]), 1)
    return float(sizes.mean()) if len(sizes) else 1.0, np.count_nonzero(sizes < 0.5) / max(1, len(behind))


def _measure_depth(row: np.void, surface: _RenderedPoints, visible: Mask | None, reach: int, snap_above: float) -> None:
    if len(surface.points) < _FEWEST_POINTS:
        return
    behind, misfit, agreeing = surface.differences(surface.points), 1.0, 0.0
    if len(behind) >= max(_FEWEST_POINTS, len(surface.points) / 5):
        misfit, agreeing = _depth_misfit(behind)
        row["depth"], row["bias"] = misfit, surface.bias
        row["seen_through"], row["rim"] = np.count_nonzero(behind > 1) / len(behind), surface.rim_share(surface.rim)
    row["agreeing"] = agreeing
    if agreeing < 0.5 and len(behind) >= _FEWEST_POINTS:
        if surface.points[:, 2].max() > surface.range_mm:  # so that what is in front may be the object itself
            row["covered"] = np.mean(behind < -1)
        elif visible and len(shown := surface.differences(surface.within(visible))) >= _FEWEST_POINTS:
            row["covered"] = np.mean(shown < -1)
    if reach and (
        misfit + abs(surface.bias) / 3 > snap_above or agreeing < 0.5 or len(behind) < 0.8 * len(surface.points)
    ):
        _snap(row, surface, behind, reach)


@cache
def _sideways(reach: int) -> Floats:
    steps = np.arange(-reach, reach + 1.0)
    return np.stack(np.meshgrid(steps, steps, [0.0]), axis=-1).reshape(-1, 3)


def _snap(row: np.void, surface: _RenderedPoints, behind: Floats, reach: int) -> None:
    points, centre = surface.points, surface.points.mean(axis=0)
    unit_mm = depth_fit.tolerance_mm(centre[2])
    # Start also from where the depth is, if that is within a few sizes of the object.
    quartiles = np.sort(behind)[len(behind) // 4 : len(behind) // 2 + 1 : 1 + len(behind) // 5]
    along = np.unique(np.round([0, *quartiles]).clip(-5 * reach, 5 * reach))
    starts_mm = (_sideways(reach) + along[:, None, None] * centre / centre[2]).reshape(-1, 3) * unit_mm
    motion, row["gain"] = depth_fit.snap(points, surface.rim, *surface.steps, surface.lens, starts_mm)
    moved = transform_points(motion, points)
    row["snapped_depth"], agreeing = _depth_misfit(surface.differences(moved))
    row["shift_mm"] = shift_mm = moved.mean(axis=0) - surface.labelled.mean(axis=0)
    # A flat face fits any wall in front of it, but that wall does not end where the face does.
    nearer = -shift_mm[2] / unit_mm * (not row["seen_through"] > 0.1)
    has_outline = surface.rim_share(transform_points(motion, surface.rim)) > 0.55 and agreeing > 0.8 * (nearer > 5)
    row["snapped_agreeing"] = agreeing if nearer < 1 or has_outline else 0
    row["moved"] = np.sqrt(np.square(moved - surface.labelled).sum() / len(points)) / depth_fit.most_bias_mm(centre[2])
