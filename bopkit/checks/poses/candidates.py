"""The corrections that are worth trying: the usual ones, and those whose numbers are fitted to the evidence."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from bopkit.bop.corrections import DEPTH_STEPS, Correction
from bopkit.checks.pixels import FEWEST_PIXELS, whole_box
from bopkit.checks.poses.evidence import Evidence, Sighting
from bopkit.checks.poses.misfits import slack_px
from bopkit.checks.poses.trial import FIRST_LOOK, Candidate, Trial
from bopkit.geometry.arrays import Floats
from bopkit.geometry.depth_fit import most_bias_mm, tolerance_mm
from bopkit.geometry.masks import Window
from bopkit.geometry.poses import angle_between_deg, transform_points

UNIT_FACTORS = (1000.0, 10.0, 0.001, 0.1, 25.4, 0.0393701)
_RESIZINGS = (2, 1 / 2, 3 / 2, 2 / 3, 3, 1 / 3, 4, 1 / 4, 4 / 3, 3 / 4)
_USUAL_SIZES = [(320, 240), (640, 360), (640, 480), (848, 480), (960, 540), (1280, 720), (1280, 960), (1920, 1080)]
_USUAL_SIZES += [(1920, 1440), (3840, 2160)]
_USUAL_DEPTH_FACTORS = np.outer((1, 1.25, 2, 2.5, 4, 5, 8), 10.0 ** np.arange(-4, 5)).ravel()
_UP_SWAPS = ((1, -3, 2), (1, 3, -2))  # from y up to z up, which is the usual need, and back
_MOST_DELAY = 8
_ENOUGH_INSTANCES = 3  # for numbers that are fitted, which would explain a single one whatever its mistake
_FITTED, _MIRRORED = 0.02, 0.06  # doubts
_LEAST_SHIFT_MM = 2.0


def of_scenes(trial: Trial) -> Iterator[Candidate]:
    """Yield the corrections of mistakes that several objects may share, the likelier first."""
    if trial.before["is_scaled"].mean() > 0.5:
        scale = float(np.median([seen.scale for _, seen in trial.cases]))
        yield Candidate(Correction(normalised=True))
        yield Candidate(Correction(normalised=True, mesh=float(f"{scale:.4g}")))
        return
    yield from _in_either_frame(trial, map(Candidate, _conventions()))
    if len(trial.obj_ids) == 2:
        yield from swaps(trial)
    if len({id(view) for view, _ in trial.cases}) >= _ENOUGH_INSTANCES:
        delays = (sign * frames for frames in range(1, _MOST_DELAY + 1) for sign in (1, -1))
        yield from (Candidate(Correction(delay=delay)) for delay in delays)
    yield from map(Candidate, _resizings(trial.cases[0][0]))
    if _can_fit_shifts(trial):
        yield from _offsets(trial)
    yield from _of_depth(trial)
    if len(trial.obj_ids) > 1:  # meshes mostly come from one program
        yield from _in_either_frame(trial, (Candidate(Correction(mesh_axes=axes)) for axes in _UP_SWAPS))
        yield from _scales(trial, centred=False)


def swaps(trial: Trial) -> Iterator[Candidate]:
    """Yield the exchange of the two objects that the instances show."""
    return _in_either_frame(trial, [Candidate(Correction(swap=tuple(trial.obj_ids)))])


def _conventions() -> Iterator[Correction]:
    for factor in UNIT_FACTORS:
        yield from (Correction(mesh=factor), Correction(translation=factor))
    conventions = [Correction(opengl=True), Correction(transposed=True), Correction(inverted=True)]
    conventions += [Correction(inverted=True, opengl=True), Correction(wxyz=True), Correction(xyzw=True)]
    yield from conventions
    yield from (Correction(mesh=factor, translation=factor) for factor in (1000.0, 10.0))
    # Tools with another convention, such as Blender, mostly work in metres as well.
    yield from (replace(convention, translation=1000) for convention in conventions)


def _in_either_frame(trial: Trial, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """Where `convert` has centred a mesh, the mistake was most likely made before that, but may have come after."""
    objects = trial.cases[0][0].objects
    is_shifted = any(any(objects[obj_id].shift_mm) for obj_id in trial.obj_ids)
    for correction, doubt in candidates:
        yield Candidate(correction, doubt)
        if is_shifted and correction != Correction(opengl=True):
            yield Candidate(replace(correction, centred=True), doubt + 0.004)


def _resizings(view: Evidence) -> Iterator[Correction]:
    camera = view.camera
    # The principal point is near the middle of the image that the intrinsics are for.
    sizes = [(camera.width / factor, camera.height / factor) for factor in _RESIZINGS] + list(_USUAL_SIZES)
    for width, height in dict.fromkeys(sizes):
        off_centre = max(abs(camera.cx / width - 0.5), abs(camera.cy / height - 0.5))
        if (width, height) != camera.shape[::-1] and off_centre < 0.1:
            yield Correction(intrinsics=(round(camera.width / width, 5), round(camera.height / height, 5)))


def of_mesh(trial: Trial) -> Iterator[Candidate]:
    """Yield the corrections of the one mesh that the instances show."""
    yield from _in_either_frame(trial, (Candidate(Correction(mesh=factor), -_FITTED) for factor in UNIT_FACTORS))
    yield from origins(trial)
    for centred in (False, True) if any(trial.cases[0][0].objects[trial.obj_ids[0]].shift_mm) else (False,):
        yield from _scales(trial, centred)
    if not trial.is_mild:
        # Among all the ways to turn a mesh, one fits a single depth image by chance.
        is_shown = len(trial.cases) >= _ENOUGH_INSTANCES or trial.has_masks
        yield from _in_either_frame(trial, (turn for turn in _axes() if is_shown or not turn.doubt))


def _axes() -> Iterator[Candidate]:
    """Yield every turn and mirroring. Of those that a symmetric shape cannot tell apart, the first wins."""
    yield from (Candidate(Correction(mesh_axes=axes)) for axes in _UP_SWAPS)
    for order, signs in itertools.product(itertools.permutations((1, 2, 3)), itertools.product((1, -1), repeat=3)):
        correction = Correction(mesh_axes=tuple(axis * sign for axis, sign in zip(order, signs, strict=True)))
        if correction.changes_mesh and correction.mesh_axes not in _UP_SWAPS:
            yield Candidate(correction, _MIRRORED if np.linalg.det(correction.new_T_old()) < 0 else 0.015)


def _scales(trial: Trial, centred: bool) -> Iterator[Candidate]:
    def best(factors: Iterable[float], count: int | None) -> float:
        return min(factors, key=lambda factor: trial.cost(Correction(mesh=factor, centred=centred), count))

    size_mm = trial.size_mm
    if not (size_mm > 0 and trial.can_tell_scale) or (trial.is_mild and len(trial.cases) < _ENOUGH_INSTANCES):
        return
    largest_mm = np.clip(np.median(np.abs(trial.poses()[:, 2, 3])), 100, 3000)
    sizes_mm = np.exp(np.arange(np.log(20), np.log(largest_mm), 0.12))
    factor = best(np.geomspace(0.75, 1.35, 7) if trial.is_mild else sizes_mm / size_mm, FIRST_LOOK)
    if trial.cost(Correction(mesh=factor, centred=centred), FIRST_LOOK) > 1:
        return
    for step in (1.04, 1.012, 1.004):
        factor = best(factor * step ** np.arange(-2, 3), 2 * FIRST_LOOK)
    is_unit = np.abs(np.log(np.divide(UNIT_FACTORS, factor))).min() < 0.06
    if not is_unit and abs(np.log(factor)) > _least_resizing(trial):
        doubt = _FITTED if len(trial.cases) >= _ENOUGH_INSTANCES else 2 * _FITTED
        yield Candidate(Correction(mesh=float(f"{factor:.3g}"), centred=centred), doubt + 0.004 * centred)


def _least_resizing(trial: Trial) -> float:
    """Give the logarithm of the least scale that tells, since depth and segmenters fatten or thin all objects."""
    if trial.has_outlines:
        return 0.08 if trial.is_mild else 0.03
    camera = trial.cases[0][0].camera
    radius_px = float(np.median([max(view.patches[seen.index].window.shape) for view, seen in trial.cases])) / 2
    return float(np.clip(slack_px(camera) / max(1, radius_px), 0.11, 0.3))


def origins(trial: Trial) -> Iterator[Candidate]:
    """Yield the shifts of one mesh that bring its origin to its centre or base, and those that are fitted."""
    view, sighting = trial.cases[0]
    mesh, shift_mm = view.mesh(sighting.obj_id), np.array(view.objects[sighting.obj_id].shift_mm)
    assert mesh is not None
    low_mm, high_mm = mesh.vertices_mm.min(axis=0).astype(float), mesh.vertices_mm.max(axis=0).astype(float)
    centre_mm, half_mm = (low_mm + high_mm) / 2, (high_mm - low_mm) / 2

    def moved(by_mm: Floats) -> Correction:
        return Correction(mesh_origin=tuple((by_mm.round(1) + 0).tolist()))

    usual = [-centre_mm, shift_mm - centre_mm, shift_mm - centre_mm + half_mm * (0, 0, 1)]
    found = [(by_mm, 0.0) for by_mm in usual]
    poses = trial.poses()
    # From one side alone, any error in position looks like another origin.
    if _can_fit_shifts(trial) and max(angle_between_deg(poses[0], pose) for pose in poses) > 10:
        corners = (shift_mm - centre_mm + half_mm * signs for signs in itertools.product((-1, 0, 1), repeat=3))
        start_mm = min([np.zeros(3), *usual, *corners], key=lambda by_mm: trial.cost(moved(by_mm), FIRST_LOOK))
        for first_mm in {0: np.zeros(3), float(np.abs(start_mm).sum()): start_mm}.values():
            found += ((by_mm, _FITTED) for by_mm in _fit_shifts(trial, moved, poses[:, :3, :3], first_mm))
    least_mm = _least_shift_mm(trial)
    yield from dict.fromkeys(
        Candidate(moved(by_mm), doubt) for by_mm, doubt in found if np.linalg.norm(by_mm) > least_mm
    )


def _offsets(trial: Trial) -> Iterator[Candidate]:
    """Yield the shift of the camera, and the turn of it that moves the objects as far."""

    def moved(by_mm: Floats) -> Correction:
        return Correction(offset=tuple((by_mm.round(1) + 0).tolist()))

    poses = trial.poses()
    for by_mm in _fit_shifts(trial, moved, np.broadcast_to(np.eye(3), (len(poses), 3, 3)), np.zeros(3)):
        if np.linalg.norm(by_mm) > _least_shift_mm(trial):
            yield Candidate(moved(by_mm), _FITTED)
            centre_mm = poses[:, :3, 3].mean(axis=0)
            rotvec_deg = np.degrees(np.cross(centre_mm, by_mm) / (centre_mm @ centre_mm)).round(2) + 0
            yield Candidate(Correction(offset=(0, 0, 0, *rotvec_deg.tolist())), _FITTED + 0.01)


def _least_shift_mm(trial: Trial) -> float:
    """Depth cannot vouch for less than its own bias, but masks that the poses miss can."""
    if trial.has_outlines or (trial.has_masks and not trial.is_mild):
        return _LEAST_SHIFT_MM
    return most_bias_mm(float(np.median(np.abs(trial.poses()[:, 2, 3]))))


def _can_fit_shifts(trial: Trial) -> bool:
    return len(trial.cases) >= _ENOUGH_INSTANCES and (
        trial.has_depth or any(_stated_box(*case) for case in trial.cases)
    )


def _fit_shifts(
    trial: Trial, moved: Callable[[Floats], Correction], axes: Floats, start_mm: Floats
) -> Iterator[Floats]:
    """Fit a shift to the depth, and one to the boxes. `axes` turn it into each instance's camera frame."""
    by_mm = start_mm
    for reach in (5, 2, 1, 1):
        table = trial.measure(moved(by_mm), reach=reach, snap_above=0)
        if not (found := table["snapped_agreeing"] > 0.4).any():
            break
        by_mm = by_mm + np.median(np.einsum("nij,ni->nj", axes[found], table["shift_mm"][found].astype(float)), axis=0)
    if by_mm is not start_mm:
        yield by_mm
    boxed = [(*case, turn, box) for case, turn in zip(trial.cases, axes, strict=True) if (box := _stated_box(*case))]
    by_mm = start_mm
    for _ in range(8 if boxed else 0):  # Gauss-Newton on the four edges of each box, of which occluders move some
        errors = np.hstack([_edges_px(view, seen, turn, by_mm) - box for view, seen, turn, box in boxed])
        if not np.isfinite(jacobian := (errors[1:] - errors[0]).T).all():
            return
        weights = np.maximum(1, np.abs(errors[0])) ** -0.5
        by_mm = by_mm - np.linalg.lstsq(jacobian * weights[:, None], errors[0] * weights, rcond=None)[0]
    if boxed:
        yield by_mm


