"""PVNet's layout for custom datasets."""

from pathlib import Path

import numpy as np

from bopkit.converters.capture.sequences import find_folders, read_sequences
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.formats.matrices import read_numbers
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.importing import Settings
from bopkit.converters.layouts import one_object
from bopkit.converters.listing import child, files_by_stem, fold
from bopkit.errors import DataError
from bopkit.model import Capture, Options, Survey

LOOKS_FOR = "PVNet's camera.txt with pose/ and model.ply"
_LARGEST_M = 3.0
_SLACK = 1.1  # diameter.txt is typed by hand


def _is_sequence(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("camera.txt", "pose", "model.ply"))


def recognises(raw: Path) -> bool:
    return bool(find_folders(raw, _is_sequence))


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    settings = Settings.of(raw, "pvnet", {"model": "m", "pose": "m"}, one_object.KEYS)
    sequences = read_sequences(settings.config, _is_sequence, "camera.txt, pose/ and model.ply")
    if not settings.stated_units >= {"model", "pose"}:
        for sequence in sequences:
            if not _is_in_metres(sequence.folder):
                cause = f"no diameter.txt shows that {sequence.name} is in metres, and bopkit does not guess units"
                raise settings.config.error("[units]", cause, 'Set both model and pose to "mm", "cm" or "m".')
    return one_object.read(settings, sequences, _find_meshes, _list_files, "supplied with the capture")


def _is_in_metres(folder: Path) -> bool:
    """Say whether diameter.txt confirms metres. PVNet trains in any unit that the mesh and the poses share."""
    path = child(folder, "diameter.txt")
    if path is None:
        return False
    (diameter_m,) = read_numbers(path, (1,))
    sides = np.ptp(read_mesh(folder / "model.ply", 1.0)[0].vertices_mm, axis=0)
    return bool(sides.max() / _SLACK <= diameter_m <= min(float(np.linalg.norm(sides)) * _SLACK, _LARGEST_M))


def _find_meshes(folder: Path) -> list[Path]:
    return [folder / "model.ply"]


def _list_files(folder: Path) -> one_object.SequenceFiles:
    named = files_by_stem(folder / "pose", (".npy",))
    poses = {fold(stem.removeprefix("pose")): path for stem, path in named.items()}
    if len(poses) < len(named):
        raise DataError("a frame has two pose files", "Keep only those named like pose0.npy.", folder / "pose")
    colours = files_by_stem(child(folder, "rgb"), COLOUR_SUFFIXES)
    camera, masks = folder / "camera.txt", files_by_stem(child(folder, "mask"), (".png",))
    return one_object.SequenceFiles(camera, read_numbers(camera, (9,)), colours, poses, masks=masks)
