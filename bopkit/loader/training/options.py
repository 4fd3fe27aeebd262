"""The options of `bopkit.load` that serve training, checked against the split before any sample is read."""

import os
import reprlib
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

import numpy as np

from bopkit.bop.conditions import as_list
from bopkit.bop.detections import Detections
from bopkit.bop.layout import MASK_KINDS, MODALITIES
from bopkit.errors import BopkitError, require_known, some
from bopkit.loader.items import Items
from bopkit.loader.training.backgrounds import Backgrounds, find_photos
from bopkit.loader.training.placement import Crop
from bopkit.loader.training.recipe import TrainingRecipe
from bopkit.storage.files import StrPath
from bopkit.store.split import StoredSplit

XYZ = "xyz"
_AUGMENTATIONS = ("senseshift6d",)
_MOST_KEYPOINTS = 10_000  # each takes a pass over the mesh's vertices


def require_path(option: str, given: Any, hint: str) -> None:
    """Refuse what is no path. An empty one, as from an unset variable, would stand for the working folder."""
    if not (isinstance(given, str | os.PathLike) and os.fspath(given)):
        raise BopkitError(f"{option} is {reprlib.repr(given)}", hint)


def _is_count(value: Any, most: int) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and 0 < int(value) <= most


def checked_crop(crop: Any, margin: Any, jitter: Any, groups: bool, has_detections: bool) -> Crop | None:
    if not (isinstance(jitter, Real) and 0 <= float(jitter) < 1):
        raise BopkitError(f"jitter is {jitter!r}", "Give a share of the box's size from 0 to under 1, such as 0.25.")
    if crop is None:
        if jitter or has_detections:
            raise BopkitError(f"{'jitter needs' if jitter else 'detections need'} crops", "Add crop=256, for example.")
        return None
    if not _is_count(crop, 1 << 13):
        raise BopkitError(f"crop is {crop!r}", "Give the side of a square in pixels, a whole number from 1 to 8192.")
    if groups:
        raise BopkitError("cannot crop groups", "Leave out `crop` or `groups`.")
    if not (isinstance(margin, Real) and 0 < float(margin) < np.inf):
        raise BopkitError(f"crop_margin is {margin!r}", "Give a multiple of the box's size above 0, such as 1.5.")
    return Crop(int(crop), float(margin), float(jitter))


def require_fitting_filters(has_detections: bool, min_visibility: Any, min_score: Any) -> None:
    if has_detections and min_visibility is not None:
        raise BopkitError("a detection has no visibility", "Choose among detections with min_score.")
    if min_score is not None and not (
        has_detections and isinstance(min_score, Real) and not np.isnan(float(min_score))
    ):
        raise BopkitError(f"min_score is {min_score!r}", "Give a number, and `detections` to choose among.")


def checked_fields(
    split: StoredSplit, fields: list[str] | None, is_cropped: bool, found: Detections | None
) -> list[str]:
    """Return the fields that were asked for, or by default all that are stored."""
    stored = split.fields
    if found is not None:
        stored = [field for field in stored if field in MODALITIES] + ["mask_visib"] * bool(found.has_mask.any())
        for field in (field for field in fields or () if field in (XYZ, "mask", "mask_visib") and field not in stored):
            hint = "Leave it out of `fields`. A detection has no ground truth, and a mask_visib only from its file."
            raise BopkitError(f"these detections have no {field}", hint, found.path)
    if fields is None:
        return stored
    if XYZ in fields and not is_cropped:
        raise BopkitError("xyz needs crops", "Add crop=256, for example. `store.render` gives it for a whole image.")
    if found is None and not set(stored).intersection(MASK_KINDS):
        for field in (field for field in fields if field in MASK_KINDS):
            hint = f"`bopkit annotate` writes a dataset's masks. Or choose from {some(map(repr, stored))}."
            raise BopkitError(f"there is no field {field!r}", hint, split.store.location)
    require_known("field", fields, [*stored, XYZ] if is_cropped and found is None else stored, split.store.location)
    return fields


def checked_recipe(
    split: StoredSplit,
    items: Items,
    fields: Collection[str],
    keypoints: int | None,
    augment: str | None,
    backgrounds: StrPath | Iterable[StrPath] | None,
    background_share: float,
) -> TrainingRecipe:
    """Find the meshes and photographs now, so that no worker has to download or search."""
    if augment is not None:
        require_known("augmentation", [augment], _AUGMENTATIONS)
    if (augment is not None or backgrounds is not None) and "rgb" not in fields:
        cause = "augment and backgrounds change the colour image, and none is loaded"
        raise BopkitError(cause, 'Put "rgb" in `fields`, or leave them out.', split.store.location)
    if keypoints is not None and not _is_count(keypoints, _MOST_KEYPOINTS):
        raise BopkitError(
            f"keypoints is {keypoints!r}", f"Give their number, from 1 to {_MOST_KEYPOINTS:,}, such as 8."
        )
    if backgrounds is None and background_share != 1:
        raise BopkitError("background_share is given without backgrounds", "Name a folder of photographs too.")
    photos = None if backgrounds is None else _checked_backgrounds(split, items, backgrounds, background_share)
    objects = (
        [split.store.objects[obj_id] for obj_id in _object_ids(split, items)] if keypoints or XYZ in fields else []
    )
    return TrainingRecipe(
        {stored.obj_id: stored.mesh_path.absolute() for stored in objects} if XYZ in fields else None,
        {stored.obj_id: stored.keypoints(keypoints) for stored in objects} if keypoints else None,
        int(keypoints or 0),
        augment is not None,
        photos,
    )


def _checked_backgrounds(split: StoredSplit, items: Items, given: Any, share: Any) -> Backgrounds:
    if not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise BopkitError(f"background_share is {share!r}", "Give a share from 0 to 1.")
    for place in (places := as_list(given)):
        require_path("backgrounds", place, "Give the path of a folder of photographs, or None.")
    if items.detected:
        found = items.detected.detections
        for row in np.intersect1d(np.flatnonzero(~found.has_mask), np.asarray(items.instances))[:1]:
            raise found.error(row, "it has no segmentation, which backgrounds need", "Leave `backgrounds` out.")
    elif "mask_visib" not in split.fields:
        raise BopkitError("backgrounds need mask_visib", "Run `bopkit annotate` first.", split.store.location)
    return Backgrounds(find_photos(places), float(share))


def _object_ids(split: StoredSplit, items: Items) -> list[int]:
    """List the objects that the items show."""
    if items.detected:
        obj_ids = items.detected.detections.ids[items.instances, 2]
    else:
        is_item = np.isin(np.arange(len(split.index)), items.rows)
        counts, instances = split.instances_of(is_item)
        counts = counts.clip(0).astype(np.int64)
        if items.instances is None:
            obj_ids = instances["obj_id"][np.repeat(is_item, counts)]
        else:
            obj_ids = instances["obj_id"][(np.cumsum(counts) - counts)[items.rows] + items.instances]
    ids: list[int] = np.unique(obj_ids).tolist()
    return ids
