"""The direction, axes and unit in which a camera's path is stored, and the keys of capture.toml that declare them."""

from typing import NamedTuple

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import OPENCV_T_OPENGL, invert, scaled

DIRECTIONS = ("camera_to_world", "world_to_camera")
AXES = ("opencv", "opengl")


class ConventionKeys(NamedTuple):
    direction: str
    axes: str
    unit: str


TRAJECTORY_KEYS = ConventionKeys("[trajectory] direction", "[trajectory] axes", "[trajectory] unit")


class Convention(NamedTuple):
    direction: str
    axes: str
    mm_per_unit: float | None  # None if depth has to tell; until it has, a unit counts as a millimetre
    keys: ConventionKeys = TRAJECTORY_KEYS

    def read(self, stored: Floats) -> Floats:
        """Turn (..., 4, 4) matrices as they are stored into cam_T_world, in millimetres and OpenCV's axes."""
        poses = invert(stored) if self.direction == "camera_to_world" else stored
        return scaled(OPENCV_T_OPENGL @ poses if self.axes == "opengl" else poses, self.mm_per_unit or 1.0)

    def store(self, cam_T_world: Floats) -> Floats:
        """Undo `read`."""
        poses = scaled(cam_T_world, 1 / (self.mm_per_unit or 1.0))
        poses = OPENCV_T_OPENGL @ poses if self.axes == "opengl" else poses
        return invert(poses) if self.direction == "camera_to_world" else poses

    def rivals(self) -> list["Convention"]:
        """List the other directions and axes."""
        variants = (self._replace(direction=direction, axes=axes) for direction in DIRECTIONS for axes in AXES)
        return [variant for variant in variants if variant != self]
