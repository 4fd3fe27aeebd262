"""The folders of FoundationPose, BundleSDF and YCBInEOAT."""

from collections.abc import Mapping
from pathlib import Path

from natsort import natsorted

from bopkit.converters.capture.sequences import find_folders, read_sequences
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.formats.matrices import read_numbers
from bopkit.converters.formats.meshes import MESH_SUFFIXES
from bopkit.converters.importing import Settings, first_child
from bopkit.converters.layouts import one_object
from bopkit.converters.listing import child, files_by_stem
from bopkit.errors import DataError
from bopkit.model import Capture, Options, Survey
from bopkit.storage.files import list_names

LOOKS_FOR = "FoundationPose's or BundleSDF's cam_K.txt with ob_in_cam/ or annotated_poses/"
_ANNOTATED, _ESTIMATED = "annotated_poses", "ob_in_cam"


def _is_sequence(folder: Path) -> bool:
    return bool(child(folder, "cam_K.txt"))


def recognises(raw: Path) -> bool:
    return any(first_child(folder, (_ANNOTATED, _ESTIMATED)) for folder in find_folders(raw, _is_sequence))


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    settings = Settings.of(raw, "foundationpose", {"model": "m", "pose": "m", "depth": "mm"}, one_object.KEYS)
    sequences = read_sequences(settings.config, _is_sequence, "cam_K.txt")
    estimated = sum(not child(sequence.folder, _ANNOTATED) for sequence in sequences)
    poses = "estimates by FoundationPose or BundleSDF, not ground truth"
    if not estimated:
        poses = "annotations supplied with the capture"
    elif estimated < len(sequences):
        poses += f", in {estimated} of {len(sequences)} sequences; supplied annotations in the others"
    return one_object.read(settings, sequences, _find_meshes, _list_files, poses)


def _find_meshes(folder: Path) -> list[Path]:
    given = child(folder, "mesh") or folder / "mesh"
    meshes = [given / name for name in list_names(given) if name.lower().endswith(MESH_SUFFIXES)]
    # BundleSDF's reconstruction is in the frame of its own estimates, not in that of any annotation.
    rebuilt = None if child(folder, _ANNOTATED) else child(folder, "textured_mesh.obj")
    return [*meshes, rebuilt] if rebuilt else meshes


def _list_files(folder: Path) -> one_object.SequenceFiles:
    colours = files_by_stem(first_child(folder, ("rgb", "color")), COLOUR_SUFFIXES)
    if annotated := child(folder, _ANNOTATED):
        poses = _in_order(files_by_stem(annotated, (".txt",)), colours, annotated)
    else:
        poses = files_by_stem(child(folder, _ESTIMATED), (".txt",))
    camera = child(folder, "cam_K.txt")
    assert camera is not None
    depths = files_by_stem(child(folder, "depth"), (".png",))
    masks = files_by_stem(first_child(folder, ("masks", "mask", "gt_mask")), (".png",))
    return one_object.SequenceFiles(camera, read_numbers(camera, (9,)), colours, poses, depths, masks)


def _in_order(poses: Mapping[str, str], colours: Mapping[str, str], folder: Path) -> Mapping[str, str]:
    """Pair poses with images. YCBInEOAT names images by time and poses by number, and pairs them in order."""
    hint = "Give each pose file the name of its image."
    if poses.keys() <= colours.keys():
        return poses
    if len(poses) != len(colours):
        raise DataError(f"{len(poses)} poses cannot be paired in order with {len(colours)} images", hint, folder)
    if any(sorted(paths.values()) != natsorted(paths.values()) for paths in (poses, colours)):
        raise DataError("the names are not padded with zeros, so their order is open", hint, folder)
    return dict(zip(sorted(colours, key=colours.__getitem__), sorted(poses.values()), strict=True))
