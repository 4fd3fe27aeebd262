"""Giving a sequence's frames their poses, from poses.csv, matrix files or a board, and their supplied masks."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.codecs.text import CsvTable, read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Lens
from bopkit.converters.capture.gaps import EVERY_FRAME, Absences, unlabelled_frames
from bopkit.converters.capture.masks import attach_masks
from bopkit.converters.capture.objects import ObjectIndex, named_objects, read_transform
from bopkit.converters.capture.sequences import EXCLUDE_FILE, RawSequence
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.formats.matrices import MATRIX_SUFFIXES, read_pose
from bopkit.converters.listing import child, files_by_stem, fold
from bopkit.converters.rigs.board.detection import Board, objects_on_board, read_board
from bopkit.errors import DataError, counted, some
from bopkit.geometry import poses
from bopkit.geometry.arrays import Floats
from bopkit.model import Instance
from bopkit.storage.documents import Document
from bopkit.storage.files import list_folders

POSES_FILE = "poses.csv"
_NO_OBJECT, _ABSENT_SUFFIX = "none", ".none"
_NO_OBJECT_HINT = "A row such as 17,none says that a frame shows no object, and *,none says it of all other frames."
TRANSLATION = ("tx", "ty", "tz")
QUATERNION = ("qx", "qy", "qz", "qw")
MATRIX = tuple(f"r{row}{column}" for row in "123" for column in "123")


def _read_pose_table(
    path: Path, stems: Collection[str], config: Config, objects: ObjectIndex
) -> tuple[dict[str, list[Instance]], Absences]:
    """Read each frame's instances, by folded stem and in the order of their rows, and what is declared absent."""
    table = read_table(path, ["frame", "object", *TRANSLATION])
    names = table.columns["object"]
    absent = {name: objects.find(name[3:].strip()) for name in set(names) if name.lower().startswith("no ")}
    declarations = {name for name in set(names) if name.lower() == _NO_OBJECT or absent.get(name) is not None}
    is_empty = [name in declarations and objects.find(name) is None for name in names]
    if not any(is_empty):
        return _read_pose_rows(table, stems, config, objects), ()
    posed = replace(
        table,
        columns={name: _without(cells, is_empty) for name, cells in table.columns.items()},
        lines=_without(table.lines, is_empty),
    )
    instances = _read_pose_rows(posed, stems, config, objects)
    empty: dict[str, list[Instance]] = {}
    absences = set()
    for row in np.flatnonzero(is_empty).tolist():
        is_every_frame = table.columns["frame"][row] == EVERY_FRAME
        if (obj_id := absent.get(names[row])) is not None:
            absences.add((EVERY_FRAME if is_every_frame else _row_stem(table, row, stems), obj_id))
        elif is_every_frame:
            empty |= {stem: [] for stem in stems}
        elif (stem := _row_stem(table, row, stems)) in instances:
            raise table.error(row, f"frame {stem} has both an object and {_NO_OBJECT}", "Remove one of the rows.")
        else:
            empty[stem] = []
    return empty | instances, absences


def _without(cells: Sequence[Any], is_dropped: Sequence[bool]) -> list[Any]:
    return [cell for cell, dropped in zip(cells, is_dropped, strict=True) if not dropped]


def _row_stem(table: CsvTable, row: int, stems: Collection[str]) -> str:
    frame = table.columns["frame"][row]
    if (stem := _find_stem(frame, stems)) is None:
        hint = "Give the image's file name without its ending."
        raise table.error(row, f"there is no image for frame {frame!r}", hint)
    return stem


def _read_pose_rows(
    table: CsvTable, stems: Collection[str], config: Config, objects: ObjectIndex
) -> dict[str, list[Instance]]:
    if not table.lines:
        return {}
    declared = poses.rigid(_rotations(table), table.numbers(TRANSLATION) * config.mm_per_unit("pose"))
    cam_T_sources = _in_opencv_axes(config, declared, config.section("poses").get("direction") == "camera_to_model")
    instances: dict[str, list[Instance]] = defaultdict(list)
    for row, (frame, name) in enumerate(zip(table.columns["frame"], table.columns["object"], strict=True)):
        stem, obj_id = _row_stem(table, row, stems), objects.find(name.removesuffix(".0"))
        if obj_id is None:
            raise table.error(
                row, f"{name!r} is not an object", f"capture.toml has {some(objects.names.values(), 20)}."
            )
        instance = Instance(obj_id, cam_T_sources[row] @ objects.source_T_model[obj_id])
        if any(
            other.obj_id == obj_id and np.array_equal(other.cam_T_model, instance.cam_T_model)
            for other in instances[stem]
        ):
            raise table.error(row, f"frame {frame} already has {name} in this very pose", "Remove the repeated row.")
        instances[stem].append(instance)
    return dict(instances)


