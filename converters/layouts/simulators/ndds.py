"""NVIDIA's Deep learning Dataset Synthesizer for Unreal, and Falling Things, which was made with it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct, field

from bopkit.converters.importing import Settings
from bopkit.converters.layouts.simulators import shots
from bopkit.converters.layouts.simulators.reading import SimulatorLayout
from bopkit.converters.layouts.simulators.shots import Number, Shot, ShotReader
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import is_rotation, rigid, rotation_from_quat_xyzw
from bopkit.storage.documents import read_typed

_CAMERAS, _OBJECTS = "_camera_settings.json", "_object_settings.json"
_HINT = "Export it again with NDDS, or write the dataset with `bopkit.Writer`."


class _ImageSize(Struct):
    width: shots.PixelCount
    height: shots.PixelCount


class _Viewpoint(Struct):
    name: str
    intrinsic_settings: shots.FocalAndCentre
    captured_image_size: _ImageSize


class _Viewpoints(Struct):
    camera_settings: list[_Viewpoint]


class _ExportedClass(Struct, kw_only=True):
    name: str = field(name="class")
    fixed_model_transform: shots.RowMajor


class _ExportedClasses(Struct):
    exported_objects: list[_ExportedClass]


class _NddsObject(Struct, kw_only=True):
    name: str = field(name="class")
    location: tuple[Number, Number, Number]
    quaternion_xyzw: shots.Four
    projected_cuboid: shots.Cuboid


class _NddsFrame(Struct):
    objects: list[_NddsObject]


def _open_sequence(settings: Settings, folder: Path) -> ShotReader:
    if missing := [name for name in (_CAMERAS, _OBJECTS) if not (folder / name).is_file()]:
        raise DataError(f"there is no {missing[0]}", "NDDS writes it beside the frames, so copy it here.", folder)
    mm_per_unit, cameras = settings.config.mm_per_unit("pose"), {}
    for view in read_typed(folder / _CAMERAS, _Viewpoints, _HINT).camera_settings:
        size, lens = view.captured_image_size, view.intrinsic_settings
        cameras[view.name.lower()] = Pinhole(size.width, size.height, lens.fx, lens.fy, lens.cx, lens.cy)
    classes = read_typed(folder / _OBJECTS, _ExportedClasses, _HINT).exported_objects
    fixed = shots.without_scale([exported.fixed_model_transform for exported in classes], mm_per_unit)
    if not is_rotation(fixed[:, :3, :3]).all():
        raise DataError("a fixed_model_transform shears or mirrors", _HINT, folder / _OBJECTS)
    body_T_models = {exported.name: transform for exported, transform in zip(classes, fixed, strict=True)}
    return partial(_read_shot, cameras, body_T_models, mm_per_unit)


def _read_shot(
    cameras: Mapping[str, Pinhole], body_T_models: Mapping[str, Floats], mm_per_unit: float, path: str, sensor: str
) -> Shot:
    """Read one frame's file.

    Its quaternion and location have OpenCV's axes already. pose_transform has Unreal's, which mirror.
    """
    if sensor not in cameras and len(cameras) != 1:
        raise DataError(f"{_CAMERAS} has no camera of this file's name", "Name it like 000000.left.json.", path)
    objects = read_typed(path, _NddsFrame, _HINT).objects
    quaternions = np.reshape([seen.quaternion_xyzw for seen in objects], (-1, 4))
    if (np.abs(np.linalg.norm(quaternions, axis=1) - 1) > 0.01).any():
        raise DataError("a quaternion_xyzw does not have the length 1", _HINT, path)
    rotations = rotation_from_quat_xyzw(quaternions)
    return Shot(
        cameras.get(sensor) or next(iter(cameras.values())),
        [seen.name for seen in objects],
        rigid(rotations, np.reshape([seen.location for seen in objects], (-1, 3)) * mm_per_unit),
        [seen.projected_cuboid[:8] for seen in objects],
        body_T_models=body_T_models,
    )


NDDS = SimulatorLayout(
    name="ndds",
    LOOKS_FOR=f"NDDS's or Falling Things' 000000.json with {_CAMERAS}",
    mark=b'"quaternion_xyzw_worldframe"',
    units={"pose": "cm"},
    open_sequence=_open_sequence,
    settings_files=(_CAMERAS, _OBJECTS),
    depth_steps={".depth.mm.16.png": 0.1, ".depth.cm.16.png": 1.0, ".depth.png": 0.01},
)
