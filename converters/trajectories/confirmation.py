"""Holding a camera's path against depth: to fix an arbitrary scale, and to stop at a convention that does not fit."""

from dataclasses import replace

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.trajectories.convention import TRAJECTORY_KEYS, Convention
from bopkit.converters.trajectories.evidence import CLEARLY_BETTER, ConventionFit, PathEvidence, PathSample, weigh_path
from bopkit.converters.trajectories.path import CameraPath
from bopkit.errors import DataError
from bopkit.geometry.poses import MM_PER_UNIT, scaled
from bopkit.model import Survey

_FAR_BETTER, _RESIDUAL_RATIO = 0.15, 2.5  # by which another reading has to win
_FITS = 0.03  # the residual of a reading that fits at all, as a share of the scene's distance
_NEAR_UNIT = 0.1
_STILL = 0.5  # the misfit up to which the camera may have stood still
_MEASURED = Convention("world_to_camera", "opencv", 1.0)
_UNIT_HINT = 'Set [trajectory] unit to the length of its unit: "m", or a number of millimetres.'


def confirmed(config: Config, path: CameraPath, footage: Footage, survey: Survey) -> CameraPath:
    """Return the path in millimetres. Where depth cannot tell, as for a camera that stands still, it stays as it is."""
    convention = path.convention or _MEASURED
    is_arbitrary, is_wanted = convention.mm_per_unit is None, config.section("trajectory").get("confirm", True)
    sample = PathSample.of(footage, path.cam_T_world, convention, is_wanted and path.convention is not None)
    if len(sample.cam_T_world) < 2 and is_arbitrary and len(path.cam_T_world) > 1:
        raise DataError(
            "this path has no scale of its own, and there is no depth to give it one", _UNIT_HINT, path.file
        )
    if len(sample.cam_T_world) < 2 or not (is_wanted or is_arbitrary):
        return path
    ((distance_mm, still_misfit, fits),) = survey("Checking the camera's path", weigh_path, [sample])
    evidence = PathEvidence(distance_mm, still_misfit, [ConventionFit(*fit) for fit in fits])
    declared = evidence.fits[0]
    if better := _far_better(evidence):
        step_mm = config.mm_per_unit("depth") if "depth" in config.section("units") else footage.depth_scale
        was = "no overlap" if declared.residual_mm > 10 * distance_mm else f"{declared.residual_mm:,.1f} mm"
        cause = f"depth contradicts this path as it is read ({was} between frames), and fits another reading"
        raise DataError(f"{cause} ({better.residual_mm:.1f} mm)", _advice(path, better, step_mm), path.file)
    warnings = list(path.warnings)
    if is_arbitrary:
        if not declared.is_scaled:
            cause = "this path has no scale of its own, and depth fits none better than others"
            raise DataError(cause, f"The camera may have moved too little. {_UNIT_HINT}", path.file)
        scale = f"one unit is {declared.factor:.5g} mm, at which frames agree to {declared.residual_mm:.1f} mm"
        warnings.append(f"{path.file}: took its scale from depth; {scale}")
        poses = {stem: scaled(pose, declared.factor) for stem, pose in path.cam_T_world.items()}
        path = replace(path, cam_T_world=poses, source=f"{path.source} and scaled to depth")
    # A background that stands still is no fault: the path may well be relative to a turntable.
    explains_nothing = still_misfit > _STILL and declared.misfit > still_misfit - CLEARLY_BETTER
    if distance_mm and explains_nothing and declared.residual_mm > _FITS * distance_mm:
        warnings.append(
            f"{path.file}: depth fits neither this path nor another reading of it; check it and the intrinsics"
        )
    return replace(path, warnings=warnings)


def _far_better(evidence: PathEvidence) -> ConventionFit | None:
    """Return the reading that fits far better than the declared one, if any does.

    Another reading has to explain a real motion, since a path that is shrunk to nothing fits any still camera.
    """
    declared = evidence.fits[0]
    best = min(evidence.fits, key=lambda fit: fit.misfit)
    wins = best.misfit < min(declared.misfit - _FAR_BETTER, evidence.still_misfit - CLEARLY_BETTER)
    fits = best.residual_mm < min(declared.residual_mm / _RESIDUAL_RATIO, _FITS * evidence.distance_mm)
    return best if wins and fits else None


def _advice(path: CameraPath, better: ConventionFit, depth_step_mm: float) -> str:
    convention, settings = path.convention or _MEASURED, []
    keys = convention.keys
    if better.direction != convention.direction:
        settings.append(f'{keys.direction} = "{better.direction}"')
    if better.axes != convention.axes:
        settings.append(f'{keys.axes} = "{better.axes}"')
    if convention.mm_per_unit is None or not better.is_scaled or better.factor == 1:
        return f"In capture.toml, set {' and '.join(settings)}."
    fitting_mm = convention.mm_per_unit * better.factor
    unit = next((name for name, mm in MM_PER_UNIT.items() if abs(fitting_mm / mm - 1) < _NEAR_UNIT), None)
    # Depth cannot tell whether it is the one with the wrong unit.
    units = [f"[units] depth = {depth_step_mm / better.factor:.2g}"]
    if path.convention and unit:
        units.insert(0, f'{keys.unit} = "{unit}"')
    elif path.convention and keys == TRAJECTORY_KEYS:
        units.append(f'{keys.unit} = "arbitrary"')
    elif path.is_board:
        units.append(f"[board] square_mm and marker_mm {better.factor:.2g} times as large")
    ratio = f"The camera's moves are {better.factor:.3g} times as long by depth as by the path"
    return f"{ratio}. In capture.toml, set {' and '.join([*settings, ', or else '.join(units)])}."
