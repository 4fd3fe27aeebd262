"""What `undistort` added to a scene and made it from. A hidden note in the scene folder says so."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.view import View
from bopkit.storage.documents import dumps
from bopkit.storage.files import StrPath
from bopkit.storage.seals import is_unchanged, seal_of

PINHOLE_NOTE = ".bopkit-undistort"


class AddedImage(Struct, array_like=True):
    """The undistorted images of one frame."""

    lens: int
    sources: list[str]  # the seals of the fisheye images
    made: list[str] | None = None  # those of the undistorted ones, once they are written

    @classmethod
    def of(cls, view: View) -> "AddedImage":
        return cls(_lens(view), list(map(seal_of, view.images.values())))

    def is_from(self, view: View) -> bool:
        return self.lens == _lens(view) and are_unchanged(list(view.images.values()), self.sources)


class PinholeOrigin(Struct):
    """The note of one fisheye camera."""

    images: dict[int, AddedImage] = {}
    tables: dict[str, str | None] = {}  # the checksum of each scene file that was added, by kind
    sources: dict[str, str] = {}  # those of the fisheye camera's scene files, at that time
    masks: dict[str, str] = {}  # the seal of each visible mask that was undistorted and not rendered, by its name


def pinhole_note(scene: SceneFolder, sensor: str) -> Path:
    return scene.path / layout.with_sensor(PINHOLE_NOTE, sensor)


def _lens(view: View) -> int:
    return zlib.crc32(dumps(view.camera.get("cam_model")))


def are_unchanged(paths: Sequence[StrPath], seals: list[str]) -> bool:
    return len(paths) == len(seals) and all(map(is_unchanged, paths, seals))
