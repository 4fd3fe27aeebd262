"""The corrections that undo the usual mistakes. `validate` tries the very ones that `convert --fix` applies."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bopkit.codecs.text import parse_number
from bopkit.errors import BopkitError, some
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Window
from bopkit.geometry.poses import OPENCV_T_OPENGL, invert, rigid, rotation_from_rotvec_deg

DEPTH_STEPS = 1 << 16
_AXES = {"x": 1, "y": 2, "z": 3, "-x": -1, "-y": -2, "-z": -3}
# For each field that takes numbers, an example of each form that it has.
_EXAMPLES = {
    "mesh": ["1000"],
    "mesh_axes": ["x,-z,y"],
    "mesh_origin": ["0,0,-45"],
    "translation": ["1000"],
    "offset": ["0,20,0", "0,20,0,1.5,0,0"],
    "delay": ["2"],
    "swap": ["1,2"],
    "intrinsics": ["2,2"],
    "depth": ["0.1"],
    "z_buffer": ["100,3000"],
    "wrapped": ["6000"],
}
_FACTORS, _WHOLE = ("mesh", "translation", "intrinsics", "depth", "z_buffer"), ("delay", "swap")


@dataclass(frozen=True, slots=True)
class Correction:
    """A change to meshes, poses, intrinsics or depth. Each field is a `--fix`, and they apply in this order.

    A mistake is made before `convert` centres a mesh, so poses and meshes are corrected as their source had them.
    """

    centred: bool = False  # unless it was made in the dataset itself
    mesh: float = 1.0
    mesh_axes: tuple[int, ...] = (1, 2, 3)  # the old axis, counted from 1 and signed, that each new one takes
    mesh_origin: tuple[float, ...] = ()  # millimetres to add to the vertices
    swap: tuple[int, ...] = ()  # two objects whose labels have each other's id
    delay: int = 0  # each image takes the poses of the one that is this many later
    normalised: bool = False  # the rotation loses its scale
    wxyz: bool = False  # the quaternions had w first, and were read with w last
    xyzw: bool = False  # the reverse
    translation: float = 1.0
    transposed: bool = False
    inverted: bool = False
    opengl: bool = False
    offset: tuple[float, ...] = ()  # millimetres along the camera's axes, and perhaps a rotation vector in degrees
    intrinsics: tuple[float, ...] = ()  # the factors for fx and cx, and for fy and cy
    z_buffer: tuple[float, ...] = ()  # the millimetres that the steps 0 and 65535 stand for, with 1/z linear between
    wrapped: float = 0.0  # the least depth in millimetres; what is nearer has overflowed 16 bits
    depth: float = 1.0
    distance: bool = False  # the depth images hold distance along the ray

    @classmethod
    def parse(cls, words: Iterable[str]) -> "Correction":
        """Read words such as `transposed` and `mesh=1000`."""
        return cls(**dict(map(_parse_word, words)))

    def words(self) -> Iterator[str]:
        """Yield the words that `parse` reads."""
        for name, value in self.parts().items():
            numbers = value if isinstance(value, tuple) else (value,)
            texts = (_axis_name(number) if name == "mesh_axes" else f"{number + 0:.6g}" for number in numbers)
            yield name.replace("_", "-") + ("" if value is True else f"={','.join(texts)}")

    def parts(self) -> dict[str, Any]:
        """Return the fields that change something, by name."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    @property
    def changes_mesh(self) -> bool:
        return self.mesh != 1 or self.mesh_axes != (1, 2, 3) or bool(self.mesh_origin)

    @property
    def changes_depth(self) -> bool:
        """Whether the depth images change, and not just their scale."""
        return bool(self.z_buffer or self.wrapped or self.distance)

    def obj_id(self, obj_id: int) -> int:
        return sum(self.swap) - obj_id if obj_id in self.swap else obj_id

    def new_T_old(self, shift_mm: ArrayLike = (0, 0, 0)) -> Floats:
        """Return the 4x4 matrix that corrects a stored mesh, to whose source centring added `shift_mm`."""
        turn = np.eye(3)[np.abs(self.mesh_axes) - 1] * np.sign(self.mesh_axes)[:, None]
        model_T_source = self._model_T_source(shift_mm)
        return model_T_source @ rigid(turn * self.mesh, self.mesh_origin or (0, 0, 0)) @ invert(model_T_source)

    def pose(
        self, cam_T_model: Floats, shift_mm: ArrayLike = (0, 0, 0), new_shift_mm: ArrayLike | None = None
    ) -> Floats:
        """Correct a stored pose. `shift_mm` is its object's, and `new_shift_mm` that of the object it is swapped to."""
        source = cam_T_model @ self._model_T_source(shift_mm)
        rotation = source[:3, :3]
        if self.normalised:
            rotation = rotation / np.linalg.norm(rotation, axis=0)  # each axis may have its own
        if self.wxyz or self.xyzw:
            from scipy.spatial.transform import Rotation

            quat_xyzw = np.roll(Rotation.from_matrix(rotation).as_quat(), self.xyzw - self.wxyz)
            rotation = Rotation.from_quat(quat_xyzw).as_matrix()
        pose = rigid(rotation.T if self.transposed else rotation, source[:3, 3] * self.translation)
        pose = self.new_cam_T_old @ (invert(pose) if self.inverted else pose)
        return pose @ invert(self._model_T_source(shift_mm if new_shift_mm is None else new_shift_mm))

    @property
    def new_cam_T_old(self) -> Floats:
        """The change of the camera's frame, which its extrinsics share with the poses."""
        turn = rotation_from_rotvec_deg(np.array(self.offset[3:])) if self.offset[3:] else None
        return rigid(turn, self.offset[:3] or (0, 0, 0)) @ (OPENCV_T_OPENGL if self.opengl else np.eye(4))

    def camera(self, camera: Camera) -> Camera:
        if not self.intrinsics:
            return camera
        x, y = self.intrinsics
        return replace(camera, fx=camera.fx * x, fy=camera.fy * y, cx=camera.cx * x, cy=camera.cy * y)

    def depth_mm(self, steps: Array, depth_scale: float, camera: Camera, window: Window | None = None) -> Floats:
        """Return the corrected z of a depth image, or of a window of it, with 0 where there is none."""
        window = window or camera.window
        steps = steps[window.slices]
        depth_mm = steps * np.float32(depth_scale)
        if self.z_buffer:
            near_mm, far_mm = self.z_buffer
            depth_mm = 1 / (1 / near_mm + steps * np.float32((1 / far_mm - 1 / near_mm) / (DEPTH_STEPS - 1)))
        if self.wrapped:
            depth_mm = (depth_mm - self.wrapped) % (DEPTH_STEPS * depth_scale) + self.wrapped
        if self.distance:
            depth_mm = np.nan_to_num(depth_mm / camera.distance_per_depth(window))
        is_measured = (steps > 0) & (steps != DEPTH_STEPS - 1)  # renderers give the background the largest value
        corrected: Floats = (depth_mm * is_measured * self.depth).astype(np.float32, copy=False)
        return corrected

    def _model_T_source(self, shift_mm: ArrayLike) -> Floats:
        return rigid(translation=(0, 0, 0) if self.centred else shift_mm)


