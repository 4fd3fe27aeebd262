"""A sequence's supplied poses in each frame, from whichever source it has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.gaps import Absences
from bopkit.converters.capture.objects import ObjectIndex
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.matrices import POSES_FOLDER, read_object_poses
from bopkit.converters.capture.supplied.table import NO_OBJECT_HINT, POSES_FILE, read_own_rows, read_pose_table
from bopkit.converters.listing import child
from bopkit.converters.trajectories.pose_files import CAMERA_POSES_FOLDER, unposed_warning
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.model import Instance


@dataclass(frozen=True, slots=True)
class SequencePoses:
    """The instances of a sequence's frames, by folded stem. A frame whose pose was not found is not here."""

    instances: dict[str, tuple[Instance, ...]]
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)  # for scene_camera.json
    warnings: list[str] = field(default_factory=list)
    absences: Absences = ()


def supplied_poses(folder: Path) -> Path | None:
    """Return the file or folder that has a pose for each object in each frame."""
    found = list(filter(None, (child(folder, name) for name in (POSES_FILE, POSES_FOLDER, CAMERA_POSES_FOLDER))))
    if len(found) > 1:
        raise DataError(f"both {found[0].name} and {found[1].name} could hold the poses", "Keep one of them.", folder)
    return found[0] if found and found[0].name.lower() != CAMERA_POSES_FOLDER else None


def read_supplied(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    path: Path,
    stems: Sequence[str],
    excluded: frozenset[str],
) -> SequencePoses:
    """Read what `supplied_poses` found."""
    if path.name.lower() == POSES_FILE:
        table, warnings = read_own_rows(path, config, sequence)
        rows, absences = read_pose_table(table, excluded.union(stems), config, objects)
        instances = {stem: tuple(rows[stem]) for stem in stems if stem in rows}
        lacks, hint = "a row", f"Add one for each object in each frame. {NO_OBJECT_HINT}"
    else:
        instances, absences = read_object_poses(config, objects, sequence, path, stems, excluded)
        lacks, hint, warnings = "a pose", "Add FRAME.txt or FRAME.npy for each frame.", []
    if not instances:
        raise DataError(f"no frame has {lacks}", hint, path)
    return SequencePoses(instances, warnings=warnings + unposed_warning(path, stems, instances), absences=absences)


def placed_in_frames(
    objects: ObjectIndex, world_T_source: Mapping[int, Floats], cam_T_world: Mapping[str, Floats]
) -> dict[str, tuple[Instance, ...]]:
    placed = {obj_id: placement @ objects.source_T_model[obj_id] for obj_id, placement in world_T_source.items()}
    return {
        stem: tuple(Instance(obj_id, camera @ world_T_model) for obj_id, world_T_model in placed.items())
        for stem, camera in cam_T_world.items()
    }


def by_copy(instances: Sequence[Instance]) -> Iterator[tuple[tuple[int, int], Instance]]:
    """Yield a frame's instances, each after its object's id and the number of that object's rows before it."""
    copies: Counter[int] = Counter()
    for instance in instances:
        yield (instance.obj_id, copies[instance.obj_id]), instance
        copies[instance.obj_id] += 1
