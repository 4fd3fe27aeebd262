"""What a simulator says of one image, and the parts of reading it that several simulators share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from bopkit.codecs.images import MAX_PIXELS
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import is_rotation, rigid

Number = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
Positive = Annotated[float, msgspec.Meta(ge=1e-9, le=1e9)]
PixelCount = Annotated[int, msgspec.Meta(gt=0, le=MAX_PIXELS)]
Four = tuple[Number, Number, Number, Number]
RowMajor = tuple[Four, Four, Four, Four]  # for row vectors, so its last row is the translation
Cuboid = Annotated[list[tuple[Number, Number]], msgspec.Meta(min_length=8, max_length=9)]  # perhaps with its centre


class FocalAndCentre(msgspec.Struct):
    fx: Positive
    fy: Positive
    cx: Number
    cy: Number


class Shot(NamedTuple):
    """One image's camera, and N objects. A body is an object in the frame that the simulator has it in."""

    camera: Pinhole
    classes: Sequence[str]
    cam_T_bodies: Floats  # (N, 4, 4), in millimetres; not rigid where the simulator has sheared or mirrored one
    cuboids_px: Sequence[Sequence[tuple[float, float]]]  # the 8 corners of each body's box, in any order
    cam_T_world: Floats | None = None
    segment_ids: Sequence[int | None] = ()
    body_T_models: Mapping[str, Floats] = {}  # by class, where the simulator has moved a mesh


# Reads a frame's JSON file, given its path and the name of its camera.
ShotReader = Callable[[str, str], Shot]


def without_scale(matrices: Sequence[RowMajor], mm_per_unit: float) -> Floats:
    """Make (N, 4, 4) transforms in millimetres. A scale belongs to the mesh, whose box is checked."""
    columns = np.array(matrices, float).reshape(-1, 4, 4).transpose(0, 2, 1)[:, :3]
    lengths = np.linalg.norm(columns[..., :3], axis=1, keepdims=True)
    return rigid(columns[..., :3] / np.maximum(lengths, 1e-30), columns[..., 3] * mm_per_unit)


def view_transform(matrix: RowMajor, mm_per_unit: float, path: str) -> Floats:
    """Read camera_view_matrix, in the camera's own axes."""
    if not is_rotation(np.array(matrix)[:3, :3]):
        raise DataError("camera_view_matrix is not rigid", "Take any scale out of the camera and its parents.", path)
    cam_T_world: Floats = without_scale([matrix], mm_per_unit)[0]
    return cam_T_world
