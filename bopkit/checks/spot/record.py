"""spot_check.json, which has the keypoints, the sampled frames and the clicks. It holds nothing that a pose decides."""

from pathlib import Path

import msgspec
from msgspec import Struct

from bopkit.bop.layout import SPOT_CHECK
from bopkit.errors import located
from bopkit.storage.documents import as_struct, read_json, write_json

Point = tuple[float, float, float]


class StoredKeypoint(Struct, frozen=True):
    name: str
    source_mm: Point  # on the mesh as it was before centring, which moves with every change of its extent


class KeypointClick(Struct, frozen=True):
    """Where one keypoint was seen. It names the point by its place, so that it outlives a change of name."""

    obj_id: int
    copy: int  # tells several of one object apart, and says nothing of which label is meant
    source_mm: Point
    pixel: tuple[float, float] | None  # None if it was skipped
    on_page: bool  # and not given by a program

    @property
    def subject(self) -> tuple[int, int, Point]:
        return self.obj_id, self.copy, self.source_mm


class PictureLook(Struct, frozen=True):
    """Enough of a picture to know it again, also in another encoding."""

    checksum: str
    shape: tuple[int, int]
    greys: str  # a tiny copy, in hexadecimal


class SampledFrame(Struct):
    split: str
    scene_id: int
    camera: str
    im_id: int
    obj_ids: list[int]  # of each visible instance, sorted
    look: PictureLook
    clicks: list[KeypointClick] = []

    def __str__(self) -> str:
        return f"{self.split}/{self.scene_id}/{self.im_id}"


class SpotRecord(Struct):
    keypoints: dict[int, list[StoredKeypoint]] = {}
    frames: list[SampledFrame] = []  # which only grows

    @classmethod
    def read(cls, root: Path) -> "SpotRecord":
        with located(path := root / SPOT_CHECK):
            return as_struct(read_json(path, "spot_check"), cls) if path.exists() else cls()

    def write(self, root: Path) -> None:
        write_json(root / SPOT_CHECK, msgspec.to_builtins(self))

    @property
    def has_clicks(self) -> bool:
        return any(frame.clicks for frame in self.frames)
