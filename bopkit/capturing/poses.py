"""A sequence's folder, into which poses go whole, and in which nothing is overwritten."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from bopkit.codecs import png
from bopkit.converters.capture.exclusions import EXCLUDE_FILE, read_excluded
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES
from bopkit.converters.listing import files_by_stem
from bopkit.converters.rigs.sweep.scenes import SweepFolders, brightness_folders
from bopkit.errors import BopkitError, some
from bopkit.geometry.arrays import Array
from bopkit.storage.files import write_bytes

STATE = ".sweep-capture"


class PoseFolder:
    """Adds whole poses to a sequence's folder.

    A pose's images gather in a hidden folder. One rename declares it whole, and then they move to their places.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._growing, self._whole = path, path / STATE / "growing", path / STATE / "whole"

    def recover(self) -> None:
        """Finish with the pose at which an earlier run stopped: keep it if it is whole, and otherwise drop it."""
        shutil.rmtree(self._growing, ignore_errors=True)
        self._move_in()

    def taken(self, folders: Sequence[str]) -> set[str]:
        """Return the stems of the poses that are there. Each has to be in all the `folders`, or be excluded."""
        found = SweepFolders.find(self._path, brightness_folders(self._path))
        stems = set(found.each_stem()).union(*(files_by_stem(path, DEPTH_SUFFIXES) for path in found.depths.values()))
        kept = stems - read_excluded(self._path, stems)
        for folder in folders:
            if lacking := sorted(kept - files_by_stem(self._path / folder, {*COLOUR_SUFFIXES, *DEPTH_SUFFIXES}).keys()):
                cause = (
                    f"pose {some(lacking)} has no image in {folder}, and cannot get one now that the scene has moved"
                )
                hint = f"Remove all its images to take it again, list it in {EXCLUDE_FILE}, or begin a new sequence."
                raise BopkitError(cause, hint, self._path)
        return stems

    def add(self, folder: str, pose: int, pixels: Array) -> None:
        write_bytes(self._growing / folder / f"{pose:06d}.png", png.encode(pixels))

    def close_pose(self) -> None:
        self._growing.rename(self._whole)
        self._move_in()

    def _move_in(self) -> None:
        for file in sorted(self._whole.rglob("*.png")):
            place = self._path / file.relative_to(self._whole)
            if place.exists():
                raise BopkitError("a new image would overwrite this one", f"Remove it, or {self._whole}.", place)
            place.parent.mkdir(parents=True, exist_ok=True)
            file.rename(place)
        shutil.rmtree(self._whole, ignore_errors=True)
