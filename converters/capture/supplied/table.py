"""poses.csv, which has a row for each object in each frame."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from bopkit.codecs.text import CsvTable, read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage.entries import camera_names, find_camera_files
from bopkit.converters.capture.footage.sources import main_sensor
from bopkit.converters.capture.frame_names import FrameFinder
from bopkit.converters.capture.gaps import EVERY_FRAME, Absences
from bopkit.converters.capture.objects import ObjectIndex
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.pose_rows import MATRIX, QUATERNION, TRANSLATION, read_rotations
from bopkit.converters.listing import child
from bopkit.converters.trajectories.pose_files import in_opencv_axes
from bopkit.errors import some
from bopkit.geometry import poses
from bopkit.model import Instance

POSES_FILE = "poses.csv"
_NO_OBJECT = "none"
NO_OBJECT_HINT = "A row such as 17,none says that a frame shows no object, and *,none says it of all other frames."
_REQUIRED, _CAMERA = ("frame", "object", *TRANSLATION), "camera"


def read_own_rows(path: Path, config: Config, sequence: RawSequence) -> tuple[CsvTable, list[str]]:
    """Read the rows of the sequence's camera, and a warning about the columns that are not used."""
    table, sensors = read_table(path, _REQUIRED), config.sensors(sequence.name)
    used = {*_REQUIRED, *(QUATERNION if table.has(QUATERNION) else MATRIX), *[_CAMERA] * bool(sensors)}
    if _CAMERA not in table.columns:
        return table, table.unused_columns(used)
    cameras, main = [cell.lower() for cell in table.columns[_CAMERA]], main_sensor(config, sequence.folder)
    if sequence.sensor != main:
        return table.only([row for row, name in enumerate(cameras) if name == sequence.sensor]), []
    further = {name for name in sensors if name != main and find_camera_files(sequence.folder, name).has_colour}
    rows = [row for row, name in enumerate(cameras) if name not in further]
    # A main camera without a name in capture.toml may go by any one name here.
    strangers = {cameras[row]: row for row in reversed(rows) if cameras[row] not in ("", main)}
    others = {*sensors, *camera_names(sequence.folder)}
    moments = {(table.columns["frame"][row], cameras[row]) for row in rows}
    is_mixed = len(moments) > len({frame for frame, _ in moments}) or (bool(sensors) and len(strangers) > 1)
    if strangers and (main or is_mixed or others & strangers.keys()):
        name = max(strangers, key=lambda name: (name in others, strangers[name]))
        hint = f"A further camera needs its images in rgb_{name}/, and a section [sensors.{name}] in capture.toml."
        raise table.error(strangers[name], f"there is no camera {name!r} ({some(sorted(strangers))} are named)", hint)
    return table.only(rows), table.unused_columns(used)


def cameras_with_rows(folder: Path) -> set[str]:
    path = child(folder, POSES_FILE)
    return {cell.lower() for cell in read_table(path, _REQUIRED).columns.get(_CAMERA, ())} if path else set()


def read_pose_table(
    table: CsvTable, stems: Collection[str], config: Config, objects: ObjectIndex
) -> tuple[dict[str, list[Instance]], Absences]:
    """Read each frame's instances, by folded stem and in the order of their rows, and what is declared absent."""
    names, frames = table.columns["object"], FrameFinder(stems)
    absent = {name: objects.find(name[3:].strip()) for name in set(names) if name.lower().startswith("no ")}
    declarations = {name for name in set(names) if name.lower() == _NO_OBJECT or absent.get(name) is not None}
    is_empty = [name in declarations and objects.find(name) is None for name in names]
    if not any(is_empty):
        return _read_pose_rows(table, frames, config, objects), ()
    instances = _read_pose_rows(table.only(np.flatnonzero(np.logical_not(is_empty)).tolist()), frames, config, objects)
    empty: dict[str, list[Instance]] = {}
    absences = set()
    for row in np.flatnonzero(is_empty).tolist():
        is_every_frame = table.columns["frame"][row] == EVERY_FRAME
        if (obj_id := absent.get(names[row])) is not None:
            absences.add((EVERY_FRAME if is_every_frame else _row_stem(table, row, frames), obj_id))
        elif is_every_frame:
            empty |= {stem: [] for stem in stems}
        elif (stem := _row_stem(table, row, frames)) in instances:
            raise table.error(row, f"frame {stem} has both an object and {_NO_OBJECT}", "Remove one of the rows.")
        else:
            empty[stem] = []
    return empty | instances, absences


def _row_stem(table: CsvTable, row: int, frames: FrameFinder) -> str:
    frame = table.columns["frame"][row]
    if (stem := frames.find(frame)) is None:
        hint = "Give the image's file name without its ending."
        raise table.error(row, f"there is no image for frame {frame!r}", hint)
    return stem


def _read_pose_rows(
    table: CsvTable, frames: FrameFinder, config: Config, objects: ObjectIndex
) -> dict[str, list[Instance]]:
    if not table.lines:
        return {}
    declared = poses.rigid(read_rotations(table), table.numbers(TRANSLATION) * config.mm_per_unit("pose"))
    cam_T_sources = in_opencv_axes(config, declared, config.section("poses").get("direction") == "camera_to_model")
    instances: dict[str, list[Instance]] = defaultdict(list)
    for row, (frame, name) in enumerate(zip(table.columns["frame"], table.columns["object"], strict=True)):
        stem, obj_id = _row_stem(table, row, frames), objects.find(name.removesuffix(".0"))
        if obj_id is None:
            raise objects.unknown(name, table.path, f"line {table.lines[row]}")
        instance = Instance(obj_id, cam_T_sources[row] @ objects.source_T_model[obj_id])
        if any(
            other.obj_id == obj_id and np.array_equal(other.cam_T_model, instance.cam_T_model)
            for other in instances[stem]
        ):
            raise table.error(row, f"frame {frame} already has {name} in this very pose", "Remove the repeated row.")
        instances[stem].append(instance)
    return dict(instances)
