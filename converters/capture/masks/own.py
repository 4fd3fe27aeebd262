"""The user's own masks of what is visible, from a sequence's masks/ folder."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bopkit.bop.layout import is_number
from bopkit.codecs.images import StoredImage, read_header, reading_image, without_alpha
from bopkit.converters.capture.footage import Lens, require_shape
from bopkit.converters.capture.footage.entries import ImageFiles, find_camera_files
from bopkit.converters.capture.frame_names import FrameFinder
from bopkit.converters.capture.masks.records import RECORD_FILE, read_records, recorded_files
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.listing import child
from bopkit.errors import BopkitError, DataError, some
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask
from bopkit.model import Instance, MaskSource
from bopkit.storage.files import InputFile, list_names

MASK_SIZE_HINT = "Give masks the size of the colour images."
_NAMING = "Name a mask FRAME.png, or FRAME_0.png, FRAME_1.png and so on for the frame's rows in poses.csv."
_STRAY = "this mask belongs to no frame and pose"


@dataclass(frozen=True)
class _LabelImage(StoredImage):
    """An image whose values are object ids."""

    def decode(self) -> Array:
        import PIL.Image  # which, unlike the codecs, gives a palette's indices

        with reading_image(self.file.path), PIL.Image.open(self.file.path) as image:
            labels = np.asarray(image)
        if labels.ndim == 3 and (labels[..., :3] != labels[..., :1]).any():
            raise DataError("a mask of several objects must hold their ids, not colours", _NAMING, self.file.path)
        return labels if labels.ndim == 2 else labels[..., 0]


@dataclass(frozen=True, slots=True)
class _LabelMask:
    labels: _LabelImage
    obj_id: int
    obj_ids: tuple[int, ...]

    def mask(self) -> Mask:
        labels = self.labels.pixels()
        if self.obj_id == self.obj_ids[0] and len(odd := np.setdiff1d(labels, (0, *self.obj_ids))):
            cause = f"it holds the values {some(odd)}, but the frame's objects have the ids {some(self.obj_ids)}"
            raise DataError(cause, _NAMING, self.labels.file.path)
        return Mask.from_pixels(labels == self.obj_id)


@dataclass(frozen=True)
class Foreground(StoredImage):
    """An image that is not 0 on one instance."""

    def mask(self) -> Mask:
        pixels = without_alpha(self.pixels())
        if pixels.ndim == 3:
            pixels = pixels[..., 0] | pixels[..., 1] | pixels[..., 2]  # many times faster than max(axis=2)
        return Mask.from_pixels(pixels != 0)


@dataclass(frozen=True)
class _WholeMask(Foreground):
    """An image that has one value on one instance."""

    def mask(self) -> Mask:
        pixels, mask = without_alpha(self.pixels()), super().mask()
        values = pixels[mask.window.slices][mask.crop]
        if (values != values[:1]).any():
            hint = "Give every object in it a row in poses.csv, or threshold a soft mask."
            raise DataError("it is for one object, but holds several values besides 0", hint, self.file.path)
        return mask


def label_masks(file: InputFile, obj_ids: tuple[int, ...]) -> dict[int, MaskSource]:
    """Return the masks in an image of object ids, by instance."""
    return {index: _LabelMask(_LabelImage(file), obj_id, obj_ids) for index, obj_id in enumerate(obj_ids)}


def masks_folder(sequence: Path, sensor: str) -> Path:
    """Return the folder that a camera's masks are read from, or would be."""
    if (files := find_camera_files(sequence, sensor).masks) and files.names is None:
        return files.folder
    if sensor and (own := child(sequence, sensor)) and find_camera_files(own).has_colour:
        return own / "masks"
    return sequence / (f"masks_{sensor}" if sensor else "masks")


def require_place_for_masks(sequence: Path, sensor: str) -> None:
    """Refuse to start a folder of masks that would be read in place of the user's loose ones."""
    if (files := find_camera_files(sequence, sensor).masks) and files.names is not None:
        hint = f"Move them to {masks_folder(sequence, sensor)}, where `segment` adds its own."
        raise BopkitError(f"your masks lie among other files ({some(files.names)})", hint, files.folder)


def attach_masks(
    files: ImageFiles,
    instances: Mapping[str, Sequence[Instance]],
    stems: Collection[str],
    lens_of: Callable[[str], Lens],
) -> dict[str, tuple[Instance, ...]]:
    """Give instances the user's masks from these files. Those of `stems` that are not among them are passed over."""
    result = {stem: list(in_frame) for stem, in_frame in instances.items()}
    model_made = {RECORD_FILE, *recorded_files(read_records(files.folder))}
    names = [name for name in files.names or list_names(files.folder) if name not in model_made]
    if others := [name for name in names if not name.lower().endswith(COLOUR_SUFFIXES)]:
        raise DataError(f"{some(others)} cannot be read as masks", _NAMING, files.folder)
    finder = FrameFinder(stems)
    for name, path in files._replace(names=names).by_stem(COLOUR_SUFFIXES).items() if names else ():
        stem, row = _owner(name, path, finder)
        if stem not in instances:
            continue
        header = read_header(path)
        if header.format == "JPEG":
            raise DataError("JPEG blurs a mask, so its edge is lost", "Save masks as PNG.", path)
        lens = lens_of(stem)
        require_shape(path, (header.height, header.width), lens.camera.shape, MASK_SIZE_HINT)
        for index, source in _sources(path, instances[stem], row).items():
            if result[stem][index].mask_visib is not None:
                raise DataError(f"row {index} of frame {stem} has a second mask", "Remove one.", path)
            result[stem][index] = replace(result[stem][index], mask_visib=lens.undistorted_mask(source))
    return {stem: tuple(in_frame) for stem, in_frame in result.items()}


def _owner(name: str, path: str, finder: FrameFinder) -> tuple[str, int | None]:
    """Return the frame that a file is for, and the instance if it is for one alone."""
    if stem := finder.find(name):
        return stem, None
    frame, _, index = name.rpartition("_")
    if is_number(index) and (stem := finder.find(frame)):
        return stem, int(index)
    raise DataError(_STRAY, _NAMING, path)


def _sources(path: str, instances: Sequence[Instance], index: int | None) -> dict[int, MaskSource]:
    """Return the masks in a file, by instance."""
    file, obj_ids = InputFile.at(path), tuple(instance.obj_id for instance in instances)
    if index is not None and index >= len(instances):
        raise DataError(_STRAY, _NAMING, path)
    if index is not None or len(obj_ids) == 1:
        return {index or 0: _WholeMask(file)}
    if len(set(obj_ids)) < len(obj_ids):
        raise DataError("the frame shows one object twice, and one mask cannot tell them apart", _NAMING, path)
    if not obj_ids and StoredImage(file).mask().area:
        raise DataError("it shows an object, but the frame has no pose", "Add the pose, or remove the frame.", path)
    return label_masks(file, obj_ids)