def _stated_box(view: Evidence, sighting: Sighting) -> Window | None:
    """Give the box of an instance's supplied labels, unless the image's border cuts it."""
    box = whole_box(sighting.info) if "gt_info" in sighting.supplied else None
    mask = sighting.supplied_mask("mask") or (None if box else sighting.supplied_mask("mask_visib"))
    box = mask.window if mask else box
    inner = Window(1, 1, view.camera.width - 1, view.camera.height - 1)
    return box if box and not box.is_empty and box.intersection(inner) == box else None


def _edges_px(view: Evidence, sighting: Sighting, axes: Floats, by_mm: Floats) -> Floats:
    """Give the box of the shifted mesh, and then where a further millimetre along each axis takes its edges."""
    mesh = view.mesh(sighting.obj_id)
    assert mesh is not None
    points_mm = transform_points(sighting.cam_T_model, mesh.vertices_mm) + axes @ by_mm
    x, y = view.camera.project(points_mm).T
    outermost_mm = points_mm[[x.argmin(), y.argmin(), x.argmax(), y.argmax()]] + (np.eye(4, 3, -1) @ axes.T)[:, None]
    edges: Floats = view.camera.project(outermost_mm)[:, range(4), (0, 1, 0, 1)]
    return edges


def _of_depth(trial: Trial) -> Iterator[Candidate]:
    """Yield what would bring the depth images to the rendered poses."""
    pairs = [pair for case in trial.cases if len((pair := _depth_pairs(*case))[0]) >= FEWEST_PIXELS]
    if not pairs:
        return
    depth_scale = trial.cases[0][0].depth_scale
    # Occluders are nearer than the object, so the truth is among the larger values.
    ratio = float(np.median([np.percentile(steps * depth_scale / z_mm, 70) for steps, z_mm in pairs]))
    distance = Correction(distance=True)
    if trial.cost(distance) < 0.8 * trial.cost(Correction(depth=1 / ratio)):  # else the sensor just reads 1% long
        yield Candidate(distance)
    if not abs(ratio - 1) > 0.05:
        return
    usual = float(f"{_USUAL_DEPTH_FACTORS[np.abs(np.log(_USUAL_DEPTH_FACTORS * ratio)).argmin()]:.6g}")
    if abs(usual * ratio - 1) < 0.03:
        yield Candidate(Correction(depth=usual))
    elif len(pairs) >= 2 * _ENOUGH_INSTANCES:  # with fewer, a hand in front of the object would do
        yield Candidate(Correction(depth=float(f"{1 / ratio:.3g}")), 2 * _FITTED)
    steps, z_mm = map(np.concatenate, zip(*pairs, strict=True))
    if z_mm.max() > (period_mm := DEPTH_STEPS * depth_scale):
        yield Candidate(Correction(wrapped=float(f"{max(1, z_mm.min() - period_mm / 4):.2g}")))
    if not 0.7 < ratio < 1.3 and (planes_mm := _fit_z_buffer(steps, z_mm)):
        yield Candidate(Correction(z_buffer=planes_mm), 2 * _FITTED)