def _find_stem(cell: str, stems: Collection[str]) -> str | None:
    """Find a cell's frame. It may give the file's whole name, or the "3.0" that pandas makes of a number."""
    stem, suffix = os.path.splitext(cell)
    is_decorated = suffix.lower() in COLOUR_SUFFIXES or not suffix.strip(".0")
    return next((key for key in map(fold, [cell, stem][: 1 + is_decorated]) if key in stems), None)


def _rotations(table: CsvTable) -> Floats:
    if table.has(QUATERNION) == table.has(MATRIX):
        hint = f"Give either the columns {', '.join(QUATERNION)} or r11 to r33."
        raise DataError(
            f"there {'are two rotations' if table.has(MATRIX) else 'is no whole rotation'}", hint, table.path
        )
    if table.has(QUATERNION):
        quats_xyzw = table.numbers(QUATERNION)
        norms = np.linalg.norm(quats_xyzw, axis=1)
        for row in np.flatnonzero(np.abs(norms - 1) > poses.ROTATION_TOLERANCE)[:1]:
            raise table.error(
                row, f"the quaternion's length is {norms[row]:.3g}, not 1", "Check the columns, or remove the row."
            )
        return poses.rotation_from_quat_xyzw(quats_xyzw)
    rotations = table.numbers(MATRIX).reshape(-1, 3, 3)
    for row in np.flatnonzero(~poses.is_rotation(rotations))[:1]:
        cause = f"r11 to r33 are not a rotation (determinant {np.linalg.det(rotations[row]):.3g})"
        raise table.error(row, cause, "Take out any scale or reflection; OpenGL axes are declared under [poses].")
    return rotations


def _in_opencv_axes(config: Config, declared: Floats, is_inverse: bool) -> Floats:
    cam_T_source = poses.invert(declared) if is_inverse else declared
    return poses.OPENCV_T_OPENGL @ cam_T_source if config.section("poses").get("axes") == "opengl" else cam_T_source


POSES_FOLDER, CAMERA_POSES_FOLDER = "poses", "camera_poses"


def _read_object_poses(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    folder: Path,
    stems: Collection[str],
    excluded: Collection[str],
) -> tuple[dict[str, tuple[Instance, ...]], Absences]:
    """Read poses/FRAME.txt or poses/OBJECT/FRAME.txt, by folded stem, and what is declared absent."""
    is_inverse = config.section("poses").get("direction") == "camera_to_model"
    instances: dict[str, tuple[Instance, ...]] = defaultdict(tuple)
    absences = set()
    for obj_id, poses_folder in _object_folders(config, objects, sequence, folder):
        absences |= {(stem, obj_id) for stem in files_by_stem(poses_folder, [_ABSENT_SUFFIX])}
        for stem, cam_T_source in _read_folder(config, poses_folder, stems, excluded, is_inverse).items():
            instances[stem] += (Instance(obj_id, cam_T_source @ objects.source_T_model[obj_id]),)
    empty = (set(stems) - set(excluded)).intersection(stem for stem, _ in absences)
    return dict.fromkeys(sorted(empty), ()) | instances, absences


def _object_folders(
    config: Config, objects: ObjectIndex, sequence: RawSequence, folder: Path
) -> list[tuple[int, Path]]:
    names = list_folders(folder)
    if not names:
        obj_ids = named_objects(config, objects, sequence) or list(objects.names)
        if len(obj_ids) > 1:
            hint = f"Move them to {POSES_FOLDER}/OBJECT/, or name it in the column `object` of sequences.csv."
            raise DataError("nothing says which object these poses are for", hint, folder)
        return [(obj_ids[0], folder)]
    if files_by_stem(folder, MATRIX_SUFFIXES):
        raise DataError("there are both pose files and folders", "Move the files to their object's folder.", folder)
    folders = []
    for name in names:
        if (obj_id := objects.find(name)) is None:
            raise DataError(f"{name!r} is not an object", f"capture.toml has {some(objects.names.values())}.", folder)
        folders.append((obj_id, folder / name))
    return sorted(folders)


