"""Noticing that labels were made from another mesh, camera, image or path than the capture has now.

A check is a few figures and not a hash, so that another machine's rounding, or a mesh saved anew, is no change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from msgspec.structs import replace

from bopkit.converters.capture.footage import Footage, RawFrame
from bopkit.converters.capture.instances.records import Basis, InstanceRecord, KeyFrame, SuppliedEdit, as_transform
from bopkit.converters.capture.rgbd import read_rgbd
from bopkit.converters.trajectories.path import CameraPath
from bopkit.errors import some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import area_vectors
from bopkit.model import ObjectModel

_TOLERANCE = 0.03  # millimetres, pixels or grey levels
_PATH_TOLERANCE = 0.3  # since a board is found a little differently by each version of OpenCV
_DIGITS = 3
# Unrelated weights, by which a step of a millimetre and a turn of a milliradian each change a check by about 1.
_POSE_WEIGHTS = np.sqrt([[2, 3, 5, 7], [11, 13, 17, 19], [23, 29, 31, 37]]) * (300, 300, 300, 0.3)


def is_same(saved: Sequence[float] | float | None, present: Sequence[float] | float) -> bool:
    if saved is None or np.shape(saved) != np.shape(present):
        return False
    return bool(np.abs(np.subtract(saved, present)).max() <= _TOLERANCE)


def mesh_check(model: ObjectModel) -> tuple[float, ...]:
    """Give the box, the centroid and the root of the area of a mesh, in the frame of its file."""
    vertices_mm, faces = model.mesh.vertices_mm - np.array(model.shift_mm), model.mesh.faces
    areas = np.linalg.norm(area_vectors(vertices_mm, faces), axis=1)
    centroid_mm = areas @ vertices_mm[faces].mean(axis=1) / (areas.sum() or 1)
    figures = np.hstack([vertices_mm.min(axis=0), vertices_mm.max(axis=0), centroid_mm, areas.sum() ** 0.5])
    return tuple((figures.round(_DIGITS) + 0.0).tolist())


def pose_check(transform: Floats) -> float:
    return round(float((transform[:3] * _POSE_WEIGHTS).sum()), _DIGITS)


def keys_check(key_frames: Mapping[str, KeyFrame]) -> float:
    return round(sum(pose_check(as_transform(key.cam_T_model)) + key.is_exact for key in key_frames.values()), _DIGITS)


class MeshChecks:
    """The `mesh_check` of each object by name, made when it is first asked for."""

    def __init__(self, models: Sequence[ObjectModel]) -> None:
        by_name = {model.name: model for model in models}
        self.of = cache(lambda name: mesh_check(by_name[name]))


@dataclass(frozen=True, eq=False)
class PresentTake:
    """A sequence as it is now, to hold its labels against."""

    models: Sequence[ObjectModel]
    footage: Footage
    path: CameraPath | None

    @cached_property
    def frames(self) -> dict[str, RawFrame]:
        return {frame.stem: frame for frame in self.footage.frames}

    @cached_property
    def cam_T_world(self) -> Mapping[str, Floats]:
        return self.path.cam_T_world if self.path else {}

    @cached_property
    def path_checks(self) -> dict[str, float]:
        return {stem: pose_check(cam_T_world) for stem, cam_T_world in self.cam_T_world.items()}

    @cached_property
    def _mesh_checks(self) -> MeshChecks:
        return MeshChecks(self.models)

    @cached_property
    def _image_checks(self) -> dict[str, float]:
        return {}

    def basis(self, name: str) -> Basis:
        camera, distortion = self.footage.lens.camera, self.footage.lens.distortion
        lens = [camera.fx, camera.fy, camera.cx, camera.cy, *np.trim_zeros(np.multiply(distortion, 1000), "b")]
        return Basis(self._mesh_checks.of(name), tuple(np.round(lens, _DIGITS).tolist()))

    def image_check(self, stem: str) -> float:
        """Average a frame's depth in millimetres, so that a new depth unit shows too, or else its colours."""
        if stem not in self._image_checks:
            image = read_rgbd(self.footage, self.frames[stem], with_colour=self.frames[stem].depth is None)
            pixels = image.rgb if image.depth_mm is None else image.depth_mm
            self._image_checks[stem] = round(float(np.mean(np.asarray(pixels), dtype=np.float64)), _DIGITS)
        return self._image_checks[stem]

    def carried_basis(self, name: str) -> Basis:
        stems = list(self.frames)
        return replace(
            self.basis(name), images={stem: self.image_check(stem) for stem in (stems[len(stems) // 2], stems[-1])}
        )

    def has_other_images(self, record: InstanceRecord) -> bool:
        checks = record.checks.images.items()
        return any(stem in self.frames and not is_same(check, self.image_check(stem)) for stem, check in checks)

    def changed_input(self, record: InstanceRecord | SuppliedEdit) -> str | None:
        """Say what has changed that the key frames themselves depend on."""
        saved, present = record.checks, self.basis(record.object)
        if isinstance(record, SuppliedEdit) and not record.key_frames:
            return None
        if saved.mesh and not is_same(saved.mesh, present.mesh):
            return "its mesh, or the mesh's unit, has changed since it was placed"
        if saved.camera and not is_same(saved.camera, present.camera):
            return "the camera's intrinsics have changed since it was placed"
        for stem, key in record.key_frames.items():
            if (
                stem in self.frames
                and key.image_check is not None
                and not is_same(key.image_check, self.image_check(stem))
            ):
                return f"the image of its key frame {stem}, or the depth's unit, has changed since it was placed"
        return None

    def outdated(self, record: InstanceRecord) -> str | None:
        """Say why an instance cannot be converted as it is."""
        if cause := self.changed_input(record):
            return cause
        if self.has_other_images(record):
            return "the images have changed since it was carried through them"
        if record.world_T_model is None:
            is_carried = record.frames and all(
                map(self.is_tracked_from, [record] * len(record.key_frames), record.key_frames)
            )
            return None if is_carried else "it has not been carried from its key frames through the sequence"
        if self.path is None:
            return "it rests in the world of a camera path, which the sequence does not have"
        if record.key_frames and not is_same(record.checks.key_frames, keys_check(record.key_frames)):
            return "its key frames have changed since its resting pose was made"
        measured = ((stem, record.frames[stem].path_check) for stem in self.path_checks if stem in record.frames)
        if moved := [
            stem
            for stem, check in measured
            if check is not None and abs(check - self.path_checks[stem]) > _PATH_TOLERANCE
        ]:
            return f"the camera's path has changed since it was placed (in frame {some(moved, 3)})"
        return None

    def is_tracked_from(self, record: InstanceRecord, stem: str) -> bool:
        """Tell whether a moving instance's frames know of this key frame."""
        label = record.frames.get(stem)
        return stem not in self.frames or (
            label is not None and label.cam_T_model == record.key_frames[stem].cam_T_model
        )


def is_measured(record: InstanceRecord) -> bool:
    """Tell whether the fit in an instance's frames is of its present pose, which a hand may have edited since."""
    pose = record.world_T_model
    return pose is None or is_same(record.checks.world_T_model, pose_check(as_transform(pose)))
