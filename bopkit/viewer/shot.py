"""One camera's view of one moment, as far as it can be read, and its picture."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import imagecodecs
import numpy as np

from bopkit.bop.models import cached_mesh
from bopkit.bop.records import camera_from_entry
from bopkit.codecs.images import displayable
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera, Fisheye
from bopkit.geometry.masks import Mask
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.overlay import Posed, depth_range_mm, draw_overlay, object_colour
from bopkit.model import Instance
from bopkit.storage.documents import Document

_MOST_ENLARGED = 4
_TRUTH_COLOUR, _ESTIMATE_COLOUR = (80, 255, 120), (255, 70, 220)


def relative(text: str, root: Path) -> str:
    """Without the place of the dataset on this machine."""
    for folder in sorted({str(root.resolve()), os.path.abspath(root)}, key=len, reverse=True):
        text = text.replace(folder + os.sep, "").replace(folder, Path(folder).name)
    return text


def inside(root: Path, path: Path) -> Path:
    """A dataset from elsewhere may hold links to this machine's own files. `root` is resolved."""
    if not Path(os.path.realpath(path)).is_relative_to(root):
        raise DataError("a link leads out of the dataset", "Put the file itself there to see it.", path)
    return path


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Keep what is wrong with one file, so that the others are still shown."""
    try:
        yield
    except (BopkitError, OSError) as error:
        if str(error) not in problems:
            problems.append(str(error))


@dataclass(frozen=True, slots=True)
class Estimate:
    obj_id: int
    cam_T_model: Floats
    score: float
    mssd: float | None  # in diameters; None if the image has no such object


@dataclass(slots=True)
class Shot:
    """Its parts agree in size. Those that do not, or cannot be read, are left out and named in `problems`."""

    root: Path
    picture: Array | None = None
    camera: Camera | None = None
    depth_mm: Floats | None = None
    objects: list[tuple[Instance, Posed]] = field(default_factory=list)
    estimates: list[tuple[Estimate, Posed]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def set_picture(self, pixels: Array) -> None:
        self.picture = displayable(pixels)

    def set_camera(self, entry: Document) -> None:
        if self.picture is not None:
            with noting(self.problems):
                camera = camera_from_entry(entry, self.picture.shape[:2])
                self.camera = camera if self._fits("camera model", camera.shape) else None

    def set_depth(self, depth_mm: Floats) -> None:
        if self._fits("depth image", depth_mm.shape):
            self.depth_mm = depth_mm

    def add(self, instance: Instance, mask: Mask | None, models: Mapping[int, Path]) -> None:
        mesh = self._mesh(instance.obj_id, models)
        mask = mask if mask is not None and self._fits("mask", mask.shape) else None
        box = (instance.info or {}).get("bbox_visib")
        self.objects.append((instance, Posed(instance.cam_T_model, mesh, object_colour(instance.obj_id), mask, box)))

    def compare(self, estimates: Sequence[Estimate], models: Mapping[int, Path]) -> None:
        """Colour then tells truth from estimate, and not one object from another."""
        self.objects = [(instance, replace(posed, colour=_TRUTH_COLOUR)) for instance, posed in self.objects]
        for each in estimates:
            self.estimates.append((each, Posed(each.cam_T_model, self._mesh(each.obj_id, models), _ESTIMATE_COLOUR)))

    def _mesh(self, obj_id: int, models: Mapping[int, Path]) -> Mesh | None:
        with noting(self.problems):
            if obj_id not in models:
                raise DataError(f"object {obj_id} has no mesh in models/", "It is shown without an outline.")
            return cached_mesh(inside(self.root, models[obj_id]))
        return None

    def _fits(self, what: str, shape: tuple[int, ...]) -> bool:
        if self.picture is None or shape == self.picture.shape[:2]:
            return self.picture is not None
        size, own = ("x".join(map(str, (each[1], each[0], *each[2:]))) for each in (shape, self.picture.shape[:2]))
        with noting(self.problems):
            raise DataError(f"the {what} is {size}, but the picture is {own}", "It is not drawn.")

    def describe(self) -> Document:
        return {
            "size": None if self.picture is None else self.picture.shape[1::-1],
            "lens": self.camera and ("fisheye" if isinstance(self.camera, Fisheye) else "pinhole"),
            "depth_range_mm": None if self.depth_mm is None else depth_range_mm(self.depth_mm),
            "objects": [
                {
                    "id": instance.obj_id,
                    "colour": posed.colour,
                    "distance_mm": float(np.linalg.norm(instance.cam_T_model[:3, 3])),
                    "visib_fract": (instance.info or {}).get("visib_fract"),
                    "has_mask": posed.mask is not None,
                    "has_box": posed.box is not None,
                    "has_mesh": posed.mesh is not None,
                }
                for instance, posed in self.objects
            ],
            "estimates": [
                {"id": each.obj_id, "colour": posed.colour, "score": each.score, "mssd": each.mssd}
                for each, posed in self.estimates
            ],
            "problems": [relative(problem, self.root) for problem in self.problems],
        }

    def jpeg(self, layers: Collection[str], longest_px: int, obj_id: int | None = None, quality: int = 92) -> bytes:
        """With the layers of every object, or of one."""
        if self.picture is None:
            raise DataError(self.problems[0])
        objects = [posed for instance, posed in self.objects if obj_id in (None, instance.obj_id)]
        estimates = [posed for each, posed in self.estimates if "estimates" in layers and obj_id in (None, each.obj_id)]
        scale = min(longest_px / max(self.picture.shape[:2]), _MOST_ENLARGED)
        pixels = draw_overlay(
            self.picture, self.camera, objects, layers, depth_mm=self.depth_mm, scale=scale, estimates=estimates
        )
        return bytes(imagecodecs.jpeg8_encode(pixels, level=quality, subsampling="444"))