def _depth_pairs(view: Evidence, sighting: Sighting) -> tuple[Floats, Floats]:
    """Give the stored steps and the rendered depth at some hundreds of an instance's pixels."""
    if view.depth is None:
        return np.empty(0), np.empty(0)
    patch = view.patches[sighting.index]
    steps = view.depth[patch.window.slices]
    both = np.flatnonzero((patch.depth_mm > 0) & (steps > 0))
    both = both[:: 1 + len(both) // 400]
    return steps.ravel()[both].astype(float), patch.depth_mm.ravel()[both].astype(float)


def _fit_z_buffer(steps: Floats, z_mm: Floats) -> tuple[float, float] | None:
    """Fit the near and far planes by RANSAC on a line, since a z-buffer is linear in 1/z."""
    first, second = np.random.default_rng(0).integers(len(steps), size=(2, 200))
    slopes = (1 / z_mm[first] - 1 / z_mm[second]) / (steps[first] - steps[second])
    lines = 1 / z_mm[first, None] + slopes[:, None] * (steps - steps[first, None])
    near_line = np.abs(1 / lines - z_mm) < tolerance_mm(float(np.median(z_mm))) / 2
    chosen = near_line[near_line.sum(axis=1).argmax()]
    if np.count_nonzero(chosen) < FEWEST_PIXELS or np.ptp(steps[chosen]) == 0:
        return None
    slope, intercept = np.polyfit(steps[chosen], 1 / z_mm[chosen], 1)
    ends = np.maximum(intercept + slope * np.array([0, DEPTH_STEPS - 1]), 1e-7)
    return float(f"{1 / ends[0]:.5g}"), float(f"{1 / ends[1]:.5g}")
