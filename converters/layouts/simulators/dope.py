"""DOPE's training data, as its NViSII generator writes it."""

from functools import partial

from msgspec import Struct, field

from bopkit.converters.importing import Settings
from bopkit.converters.layouts.simulators import shots
from bopkit.converters.layouts.simulators.reading import SimulatorLayout
from bopkit.converters.layouts.simulators.shots import Shot
from bopkit.converters.trajectories.pose_files import in_opencv_axes
from bopkit.geometry.cameras import Pinhole
from bopkit.storage.documents import read_typed

_HINT = "bopkit reads what DOPE's NViSII generator writes. For another generator, use `bopkit.Writer`."


class _DopeCamera(Struct):
    width: shots.PixelCount
    height: shots.PixelCount
    intrinsics: shots.FocalAndCentre
    camera_view_matrix: shots.RowMajor


class _DopeObject(Struct, kw_only=True):
    name: str = field(name="class")
    local_to_world_matrix: shots.RowMajor
    projected_cuboid: shots.Cuboid
    segmentation_id: int | None = None


class _DopeFrame(Struct):
    camera_data: _DopeCamera
    objects: list[_DopeObject]


def _read_shot(settings: Settings, path: str, sensor: str) -> Shot:
    """Take the poses from the matrices. The quaternion of a scaled object is not its rotation."""
    frame, mm_per_unit = read_typed(path, _DopeFrame, _HINT), settings.config.mm_per_unit("pose")
    view, lens, objects = frame.camera_data, frame.camera_data.intrinsics, frame.objects
    declared = shots.view_transform(view.camera_view_matrix, mm_per_unit, path)
    cam_T_world = in_opencv_axes(settings.config, declared, is_inverse=False)
    return Shot(
        Pinhole(view.width, view.height, lens.fx, lens.fy, lens.cx, lens.cy),
        [seen.name for seen in objects],
        cam_T_world @ shots.without_scale([seen.local_to_world_matrix for seen in objects], mm_per_unit),
        [seen.projected_cuboid[:8] for seen in objects],
        cam_T_world,
        [seen.segmentation_id for seen in objects],
    )


DOPE = SimulatorLayout(
    name="dope",
    LOOKS_FOR="DOPE's 00000.json from NViSII",
    mark=b'"camera_look_at"',
    units={"pose": "m"},
    open_sequence=lambda settings, _: partial(_read_shot, settings),
    depth_steps={".depth.exr": 1.0},
    is_depth_along_ray=True,
    segments_ending=".seg.exr",
    keys=("poses.axes",),
)
