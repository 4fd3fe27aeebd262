"""What a converter of another layout needs, whether it is built in or a plugin."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bopkit.codecs.images import read_header
from bopkit.converters.capture.config import CAPTURE_FILE, Config, find_config
from bopkit.converters.capture.footage import require_shape
from bopkit.converters.capture.masks.own import MASK_SIZE_HINT
from bopkit.converters.formats.images import RawImage, png_depth
from bopkit.converters.formats.matrices import checked_camera, checked_pose
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.listing import child
from bopkit.errors import DataError
from bopkit.model import Frame, Image, ObjectModel, Scene
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile

__all__ = ["DataError", "Settings", "checked_camera", "checked_pose", "read_images", "read_mesh"]

_COMMON_KEYS = "name license description citation credits card labels visibility_delta_mm private_splits units"
SEQUENCE_KEYS = ("objects", "splits", "public_columns")  # of a layout whose folders are sequences
_USUAL_SIZES_MM = (3, 3000)  # a factor of 1000, so that no mesh fits both metres and millimetres
_UNLISTED_SPLIT = "other"


@dataclass(frozen=True, slots=True)
class Settings:
    """The optional capture.toml of an imported folder, over what the layout fixes."""

    config: Config
    stated_units: frozenset[str]  # the keys of [units] that the user set

    @classmethod
    def of(cls, raw: Path, layout: str, units: Mapping[str, str], keys: Collection[str] = ()) -> "Settings":
        """Read the folder's settings over the layout's `units`. `keys` are the further sections that it takes.

        Of a section that is given as "section.key", it takes only that key.
        """
        config = find_config(raw) or Config(raw / CAPTURE_FILE, {"name": raw.resolve().name})
        partly = {key.partition(".")[0] for key in keys if "." in key}
        given = {*config.values, *(f"{name}.{key}" for name in partly for key in config.section(name))}
        if idle := sorted(given - {"rig", *_COMMON_KEYS.split(), *keys, *partly}):
            hint = 'Remove it, or set rig = "frames" if the folder is not to be imported.'
            raise config.error(idle[0], f"this has no effect on the {layout} layout", hint)
        stated = config.section("units")
        values = {**config.values, "rig": layout, "units": {**units, **stated}}
        return cls(replace(config, values=values), frozenset(stated))

    def about(self, poses: str) -> Document:
        """Describe the capture. The user's `labels` only add to `poses`, so no estimate passes for ground truth."""
        about = self.config.about(poses)
        if "labels" in self.config.values:
            about["labels"]["poses"] = f"{poses}. {self.config.values['labels']}"
        return about

    def require_usual_sizes(self, models: Iterable[ObjectModel]) -> None:
        """Refuse a mesh whose size suggests another unit, unless the user has stated the unit."""
        for model in models:
            is_stated = "model" in self.stated_units or "unit" in self.config.section("objects").get(model.name, ())
            size_mm = model.mesh.length_mm
            if not is_stated and not _USUAL_SIZES_MM[0] <= size_mm < _USUAL_SIZES_MM[1]:
                cause = f"in the layout's unit, {model.name} would be {size_mm:,.6g} mm long"
                hint = 'bopkit does not guess units. Set model to "mm", "cm" or "m", and pose too if it differs.'
                raise self.config.error("[units]", cause, hint)

    def depth_scale(self, in_files: float | None, path: Path | str) -> float:
        """Return the millimetres in one step: the user's, or else what the layout's file at `path` says."""
        if in_files is None or "depth" in self.stated_units:
            return self.config.mm_per_unit("depth")
        if not 0 < in_files < 1000:
            hint = f"Set depth under [units] in {CAPTURE_FILE} to the millimetres in one step."
            raise DataError(f"one step of depth would be {in_files:g} mm", hint, path)
        return in_files


def read_images(colour_path: str, depth_path: str | None) -> tuple[dict[str, Image], tuple[int, int]]:
    """Read a frame's images by modality, and their height and width."""
    colour = RawImage.of(InputFile.at(colour_path))
    if depth_path is None:
        return {"rgb": colour}, colour.shape
    depth = png_depth(InputFile.at(depth_path))
    require_shape(depth_path, depth.shape, colour.shape, "Align depth to the colour camera first.")
    return {"rgb": colour, "depth": depth}, colour.shape


def mask_file(path: str, shape: tuple[int, int]) -> InputFile:
    header = read_header(path)
    require_shape(path, (header.height, header.width), shape, MASK_SIZE_HINT)
    return InputFile.at(path)


def partner(paths: Mapping[str, str], stem: str, kind: str, folder: Path) -> str | None:
    """Return the frame's file of a kind that every frame has, or none."""
    if paths and stem not in paths:
        raise DataError(f"frame {stem} has no {kind}", "Add it, or remove the frame.", folder)
    return paths.get(stem)


def split_by_lists(scene: Scene, listed: Mapping[str, Collection[int]], folder: Path) -> list[Scene]:
    """Make one scene for each split that lists some of its image ids. Without lists it stays whole."""
    parts: dict[str, list[Frame]] = defaultdict(list)
    for frame in scene.frames:
        splits = [split for split, im_ids in listed.items() if frame.im_id in im_ids]
        if len(splits) > 1:
            cause = f"frame {frame.im_id} is listed for both {' and '.join(splits)}"
            raise DataError(cause, "Take it out of one list.", folder)
        parts[splits[0] if splits else _UNLISTED_SPLIT if listed else scene.split].append(frame)
    return [replace(scene, split=split, frames=frames) for split, frames in parts.items()]


def first_child(folder: Path, names: Iterable[str]) -> Path | None:
    return next(filter(None, (child(folder, name) for name in names)), None)
