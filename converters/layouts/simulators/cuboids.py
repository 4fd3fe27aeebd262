"""Tying the user's meshes to a simulator's classes, and holding each to the cuboid that the simulator projected."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from bopkit.codecs.images import ComputedImage
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.objects import read_transform
from bopkit.converters.formats.exr import read_exr_depth
from bopkit.converters.layouts.simulators.shots import Shot
from bopkit.converters.listing import fold
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Mask
from bopkit.geometry.mesh import box_corners
from bopkit.geometry.poses import OPENCV_T_OPENGL, is_rotation, rigid, transform_points
from bopkit.model import Instance, ObjectModel
from bopkit.storage.files import InputFile

_ROUNDING_PX, _SIZE_SHARE = 1.5, 0.03  # Isaac rounds the corners, and a simplified mesh has a slightly other box
_UNIT_FACTORS = (1e-3, 1e-2, 0.1, 10, 100, 1000)


@dataclass(frozen=True)
class _Segments(ComputedImage):
    file: InputFile

    def decode(self) -> Array:
        return read_exr_depth(self.file.path)


@dataclass(frozen=True, slots=True)
class _SegmentMask:
    segments: _Segments
    segment_id: int

    def mask(self) -> Mask:
        return Mask.from_pixels(self.segments.pixels() == self.segment_id)


class _DeclaredBody(NamedTuple):
    obj_id: int
    name: str
    vertices_mm: Floats
    body_T_model: Floats | None  # if the user has declared it


class Bodies:
    """The declared objects, by the classes that they are for."""

    def __init__(self, by_class: Mapping[str, _DeclaredBody]) -> None:
        self._by_class = by_class
        self._corners_mm: dict[tuple[int, bytes], Floats] = {}

    @classmethod
    def of(cls, config: Config, models: Sequence[ObjectModel]) -> "Bodies":
        by_class: dict[str, _DeclaredBody] = {}
        for model in models:
            key, values = f"[objects.{model.name}]", config.section("objects")[model.name]
            if np.shape(numbers := values.get("body_T_model")) not in ((), (16,)):
                raise config.error(key, "body_T_model is a list of transforms", "Give one, for all its classes.")
            declared = numbers and read_transform(config, f"{key} body_T_model", numbers)
            body = _DeclaredBody(model.obj_id, model.name, model.mesh.vertices_mm, declared)
            # NDDS leaves a class without a name until someone types one.
            for name in values.get("bodies", [model.name, ""] if len(models) == 1 else [model.name]):
                if by_class.setdefault(fold(name), body) is not body:
                    raise config.error(key, f"another object is for the class {name!r} too", "Give it to one of them.")
        return cls(by_class)

    def find(self, name: str) -> _DeclaredBody | None:
        return self._by_class.get(fold(name))

    def instances(self, shot: Shot, path: str, segments_path: str | None) -> tuple[Instance, ...]:
        """Make the instances of the declared classes, each checked against its cuboid."""
        found = [(index, body) for index, body in enumerate(map(self.find, shot.classes)) if body]
        if not found:
            return ()
        cam_T_bodies, cuboids_px = shot.cam_T_bodies[[index for index, _ in found]], np.array(shot.cuboids_px)
        placed = [_placement(body, shot, index) for index, body in found]
        corners_mm = np.array([self._corners(body, own) for (_, body), own in zip(found, placed, strict=True)])
        misfits = _misfits(shot.camera, cam_T_bodies, corners_mm, cuboids_px[[index for index, _ in found]])
        segments, instances = _Segments(InputFile.at(segments_path)) if segments_path else None, []
        for row, ((index, body), is_rigid) in enumerate(zip(found, is_rotation(cam_T_bodies[:, :3, :3]), strict=True)):
            if not is_rigid:
                cause, hint = f"{body.name} is sheared or mirrored", "A pose can only turn and move a mesh."
                raise DataError(cause, hint, path, f"object {index}")
            if misfits[row] > 1:
                hint = " ".join(_cures(shot.camera, cam_T_bodies[row], body, placed[row], cuboids_px[index]))
                hint = hint or "Give the mesh with the origin, axes and scale that it had in the simulator."
                cause = f"the mesh of {body.name} does not fill the cuboid that the simulator projected"
                raise DataError(cause, hint, path, f"object {index}")
            segment_id = shot.segment_ids[index] if shot.segment_ids else None
            mask = _SegmentMask(segments, segment_id) if segments and segment_id is not None else None
            instances.append(Instance(body.obj_id, cam_T_bodies[row] @ placed[row], mask))
        return tuple(instances)

    def _corners(self, body: _DeclaredBody, body_T_model: Floats) -> Floats:
        if (key := (body.obj_id, body_T_model.tobytes())) not in self._corners_mm:
            self._corners_mm[key] = box_corners(transform_points(body_T_model, body.vertices_mm))
        return self._corners_mm[key]


def _placement(body: _DeclaredBody, shot: Shot, index: int) -> Floats:
    return shot.body_T_models.get(shot.classes[index], np.eye(4)) if body.body_T_model is None else body.body_T_model


def _misfits(camera: Pinhole, cam_T_bodies: Floats, corners_mm: Floats, cuboids_px: Floats) -> Floats:
    """Measure how far (N, 8, 3) corners fall from (N, 8, 2) stated ones, as a multiple of the tolerance."""
    points_mm = corners_mm @ cam_T_bodies[:, :3, :3].transpose(0, 2, 1) + cam_T_bodies[:, None, :3, 3]
    with np.errstate(all="ignore"):
        gaps_px = np.abs(camera.project(points_mm)[:, :, None] - cuboids_px[:, None]).max(axis=3)
        worst_px = np.maximum(gaps_px.min(axis=1), gaps_px.min(axis=2)).max(axis=1)
    sizes_px = np.ptp(cuboids_px, axis=1).max(axis=1)
    misfits = np.nan_to_num(worst_px / (_ROUNDING_PX + _SIZE_SHARE * sizes_px), nan=np.inf)
    # A cuboid that reaches behind the camera has no projection. It is huge, or far outside the image.
    is_projected = (points_mm[..., 2] > 0).all(axis=1) | (np.abs(cuboids_px).max(axis=(1, 2)) < max(camera.shape))
    return np.where(is_projected, misfits, 0)


def _cures(
    camera: Pinhole, cam_T_body: Floats, body: _DeclaredBody, body_T_model: Floats, cuboid_px: Floats
) -> Iterator[str]:
    """Name the settings with which the mesh was tried and does fit."""

    def fits(cam_T_other: Floats, other_T_model: Floats) -> bool:
        corners_mm = box_corners(transform_points(other_T_model, body.vertices_mm))
        is_in_front = (transform_points(cam_T_other, corners_mm)[:, 2] > 0).all()
        return bool(is_in_front and _misfits(camera, cam_T_other[None], corners_mm[None], cuboid_px[None])[0] <= 1)

    if fits(OPENCV_T_OPENGL @ cam_T_body, body_T_model):
        yield 'It fits with the other value of axes under [poses], which is "opencv" or "opengl".'
    frames = [
        rigid(np.eye(3)[list(order)] * signs)
        for order in permutations(range(3))
        for signs in product((1, -1), repeat=3)
    ]
    for factor in (1, *_UNIT_FACTORS):
        scale = np.diag([factor, factor, factor, 1])
        turns = [turn for turn in frames if is_rotation(turn[:3, :3]) and fits(cam_T_body, turn @ scale)]
        is_placed = fits(cam_T_body, body_T_model @ scale)
        if factor != 1 and (is_placed or turns):
            yield f"It fits at {factor:g} times its size, so check its unit, or set pose under [units]."
        if turns and not is_placed:
            lines = "".join(f"\n  body_T_model = {turn.astype(int).ravel().tolist()}" for turn in turns)
            yield (
                f"It fits with any of these under [objects.{body.name}], which its box cannot tell apart. "
                f"`bopkit view` shows whether you chose the right one.{lines}"
            )
