"""The folders of ObjectDatasetTools, after its create_label_files.py."""

from pathlib import Path

import numpy as np

from bopkit.converters.capture.sequences import find_folders, read_sequences
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.importing import Settings
from bopkit.converters.layouts import one_object
from bopkit.converters.listing import child, files_by_stem
from bopkit.errors import DataError
from bopkit.model import Capture, Options, Survey
from bopkit.storage.documents import parse_json, read_json_bytes

LOOKS_FOR = "ObjectDatasetTools' JPEGImages/ with intrinsics.json"
_POSES = "estimates by ObjectDatasetTools, from markers and the registration of depth images"


def _is_sequence(folder: Path) -> bool:
    return (folder / "intrinsics.json").is_file() and bool(child(folder, "JPEGImages"))


def recognises(raw: Path) -> bool:
    return bool(find_folders(raw, _is_sequence))


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    settings = Settings.of(raw, "objectdatasettools", {"model": "m", "pose": "m"}, one_object.KEYS)
    sequences = read_sequences(settings.config, _is_sequence, "JPEGImages/ and intrinsics.json")
    for sequence in sequences:
        if not child(sequence.folder, "transforms"):
            hint = "Run ObjectDatasetTools' create_label_files.py, which writes the object's poses there."
            raise DataError("there is no folder transforms/", hint, sequence.folder)
    return one_object.read(settings, sequences, _find_meshes, _list_files, _POSES)


def _find_meshes(folder: Path) -> list[Path]:
    """Find the object's mesh. It is never registeredScene.ply, which is in the first camera's frame."""
    if named := child(folder, f"{folder.name}.ply"):
        return [named]
    return [Path(path) for stem, path in files_by_stem(folder, (".ply",)).items() if stem != "registeredscene"]


def _list_files(folder: Path) -> one_object.SequenceFiles:
    """List a sequence's files. Its masks are painted with wide dots, so they are left to be rendered."""
    path = folder / "intrinsics.json"
    values = parse_json(read_json_bytes(path), path)
    try:
        fx, fy, cx, cy = (float(values[key]) for key in ("fx", "fy", "ppx", "ppy"))
        shape = int(values["height"]), int(values["width"])
        # The SDK gives metres as a 32-bit float: 0.0010000000474974513.
        depth_scale = float(f"{float(values['depth_scale']) * 1000:.7g}") if "depth_scale" in values else None
    except (KeyError, TypeError, ValueError):
        raise DataError("it needs the numbers fx, fy, ppx, ppy, width and height", "Add them.", path) from None
    return one_object.SequenceFiles(
        path,
        np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1]),
        files_by_stem(child(folder, "JPEGImages"), COLOUR_SUFFIXES),
        files_by_stem(child(folder, "transforms"), (".npy",)),
        files_by_stem(child(folder, "depth"), (".png",)),
        depth_scale=depth_scale,
        shape=shape,
    )
