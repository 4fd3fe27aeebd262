"""The picture on a card. It is drawn from the tars, so it shows only what gets published."""

import math
from contextlib import suppress
from itertools import chain, zip_longest

import imagecodecs
import numpy as np

from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.bop.view import View
from bopkit.codecs.images import as_rgb8
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.geometry.overlay import Posed, draw_overlay, object_colour
from bopkit.storage.executor import Executor
from bopkit.store.refs import ViewRef
from bopkit.store.shards import ShardFolder

_COLUMNS, _TILES, _TILE_PX, _GAP_PX = 3, 6, 400, 4


def draw_preview(store: ShardFolder, executor: Executor) -> bytes | None:
    """Draw a JPEG of a few samples, or return None if none of them has a picture to show."""
    tiles = [tile for tile in executor.in_threads(_tile_at, _choose(store)) if tile is not None]
    if not tiles:
        return None
    return bytes(imagecodecs.jpeg8_encode(_sheet(tiles), level=88))


def _choose(store: ShardFolder) -> list[ViewRef]:
    """Pick from each split in turn, and only samples with poses if there are any."""
    labelled: list[list[ViewRef]] = []
    bare: list[list[ViewRef]] = []
    for split in store.splits.values():
        posed = np.flatnonzero(split.index["instances"] > 0)
        rows = posed if len(posed) else np.arange(len(split.index))
        count = min(_TILES, len(rows))
        spread = rows[np.arange(count) * len(rows) // count].tolist()
        # The tars are ordered by camera, so the first few picks come from both halves.
        picks = sorted(range(count), key=lambda pick: pick % math.ceil(count / 2))
        (labelled if len(posed) else bare).append([split.ref(spread[pick]) for pick in picks])
    return list(filter(None, chain.from_iterable(zip_longest(*(labelled or bare)))))[:_TILES]


def _tile_at(ref: ViewRef) -> Array | None:
    with suppress(DataError):  # finding a damaged image is for `validate`
        view = ref.open()
        if modality := next((name for name in ("rgb", "gray") if name in view.images), None):
            return _tile(view, modality)
    return None


def _tile(view: View, modality: str) -> Array:
    picture = as_rgb8(view.image(modality))
    shape, poses = (picture.shape[0], picture.shape[1]), view.gt or []
    kind = next((name for name in ("mask_visib", "mask") if name in view.masks), None)
    masks = [mask if mask.shape == shape else None for mask in view.read_masks(kind)] if kind else []
    boxes = [entry.get("bbox_visib") for entry in view.gt_info or ()]
    objects = [
        Posed(instance_from_entry(pose).cam_T_model, None, object_colour(int(pose["obj_id"])), mask, box)
        for pose, mask, box in zip_longest(poses, masks, boxes[: len(poses)])
    ]
    # A fisheye's picture gets no axes: projecting them would start Numba.
    camera = None if "cam_model" in view.camera else camera_from_entry(view.camera, shape)
    return draw_overlay(picture, camera, objects, ("masks", "boxes", "axes"), scale=_TILE_PX / max(shape))


def _sheet(tiles: list[Array]) -> Array:
    height, width = (max(tile.shape[axis] for tile in tiles) + _GAP_PX for axis in (0, 1))
    rows = math.ceil(len(tiles) / _COLUMNS)
    columns = math.ceil(len(tiles) / rows)
    sheet = np.full((rows * height - _GAP_PX, columns * width - _GAP_PX, 3), 255, np.uint8)
    for number, tile in enumerate(tiles):
        top, left = number // columns * height, number % columns * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet
