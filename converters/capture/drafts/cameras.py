"""Drafting the sections of the cameras, with the intrinsics that lie in the capture."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bopkit.codecs.toml import toml_key
from bopkit.converters.capture.calibrations import Calibrations, find_calibrations
from bopkit.converters.capture.drafts.lines import comment, question
from bopkit.converters.capture.drafts.needs import SequenceNeeds
from bopkit.converters.capture.footage.depth import has_same_aspect
from bopkit.converters.capture.footage.entries import ImageFiles, camera_names, find_camera_files
from bopkit.converters.capture.supplied.table import cameras_with_rows
from bopkit.converters.formats.images import COLOUR_SUFFIXES, RawImage
from bopkit.converters.formats.intrinsics import StatedIntrinsics
from bopkit.converters.recordings.stored import StoredCamera
from bopkit.errors import BopkitError, some
from bopkit.storage.files import InputFile

_KEYS = ("fx", "fy", "cx", "cy")
_UNKNOWN = "".join(question(f"{key} = 0.0") for key in _KEYS)
_DISTORTION = comment("distortion = [0.0, 0.0, 0.0, 0.0, 0.0]  # k1, k2, p1, p2, k3, if the images are distorted")
_IDENTITY = "[1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]"
_PLACE = question(f"cam_T_main = {_IDENTITY}", "from the main camera's frame to this one's, in mm")
_EXIF = question('exif_orientation = "apply"', 'or "ignore", if the intrinsics are for the stored pixels')
_SAME_VIEW = question("same_view = true", "depth has another size; does it show just what the colour image does")
_DEPTH_CAMERA = _UNKNOWN + question(f"camera_T_depth = {_IDENTITY}", "from its frame to the colour camera's, in mm")


class _CameraLines(NamedTuple):
    own: str
    depth: str

    def under(self, key: str) -> str:
        depth = self.depth and f"\n[{key}.depth]  # docs/images.md\n{self.depth}"
        return f"\n[{key}]  # OpenCV's pinhole model, in pixels\n{self.own}{depth}"


def draft_cameras(raw: Path, sequences: Sequence[SequenceNeeds]) -> str:
    """Draft the sections of all cameras.

    One section serves all sequences only if they agree. It would overrule a recording's own camera too.
    """
    drafts = {each.folder.name: _of_sequence(raw, each) for each in sequences if each.asks_camera}
    shared = {sensor: lines for cameras in drafts.values() for sensor, lines in cameras.items()}
    is_alike = all(cameras.items() <= shared.items() for cameras in drafts.values())
    if is_alike and len(drafts) == len(sequences):
        return "".join(lines.under(f"sensors.{name}" if name else "camera") for name, lines in sorted(shared.items()))
    return "".join(
        lines.under(f"cameras.{toml_key(sequence)}" + f".sensors.{sensor}" * bool(sensor))
        for sequence, cameras in drafts.items()
        for sensor, lines in cameras.items()
    )


def _of_sequence(raw: Path, needs: SequenceNeeds) -> dict[str, _CameraLines]:
    """Draft each camera by its name. The first is the main one."""
    folder = needs.folder
    sensors = camera_names(folder) if needs.is_plain else []
    names = sensors if sensors and not find_camera_files(folder).has_colour else ["", *sensors]
    nearest_first, placed = [find_calibrations(place, sensors) for place in dict.fromkeys((folder, raw))], set()
    with suppress(BopkitError):
        placed = cameras_with_rows(folder) if sensors else set()
    drafts = {}
    for name in names:
        files = find_camera_files(folder, name)
        picture, depth = _first_image(files.colour, COLOUR_SUFFIXES), _first_image(files.depth, (".png",))
        is_turned = bool(picture and picture.header.orientation != 1)
        shape = picture.shape if picture and not is_turned else None
        own = _intrinsics_lines(nearest_first, name, sensors, shape) + _EXIF * is_turned
        own += _PLACE * (name != names[0] and name not in placed)
        drafts[name] = _CameraLines(own, _depth_lines(shape, depth.shape) if shape and depth and needs.is_plain else "")
    return drafts


def _first_image(files: ImageFiles | None, suffixes: tuple[str, ...]) -> RawImage | None:
    with suppress(BopkitError):
        if files and (paths := files.by_stem(suffixes)):
            return RawImage.of(InputFile.at(min(paths.values())), "apply")
    return None


def _depth_lines(colour: tuple[int, int], depth: tuple[int, int]) -> str:
    return "" if depth == colour else _SAME_VIEW if has_same_aspect(depth, colour) else _DEPTH_CAMERA


def _intrinsics_lines(
    nearest_first: Sequence[Calibrations], sensor: str, sensors: Sequence[str], shape: tuple[int, int] | None
) -> str:
    """Copy the intrinsics from the nearest file, or ask for them.

    A sequence's own file goes before the capture's, even if it cannot be read.
    """
    for found in nearest_first:
        stated = found.of_camera(sensor, sensors)
        pinholes, distortions = {each.pinhole for each in stated}, {each.distortion for each in stated} - {()}
        if len(pinholes) == 1 and len(distortions) < 2:  # of files that agree, the one that says most is taken
            return _copied(max(stated, key=lambda camera: (len(camera.distortion), bool(camera.shape))), shape)
        if stated:
            return _asked(shape, f"These differ, so none was copied: {some(map(_source, stated))}.")
        if found.faults:
            return _asked(
                shape, *(f"{Path(fault.path or '').name} was not read: {fault.cause}." for fault in found.faults)
            )
    return _asked(shape)


def _source(camera: StatedIntrinsics) -> str:
    return camera.file.name + f" ({camera.place})" * bool(camera.place)


def _size(shape: tuple[int, int] | None) -> str:
    return f"width = {shape[1]}\nheight = {shape[0]}\n" if shape else ""


def _asked(shape: tuple[int, int] | None, *notes: str) -> str:
    return "".join(map(comment, notes)) + _size(shape) + _UNKNOWN + _DISTORTION


def _copied(stated: StatedIntrinsics, shape: tuple[int, int] | None) -> str:
    distortion = f"distortion = {list(stated.distortion)}  # remove it if the images are undistorted already\n"
    distortion *= bool(stated.distortion)
    try:
        lens = shape and StoredCamera(stated.file, *stated.pinhole, stated.shape).lens(shape)
    except BopkitError as fault:
        return _asked(shape, f"{_source(stated)} was not copied: {fault.cause}.")
    if lens and stated.shape and stated.shape != shape:
        note = comment(f"{_source(stated)} is for {stated.shape[1]}x{stated.shape[0]} images.")
        asked = (question(f"{key} = {getattr(lens.camera, key)}", "were they scaled, not cropped") for key in _KEYS)
        return note + _size(shape) + "".join(asked) + distortion
    values = "".join(f"{key} = {value}\n" for key, value in zip(_KEYS, stated.pinhole, strict=True))
    return comment(f"From {_source(stated)}.") + _size(shape or stated.shape) + values + distortion
