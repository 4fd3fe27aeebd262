"""One camera's view of one moment, as far as it can be read, and its picture."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import imagecodecs
import numpy as np

from bopkit.bop import layout
from bopkit.bop.models import cached_mesh
from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.bop.view import View
from bopkit.checks.findings import FrameId
from bopkit.codecs.images import decode_mask, displayable, without_alpha
from bopkit.errors import DataError, noting
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera, Fisheye
from bopkit.geometry.masks import Mask, Window
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.overlay import Posed, depth_range_mm, draw_overlay, object_colour
from bopkit.geometry.render import DepthPatch, render_depth
from bopkit.model import Instance
from bopkit.storage.documents import Document
from bopkit.storage.files import inside, read_bytes
from bopkit.store.base import Store

_MOST_ENLARGED = 4
_TRUTH_COLOUR, _MISSED_COLOUR, _ESTIMATE_COLOUR = (80, 255, 120), (255, 190, 40), (255, 70, 220)
_FAULT_COLOUR = (255, 60, 60)
_THUMBNAIL_PX = 256
_THUMBNAIL_MARGIN, _LEAST_CROP_PX = 1.5, 48


def relative(text: str, root: Path) -> str:
    """Return the text without the place of the dataset on this machine."""
    for folder in sorted({str(root.resolve()), os.path.abspath(root)}, key=len, reverse=True):
        text = text.replace(folder + os.sep, "").replace(folder, Path(folder).name)
    return text


@dataclass(frozen=True, slots=True)
class Estimate:
    obj_id: int
    cam_T_model: Floats
    score: float
    mssd: float | None  # in diameters; None if the image has no such object


@dataclass(slots=True)
class ShownFrame:
    """A frame whose parts agree in size. Those that do not, or cannot be read, are only named in `problems`."""

    store: Store
    picture: Array | None = None
    camera: Camera | None = None
    depth_mm: Floats | None = None
    objects: list[tuple[Instance, Posed]] = field(default_factory=list)
    estimates: list[tuple[Estimate, Posed]] = field(default_factory=list)
    missed: Collection[int] = ()  # the objects that are targets and have no estimate
    problems: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, store: Store, place: FrameId, *, for_thumbnail: bool = False) -> "ShownFrame":
        shown = cls(store)
        view = store.split(place.split).view(place.scene_id, place.im_id, place.sensor, shown.problems)
        if view is None:
            return shown
        if for_thumbnail and view.images:
            modality = layout.picture_modality(view.images)
            view = replace(view, images={modality: view.images[modality]}, masks={})
        shown._read_images(view)
        kinds = [kind for kind in ("mask_visib", "mask") if kind in view.masks]
        with shown._noting():
            masks = list(view.read_masks(kinds[0])) if (view.members or view.stored is not view) and kinds else None
            for index, pose in enumerate(view.gt or ()):
                instance = replace(instance_from_entry(pose), info=view.gt_info[index] if view.gt_info else None)
                mask = masks[index] if masks else shown._read_mask(view, [view.masks[kind][index] for kind in kinds])
                mesh, box = shown._mesh(instance.obj_id), (instance.info or {}).get("bbox_visib")
                mask = mask if mask is not None and shown._fits("mask", mask.shape) else None
                posed = Posed(instance.cam_T_model, mesh, object_colour(instance.obj_id), mask, box)
                shown.objects.append((instance, posed))
        return shown

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """Note a fault, also in the labels of a tar, which no schema has checked."""
        with noting(self.problems):
            try:
                yield
            except (LookupError, TypeError, ValueError) as error:
                raise DataError(f"cannot decode this sample: {error!r}", "Run `bopkit validate`.") from None

    def _read_images(self, view: View) -> None:
        def image(modality: str) -> Array:
            if not view.stored.members:
                inside(self.store.root, view.stored.images[modality], view.origin)
            return view.image(modality)

        with self._noting():
            if not view.images:
                raise DataError(f"image {view.im_id} has no picture", path=view.origin)
            self.picture = displayable(image(layout.picture_modality(view.images)))
            if view.camera:
                camera = camera_from_entry(view.camera, self.picture.shape[:2])
                self.camera = camera if self._fits("camera model", camera.shape) else None
        if view.camera and "depth" in view.images:
            with self._noting():
                view.require_depth_scale()
                depth_mm = np.multiply(without_alpha(image("depth")), view.camera["depth_scale"], dtype=np.float32)
                self.depth_mm = depth_mm if self._fits("depth image", depth_mm.shape) else None

    def _read_mask(self, view: View, paths: list[str | None]) -> Mask | None:
        with noting(self.problems):
            for path in filter(None, paths):
                return decode_mask(read_bytes(inside(self.store.root, path, view.origin)), path)
        return None

    def compare(self, estimates: Sequence[Estimate], missed: Collection[int]) -> None:
        """Add estimates. Colour then tells truth from estimate, and not one object from another."""
        self.missed = missed
        self.objects = [
            (instance, replace(posed, colour=_MISSED_COLOUR if index in missed else _TRUTH_COLOUR))
            for index, (instance, posed) in enumerate(self.objects)
        ]
        for estimate in estimates:
            self.estimates.append(
                (estimate, Posed(estimate.cam_T_model, self._mesh(estimate.obj_id), _ESTIMATE_COLOUR))
            )

    def _mesh(self, obj_id: int) -> Mesh | None:
        with noting(self.problems):
            if obj_id not in self.store.model_files:
                raise DataError(f"object {obj_id} has no mesh in models/", "It is shown without an outline.")
            return cached_mesh(inside(self.store.root, self.store.path(self.store.model_files[obj_id])))
        return None

    def _fits(self, what: str, shape: tuple[int, ...]) -> bool:
        if self.picture is None or shape == self.picture.shape[:2]:
            return self.picture is not None
        size, wanted = ("x".join(map(str, (axes[1], axes[0], *axes[2:]))) for axes in (shape, self.picture.shape[:2]))
        with noting(self.problems):
            raise DataError(f"the {what} is {size}, but the picture is {wanted}", "It is not drawn.")

    def _rendered(self, posed: Posed) -> DepthPatch | None:
        if not (self.camera and posed.mesh and np.isfinite(posed.cam_T_model).all()):
            return None
        patch = render_depth(posed.mesh, posed.cam_T_model, self.camera)
        return patch if patch.depth_mm.any() else None

    def _extent(self, posed: Posed) -> Window | None:
        """Find where an object is in the picture: by its outline, or else by its stored box or its origin."""
        if patch := self._rendered(posed):
            x, y, width, height = cv2.boundingRect((patch.depth_mm > 0).astype(np.uint8))
            return Window(x, y, x + width, y + height).shifted(patch.window.left, patch.window.top)
        box, origin_mm = posed.box, posed.cam_T_model[:3, 3]
        if (box is None or min(box[2:]) < 0) and self.camera and origin_mm[2] > 0:  # it may be smaller than a pixel
            with np.errstate(all="ignore"):
                box = [*np.floor(self.camera.project(origin_mm[None])[0]), 0, 0]
        if self.picture is None or box is None or not np.isfinite(box).all() or min(box[2:]) < 0:
            return None
        x, y, width, height = map(int, box)
        seen = Window(x, y, x + width + 1, y + height + 1).intersection(Window(0, 0, *self.picture.shape[1::-1]))
        return None if seen.is_empty else seen

    def _place(self, posed: Posed) -> Document:
        extent = self._extent(posed)
        return {"colour": posed.colour, "extent": extent and list(extent)}

    def describe(self) -> Document:
        return {
            "size": None if self.picture is None else self.picture.shape[1::-1],
            "lens": self.camera and ("fisheye" if isinstance(self.camera, Fisheye) else "pinhole"),
            "depth_range_mm": None if self.depth_mm is None else depth_range_mm(self.depth_mm),
            "objects": [
                {
                    "id": instance.obj_id,
                    **self._place(posed),
                    "is_missed": index in self.missed,
                    "distance_mm": float(np.linalg.norm(instance.cam_T_model[:3, 3])),
                    "visib_fract": (instance.info or {}).get("visib_fract"),
                    "has_mask": posed.mask is not None,
                    "has_box": posed.box is not None,
                    "has_mesh": posed.mesh is not None,
                }
                for index, (instance, posed) in enumerate(self.objects)
            ],
            "estimates": [
                {"id": estimate.obj_id, **self._place(posed), "score": estimate.score, "mssd": estimate.mssd}
                for estimate, posed in self.estimates
            ],
            "problems": [relative(problem, self.store.root) for problem in self.problems],
        }

    def jpeg(
        self,
        layers: Collection[str],
        longest_px: int,
        obj_id: int | None = None,
        quality: int = 92,
        framed: Collection[int] = (),
    ) -> bytes:
        """Draw the picture with the layers of every object, or of one, and a red frame around some labels."""
        if self.picture is None:
            raise DataError(self.problems[0])
        objects = [posed for instance, posed in self.objects if obj_id in (None, instance.obj_id)]
        estimates = [
            posed for estimate, posed in self.estimates if "estimates" in layers and obj_id in (None, estimate.obj_id)
        ]
        scale = min(longest_px / max(self.picture.shape[:2]), _MOST_ENLARGED)
        pixels = draw_overlay(
            self.picture, self.camera, objects, layers, depth_mm=self.depth_mm, scale=scale, estimates=estimates
        )
        for index, (_, posed) in enumerate(self.objects):
            if index in framed and (box := self._extent(posed)):
                left, top, right, bottom = (round(edge * scale) for edge in box)
                cv2.rectangle(pixels, (left - 6, top - 6), (right + 6, bottom + 6), _FAULT_COLOUR, 3)
        return as_jpeg(pixels, quality)

    def thumbnail(self, instance: int | None) -> bytes:
        """Draw a square around one label with its outline or box, or the whole frame if the label is not in view."""
        posed = self.objects[instance][1] if instance is not None and instance < len(self.objects) else None
        if self.picture is None or posed is None or (box := self._extent(posed)) is None:
            return self.jpeg(["outlines"] if instance is None else [], _THUMBNAIL_PX)
        side = max(round(_THUMBNAIL_MARGIN * max(box.shape)), _LEAST_CROP_PX)
        left, top = (box.left + box.right - side) // 2, (box.top + box.bottom - side) // 2
        square = Window(left, top, left + side, top + side)
        shared = square.intersection(Window(0, 0, *self.picture.shape[1::-1]))
        crop = np.zeros((side, side, 3), np.uint8)
        crop[shared.slices_in(square)] = self.picture[shared.slices]
        pixels = _to_thumbnail_size(crop)
        if patch := self._rendered(posed):
            covered = _to_thumbnail_size((patch.within(square) > 0).astype(np.float32)) > 0.5
            contours, _ = cv2.findContours(covered.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
            cv2.drawContours(pixels, contours, -1, posed.colour, 2, cv2.LINE_AA)
        else:
            edges = [edge * _THUMBNAIL_PX // side for edge in box.shifted(-left, -top)]
            cv2.rectangle(pixels, edges[:2], edges[2:], posed.colour, 2)
        return as_jpeg(pixels, 85)


def _to_thumbnail_size(square: Array) -> Array:
    method = cv2.INTER_AREA if len(square) > _THUMBNAIL_PX else cv2.INTER_CUBIC
    return cv2.resize(square, (_THUMBNAIL_PX, _THUMBNAIL_PX), interpolation=method)


def as_jpeg(pixels: Array, quality: int) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=quality, subsampling="444"))
