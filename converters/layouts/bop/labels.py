"""Telling the labels that were derived from a mistake from those that show the truth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.geometry.arrays import Floats
from bopkit.geometry.masks import Mask
from bopkit.geometry.poses import is_out_of_view
from bopkit.labels.derive import Label, label_frame, render_instances
from bopkit.model import Frame, Instance
from bopkit.storage.documents import Document

_SAME_MASK = 0.05  # the share of pixels in which two renderers differ, with room to spare


def without_labels_of_mistake(
    stored: Frame,
    corrected: Frame,
    indices: Sequence[int | None],
    models: Mapping[int, Path],
    new_T_olds: Mapping[int, Floats],
    delta_mm: float,
) -> tuple[Instance, ...]:
    """Return the corrected instances without the masks and gt_info that only the stored poses explain.

    Another tool may have rendered them, and left no note of it. `indices` has each instance's place in `stored`, and
    `new_T_olds` the change to each mesh in `models` that is corrected.
    """
    instances = corrected.instances or ()
    has_labels = any(instance.mask or instance.mask_visib or instance.info for instance in instances)
    if not has_labels or any(instance.obj_id not in models for instance in stored.instances or ()):
        return instances
    before, after = _rendered(stored, models, {}, delta_mm), _rendered(corrected, models, new_T_olds, delta_mm)
    return tuple(
        instance if index is None else _without_old_labels(instance, before[index], label)
        for instance, index, label in zip(instances, indices, after, strict=True)
    )


def _rendered(
    frame: Frame, models: Mapping[int, Path], new_T_olds: Mapping[int, Floats], delta_mm: float
) -> list[Label]:
    bare = tuple(
        Instance(instance.obj_id, instance.cam_T_model @ new_T_olds[instance.obj_id])
        if instance.obj_id in new_T_olds and not is_out_of_view(instance.cam_T_model)
        else Instance(instance.obj_id, instance.cam_T_model)
        for instance in frame.instances or ()
    )
    return label_frame(replace(frame, instances=bare), render_instances(bare, frame.camera, models), delta_mm)


def _without_old_labels(instance: Instance, before: Label, after: Label) -> Instance:
    outdated: dict[str, None] = {}
    for kind in layout.MASK_KINDS:
        if (source := getattr(instance, kind)) and (mask := source.mask()).shape == before.mask.shape:
            off_before, off_after = (_differing(mask, getattr(label, kind)) for label in (before, after))
            if off_before <= _SAME_MASK * mask.area and 2 * off_before < off_after:
                outdated[kind] = None
    if (info := instance.info) is not None:
        keys = ["bbox_obj", "px_count_all", *([] if instance.mask_visib else ["px_count_visib"])]
        if outdated or 2 * _distance(info, before.info, keys) < _distance(info, after.info, keys):
            outdated["info"] = None
    return replace(instance, **outdated)  # type: ignore[arg-type]


def _differing(first: Mask, second: Mask) -> int:
    return first.area + second.area - 2 * first.overlap(second)


def _distance(stated: Mapping[str, object], derived: Document, keys: Sequence[str]) -> float:
    return sum(float(np.abs(derived[key] - np.array(stated[key])).sum()) for key in keys)
