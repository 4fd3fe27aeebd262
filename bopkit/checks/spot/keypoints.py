"""The named points of an object that people are asked to find."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bopkit.bop.layout import is_number
from bopkit.bop.models import cached_mesh, symmetry_transforms
from bopkit.bop.values import finite_numbers
from bopkit.checks.spot.record import Point, StoredKeypoint
from bopkit.codecs.text import read_table
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import unit
from bopkit.geometry.surface import SurfacePoints
from bopkit.store.objects import StoredObject, StoredObjects, UnknownObjectError

MOST_KEYPOINTS, LONGEST_NAME = 50, 80
_DEFAULT_COUNT, _CANDIDATES = 3, 16
_NEAR, _AROUND = 0.02, 0.15  # of the diameter
_COLUMNS = ("object", "name", "x_mm", "y_mm", "z_mm")


class MarkedObject:
    """An object as the dataset has it now, which tells where a stored keypoint lies on it."""

    def __init__(self, stored: StoredObject) -> None:
        self.stored, self._info = stored, stored.store.models_info.get(stored.obj_id, {})
        shifts = (entry.shift_mm for entry in stored.store.info.objects if entry.id == stored.obj_id)
        self._shift_mm = np.array(next(shifts, None) or (0, 0, 0), float)
        self._near_mm = _NEAR * stored.diameter_mm
        self._symmetries = symmetry_transforms(self._info)
        self._axes = [
            (unit(np.array(line["axis"], float)), np.array(line["offset"], float))
            for line in self._info.get("symmetries_continuous", ())
        ]

    def point_mm(self, source_mm: Point) -> Floats:
        point_mm: Floats = self._shift_mm + source_mm
        return point_mm

    def source_mm(self, point_mm: Floats) -> Point:
        x, y, z = (point_mm - self._shift_mm).round(3).tolist()
        return x, y, z

    def lookalikes_mm(self, source_mm: Point) -> Floats:
        """Return the (S, 3) places of the model that nobody can tell from a keypoint."""
        return self._symmetries[:, :3, :3] @ self.point_mm(source_mm) + self._symmetries[:, :3, 3]

    def slides(self, source_mm: Point) -> bool:
        """Tell whether a keypoint is any point of a circle, as on the rim of a can."""
        point_mm = self.point_mm(source_mm)
        return any(np.linalg.norm(np.cross(point_mm - offset, axis)) > self._near_mm for axis, offset in self._axes)

    def on_surface(self, keypoints: Iterable[StoredKeypoint]) -> list[StoredKeypoint]:
        """Leave out those that were chosen on another mesh."""
        return [each for each in keypoints if self._gap_mm(self.point_mm(each.source_mm)) <= self._near_mm]

    def defaults(self) -> list[StoredKeypoint]:
        """Choose the sharpest tips of the mesh. A round one has none that can be told apart, but its axis has ends."""
        candidates_mm = np.unique(self.stored.keypoints(_CANDIDATES), axis=0)
        tips_mm = sorted(candidates_mm, key=self._sharpness, reverse=True)[:_DEFAULT_COUNT]
        named = self._axis_ends() or {f"tip {number}": tip for number, tip in enumerate(tips_mm, 1)}
        return list({each.source_mm: each for each in map(self._stored, named, named.values())}.values())

    def checked(self, points_mm: Mapping[str, ArrayLike]) -> list[StoredKeypoint]:
        """Take the user's keypoints, by name and in the frame of the dataset's model."""
        if len(points_mm) > MOST_KEYPOINTS:
            raise DataError(f"{self.stored.name} has over {MOST_KEYPOINTS} keypoints", "A handful is enough.")
        keypoints = list(map(self._checked, points_mm, points_mm.values()))
        for source_mm, count in Counter(each.source_mm for each in keypoints).items():
            if count > 1:
                names = " and ".join(repr(each.name) for each in keypoints if each.source_mm == source_mm)
                raise DataError(f"{names} of {self.stored.name} are the same point", "Remove one.")
        return keypoints

    def _checked(self, name: str, point: ArrayLike) -> StoredKeypoint:
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
            raise DataError(f"{name!r} cannot name a keypoint", f"Give one line of up to {LONGEST_NAME} characters.")
        point_mm = finite_numbers(f"the keypoint {name!r}", point, (3,), hint="Give its x, y and z.")
        if (gap_mm := self._gap_mm(point_mm)) > self._near_mm:
            raise DataError(
                f"the keypoint {name!r} is {gap_mm:.3g} mm from the surface of {self.stored.name}",
                f"Give it in millimetres, in the frame of the dataset's {self.stored.mesh_path.name}.",
            )
        return self._stored(name, point_mm)

    def _stored(self, name: str, point_mm: Floats) -> StoredKeypoint:
        return StoredKeypoint(name, self.source_mm(point_mm))

    def _sharpness(self, point_mm: Floats) -> float:
        """Measure how far the surface about a point lies to one side of it, which is most at a spike."""
        offsets_mm = self._surface_mm - point_mm
        is_near = np.linalg.norm(offsets_mm, axis=1) <= _AROUND * self.stored.diameter_mm
        return float(np.linalg.norm(offsets_mm[is_near].mean(axis=0)))

    def _axis_ends(self) -> dict[str, Floats]:
        for axis, offset_mm in self._axes:
            points_mm = self._surface_mm - offset_mm
            heights_mm = points_mm[np.linalg.norm(np.cross(points_mm, axis), axis=1) < 0.75 * self._near_mm] @ axis
            if len(heights_mm):  # a tube has none
                ends = {"centre of the top": heights_mm.max(), "centre of the bottom": heights_mm.min()}
                return {name: offset_mm + height_mm * axis for name, height_mm in ends.items()}
        return {}

    @cached_property
    def _surface_mm(self) -> Floats:
        mesh = cached_mesh(self.stored.mesh_path)
        surface = SurfacePoints.of(mesh)
        return np.vstack([mesh.vertices_mm, *([surface.points_mm] if surface else [])]).astype(float)

    def _gap_mm(self, point_mm: Floats) -> float:
        return float(np.linalg.norm(self._surface_mm - point_mm, axis=1).min())


def read_keypoints(path: Path, objects: StoredObjects) -> tuple[dict[int, list[StoredKeypoint]], list[str]]:
    """Read a table of keypoints by object id, and name the columns that are not used."""
    table = read_table(path, _COLUMNS)
    if not table.lines:
        raise DataError("the table has no keypoints", "Add a row for each.", path)
    named: dict[int, dict[str, Floats]] = {}
    for row, point_mm in enumerate(table.numbers(_COLUMNS[2:])):
        which, name = table.columns["object"][row], " ".join(table.columns["name"][row].split())
        try:
            stored = objects[int(which) if is_number(which) else which]
        except UnknownObjectError as error:
            raise table.error(row, error.cause, error.hint) from None
        if name in named.setdefault(stored.obj_id, {}):
            raise table.error(row, f"{stored.name} has two keypoints called {name!r}", "Rename or remove one.")
        named[stored.obj_id][name] = point_mm
    unused = table.unused_columns(_COLUMNS)
    with located(path):
        return {obj_id: MarkedObject(objects[obj_id]).checked(points) for obj_id, points in named.items()}, unused