def _axis_name(axis: int) -> str:
    return next(name for name, number in _AXES.items() if number == axis)


def _parse_word(word: str) -> tuple[str, Any]:
    name, has_value, text = word.strip().lower().partition("=")
    name, cells = name.strip().replace("-", "_"), [cell.strip() for cell in text.split(",")]
    defaults = {field.name: field.default for field in fields(Correction)}
    if name not in defaults:
        known = ", ".join(name.replace("_", "-") for name in defaults)
        raise BopkitError(f"cannot read --fix {word!r}", f"Choose from {known}.")
    if name not in _EXAMPLES and not has_value:
        return name, True
    numbers = [_AXES.get(cell, math.nan) if name == "mesh_axes" else parse_number(cell, False) for cell in cells]
    examples = _EXAMPLES.get(name, [])
    if not (
        len(numbers) in (example.count(",") + 1 for example in examples)
        and all(map(math.isfinite, numbers))
        and (name not in _FACTORS or min(numbers) > 0)
        and (name not in _WHOLE or all(number == int(number) for number in numbers))
        and (name not in ("mesh_axes", "swap") or len(set(map(abs, numbers))) == len(numbers))
    ):
        spelled = name.replace("_", "-")
        forms = some([f"{spelled}={example}" for example in examples] or [spelled])
        raise BopkitError(f"cannot read --fix {word!r}", f"Write it as in {forms}.")
    values = tuple(map(int, numbers) if name in _WHOLE else numbers)
    return name, values if isinstance(defaults[name], tuple) else values[0]
