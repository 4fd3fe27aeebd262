"""poses/, which has a matrix file for each object in each frame."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.frame_names import files_by_frame
from bopkit.converters.capture.gaps import Absences
from bopkit.converters.capture.objects import ObjectIndex, named_objects
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.matrices import MATRIX_SUFFIXES
from bopkit.converters.listing import files_by_stem
from bopkit.converters.trajectories.pose_files import read_pose_folder
from bopkit.errors import DataError
from bopkit.model import Instance
from bopkit.storage.files import list_folders

POSES_FOLDER = "poses"
ABSENT_SUFFIX = ".none"


def read_object_poses(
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
        absences |= {(stem, obj_id) for stem in files_by_frame(poses_folder, [ABSENT_SUFFIX], stems)}
        for stem, cam_T_source in read_pose_folder(config, poses_folder, stems, excluded, is_inverse).items():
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
            raise objects.unknown(name, folder)
        folders.append((obj_id, folder / name))
    return sorted(folders)
