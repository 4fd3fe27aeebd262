"""What is added to a sample for training: targets that follow from the meshes, and changes to the colour image."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop.layout import MASK_KINDS
from bopkit.bop.records import camera_from_entry
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera, Pinhole
from bopkit.geometry.masks import Mask, Window
from bopkit.geometry.poses import is_out_of_view, rigid, transform_points
from bopkit.loader.pixels import Pixels
from bopkit.loader.sample import decoding
from bopkit.loader.training.backgrounds import Backgrounds

Generators = Callable[[str, str], np.random.Generator]  # by an item's key and the purpose


@dataclass(frozen=True, slots=True)
class TrainingRecipe:
    mesh_paths: Mapping[int, Path] | None = None  # by object, if xyz is wanted
    keypoints_mm: Mapping[int, Floats] | None = None  # by object
    keypoint_count: int = 0
    augments: bool = False
    backgrounds: Backgrounds | None = None

    def colours(
        self, rgb: Array, window: Window, masks: Callable[[], Iterable[Mask]], key: str, generator: Generators
    ) -> Array:
        """Change the pixels that cover `window`, at the image's own scale, to which blur and noise refer."""
        if self.backgrounds and not window.is_empty:
            rgb = self.backgrounds.behind(rgb, window, masks(), generator(key, "background"))
        if self.augments and not window.is_empty:
            from bopkit.loader.training import colour  # which imports OpenCV

            rgb = colour.apply_steps(rgb, colour.draw_steps(generator(key, "colour")))
        return rgb

    def complete_frame(self, sample: dict[str, Any], pixels: Pixels, generator: Generators) -> None:
        """Augment a whole frame, and add its keypoints."""
        with decoding(pixels.view):
            if "rgb" in sample:
                window, masks = Window(0, 0, *sample["rgb"].shape[1::-1]), partial(visible_masks, pixels)
                sample["rgb"] = self.colours(sample["rgb"], window, masks, sample["key"], generator)
            self.add_keypoints(sample)

    def add_keypoints(self, sample: dict[str, Any]) -> None:
        """Add the keypoints of a frame's or a crop's objects, and with poses, where its camera sees them."""
        if self.keypoints_mm is None or "obj_id" not in sample:
            return
        obj_ids, count = np.asarray(sample["obj_id"]), self.keypoint_count
        points_mm = np.array([self.keypoints_mm[obj_id] for obj_id in obj_ids.flat], np.float64).reshape(-1, count, 3)
        sample["keypoints_mm"] = points_mm.reshape(*obj_ids.shape, count, 3)
        if "cam_R_m2c" not in sample:
            return
        camera, points_px = _camera(sample, (1, 1)), np.full((obj_ids.size, count, 2), np.nan)
        poses = map(rigid, sample["cam_R_m2c"].reshape(-1, 3, 3), sample["cam_t_m2c"].reshape(-1, 3))
        for cam_T_model, in_model, in_image in zip(poses, points_mm, points_px, strict=True):
            points = transform_points(cam_T_model, in_model)
            in_front = (points[:, 2] > 0) & (not is_out_of_view(cam_T_model))
            in_image[in_front] = camera.project(points[in_front])
        sample["keypoints"] = points_px.reshape(*obj_ids.shape, count, 2)

    def add_xyz(self, crop: dict[str, Any], size_px: int) -> None:
        """Render a crop's object with the crop's camera."""
        if self.mesh_paths is None:
            return
        from bopkit.bop.models import cached_mesh
        from bopkit.geometry.coordinates import render_xyz
        from bopkit.geometry.render import Rendering
        from bopkit.store.objects import appearance

        path, cam_T_model = self.mesh_paths[crop["obj_id"]], rigid(crop["cam_R_m2c"], crop["cam_t_m2c"])
        camera = _camera(crop, (size_px, size_px))
        if isinstance(camera, Pinhole):
            crop["xyz"], mask = render_xyz(cached_mesh(path), cam_T_model, camera)
        else:
            drawn = Rendering(cached_mesh(path), cam_T_model, camera, partial(appearance, path))
            crop["xyz"], mask = drawn.xyz, drawn.mask
        # A stored mask has coarser edges, and a loss over it would take the zeros beside the object for targets.
        for kind in crop.keys() & MASK_KINDS:
            crop[kind] &= mask


def visible_masks(pixels: Pixels) -> Sequence[Mask]:
    """Return each pose's visible mask, which a background must not cover."""
    if pixels.view.gt == []:
        return []
    if not pixels.view.gt or "mask_visib" not in pixels.view.masks:
        raise ValueError("it has no mask_visib, which backgrounds need")
    return pixels.masks("mask_visib")


def _camera(sample: Mapping[str, Any], shape: tuple[int, int]) -> Camera:
    return camera_from_entry({"cam_K": sample["cam_K"].ravel()} if "cam_K" in sample else dict(sample), shape)
