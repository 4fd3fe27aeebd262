"""The instances that a detector has to find, from a scene's COCO file or else from its masks."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from bopkit.bop import layout
from bopkit.bop.view import View
from bopkit.codecs.coco_masks import RunLengths, RunTable, Segmentation
from bopkit.errors import DataError, located
from bopkit.scoring.plan import Rules, ScoringRun
from bopkit.scoring.sources import FolderScene
from bopkit.storage.documents import read_json_bytes

_REDO = "Write it again with `bopkit annotate --overwrite`, or remove it to score on the masks."


class TrueRegion(NamedTuple):
    """An instance of which something can be seen."""

    ids: tuple[int, int, int]  # scene, image, object
    box_px: tuple[float, ...]  # x, y, width and height of all of it that is inside the image, hidden parts included
    area_px: float  # of what is visible
    is_ignored: bool
    mask: RunLengths | None  # of what is visible, if masks are scored


class _CocoImage(msgspec.Struct, gc=False):
    id: int


class _CocoAnnotation(msgspec.Struct, gc=False):
    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float
    ignore: bool = False
    segmentation: Segmentation | list[list[float]] | None = None


class _CocoFile(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]


def read_regions(rules: Rules, job: ScoringRun) -> tuple[list[tuple[int, int]], list[TrueRegion]]:
    """Return the scene and id of each image that is scored, and the instances in them."""
    scene, with_masks = job.scene, "segm" in rules.errors
    listed = job.searched if job.targets is None else job.targets  # bop_toolkit takes BOP19's images
    im_ids = [im_id for im_id in scene.im_ids if im_id in job.im_ids] if listed is None else sorted(listed)
    path = Path(scene.location, layout.scene_file("gt_coco", scene.sensor))
    regions = None if im_ids else list[TrueRegion]()
    if im_ids and isinstance(scene, FolderScene) and not scene.maker and path.exists():
        regions = _from_file(path, scene.scene_id, set(im_ids), with_masks)
    if regions is None:
        regions = []
        for view, _ in scene.views(im_ids):
            with located(scene.location, f"image {view.im_id}"):
                regions += _from_masks(view, "bbox" in rules.errors, with_masks)
    return [(scene.scene_id, im_id) for im_id in im_ids], regions


def _from_file(path: Path, scene_id: int, im_ids: set[int], with_masks: bool) -> list[TrueRegion] | None:
    """Return None if the file lacks some of the images, or has polygons where masks are needed."""
    try:
        coco = msgspec.json.decode(read_json_bytes(path), type=_CocoFile, strict=False)
    except (ValueError, RecursionError) as error:
        raise DataError(f"not a readable COCO file ({error})", _REDO, path) from None
    entries = [entry for entry in coco.annotations if entry.image_id in im_ids]
    segmentations = [entry.segmentation for entry in entries if isinstance(entry.segmentation, Segmentation)]
    if not im_ids <= {image.id for image in coco.images} or (with_masks and len(segmentations) < len(entries)):
        return None
    masks = RunTable.parsed(segmentations).masks() if with_masks else [None] * len(entries)
    for entry in (entry for entry, mask in zip(entries, masks, strict=True) if mask and mask.area < 0):
        raise DataError("a segmentation is damaged", _REDO, path, f"image {entry.image_id}")
    return [
        TrueRegion((scene_id, entry.image_id, entry.category_id), entry.bbox, entry.area, entry.ignore, mask)
        for entry, mask in zip(entries, masks, strict=True)
    ]


def _from_masks(view: View, with_boxes: bool, with_masks: bool) -> Iterator[TrueRegion]:
    """Derive what bop_toolkit's calc_gt_coco would write."""
    if not view.gt:
        return
    if not view.gt_info or not {"mask_visib", "mask" if with_boxes else "mask_visib"} <= view.mask_paths.keys():
        cause = "2D detections are scored on the masks and scene_gt_info, and some of those are missing"
        raise DataError(cause, "Run `bopkit annotate` on the dataset.")
    try:
        visible = list(view.read_masks("mask_visib"))
        whole = list(view.read_masks("mask")) if with_boxes else visible
    except ValueError as error:
        raise DataError(str(error), "Run `bopkit validate` to list every problem.") from None
    for pose, info, mask_visib, mask in zip(view.gt, view.gt_info, visible, whole, strict=True):
        if not (mask_visib.window.is_empty or mask.window.is_empty):
            box_px = mask.window.left, mask.window.top, *mask.window.shape[::-1]
            runs = (
                RunLengths(mask_visib.shape, mask_visib.run_lengths().cumsum(), mask_visib.area) if with_masks else None
            )
            ids, is_ignored = (view.scene_id, view.im_id, pose["obj_id"]), info["visib_fract"] < layout.MIN_VISIB_FRACT
            yield TrueRegion(ids, box_px, mask_visib.area, is_ignored, runs)
