"""What one image offers to hold its poses against, and its poses as a correction would have them."""

from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bopkit.bop import records
from bopkit.bop.corrections import DEPTH_STEPS, Correction
from bopkit.bop.models import cached_mesh
from bopkit.bop.origin import LabelOrigin
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.checks.findings import Finding
from bopkit.checks.pixels import read_pixels
from bopkit.checks.subjects import COLOUR
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import NO_PIXELS, Mask
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import is_rotation
from bopkit.geometry.render import DepthPatch, render_depth
from bopkit.model import Instance
from bopkit.storage.documents import Document

if TYPE_CHECKING:
    from bopkit.registration.edges import Picture

UNCHANGED = Correction()
_NOTHING = DepthPatch(NO_PIXELS, np.zeros((0, 0), np.float32))


class KnownObject(NamedTuple):
    path: Path  # of the mesh that labels are rendered from
    shift_mm: tuple[float, ...]  # what centring added to its source's vertices
    is_transparent: bool  # so that depth says nothing about it


@dataclass(frozen=True, slots=True)
class Sighting:
    """One instance: its pose, and where the other labels say that it is."""

    index: int
    obj_id: int
    cam_T_model: Floats
    info: Document | None
    masks: dict[str, Mask]  # by kind
    supplied: frozenset[str]  # the kinds of mask, and gt_info, that bopkit did not derive from a pose

    @property
    def scale(self) -> float:
        """The factor in its rotation matrix, which should be 1."""
        return float(np.cbrt(np.linalg.det(self.cam_T_model[:3, :3])))

    def supplied_mask(self, kind: str) -> Mask | None:
        return self.masks.get(kind) if kind in self.supplied else None


class DepthSteps(NamedTuple):
    steps: Array  # uint16, with 0 where nothing was measured
    scale: float
    range_mm: float = np.inf  # beyond which the stored steps would overflow


@dataclass(frozen=True)
class Evidence:
    """One image's instances and depth, without the files that are unusable."""

    stored: View
    reader: SensorReader
    objects: Mapping[int, KnownObject]
    camera: Camera
    sightings: list[Sighting]
    depth: Array | None  # as stored
    decoded: int  # how many masks and depth images could be decoded
    _neighbours: dict[int, list[Instance]] = field(default_factory=dict)
    _meshes: dict[int, Mesh | None] = field(default_factory=dict)

    @property
    def depth_scale(self) -> float:
        return float(self.stored.camera.get("depth_scale", 1.0))

    def mesh(self, obj_id: int) -> Mesh | None:
        if obj_id not in self._meshes:  # a search asks thousands of times, and `cached_mesh` asks the disk
            self._meshes[obj_id] = None
            with suppress(DataError, KeyError):
                self._meshes[obj_id] = cached_mesh(self.objects[obj_id].path)
        return self._meshes[obj_id]

    @cached_property
    def posed(self) -> list[Sighting]:
        """The instances that can be rendered."""
        turned = (
            seen for seen in self.sightings if seen.scale > 0 and is_rotation(seen.cam_T_model[:3, :3] / seen.scale)
        )
        return [seen for seen in turned if self.mesh(seen.obj_id) is not None]

    @cached_property
    def patches(self) -> dict[int, DepthPatch]:
        """The renders of those instances as they are labelled, by index."""
        return {seen.index: self.render(seen, seen.cam_T_model, UNCHANGED) for seen in self.posed}

    @cached_property
    def picture(self) -> "Picture | None":
        from bopkit.registration.edges import Picture  # with OpenCV, which depth spares

        with suppress(DataError, OSError, StopIteration):
            return Picture(self.stored.image(next(kind for kind in COLOUR if kind in self.stored.images)))
        return None

    def pose(self, sighting: Sighting, correction: Correction) -> Floats | None:
        """Return where a correction puts the stored mesh, or None if it takes the pose from an image that has none."""
        pose = self._delayed(sighting, correction.delay) if correction.delay else sighting.cam_T_model
        if pose is None or correction is UNCHANGED:
            return pose
        old, new = (self.objects[obj_id].shift_mm for obj_id in (sighting.obj_id, correction.obj_id(sighting.obj_id)))
        pose = correction.pose(pose, old, new)
        return pose @ correction.new_T_old(new) if correction.changes_mesh else pose

    def render(self, sighting: Sighting, pose: Floats | None, correction: Correction) -> DepthPatch:
        mesh = self.mesh(correction.obj_id(sighting.obj_id))
        return _NOTHING if mesh is None or pose is None else render_depth(mesh, pose, correction.camera(self.camera))

    def depth_steps(self, correction: Correction) -> DepthSteps | None:
        if self.depth is None:
            return None
        if correction.changes_depth:
            return _as_steps(correction.depth_mm(self.depth, self.depth_scale, self.camera))
        range_mm = DEPTH_STEPS * self.depth_scale * correction.depth if self.depth.dtype == np.uint16 else np.inf
        return DepthSteps(self._stored_steps.steps, self._stored_steps.scale * correction.depth, range_mm)

    @cached_property
    def _stored_steps(self) -> DepthSteps:
        assert self.depth is not None
        if self.depth.dtype == np.uint16 and self.depth.flags.writeable and self.depth.max() < DEPTH_STEPS - 1:
            return DepthSteps(self.depth, self.depth_scale)
        return _as_steps(UNCHANGED.depth_mm(self.depth, self.depth_scale, self.camera))

    def _delayed(self, sighting: Sighting, delay: int) -> Floats | None:
        if delay not in self._neighbours:
            im_ids, self._neighbours[delay] = self.reader.im_ids, []
            position = bisect_left(im_ids, self.stored.im_id) + delay
            with suppress(BopkitError):
                for other in self.reader.read(im_ids[position : position + 1] if position >= 0 else []):
                    self._neighbours[delay] = list(map(records.instance_from_entry, other.gt or ()))
        here = (seen.index for seen in self.sightings if seen.obj_id == sighting.obj_id)
        there = (other.cam_T_model for other in self._neighbours[delay] if other.obj_id == sighting.obj_id)
        return dict(zip(here, there, strict=False)).get(sighting.index)


def _as_steps(depth_mm: Floats) -> DepthSteps:
    """Give every kind of depth image the one type that the loops are compiled for."""
    depth_mm = np.nan_to_num(depth_mm, posinf=0).clip(0)
    scale = float(depth_mm.max()) / (DEPTH_STEPS - 2) or 1.0
    return DepthSteps((depth_mm / scale + 0.5).astype(np.uint16), scale)


def read_evidence(
    stored: View, reader: SensorReader, origin: LabelOrigin | None, objects: Mapping[int, KnownObject]
) -> tuple[Evidence, list[Finding]]:
    """Decode and check an image's masks and depth. A file with a finding is no evidence."""
    camera = records.camera_from_entry(stored.camera, stored.shape())
    pixels, sightings = read_pixels(stored, camera.shape), []
    for index, instance in enumerate(map(records.instance_from_entry, stored.gt or ())):
        masks, info = pixels.masks[index], stored.gt_info[index] if stored.gt_info else None
        supplied = {
            kind for kind in masks if not (origin and origin.has_rendered(kind, stored.im_id, index, masks[kind]))
        }
        supplied |= {"gt_info"} if info and (not origin or origin.has_supplied_info) else set()
        sightings.append(Sighting(index, instance.obj_id, instance.cam_T_model, info, masks, frozenset(supplied)))
    return Evidence(stored, reader, objects, camera, sightings, pixels.depth, pixels.decoded), pixels.findings