def _read_camera_poses(
    config: Config, folder: Path, stems: Collection[str], excluded: Collection[str]
) -> dict[str, Floats]:
    """Read cam_T_world, by folded stem."""
    direction = config.section("poses").get("camera")
    if direction is None:
        hint = 'Set it to "camera_to_world" (the camera\'s place in the world) or "world_to_camera" (extrinsics).'
        raise config.error("[poses]", f"camera is not set, and {CAMERA_POSES_FOLDER}/ could run either way", hint)
    return _read_folder(config, folder, stems, excluded, direction == "camera_to_world")


def _objects_in_world(config: Config, objects: ObjectIndex, sequence: RawSequence) -> dict[int, Floats]:
    """Read world_T_model of the objects that sequences.csv names, or else of all."""
    placed: dict[int, Floats] = {}
    for obj_id in named_objects(config, objects, sequence) or objects.names:
        key, values = f"[objects.{objects.names[obj_id]}]", config.section("objects")[objects.names[obj_id]]
        if "world_T_model" not in values:
            hint = "Set it: 16 numbers, row by row, in mm. Or name the scene's objects in sequences.csv."
            raise config.error(key, f"world_T_model is not set, and {sequence.name} has camera poses", hint)
        world_T_source = read_transform(config, f"{key} world_T_model", values["world_T_model"])
        placed[obj_id] = world_T_source @ objects.source_T_model[obj_id]
    return placed


def _read_folder(
    config: Config, folder: Path, stems: Collection[str], excluded: Collection[str], is_inverse: bool
) -> dict[str, Floats]:
    paths = {stem: path for stem, path in files_by_stem(folder, MATRIX_SUFFIXES).items() if stem not in excluded}
    if strays := sorted(paths.keys() - set(stems)):
        raise DataError(f"there is no image for frame {some(strays)}", "Name each file as its image is named.", folder)
    mm_per_unit = config.mm_per_unit("pose")
    return {stem: _in_opencv_axes(config, read_pose(path, mm_per_unit), is_inverse) for stem, path in paths.items()}


@dataclass(frozen=True, slots=True)
class SequencePoses:
    """The instances of a sequence's frames, by folded stem. A frame whose pose was not found is not here."""

    instances: dict[str, tuple[Instance, ...]]
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)  # for scene_camera.json
    warnings: list[str] = field(default_factory=list)
    absences: Absences = ()


def idle_exclusions(folder: Path, excluded: frozenset[str], stems: Collection[str]) -> list[str]:
    """Return a warning about the entries of exclude.txt that match nothing, since a bad frame may then be kept."""
    idle = sorted(excluded.difference(stems))
    cause = f"no frame is called {some(map(repr, idle))}; give each file's name without its ending, one on a line"
    return [f"{folder / EXCLUDE_FILE}: {cause}"] if idle else []


def unposed_warning(folder: Path, stems: Iterable[str], posed: Collection[str]) -> list[str]:
    lost = [stem for stem in stems if stem not in posed]
    return [f"{folder}: left out {counted(len(lost), 'frame')} without a pose ({some(lost)})"] if lost else []


def supplied_poses(folder: Path) -> Path | None:
    """Return the file or folder that holds a sequence's poses."""
    names = POSES_FILE, POSES_FOLDER, CAMERA_POSES_FOLDER
    found = list(filter(None, (child(folder, name) for name in names)))
    if len(found) > 1:
        raise DataError(f"both {found[0].name} and {found[1].name} could hold the poses", "Keep one of them.", folder)
    return found[0] if found else None


def board_for(config: Config, sequence: RawSequence) -> Board | None:
    """Return the board, if that is where the sequence's poses come from."""
    if supplied_poses(sequence.folder):
        return None
    if "board" not in config.values:
        hint = f"Add it, poses/ or camera_poses/, or a [board] to capture.toml. {_NO_OBJECT_HINT}"
        raise DataError(f"there is no {POSES_FILE}", hint, sequence.folder)
    return read_board(config)


def provenance(boards: Sequence[Board | None]) -> str:
    ways = ["supplied with the capture"] * (not all(boards)) + ["measured from a ChArUco board"] * any(boards)
    return ", or ".join(ways)


def stem_extras(stem: str, im_id: int) -> dict[str, Any]:
    return {} if stem == str(im_id) else {"frame": stem}


