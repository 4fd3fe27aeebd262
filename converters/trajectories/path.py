"""What every source of a camera's path gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bopkit.bop.records import world_entries
from bopkit.converters.trajectories.convention import Convention
from bopkit.geometry.arrays import Floats


@dataclass(frozen=True, slots=True)
class CameraPath:
    """Where the camera was for each frame, by folded stem. A frame whose place is not known is not here."""

    cam_T_world: Mapping[str, Floats]  # each (4, 4), in millimetres and OpenCV's axes
    source: str  # completes "the poses were ...", and so names no file
    file: Path  # what it was read from; for a board, the sequence's folder
    extras: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    convention: Convention | None = None  # by which it was read, if another could have been meant
    is_board: bool = False  # the world is then the board's frame
    outdated: frozenset[str] = frozenset()  # frames that were added or changed since `label` estimated the path

    def camera_entries(self, stem: str) -> dict[str, Any]:
        """Return a frame's further keys for scene_camera.json."""
        return {**world_entries(self.cam_T_world[stem]), **self.extras.get(stem, {})}
