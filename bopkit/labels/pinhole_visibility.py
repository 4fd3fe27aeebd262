"""How much of each instance a fisheye frame's pinhole version shows. With it, `load` chooses without rendering."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.models import cached_mesh
from bopkit.geometry.poses import is_out_of_view
from bopkit.geometry.render import projected_box
from bopkit.labels.derive import Label
from bopkit.labels.pinhole_version import pinhole_version, rendered_labels, with_visible_masks
from bopkit.model import Frame

# An object with such a box, and so many pixels in the fisheye, cannot slip between the pinhole's pixels.
_LEAST_SIDE_PX, _LEAST_AREA = 8, 100


def with_pinhole_visibility(
    fisheye: Frame, labels: Sequence[Label], models: Mapping[int, Path], delta_mm: float
) -> list[Label]:
    """Add it to a fisheye frame's labels, if there is a mesh for each of its objects."""
    noted, instances = list(labels), fisheye.instances or ()
    kept = [index for index, instance in enumerate(instances) if not instance.extras.get(layout.FISHEYE_ONLY)]
    if any(instances[index].obj_id not in models for index in kept):
        return noted
    pinhole = pinhole_version(with_visible_masks(fisheye, (label.mask_visib for label in labels)))
    plain = list(_plain_fractions(pinhole, [labels[index].mask.area for index in kept], models))
    others = (instance for instance, fraction in zip(pinhole.instances or (), plain, strict=True) if fraction is None)
    rendered = iter(rendered_labels(replace(pinhole, instances=tuple(others)), models, delta_mm) or ())
    for index, fraction in zip(kept, plain, strict=True):
        visib_fract = next(rendered).info["visib_fract"] if fraction is None else fraction
        noted[index] = replace(labels[index], info={**labels[index].info, layout.PINHOLE_VISIBILITY: visib_fract})
    return noted


def _plain_fractions(pinhole: Frame, fisheye_areas: list[int], models: Mapping[int, Path]) -> Iterator[float | None]:
    """Yield 0 for an instance outside the picture, 1 for one that is inside and alone, and None for one to render."""
    camera, instances = pinhole.camera, pinhole.instances or ()
    boxes = [projected_box(cached_mesh(models[each.obj_id]), each.cam_T_model, camera) for each in instances]
    for instance, box, area in zip(instances, boxes, fisheye_areas, strict=True):
        shown = box.intersection(camera.window)
        if instance.mask_visib or is_out_of_view(instance.cam_T_model):
            yield None
        elif shown.is_empty:
            yield 0.0
        else:
            is_alone = "depth" not in pinhole.images and sum(not box.intersection(each).is_empty for each in boxes) == 1
            is_large = area >= _LEAST_AREA and min(box.shape) >= _LEAST_SIDE_PX
            yield 1.0 if shown == box and is_alone and is_large else None