def pose_frames(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    lens: Lens,
    stems: Sequence[str],
    excluded: frozenset[str],
    sightings: Mapping[str, Document] | None,
) -> SequencePoses:
    """Find the poses and masks of the frames that are not `excluded`. `sightings` has `locate_board`'s results."""
    source = supplied_poses(sequence.folder)
    if source is None:
        assert sightings is not None
        posed = _from_board(config, objects, sequence, sightings)
    elif source.name.lower() == POSES_FILE:
        posed = _from_table(config, objects, source, stems, excluded)
    else:
        posed = _from_files(config, objects, sequence, source, stems, excluded)
    if source:
        _leave_out_gaps(posed, source, stems, lens, objects)
    if folder := child(sequence.folder, "masks") or child(sequence.folder, "mask"):
        left_out = excluded | (set(stems) - posed.instances.keys())
        posed.instances.update(attach_masks(folder, posed.instances, left_out, lens))
    return posed


def _leave_out_gaps(posed: SequencePoses, source: Path, stems: Sequence[str], lens: Lens, objects: ObjectIndex) -> None:
    """An object that is in the picture but has no pose would be learnt as background."""
    frames = {stem: posed.instances[stem] for stem in stems if stem in posed.instances}
    for obj_id, lost in unlabelled_frames(frames, lens.camera, posed.absences).items():
        name, is_table = objects.names[obj_id], source.name.lower() == POSES_FILE
        way = f"the row {lost[0]},no {name}" if is_table else f"an empty {lost[0]}{_ABSENT_SUFFIX} beside its poses"
        cause = f"left out {counted(len(lost), 'frame')} in which the track of {name} has a gap ({some(lost)})"
        posed.warnings.append(f"{source}: {cause}; {way} says that it is really absent")
        for stem in lost:
            posed.instances.pop(stem, None)
    if not posed.instances:
        raise DataError("every frame lacks the pose of some object", "Add them, or declare them absent.", source)


def _from_table(
    config: Config, objects: ObjectIndex, path: Path, stems: Sequence[str], excluded: frozenset[str]
) -> SequencePoses:
    rows, absences = _read_pose_table(path, excluded.union(stems), config, objects)
    instances = {stem: tuple(rows[stem]) for stem in stems if stem in rows}
    if not instances:
        raise DataError("no frame has a row", f"Add one for each object in each frame. {_NO_OBJECT_HINT}", path)
    return SequencePoses(instances, warnings=unposed_warning(path, stems, instances), absences=absences)


def _from_files(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    folder: Path,
    stems: Sequence[str],
    excluded: frozenset[str],
) -> SequencePoses:
    if folder.name.lower() == POSES_FOLDER:
        instances, absences = _read_object_poses(config, objects, sequence, folder, stems, excluded)
        posed = SequencePoses(instances, absences=absences)
    else:
        posed, placed = SequencePoses({}), _objects_in_world(config, objects, sequence)
        for stem, cam_T_world in _read_camera_poses(config, folder, stems, excluded).items():
            posed.instances[stem] = tuple(
                Instance(obj_id, cam_T_world @ world_T_model) for obj_id, world_T_model in placed.items()
            )
            posed.extras[stem] = _world_extras(cam_T_world)
    if not posed.instances:
        raise DataError("no frame has a pose", "Add FRAME.txt or FRAME.npy for each frame.", folder)
    posed.warnings.extend(unposed_warning(folder, stems, posed.instances))
    return posed


def _world_extras(cam_T_world: Floats) -> dict[str, Any]:
    return {"cam_R_w2c": cam_T_world[:3, :3].ravel().tolist(), "cam_t_w2c": cam_T_world[:3, 3].tolist()}


def _from_board(
    config: Config, objects: ObjectIndex, sequence: RawSequence, sightings: Mapping[str, Document]
) -> SequencePoses:
    placed = objects_on_board(config, objects, sequence)
    posed, lost = SequencePoses({}), []
    for stem, sighting in sightings.items():
        if "problem" in sighting:
            lost.append(f"{stem}  # {sighting['problem']}")
            continue
        cam_T_board = np.reshape(sighting["cam_T_board"], (4, 4))
        posed.instances[stem] = tuple(
            Instance(obj_id, cam_T_board @ board_T_source @ objects.source_T_model[obj_id])
            for obj_id, board_T_source in placed.items()
        )
        posed.extras[stem] = {**_world_extras(cam_T_board), "board_reprojection_px": sighting["reprojection_px"]}
    if not posed.instances:
        cause = f"no frame shows a usable board (frame {lost[0].replace('  #', ':')})"
        raise DataError(cause, "Check [board] and [camera] in capture.toml.", sequence.folder)
    if lost:
        heading = f"{sequence.folder}: left out {counted(len(lost), 'frame')} without a usable board:"
        posed.warnings.append("\n".join([heading, *lost]))
    return posed
