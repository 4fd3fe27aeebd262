"""Giving a sequence's frames their poses, from poses.csv, matrix files or a board, and their supplied masks."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.codecs.text import read_text
from bopkit.converters.capture import pose_files
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.lens import Lens
from bopkit.converters.capture.masks import attach_masks
from bopkit.converters.capture.objects import Catalogue
from bopkit.converters.capture.pose_table import POSES_FILE, read_poses
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.pictures import PICTURE_SUFFIXES
from bopkit.converters.listing import child, fold
from bopkit.converters.rigs.board.detection import Board, objects_on_board, read_board
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Floats
from bopkit.model import Instance
from bopkit.storage.documents import Document

EXCLUDE_FILE = "exclude.txt"


@dataclass(frozen=True, slots=True)
class Posed:
    """By folded stem. A frame whose pose could not be found is not here."""

    instances: dict[str, tuple[Instance, ...]]
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)  # for scene_camera.json
    warnings: list[str] = field(default_factory=list)


def read_excluded(folder: Path) -> frozenset[str]:
    """The folded stems in exclude.txt: one on a line or several between commas, with comments after #."""
    path = child(folder, EXCLUDE_FILE)
    names = re.split(r"[\n,;\t]", re.sub(r"#.*", "", read_text(path))) if path else []
    parts = (os.path.splitext(name.strip().strip('"')) for name in names)
    stems = (stem if suffix.lower() in PICTURE_SUFFIXES else stem + suffix for stem, suffix in parts)
    return frozenset(map(fold, filter(None, stems)))


def idle_exclusions(folder: Path, excluded: frozenset[str], stems: Collection[str]) -> list[str]:
    """A warning about the entries of exclude.txt that match nothing, since a bad frame may then be kept."""
    idle = sorted(excluded.difference(stems))
    cause = f"no frame is called {some(map(repr, idle))}; give each file's name without its ending, one on a line"
    return [f"{folder / EXCLUDE_FILE}: {cause}"] if idle else []


def unposed_warning(folder: Path, stems: Iterable[str], posed: Collection[str]) -> list[str]:
    lost = [stem for stem in stems if stem not in posed]
    return [f"{folder}: left out {counted(len(lost), 'frame')} without a pose ({some(lost)})"] if lost else []


def supplied_poses(folder: Path) -> Path | None:
    """The file or folder that holds a sequence's poses."""
    names = POSES_FILE, pose_files.POSES_FOLDER, pose_files.CAMERA_POSES_FOLDER
    found = list(filter(None, (child(folder, name) for name in names)))
    if len(found) > 1:
        raise DataError(f"both {found[0].name} and {found[1].name} could hold the poses", "Keep one of them.", folder)
    return found[0] if found else None


def board_for(config: Config, sequence: RawSequence) -> Board | None:
    """The board, if that is where the sequence's poses come from."""
    if supplied_poses(sequence.folder):
        return None
    if "board" not in config.values:
        hint = (
            "Add it, poses/ or camera_poses/, or a [board] to capture.toml. "
            "A file with only a header says that no object is in view."
        )
        raise DataError(f"there is no {POSES_FILE}", hint, sequence.folder)
    return read_board(config)


def provenance(boards: Sequence[Board | None]) -> str:
    ways = ["supplied with the capture"] * (not all(boards)) + ["measured from a ChArUco board"] * any(boards)
    return ", or ".join(ways)


def stem_extras(stem: str, im_id: int) -> dict[str, Any]:
    return {} if stem == str(im_id) else {"frame": stem}


def pose_frames(
    config: Config,
    objects: Catalogue,
    sequence: RawSequence,
    lens: Lens,
    stems: Sequence[str],
    excluded: frozenset[str],
    sightings: Mapping[str, Document] | None,
) -> Posed:
    """Poses and masks of `excluded` frames are passed over. `sightings` has `locate_board`'s results, if any."""
    source = supplied_poses(sequence.folder)
    if source is None:
        assert sightings is not None
        posed = _from_board(config, objects, sequence, sightings)
    elif source.name.lower() == POSES_FILE:
        posed = _from_table(config, objects, source, stems, excluded)
    else:
        posed = _from_files(config, objects, sequence, source, stems, excluded)
    if folder := child(sequence.folder, "masks") or child(sequence.folder, "mask"):
        left_out = excluded | (set(stems) - posed.instances.keys())
        posed.instances.update(attach_masks(folder, posed.instances, left_out, lens))
    return posed


def _from_table(
    config: Config, objects: Catalogue, path: Path, stems: Sequence[str], excluded: frozenset[str]
) -> Posed:
    rows = read_poses(path, excluded.union(stems), config, objects)
    posed = Posed({stem: tuple(rows.get(stem, ())) for stem in stems})
    if rows and (empty := [stem for stem in stems if stem not in rows]):
        posed.warnings.append(
            f"{path}: no row for {counted(len(empty), 'frame')} ({some(empty)}), taken to show no object"
        )
    return posed


def _from_files(
    config: Config,
    objects: Catalogue,
    sequence: RawSequence,
    folder: Path,
    stems: Sequence[str],
    excluded: frozenset[str],
) -> Posed:
    if folder.name.lower() == pose_files.POSES_FOLDER:
        posed = Posed(pose_files.read_object_poses(config, objects, sequence, folder, stems, excluded))
    else:
        posed, placed = Posed({}), pose_files.objects_in_world(config, objects, sequence)
        for stem, cam_T_world in pose_files.read_camera_poses(config, folder, stems, excluded).items():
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


def _from_board(config: Config, objects: Catalogue, sequence: RawSequence, sightings: Mapping[str, Document]) -> Posed:
    placed = objects_on_board(config, objects, sequence)
    posed, lost = Posed({}), []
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
