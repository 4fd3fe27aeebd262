"""The table of what a sequence's footage can come from, and reading it through the one that fits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Protocol

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.exclusions import idle_exclusions, read_excluded
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.footage.entries import camera_names, find_camera_files
from bopkit.converters.capture.sequences import RawSequence
from bopkit.errors import DataError, some
from bopkit.model import Survey


class FootageSource(Protocol):
    """A module that reads one kind of footage."""

    def footage_entries(self, folder: Path, /) -> list[Path]:
        """List, from a quick look, the files and folders that it reads in a sequence. None means another kind."""

    def footage_reader(self, config: Config, sequence: RawSequence, survey: Survey, /) -> Callable[[], Footage]:
        """Do the surveys, and return a picklable function that does the rest in a worker."""


# Modules under bopkit.converters. The first that finds its files is taken, so a special case comes before folders.
SOURCES = (
    "rigs.realsense.footage",
    "recordings.layouts",
    "ros.footage",
    "capture.footage.folders",
)


def _sources() -> Iterator[FootageSource]:
    return (import_module(f"bopkit.converters.{name}") for name in SOURCES)


def footage_entries(folder: Path) -> list[Path]:
    """List the files and folders that hold a sequence's footage."""
    return next(filter(None, (source.footage_entries(folder) for source in _sources())), [])


def footage_reader(config: Config, sequence: RawSequence, survey: Survey) -> Callable[[], Footage]:
    """Return the function that reads a sequence's footage, without the frames in its exclude.txt."""
    *others, folders = _sources()
    source = next((source for source in others if source.footage_entries(sequence.folder)), folders)
    return partial(_without_excluded, sequence, source.footage_reader(config, sequence, survey))


def main_sensor(config: Config, folder: Path) -> str:
    """Return the name of the camera whose frames and poses a sequence goes by. A camera without a name is that."""
    *others, _ = _sources()
    if find_camera_files(folder).has_colour or any(source.footage_entries(folder) for source in others):
        return ""
    for name, values in config.sensors(folder.name).items():
        if "cam_T_main" not in values and find_camera_files(folder, name).has_colour:
            return name
    if names := camera_names(folder):
        hint = f"Give each a section such as [sensors.{names[0]}], and the main one no cam_T_main (docs/images.md)."
        raise config.error("[sensors]", f"none of the cameras {some(names)} of {folder.name} is the main one", hint)
    return ""


def _without_excluded(sequence: RawSequence, read_all: Callable[[], Footage]) -> Footage:
    footage = read_all()
    excluded = read_excluded(sequence.folder, footage.stems)
    kept = [frame for frame in footage.frames if frame.stem not in excluded]
    if not kept:
        raise DataError("there is no frame left to convert", "Shorten exclude.txt.", sequence.folder)
    idle = idle_exclusions(sequence.folder, excluded, footage.stems)
    return replace(footage, frames=kept, warnings=[*footage.warnings, *idle], left_out=footage.left_out | excluded)
