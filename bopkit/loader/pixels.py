"""Where a sample's pixels come from. Samples ask for no more than they show, so that less is decoded and cached."""

from collections.abc import Sequence
from functools import cached_property, reduce

from bopkit.bop.view import View
from bopkit.codecs.images import Region
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import NO_PIXELS, Mask, Window


class Pixels:
    """The images and masks of one view, each decoded once. Of `view`, a sample may use only the labels and keys."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.reaches: Sequence[Window] = ()  # for each of the view's crops, where it may lie in any epoch
        self._regions: dict[str, list[Region]] = {}
        self._masks: dict[str, Sequence[Mask]] = {}

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The height and width of the view's picture."""
        return self._read_shape()

    def image(self, modality: str) -> Array:
        """Return a whole image as it is stored. It is the caller's own."""
        return self._stored().image(modality)

    def region(self, modality: str, window: Window) -> Region:
        """Return the part of `window` that lies in the image, with its pixels as stored, which must not be changed."""
        if modality not in self._regions:
            self._regions[modality] = self._read_regions(modality)
        for image, outer, pixels in self._regions[modality]:
            if outer.holds(inside := window.intersection(image)):
                return Region(image, inside, pixels[inside.slices_in(outer)])
        return self._decode_region(modality, window)

    def masks(self, kind: str) -> Sequence[Mask]:
        """Return each pose's mask."""
        if kind not in self._masks:
            self._masks[kind] = self._read_masks(kind)
        return self._masks[kind]

    def _stored(self) -> View:
        """Return the view with its files."""
        return self.view

    def _read_shape(self) -> tuple[int, int]:
        return self._stored().shape()

    def _read_regions(self, modality: str) -> list[Region]:
        return [self._decode_region(modality, reduce(Window.hull, self.reaches, NO_PIXELS))]

    def _read_masks(self, kind: str) -> Sequence[Mask]:
        return list(self._stored().read_masks(kind))

    def _decode_region(self, modality: str, window: Window) -> Region:
        return self._stored().region(modality, window)
