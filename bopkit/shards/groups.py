"""Grouped shards: all of a sweep's samples of one pose and brightness as one WebDataset sample.

camera.json  gt.json  mask.json  scenes.json          what they all share
rgb.e156g48.png                                       one for each colour setting
depth.0.png  gt_info.0.json  mask_visib.0.json        one of each for each depth mode
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bopkit.bop.scenes import ImageRecord
from bopkit.errors import DataError
from bopkit.shards.members import encode_members
from bopkit.storage.documents import Document, dumps

SCENES_MEMBER = "scenes.json"
SCENES_TYPE = [{"scene_id": "int64", "rgb": "string", "depth_mode": "int64"}]
_BY_DEPTH_MODE = ("depth", "gt_info", "mask_visib")


class Variant(NamedTuple):
    """What tells a scene from the others of its group."""

    group: str
    rgb: str
    depth_mode: int | None
    share: float  # of its files' bytes that no other scene of the group has, roughly


def variants(manifest: Document | None) -> dict[int, Variant]:
    """By scene id. None at all unless the split is a sweep with something to group."""
    grid = manifest and manifest.get("grid")
    if not (manifest and grid) or (combinations := len(grid["rgb"]) * (modes := max(1, len(grid["depth_mode"])))) < 2:
        return {}
    share = (combinations / modes + modes) / (2 * combinations)
    own = ((scene, scene["conditions"]) for scene in manifest["scenes"])
    return {
        scene["scene_id"]: Variant(
            f"{scene.get('sequence')}/{conditions.get('brightness')}",
            str(conditions.get("rgb")),
            conditions.get("depth_mode"),
            share,
        )
        for scene, conditions in own
    }


def encode_group(
    records: Sequence[ImageRecord], variant_of: Mapping[int, Variant], codec: str | None
) -> tuple[dict[str, dict[str, bytes]], list[tuple[str, str, str]]]:
    """The members in parts by label, and for each record the labels of its shared, colour and depth part."""
    parts: dict[str, dict[str, bytes]] = {"": {}}
    known: dict[Any, Any] = {}
    labels = []
    for record in records:
        variant = variant_of[record.scene_id]
        colour, depth = (
            "".join(filter(str.isalnum, variant.rgb.lower())),
            "" if variant.depth_mode is None else str(variant.depth_mode),
        )
        labels.append(("", colour, depth))
        for name, data in encode_members(record, codec, known).items():
            kind, _, suffix = name.partition(".")
            label = colour if kind == "rgb" else depth if kind in _BY_DEPTH_MODE else ""
            if parts.setdefault(label, {}).setdefault(f"{kind}.{label}.{suffix}" if label else name, data) != data:
                cause = f"its {kind} differs from that of another scene of the same pose and brightness"
                place = f"scene {record.scene_id}, image {record.im_id}"
                raise DataError(cause, "Convert the sweep again, or shard it without --grouped.", place=place)
    scenes = [
        {
            "scene_id": each.scene_id,
            "rgb": variant_of[each.scene_id].rgb,
            "depth_mode": variant_of[each.scene_id].depth_mode,
        }
        for each in records
    ]
    parts[""][SCENES_MEMBER] = dumps(scenes)
    return parts, labels
