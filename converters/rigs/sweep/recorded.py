"""What `sweep-capture` writes down about the camera, beside a sequence's images."""

from pathlib import Path

from msgspec import Struct, structs

from bopkit.errors import located
from bopkit.storage.documents import Document, as_struct, read_json

CAMERA_FILE = "sweep_camera.json"


class RecordedCamera(Struct, frozen=True):
    """The colour camera as the device states it, with the keys of capture.toml's [camera]."""

    name: str
    serial: str
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...]
    depth_scale: float  # millimetres in one step

    @property
    def identity(self) -> str:
        """What all poses of a sequence have to share. The intrinsics drift a little with the temperature."""
        return f"{self.name} {self.serial} at {self.width}x{self.height} with depth in steps of {self.depth_scale:g} mm"

    def document(self) -> Document:
        return structs.asdict(self)


def read_recorded(folder: Path) -> RecordedCamera | None:
    if not (path := folder / CAMERA_FILE).exists():
        return None
    with located(path):
        return as_struct(read_json(path, "sweep_camera"), RecordedCamera)
