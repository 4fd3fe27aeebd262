"""Finding where a camera is mounted on a robot's flange, from the two's poses at the same moments."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from bopkit.errors import DataError, counted
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, rigid

_FEWEST_POSES, _MOST_POSES = 5, 300
_LEAST_SWAY_DEG = 1.5  # of the flange's steadiest direction
_MOST_ERROR_MM = 10.0
# Errors are measured at these points before the camera, so that turns and moves count as they do for labels.
_PROBES_MM = np.array([[-200, -150, 600, 1], [200, -150, 400, 1], [200, 150, 600, 1], [-200, 150, 400, 1]]).T
_OR_DECLARE = "or set flange_T_camera under [robot] in capture.toml."


class CameraMount(NamedTuple):
    flange_T_camera: Floats
    error_mm: float  # by which the two paths typically differ, half a metre before the camera


def require_telling(base_T_flange: Floats) -> None:
    """Refuse (N, 4, 4) poses that turn about one axis or none, since the camera could then be anywhere along it."""
    if len(base_T_flange) < _FEWEST_POSES:
        cause = f"the camera's place on the flange cannot be found from {counted(len(base_T_flange), 'pose')}"
        raise DataError(cause, f"Record at least {_FEWEST_POSES} in which the camera can be placed too, {_OR_DECLARE}")
    rotations = base_T_flange[:, :3, :3]
    sway = np.linalg.svd((rotations - rotations.mean(axis=0)).reshape(-1, 3), compute_uv=False)[-1]
    if np.degrees(sway / np.sqrt(len(rotations))) < _LEAST_SWAY_DEG:
        cause = "the flange turns about one axis at most, which leaves the camera's place on it open"
        raise DataError(cause, f"Turn it by 20 degrees or more about two different axes, {_OR_DECLARE}")


def calibrate_hand_eye(base_T_flange: Floats, cam_T_world: Floats) -> CameraMount:
    """Find the mount under which the world stands still. Both have (N, 4, 4) poses in millimetres."""
    step = -(-len(base_T_flange) // _MOST_POSES) or 1
    base_T_flange, cam_T_world = base_T_flange[::step], cam_T_world[::step]
    require_telling(base_T_flange)
    guesses, probes_world = _closed_form(invert(base_T_flange), cam_T_world), invert(cam_T_world) @ _PROBES_MM

    def corrected(steps: Floats) -> Floats:
        turns, moves_mm = steps.reshape(2, 2, 3)
        return rigid(Rotation.from_rotvec(turns).as_matrix(), moves_mm) @ guesses

    def errors_mm(steps: Floats) -> Floats:
        world_T_base, cam_T_flange = corrected(steps)
        return np.ravel((world_T_base @ base_T_flange @ invert(cam_T_flange) @ _PROBES_MM - probes_world)[:, :3].T)

    fit = least_squares(errors_mm, np.zeros(12), loss="soft_l1", x_scale="jac", max_nfev=60)
    error_mm = float(np.median(np.linalg.norm(fit.fun.reshape(-1, 3, len(cam_T_world)), axis=1)))
    if error_mm > _MOST_ERROR_MM:
        cause = f"wherever the camera is on the flange, these poses miss its own motion by {error_mm:.0f} mm"
        hint = "Check [units] pose and [robot], and that each row is the flange's pose in the base at its image's time."
        raise DataError(cause, hint)
    return CameraMount(invert(corrected(fit.x)[1]), error_mm)


def _closed_form(flange_T_base: Floats, cam_T_world: Floats) -> Floats:
    """Return world_T_base and cam_T_flange by Shah's linear method."""
    world_R_base, world_t_base, cam_R_flange, cam_t_flange = cv2.calibrateRobotWorldHandEye(
        [pose[:3, :3] for pose in cam_T_world],
        [pose[:3, 3:] for pose in cam_T_world],
        [pose[:3, :3] for pose in flange_T_base],
        [pose[:3, 3:] for pose in flange_T_base],
    )
    return rigid([world_R_base, cam_R_flange], [world_t_base.ravel(), cam_t_flange.ravel()])
