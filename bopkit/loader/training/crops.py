"""One instance or detection, cut out of its image. Nothing outside the crop's window is looked at."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from bopkit.bop.layout import MASK_KINDS
from bopkit.bop.view import View
from bopkit.errors import DataError
from bopkit.geometry.masks import Mask
from bopkit.loader.pixels import Pixels
from bopkit.loader.sample import as_given, decoding, instance_labels, view_labels
from bopkit.loader.training.detections import Detected
from bopkit.loader.training.placement import Crop
from bopkit.loader.training.recipe import Generators, TrainingRecipe, visible_masks
from bopkit.storage.documents import Document


class Subject(NamedTuple):
    """What a crop shows."""

    number: int  # the instance's place in its image, or the detection's in its file
    detected: Detected | None = None

    def box_px(self, view: View) -> Sequence[float]:
        if self.detected:
            return self.detected.box_px
        with decoding(view):
            left, top, width, height = map(float, (view.gt_info or [])[self.number]["bbox_visib"])
        return left, top, width, height

    def labels(self, view: View) -> dict[str, Any]:
        if not (detected := self.detected):
            return instance_labels(view, self.number) | {"gt_index": self.number}
        return {
            "obj_id": np.int64(detected.obj_id),
            "bbox_visib": np.array(detected.box_px, np.float64),
            "score": detected.score,
            "time": detected.time_s,
            "detection_index": self.number,
        }

    def mask(self, pixels: Pixels, kind: str) -> Mask | None:
        if not self.detected:
            return pixels.masks(kind)[self.number] if kind in pixels.view.masks else None
        if (runs := self.detected.runs) and runs.shape != pixels.shape:
            cause = f"detection {self.number + 1} has a mask of {runs.shape}, but its image is {pixels.shape}"
            raise DataError(cause, "Give detections of these very images, at their own size.", pixels.view.origin)
        return runs.mask() if runs else None


def build_crop(
    pixels: Pixels,
    subject: Subject,
    fields: Collection[str],
    conditions: Document,
    crop: Crop,
    recipe: TrainingRecipe,
    generator: Generators,
) -> dict[str, Any]:
    """Make a sample in which what each instance has lacks its first axis, and whose camera is the crop's."""
    view = pixels.view
    key, box_px = f"{view.key}/{subject.number}", subject.box_px(view)

    def kept_masks() -> list[Mask]:
        mask = subject.mask(pixels, "mask_visib") if subject.detected else visible_masks(pixels)[subject.number]
        return [mask] if mask else []

    with decoding(view):
        draws = generator(key, "jitter").uniform(-1, 1, 3).tolist() if crop.jitter else (0, 0, 0)
        placement = crop.place(box_px, draws)
        sample: dict[str, Any] = view_labels(view, conditions) | subject.labels(view) | {"key": key}
        sample |= placement.camera(sample)
        for name in sample.keys() & ("bbox_obj", "bbox_visib"):
            sample[name] = placement.box(sample[name])
        for field in fields:
            if field in view.images:
                _, window, stored = pixels.region(field, placement.window)
                part = as_given(stored, field, view)
                if field == "rgb":
                    part = recipe.colours(part, window, kept_masks, key, generator)
                sample[field] = (placement.blended if field in ("rgb", "gray") else placement.nearest)(window, part)
            elif field in MASK_KINDS and (mask := subject.mask(pixels, field)):
                sample[field] = placement.nearest(mask.window, mask.crop)
        recipe.add_keypoints(sample)
        recipe.add_xyz(sample, crop.size_px)
    return sample
