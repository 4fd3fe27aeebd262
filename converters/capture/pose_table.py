"""poses.csv."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from bopkit.codecs.tables import Table, read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.objects import Catalogue
from bopkit.converters.formats.pictures import PICTURE_SUFFIXES
from bopkit.converters.listing import fold
from bopkit.errors import DataError, some
from bopkit.geometry import poses
from bopkit.geometry.arrays import Floats
from bopkit.model import Instance

POSES_FILE = "poses.csv"
TRANSLATION = ("tx", "ty", "tz")
QUATERNION = ("qx", "qy", "qz", "qw")
MATRIX = tuple(f"r{row}{column}" for row in "123" for column in "123")


def read_poses(path: Path, stems: Collection[str], config: Config, objects: Catalogue) -> dict[str, list[Instance]]:
    """The instances in each frame that has any, by folded stem and in the order of their rows."""
    table = read_table(path, ["frame", "object", *TRANSLATION])
    if not table.lines:
        return {}
    declared = poses.rigid(_rotations(table), table.numbers(TRANSLATION) * config.mm_per_unit("pose"))
    cam_T_sources = in_opencv_axes(config, declared, config.section("poses").get("direction") == "camera_to_model")
    instances: dict[str, list[Instance]] = defaultdict(list)
    for row, (frame, name) in enumerate(zip(table.columns["frame"], table.columns["object"], strict=True)):
        stem, obj_id = _find_stem(frame, stems), objects.find(name.removesuffix(".0"))
        if stem is None:
            raise table.error(
                row,
                f"there is no image for frame {frame!r}",
                "Give the image's file name without its ending.",
            )
        if obj_id is None:
            raise table.error(
                row, f"{name!r} is not an object", f"capture.toml has {some(objects.names.values(), 20)}."
            )
        instance = Instance(obj_id, cam_T_sources[row] @ objects.source_T_model[obj_id])
        if any(
            other.obj_id == obj_id and np.array_equal(other.cam_T_model, instance.cam_T_model)
            for other in instances[stem]
        ):
            raise table.error(row, f"frame {frame} already has {name} in this very pose", "Remove the repeated row.")
        instances[stem].append(instance)
    return dict(instances)


def _find_stem(cell: str, stems: Collection[str]) -> str | None:
    """Also takes the file's whole name, and the "3.0" of a number that has been through pandas."""
    stem, suffix = os.path.splitext(cell)
    is_decorated = suffix.lower() in PICTURE_SUFFIXES or not suffix.strip(".0")
    return next((key for key in map(fold, [cell, stem][: 1 + is_decorated]) if key in stems), None)


def _rotations(table: Table) -> Floats:
    if table.has(QUATERNION) == table.has(MATRIX):
        hint = f"Give either the columns {', '.join(QUATERNION)} or r11 to r33."
        raise DataError(
            f"there {'are two rotations' if table.has(MATRIX) else 'is no whole rotation'}", hint, table.path
        )
    if table.has(QUATERNION):
        quats_xyzw = table.numbers(QUATERNION)
        norms = np.linalg.norm(quats_xyzw, axis=1)
        for row in np.flatnonzero(np.abs(norms - 1) > poses.ROTATION_TOLERANCE)[:1]:
            raise table.error(
                row,
                f"the quaternion's length is {norms[row]:.3g}, not 1",
                "Check the columns, or remove the row.",
            )
        return poses.rotation_from_quat_xyzw(quats_xyzw)
    rotations = table.numbers(MATRIX).reshape(-1, 3, 3)
    for row in np.flatnonzero(~poses.is_rotation(rotations))[:1]:
        cause = f"r11 to r33 are not a rotation (determinant {np.linalg.det(rotations[row]):.3g})"
        raise table.error(row, cause, "Take out any scale or reflection; OpenGL axes are declared under [poses].")
    return rotations


def in_opencv_axes(config: Config, declared: Floats, is_inverse: bool) -> Floats:
    cam_T_source = poses.invert(declared) if is_inverse else declared
    return poses.OPENCV_T_OPENGL @ cam_T_source if config.section("poses").get("axes") == "opengl" else cam_T_source
