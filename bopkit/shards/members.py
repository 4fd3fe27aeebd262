"""Views as tar members, under the names that bop_toolkit looks for.

In a grouped shard, all of a sweep's views of one pose and brightness are one WebDataset sample:

camera.json  gt.json  mask.json  scenes.json          what they all share
rgb.e156g48.png                                       one for each colour setting
depth.0.png  gt_info.0.json  mask_visib.0.json        one of each for each depth mode
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import imagecodecs
import msgspec
import numpy as np

from bopkit.bop.description import SplitManifest
from bopkit.bop.view import View
from bopkit.codecs import png, tiff
from bopkit.codecs.images import JPEG_SIGNATURE, decode_image, reading_image, without_alpha, without_metadata
from bopkit.codecs.run_lengths import encode_masks
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.model import Conditions
from bopkit.storage.documents import dumps
from bopkit.storage.files import InputFile, read_bytes

LONGEST_MEMBER = "mask_visib.json"


def documents(view: View) -> dict[str, object]:
    labels = {"camera.json": view.camera, "gt.json": view.gt, "gt_info.json": view.gt_info}
    return {member: document for member, document in labels.items() if document is not None}


def encode_members(view: View, codec: str | None, known: dict[Any, Any]) -> dict[str, bytes]:
    """Make a view's members. `known` keeps what has been made of files that other views may share."""
    members = {member: dumps(document) for member, document in documents(view).items()}
    for kind, paths in view.mask_paths.items():
        if (files := tuple(map(InputFile.at, paths))) not in known:
            known[files] = encode_masks(view.read_masks(kind))
        members[f"{kind}.json"] = known[files]
    for modality, path in view.images.items():
        if (key := (modality, InputFile.at(path))) not in known:
            known[key] = (_zstd_image if codec == "zstd" else _stock_image)(modality, read_bytes(path), path)
        suffix, data = known[key]
        members[f"{modality}.{suffix}"] = data
    return dict(sorted(members.items()))


def _zstd_image(modality: str, data: bytes, path: str) -> tuple[str, bytes]:
    """A JPEG stays: it decodes quickly, and would grow tenfold."""
    if modality == "rgb" and data.startswith(JPEG_SIGNATURE):
        return _stock_image(modality, data, path)
    return "tiff", as_tiff(data, path, "zstd")


def _stock_image(modality: str, data: bytes, path: str) -> tuple[str, bytes]:
    """Keep the file where a stock name fits its format, and else put the same pixels in one that does."""
    if modality == "gray":
        if not data.startswith(tiff.SIGNATURES):
            return "tiff", as_tiff(data, path, "deflate")
        with reading_image(path):
            return "tiff", tiff.without_metadata(data)
    is_png = data.startswith(png.SIGNATURE)
    if is_png or (modality == "rgb" and data.startswith(JPEG_SIGNATURE)):
        with reading_image(path):  # shards get published, and another tool's dataset may still hold GPS data
            return "png" if is_png else "jpg", without_metadata(data)
    # libpng rather than ISA-L, whose output may differ from one processor to the next.
    return "png", bytes(imagecodecs.png_encode(_whole_numbers(decode_image(data, path), path), level=3))


def as_tiff(data: bytes, path: str, compression: Literal["deflate", "zstd"]) -> bytes:
    """Encode the pixels of an image file as a TIFF, without any alpha channel."""
    return tiff.encode(_whole_numbers(without_alpha(decode_image(data, path)), path), compression)


def _whole_numbers(pixels: Array, path: str) -> Array:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    with np.errstate(invalid="ignore"):
        converted = pixels.astype(np.uint16)
    if not np.array_equal(converted, pixels):
        hint = "Store whole numbers from 0 to 65535; for depth, put the step in depth_scale."
        raise DataError(f"a shard cannot hold these {pixels.dtype} pixels without loss", hint, path)
    return converted


SCENES_MEMBER = "scenes.json"
SCENES_TYPE = [{"scene_id": "int64", "rgb": "string", "depth_mode": "int64"}]
_BY_DEPTH_MODE = ("depth", "gt_info", "mask_visib")


class Variant(NamedTuple):
    """What tells a scene from the others of its group."""

    group: str
    rgb: str
    depth_mode: int | None
    share: float  # of its files' bytes that no other scene of the group has, roughly


def group_variants(manifest: SplitManifest) -> dict[int, Variant]:
    """Describe each scene of a sweep, by its id. A grid with one combination has nothing to group, and gives none."""
    grid = manifest.grid
    if not grid or (combinations := len(grid.rgb) * (modes := max(1, len(grid.depth_mode)))) < 2:
        return {}
    share = (combinations / modes + modes) / (2 * combinations)
    return {
        scene.scene_id: Variant(
            f"{scene.sequence}/{scene.conditions.get('brightness')}",
            str(scene.conditions.get("rgb")),
            scene.depth_mode,
            share,
        )
        for scene in manifest.scenes
    }


def _labels(rgb: str, depth_mode: int | None) -> tuple[str, str]:
    """Return what stands for a colour setting and for a depth mode in the names of members."""
    return "".join(filter(str.isalnum, rgb.lower())), "" if depth_mode is None else str(depth_mode)


def _label_of(kind: str, colour: str, depth: str) -> str:
    return colour if kind == "rgb" else depth if kind in _BY_DEPTH_MODE else ""


def encode_group(
    views: Sequence[View], variant_of: Mapping[int, Variant], codec: str | None
) -> tuple[dict[str, dict[str, bytes]], list[tuple[str, str, str]]]:
    """Return the members in parts by label, and for each view the labels of its shared, colour and depth part."""
    parts: dict[str, dict[str, bytes]] = {"": {}}
    known: dict[Any, Any] = {}
    labels = []
    for view in views:
        variant = variant_of[view.scene_id]
        colour, depth = _labels(variant.rgb, variant.depth_mode)
        labels.append(("", colour, depth))
        for name, data in encode_members(view, codec, known).items():
            kind, _, suffix = name.partition(".")
            label = _label_of(kind, colour, depth)
            if parts.setdefault(label, {}).setdefault(f"{kind}.{label}.{suffix}" if label else name, data) != data:
                cause = f"its {kind} differs from that of another scene of the same pose and brightness"
                place = f"scene {view.scene_id}, image {view.im_id}"
                raise DataError(cause, "Convert the sweep again, or shard it without --grouped.", place=place)
    scenes = [
        {
            "scene_id": view.scene_id,
            "rgb": variant_of[view.scene_id].rgb,
            "depth_mode": variant_of[view.scene_id].depth_mode,
        }
        for view in views
    ]
    parts[""][SCENES_MEMBER] = dumps(scenes)
    return parts, labels


class _GroupedScene(msgspec.Struct):
    scene_id: int
    rgb: str
    depth_mode: int | None


def split_group(members: Mapping[str, bytes]) -> list[tuple[int, Conditions, dict[str, bytes]]]:
    """Undo `encode_group`: give each view's scene id, settings and members. A damaged list raises ValueError."""
    parts = {name: (name.partition(".")[0], "".join(name.split(".")[1:-1])) for name in members}
    views: list[tuple[int, Conditions, dict[str, bytes]]] = []
    for scene in msgspec.json.decode(members[SCENES_MEMBER], type=list[_GroupedScene]):
        labels = _labels(scene.rgb, scene.depth_mode)
        chosen = {name: members[name] for name, (kind, label) in parts.items() if label == _label_of(kind, *labels)}
        views.append((scene.scene_id, {"rgb": scene.rgb, "depth_mode": scene.depth_mode}, chosen))
    return views
