"""Photographs that take the place of all that is not the object."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from bopkit.bop.conditions import as_list
from bopkit.bop.layout import IMAGE_SUFFIXES
from bopkit.codecs.images import as_rgb8, decode_image
from bopkit.errors import BopkitError, some
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window
from bopkit.storage.files import InputFile, StrPath, is_clutter, read_bytes

_SUFFIXES = (*IMAGE_SUFFIXES, ".bmp", ".webp")
_LONGEST_SIDE_PX = 1280
_CACHE_BYTES = 1 << 28
_LEAST_PART = 0.3  # of the sides of the largest part of a photograph that would fit


@dataclass(frozen=True, slots=True)
class Backgrounds:
    paths: list[str]
    share: float  # of the items that get one

    def behind(self, rgb: Array, window: Window, masks: Iterable[Mask], rng: np.random.Generator) -> Array:
        """Return the pixels that cover `window`, with a random part of a random photograph outside the masks."""
        import cv2

        if rng.random() >= self.share:
            return rgb
        photo = _read_photo(InputFile.at(self.paths[rng.integers(len(self.paths))]))
        sides, room = np.array(window.shape), np.array(photo.shape[:2])
        height, width = part = np.maximum(sides * (room / sides).min() * rng.uniform(_LEAST_PART, 1), 1).astype(int)
        top, left = rng.integers(room - part + 1)
        background = cv2.resize(photo[top : top + height, left : left + width], window.shape[::-1])
        kept = np.zeros(window.shape, np.uint8)
        for mask in masks:
            shared = window.intersection(mask.window)
            kept[shared.slices_in(window)] |= mask.crop[shared.slices_in(mask.window)]
        return cv2.copyTo(rgb, kept, background)


def find_photos(given: StrPath | Iterable[StrPath]) -> list[str]:
    """List the given images and those in and below the given folders, in an order that every machine agrees on."""
    places = [os.path.abspath(os.path.expanduser(place)) for place in as_list(given)]
    hint = f"Give `backgrounds` a folder of images that end in {some(_SUFFIXES, 10)}."
    paths: list[str] = []
    for place in places:
        if not os.path.exists(place):
            raise BopkitError("no such folder or file", hint, place)
        found = sorted(_files_below(place)) if os.path.isdir(place) else [place]
        if not (photos := [path for path in found if path.lower().endswith(_SUFFIXES)]):
            raise BopkitError("there is no image here", hint, place)
        paths += photos
    if not paths:
        raise BopkitError("backgrounds is empty", hint)
    return paths


def _files_below(folder: str) -> Iterator[str]:
    seen = {os.path.realpath(folder)}  # so that a link cannot lead round in a circle
    for parent, folders, names in os.walk(folder, followlinks=True):
        inner = {os.path.realpath(os.path.join(parent, name)): name for name in sorted(folders) if not is_clutter(name)}
        folders[:] = (name for target, name in inner.items() if target not in seen)
        seen.update(inner)
        yield from (os.path.join(parent, name) for name in names if not is_clutter(name))


@cached(LRUCache(_CACHE_BYTES, getsizeof=attrgetter("nbytes")), lock=Lock())
def _read_photo(file: InputFile) -> Array:
    import cv2

    photo = as_rgb8(decode_image(read_bytes(file.path), file.path))
    if (scale := _LONGEST_SIDE_PX / max(photo.shape)) >= 1:
        return photo
    size = [max(1, round(side * scale)) for side in photo.shape[1::-1]]
    return cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
