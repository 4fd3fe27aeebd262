"""Making a fisheye view's pinhole version on request, with what `undistort` would have stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bopkit.bop import layout, records
from bopkit.bop.pinhole_view import PinholeView
from bopkit.bop.view import View
from bopkit.codecs.images import ComputedImage
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Array
from bopkit.geometry.cameras import Fisheye
from bopkit.labels.pinhole_version import has_segmented, pinhole_version, rendered_labels, with_visible_masks


@dataclass(frozen=True, eq=False)
class _DepthOfView(ComputedImage):
    view: View

    def decode(self) -> Array:
        return self.view.image("depth")


@dataclass(frozen=True, slots=True)
class PinholeMaker:
    """It works in any process. Labels are rendered at once, and images are undistorted when they are read."""

    models: Mapping[int, Path]
    delta_mm: float

    def __call__(self, view: View) -> PinholeView:
        """Without a mesh for each of its objects, the result has poses but no masks and no gt_info."""
        with located(view.origin, f"image {view.im_id}"):
            if "cam_model" not in view.camera:
                raise DataError("there is no cam_model", "Run `bopkit validate` to list every problem.")
            fisheye = replace(view, gt_info=None, masks={}).frame((0, 0))
            if has_segmented(view.gt) and "mask_visib" in view.mask_paths:
                fisheye = with_visible_masks(fisheye, view.read_masks("mask_visib"))
            frame = pinhole_version(
                replace(fisheye, images={"depth": _DepthOfView(view)} if "depth" in view.images else {})
            )
            instances, gt_info, rendered = frame.instances, None, {}
            if (labels := rendered_labels(frame, self.models, self.delta_mm)) is not None:
                gt_info = [label.info for label in labels]
                rendered = {kind: [getattr(label, kind) for label in labels] for kind in layout.MASK_KINDS}
        assert isinstance(fisheye.camera, Fisheye)
        return PinholeView(
            scene_id=view.scene_id,
            im_id=view.im_id,
            sensor=frame.sensor,
            camera=records.camera_entry(frame),
            gt=None if instances is None else list(map(records.gt_entry, instances)),
            gt_info=gt_info,
            images={modality: f"{path}, undistorted" for modality, path in view.images.items()},
            masks=dict.fromkeys(rendered, ()),
            origin=view.origin,
            fisheye=view,
            lens=fisheye.camera,
            rendered=rendered,
        )
