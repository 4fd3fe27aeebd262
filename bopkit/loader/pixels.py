"""Where a sample's pixels come from. Samples ask for no more than they show, so that less is decoded and cached."""

from functools import cached_property

from bopkit.bop.view import View
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window


class Pixels:
    """The images and masks of one view, each decoded once. Of `view`, a sample may use only the labels and keys."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._images: dict[str, Array] = {}
        self._masks: dict[str, list[Mask]] = {}

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The height and width of the view's picture."""
        return self.view.shape()

    def image(self, modality: str) -> Array:
        """Return a whole image as it is stored. It is the caller's own."""
        return self.view.image(modality)

    def region(self, modality: str, window: Window, reach: Window) -> tuple[Window, Array]:
        """Return the part of `window` that lies in the image, and its pixels as stored, which must not be changed.

        `reach` holds every window that this item may ask for in any epoch.
        """
        if modality not in self._images:
            self._images[modality] = self.view.image(modality)
        image = self._images[modality]
        inside = window.intersection(Window(0, 0, image.shape[1], image.shape[0]))
        return inside, image[inside.slices]

    def masks(self, kind: str) -> list[Mask]:
        """Return each pose's mask."""
        if kind not in self._masks:
            self._masks[kind] = list(self.view.read_masks(kind))
        return self._masks[kind]

    def mask(self, kind: str, index: int) -> Mask:
        """Return one pose's mask."""
        return self.masks(kind)[index]
