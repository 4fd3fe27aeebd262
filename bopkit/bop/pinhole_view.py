"""A view of a fisheye frame's pinhole version, whose images are undistorted as they are read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bopkit.bop.view import View
from bopkit.codecs import png
from bopkit.codecs.derived_images import undistort
from bopkit.codecs.images import Region
from bopkit.errors import located
from bopkit.geometry.arrays import Array
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.masks import Mask, Window


@dataclass(frozen=True, slots=True, kw_only=True)
class PinholeView(View):
    """A fisheye view's pinhole version. It has no files, so `images` only names them, as in a tar."""

    fisheye: View
    lens: Fisheye
    rendered: Mapping[str, Sequence[Mask]]  # by kind

    @property
    def stored(self) -> View:
        return self.fisheye

    def read(self, modality: str) -> bytes:
        return png.encode(self.image(modality))

    def image(self, modality: str) -> Array:
        return self.region(modality, self.lens.window).pixels

    def region(self, modality: str, window: Window) -> Region:
        inside = window.intersection(self.lens.window)
        with located(self.fisheye.images[modality]):
            pixels = undistort(self.fisheye.image(modality), self.lens, (), modality != "depth", inside)
        return Region(self.lens.window, inside, pixels)

    def shape(self) -> tuple[int, int]:
        return self.lens.shape

    def read_masks(self, kind: str) -> Iterator[Mask]:
        return iter(self.rendered[kind])
