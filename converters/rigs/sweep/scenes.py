"""From a sweep's files to one ordinary scene for each combination, for raw and published sweeps alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bopkit.converters.capture.footage import DepthEncoding
from bopkit.converters.capture.lens import Lens
from bopkit.converters.capture.posing import idle_exclusions
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.rigs.sweep import consistency
from bopkit.converters.rigs.sweep.folders import AutoExposure, ColourKey, PoseFiles, SweepFolders
from bopkit.converters.rigs.sweep.grids import Combination, Grid
from bopkit.errors import counted
from bopkit.geometry.arrays import Array
from bopkit.model import Frame, Image, Scene, Survey
from bopkit.storage.documents import Document


@dataclass(frozen=True, slots=True)
class Sensor:
    """How a sweep's files become images."""

    lens: Lens
    depth: DepthEncoding
    exif_orientation: str | None


@dataclass(frozen=True, slots=True)
class Sweep:
    """One sequence, and the grids that it goes into."""

    sequence: RawSequence
    folders: SweepFolders
    grids: Sequence[Grid]
    scene_ids: Mapping[Combination, int]
    excluded: frozenset[str]
    expected: frozenset[str] = frozenset()  # stems that its labels name

    def idle_exclusions(self) -> list[str]:
        return idle_exclusions(self.sequence.folder, self.excluded, self.folders.stems()) if self.excluded else []

    def poses(self, *also: Combination) -> list[PoseFiles]:
        combinations = [combination for grid in self.grids for combination in grid.combinations()]
        return self.folders.poses([*combinations, *also], self.excluded, self.expected)


@dataclass(frozen=True, slots=True)
class Inspection:
    """All that has to be seen in a pose's pixels before it is written, so that each image is decoded once."""

    sensor: Sensor
    keep: Callable[[Image], None]
    checks_consistency: bool
    board: tuple[ColourKey, Callable[[Array], Document]] | None = None  # where to look for it, and how

    def run(self, survey: Survey, poses: Sequence[PoseFiles]) -> dict[str, Document]:
        """By stem: `problems`, and what was found of the `board`."""
        if not (self.checks_consistency or self.board):
            return {}
        results = survey("Inspecting poses", partial(_inspect, self), poses, frames_each=len(poses[0].colours))
        return {pose.stem: result for pose, result in zip(poses, results, strict=True)}


def _inspect(inspection: Inspection, pose: PoseFiles) -> Document:
    sensor, board = inspection.sensor, inspection.board
    result: dict[str, Any] = {"problems": []}
    colours = {}
    for (brightness, setting), image in pose.colour_images(sensor.lens.camera.shape, sensor.exif_orientation).items():
        if board and board[0] == (brightness, setting):
            result["board"] = board[1](image.pixels())
        elif not inspection.checks_consistency:
            continue
        colours[consistency.ColourShot(brightness, *setting)] = consistency.summarise_colour(image.pixels())
        if inspection.checks_consistency and isinstance(image, AutoExposure):
            shots = {f"B{brightness} {Path(shot.file.path).parent.name}": shot.pixels() for shot in image.shots}
            result["problems"] += consistency.stray_shots(shots)
        inspection.keep(sensor.lens.undistorted(image))
    if inspection.checks_consistency:
        depths = {
            key: consistency.summarise_depth(image.pixels(), sensor.depth.depth_scale)
            for key, image in pose.depth_images(sensor.lens.camera.shape, sensor.depth).items()
        }
        result["problems"] += consistency.find_problems(colours, depths)
    return result


def suspects_warning(inspected: Mapping[str, Document], exclude_file: Path) -> list[str]:
    lines = [f"{stem}  # {'; '.join(found['problems'])}" for stem, found in inspected.items() if found["problems"]]
    heading = (
        f"{counted(len(lines), 'pose')} may be inconsistent. To leave them out, add these lines to {exclude_file}:"
    )
    return ["\n".join([heading, *lines])] if lines else []


def build_scenes(
    sweep: Sweep, sensor: Sensor, poses: Sequence[PoseFiles], labelled: Callable[[PoseFiles, int], Frame]
) -> list[Scene]:
    """`labelled` gives a pose's frame at one brightness, with everything but its images."""
    lens, shape = sensor.lens, sensor.lens.camera.shape
    frames: dict[Combination, list[Frame]] = {each: [] for grid in sweep.grids for each in grid.combinations()}
    levels = {combination.brightness for combination in frames}
    for pose in poses:
        bare = {brightness: labelled(pose, brightness) for brightness in levels}
        colours = {
            key: lens.undistorted(each) for key, each in pose.colour_images(shape, sensor.exif_orientation).items()
        }
        depths = {
            key: lens.undistorted(each, blend=False) for key, each in pose.depth_images(shape, sensor.depth).items()
        }
        for (brightness, setting, mode), own in frames.items():
            images = {"rgb": colours[brightness, setting]}
            if mode is not None:
                images["depth"] = depths[brightness, mode]
            own.append(replace(bare[brightness], images=images, depth_mode=mode))
    sequence = sweep.sequence
    return [
        Scene(
            grid.split, sweep.scene_ids[each], sequence.name, frames[each], {**sequence.conditions, **each.conditions}
        )
        for grid in sweep.grids
        for each in grid.combinations()
    ]
