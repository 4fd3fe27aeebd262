"""The user's own masks of what is visible, from a sequence's masks/ folder."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bopkit.bop.layout import is_number
from bopkit.codecs.images import StoredImage, read_header, reading_image, without_alpha
from bopkit.converters.capture.footage import Lens, require_shape
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.listing import files_by_stem, fold
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask
from bopkit.model import Instance, MaskSource
from bopkit.storage.files import InputFile, list_names

MASK_SIZE_HINT = "Give masks the size of the colour images."
_NAMING = "Name a mask FRAME.png, or FRAME_0.png, FRAME_1.png and so on for the frame's rows in poses.csv."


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


def attach_masks(
    folder: Path, instances: Mapping[str, Sequence[Instance]], left_out: Collection[str], lens: Lens
) -> dict[str, tuple[Instance, ...]]:
    """Give instances their masks from the folder. `instances` has every frame that is not `left_out`, by stem."""
    result = {stem: list(in_frame) for stem, in_frame in instances.items()}
    paths = files_by_stem(folder, COLOUR_SUFFIXES)
    if others := [name for name in list_names(folder) if not name.lower().endswith(COLOUR_SUFFIXES)]:
        raise DataError(f"{some(others)} cannot be read as masks", _NAMING, folder)
    for name, path in paths.items():
        if name not in instances and (name in left_out or fold(name.rpartition("_")[0]) in left_out):
            continue
        header = read_header(path)
        if header.format == "JPEG":
            raise DataError("JPEG blurs a mask, so its edge is lost", "Save masks as PNG.", path)
        require_shape(path, (header.height, header.width), lens.camera.shape, MASK_SIZE_HINT)
        stem, sources = _sources(name, path, instances)
        for index, source in sources.items():
            if result[stem][index].mask_visib is not None:
                raise DataError(f"row {index} of frame {stem} has a second mask", "Remove one.", path)
            result[stem][index] = replace(result[stem][index], mask_visib=lens.undistorted_mask(source))
    return {stem: tuple(in_frame) for stem, in_frame in result.items()}


def _sources(name: str, path: str, instances: Mapping[str, Sequence[Instance]]) -> tuple[str, dict[int, MaskSource]]:
    """Return the frame that a file is for, and the masks in it by instance."""
    file = InputFile.at(path)
    if name in instances:
        obj_ids = tuple(instance.obj_id for instance in instances[name])
        if len(obj_ids) == 1:
            return name, {0: _WholeMask(file)}
        if len(set(obj_ids)) < len(obj_ids):
            raise DataError("the frame shows one object twice, and one mask cannot tell them apart", _NAMING, path)
        if not obj_ids and StoredImage(file).mask().area:
            raise DataError("it shows an object, but the frame has no pose", "Add the pose, or remove the frame.", path)
        return name, label_masks(file, obj_ids)
    stem, _, index = name.rpartition("_")
    if not is_number(index) or int(index) >= len(instances.get(fold(stem), ())):
        raise DataError("this mask belongs to no frame and pose", _NAMING, path)
    return fold(stem), {int(index): _WholeMask(file)}
