"""FoundationPose's reference views, from which it reconstructs an object that has no CAD model."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bopkit.converters.capture.masks.own import Foreground
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import COLOUR_SUFFIXES, png_depth
from bopkit.converters.formats.matrices import checked_camera, read_numbers
from bopkit.converters.importing import Settings, first_child, mask_file
from bopkit.converters.layouts.one_object import OneObjectLayout, SequenceFiles, meshes_in
from bopkit.converters.listing import child, files_by_stem
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.storage.files import InputFile

_POSES, _CAMERA = "cam_in_ob", "K.txt"
_COMPARED_VIEWS = 8
_DIRECTIONS = ("camera_to_model", "model_to_camera")


def _files(folder: Path) -> SequenceFiles:
    camera = child(folder, _CAMERA)
    assert camera is not None
    return SequenceFiles(
        camera,
        read_numbers(camera, (9,)),
        files_by_stem(child(folder, "rgb"), COLOUR_SUFFIXES),
        files_by_stem(child(folder, _POSES), (".txt",)),
        files_by_stem(first_child(folder, ("depth_enhanced", "depth")), (".png",)),
        files_by_stem(first_child(folder, ("mask_refined", "mask", "masks")), (".png",)),
        is_inverse=True,
    )


def _check(settings: Settings, sequences: Sequence[RawSequence]) -> str:
    """Refuse matrices that run the other way.

    People fill cam_in_ob/ with the opposite matrices too. A mesh made from those cannot tell, but the views can.
    """
    for sequence in sequences:
        files = _files(sequence.folder)
        stems = sorted(files.poses.keys() & files.depths.keys() & files.masks.keys())
        stems = stems[:: len(stems) // _COMPARED_VIEWS + 1]
        seen = {stem: points for stem in stems if len(points := _seen_points_mm(settings, files, stem))}
        if len(seen) < 2:
            continue
        cam_T_models = np.array([files.cam_T_model(settings, stem) for stem in seen])
        centres_mm = np.array([[*np.median(points, axis=0), 1] for points in seen.values()])[..., None]
        size_mm = np.median([np.linalg.norm(np.subtract(*np.percentile(p, (95, 5), axis=0))) for p in seen.values()])
        apart_mm, other_mm = (
            np.ptp(poses @ centres_mm, axis=0).max() for poses in (invert(cam_T_models), cam_T_models)
        )
        if apart_mm > max(size_mm, 2 * other_mm) and other_mm < size_mm:
            cause = (
                f"the views of {sequence.name} put the object {apart_mm:.0f} mm apart, "
                f"but only {other_mm:.0f} mm if the matrices in {_POSES}/ run the other way"
            )
            direction = _DIRECTIONS[files.runs_to_model(settings)]
            hint = f'Set direction = "{direction}". A mesh that was reconstructed from them has to be made again.'
            raise settings.config.error("[poses]", cause, hint)
    return "supplied with the reference views"


def _seen_points_mm(settings: Settings, files: SequenceFiles, stem: str) -> Floats:
    """Return what a view measured of the object, in its camera's frame."""
    depth = png_depth(InputFile.at(files.depths[stem]))
    camera = checked_camera(files.camera_matrix, depth.shape, files.camera_path)
    steps = depth.pixels() * Foreground(mask_file(files.masks[stem], depth.shape)).mask().pixels()
    ys, xs = np.nonzero(steps)
    return camera.back_project(xs + 0.5, ys + 0.5, steps[ys, xs] * float(settings.config.mm_per_unit("depth")))


def _object_id(folder: Path) -> int | None:
    match = re.fullmatch(r"ob_0*([0-9]{1,6})", folder.name.lower())
    return int(match[1]) if match else None


REFERENCE_VIEWS = OneObjectLayout(
    name="reference_views",
    LOOKS_FOR=f"FoundationPose's reference views, {_CAMERA} with {_POSES}/",
    units={"model": "m", "pose": "m", "depth": "mm"},
    is_sequence=lambda folder: bool(child(folder, _CAMERA) and child(folder, _POSES)),
    check=_check,
    find_meshes=lambda folder: meshes_in(folder, "model"),
    list_files=_files,
    object_id=_object_id,
    keys=("poses.direction",),
)
