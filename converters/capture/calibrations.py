"""The intrinsics files that lie in a capture. `init` copies their values, and `convert` holds capture.toml to them."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from bopkit.converters.capture.config import CAPTURE_FILE, Config
from bopkit.converters.formats.intrinsics import (
    DOCUMENT_SUFFIXES,
    INTRINSICS_SUFFIXES,
    StatedIntrinsics,
    read_intrinsics,
)
from bopkit.converters.listing import child
from bopkit.errors import BopkitError, DataError
from bopkit.storage.files import list_folders, list_names

_TELLING = re.compile(r"intrin|calib|^k$|(?<![a-z])cam(era)?(?![a-z])|camchain|camera(info|matrix|param)|^camk$")
_OTHER_MATTER = re.compile(r"pose|extrin|traj|path|time|hand.?eye|^scene_")
_OTHER_CAMERAS = re.compile(r"(?<![a-z])(depth|ir|infra|infrared)(?![a-z])")
_COLOUR = re.compile(r"(?<![a-z])(rgb|colou?r)(?![a-z])")
_MOST_TRIED = 20  # more files than this are one for each frame


class Calibrations(NamedTuple):
    cameras: list[StatedIntrinsics]
    faults: list[BopkitError]  # of files whose names promise intrinsics

    def of_camera(self, sensor: str, sensors: Collection[str]) -> list[StatedIntrinsics]:
        """Pick those of the colour camera with this name, or without one, by the words in their names and keys."""
        found = []
        for camera in self.cameras:
            words = f"{camera.file.parent.name if camera.file.parent.name.lower() in sensors else ''} "
            words = f"{words} {camera.file.stem} {camera.place}".lower()
            named = [name for name in sensors if re.search(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", words)]
            if max(named, key=len, default="") == sensor and (
                _COLOUR.search(words) or not _OTHER_CAMERAS.search(words)
            ):
                found.append(camera)
        return found


def find_calibrations(folder: Path, sensors: Collection[str] = ()) -> Calibrations:
    """Read the files in a folder, and in its subfolders for calibration and for these cameras."""
    found = Calibrations([], [])
    inner = [name for name in list_folders(folder) if re.match("intrin|calib", name.lower())]
    for place in (folder, *(folder / name for name in inner), *filter(None, (child(folder, name) for name in sensors))):
        for file, is_telling in _candidates(place):
            try:
                cameras = read_intrinsics(file)
                if is_telling and not cameras:
                    raise DataError("it has neither a camera matrix nor all of fx, fy, cx and cy", path=file)
                found.cameras.extend(cameras)
            except BopkitError as fault:
                found.faults.extend([fault] * is_telling)
    return found


def _candidates(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each file with whether its name speaks of intrinsics. A document's keys speak for themselves."""
    files = [folder / name for name in list_names(folder) if name.lower().endswith(INTRINSICS_SUFFIXES)]
    files = [file for file in files if not _OTHER_MATTER.search(file.stem.lower())]
    telling = [file for file in files if _TELLING.search(file.stem.lower())]
    others = [
        file for file in files if file.suffix.lower() in DOCUMENT_SUFFIXES and not _TELLING.search(file.stem.lower())
    ]
    for group in (telling, others):
        yield from (
            (file, group is telling) for file in group[: _MOST_TRIED * (len(group) <= _MOST_TRIED)] if file.is_file()
        )


def copied_files(config: Config, folder: Path, sequences: Collection[str]) -> list[Path]:
    """List a folder's intrinsics files whose values capture.toml has for one of these sequences."""
    sensors = {name for sequence in sequences for name in config.sensors(sequence)}
    sections = [config.camera_section(name, sensor) for name in sequences for sensor in ("", *config.sensors(name))]
    typed = [section for section in sections if "fx" in section]
    cameras = find_calibrations(folder, sensors).cameras if typed else []
    return [camera.file for camera in cameras if any(map(camera.agrees_with, typed))]


def contradictions(config: Config, folder: Path, sequence: str) -> list[str]:
    """Warn of a sequence's own intrinsics that it is not converted with, as when it was added after `init`."""
    section, sensors = config.camera_section(sequence), config.sensors(sequence)
    own = find_calibrations(folder, sensors).of_camera("", sensors) if "fx" in section else []
    if not own or any(camera.agrees_with(section) for camera in own):
        return []
    hint = f"[cameras.{sequence}] gives a sequence its own"
    return [f"{own[0].file}: its intrinsics are not those in {CAPTURE_FILE}, which were used; {hint}"]
