"""Estimating the path of a camera that recorded none, and saving it in the sequence's folder."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.rgbd import LazyImages
from bopkit.converters.listing import child
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.saved import PATH_FILE, read_saved, save_path
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, scaled

NEEDS_SCALE = (
    "Without depth, the size of the scene is unknown. "
    "Place one resting object by point pairs in two frames that see it from different sides."
)
Sightings = Sequence[Mapping[str, Floats]]  # of each resting instance, cam_T_model by folded stem
_LEAST_BASELINE = 0.15  # between two sightings, as a share of the object's distance
_SAME_DIRECTION_DEG = 10.0


def estimate_camera_path(
    folder: Path, footage: Footage, progress: Callable[[int, int], None] | None = None, sightings: Sightings = ()
) -> CameraPath | None:
    """Estimate a sequence's path, save it, and return it as it will be read.

    Colour alone leaves the scale to `sightings`. The result is None for as long as they do not fix it, and a path that
    is saved already is only brought to their scale.
    """
    from bopkit.registration.odometry import estimate_path  # OpenCV, SciPy and Numba take a second to start

    stems = [frame.stem for frame in footage.frames]
    if footage.has_depth:
        return save_path(folder, footage, dict(zip(stems, estimate_path(LazyImages(footage), progress), strict=True)))
    if not (motions := _telling_motions(sightings)):
        return None
    file = child(folder, PATH_FILE)
    if file and not (saved := read_saved(file, footage)).outdated:
        cam_T_world = saved.cam_T_world
    else:
        from bopkit.converters.trajectories.estimate_colmap import reconstruct_path

        poses = reconstruct_path(LazyImages(footage), progress or (lambda done, total: None))
        cam_T_world = {stem: pose for stem, pose in zip(stems, poses, strict=True) if pose is not None}
    if (scale := _scale_from(motions, cam_T_world)) is None:
        return None
    return save_path(folder, footage, {stem: scaled(pose, scale) for stem, pose in cam_T_world.items()})


_TwoSightings = tuple[tuple[str, Floats], tuple[str, Floats]]


def _telling_motions(sightings: Sightings) -> list[_TwoSightings]:
    """Pair the sightings of one instance between which the camera moved far enough to be measured."""
    return [
        ((a, a_T_model), (b, b_T_model))
        for seen in sightings
        for (a, a_T_model), (b, b_T_model) in combinations(seen.items(), 2)
        if np.linalg.norm((b_T_model @ invert(a_T_model))[:3, 3]) > _LEAST_BASELINE * np.linalg.norm(a_T_model[:3, 3])
    ]


def _scale_from(motions: Sequence[_TwoSightings], cam_T_world: Mapping[str, Floats]) -> float | None:
    """Return the scale at which the path keeps the objects' centres still, or None if no object stays still on it."""
    scales = []
    for (a, a_T_model), (b, b_T_model) in motions:
        if a in cam_T_world and b in cam_T_world:
            b_T_a = cam_T_world[b] @ invert(cam_T_world[a])
            # The path's turn is used, not the object's, which may differ by one of its symmetries.
            move_mm, move = b_T_model[:3, 3] - b_T_a[:3, :3] @ a_T_model[:3, 3], b_T_a[:3, 3]
            lengths = np.linalg.norm([move_mm, move], axis=1)
            is_far = lengths[0] > _LEAST_BASELINE * np.linalg.norm(a_T_model[:3, 3])
            if is_far and move_mm @ move > np.cos(np.radians(_SAME_DIRECTION_DEG)) * lengths.prod():
                scales.append(move_mm @ move / lengths[1] ** 2)
    return float(np.median(scales)) if scales else None
