"""The PoseWriter of Isaac Sim's Replicator, in its default format."""

from functools import partial

from msgspec import Struct

from bopkit.converters.importing import Settings
from bopkit.converters.layouts.simulators import shots
from bopkit.converters.layouts.simulators.reading import SimulatorLayout
from bopkit.converters.layouts.simulators.shots import Shot
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import OPENCV_T_OPENGL
from bopkit.storage.documents import read_typed

_HINT = 'Run PoseWriter with format=None. Its "dope" and "centerpose" formats lack the transforms that give a pose.'


class _IsaacCamera(Struct):
    resolution: tuple[shots.PixelCount, shots.PixelCount]
    meters_per_scene_unit: shots.Positive
    intrinsics: shots.FocalAndCentre
    camera_view_matrix: shots.RowMajor
    camera_projection_matrix: shots.RowMajor


class _IsaacObject(Struct):
    label: str
    local_to_world_transform: shots.RowMajor
    cuboid_keypoints_projected: shots.Cuboid


class _IsaacFrame(Struct):
    camera_data: _IsaacCamera
    objects: list[_IsaacObject]


def _read_shot(settings: Settings, path: str, sensor: str) -> Shot:
    """Compose each pose here. PoseWriter multiplies the matrices of its own *_camera_frame poses in the wrong order."""
    frame = read_typed(path, _IsaacFrame, _HINT)
    view, objects, is_stated = frame.camera_data, frame.objects, "pose" in settings.stated_units
    mm_per_unit = settings.config.mm_per_unit("pose") if is_stated else 1000 * view.meters_per_scene_unit
    cam_T_world = OPENCV_T_OPENGL @ shots.view_transform(view.camera_view_matrix, mm_per_unit, path)
    # Its own cx and cy add the aperture's offset as if that were in pixels.
    (width, height), (shift_x, shift_y, *_) = view.resolution, view.camera_projection_matrix[2]
    centre = width * (1 - shift_x) / 2, height * (1 + shift_y) / 2
    return Shot(
        Pinhole(width, height, view.intrinsics.fx, view.intrinsics.fy, *centre),
        [seen.label for seen in objects],
        cam_T_world @ shots.without_scale([seen.local_to_world_transform for seen in objects], mm_per_unit),
        [seen.cuboid_keypoints_projected[-8:] for seen in objects],
        cam_T_world,
    )


ISAAC = SimulatorLayout(
    name="isaac",
    LOOKS_FOR="Isaac Replicator's 000000.json from PoseWriter",
    mark=b'"keypoint_order"',
    units={},
    open_sequence=lambda settings, _: partial(_read_shot, settings),
)
