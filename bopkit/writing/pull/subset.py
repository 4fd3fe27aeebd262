"""Choosing the scenes to pull, and making the manifests and targets fit them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from bopkit.bop import layout
from bopkit.bop.conditions import matching, require_some
from bopkit.bop.sweeps import remaining_grid
from bopkit.errors import DataError
from bopkit.storage.documents import Document

_TARGETS = re.compile(r"test_targets_(?:multiview_)?bop[0-9]+(?:_(.+))?\.json")

SceneIds = Mapping[str, Collection[int]]  # by split


class _Target(msgspec.Struct):
    scene_id: int


def matching_scenes(
    scenes: Mapping[str, Mapping[int, Document]], where: Mapping[str, Any], location: str
) -> dict[str, set[int]]:
    """By split. A condition or a value has to occur in one of the splits, not in each."""
    every = {(split, key): scene["conditions"] for split, own in scenes.items() for key, scene in own.items()}
    chosen = require_some(matching(every, where, location), location)
    return {split: {key for key in own if (split, key) in chosen} for split, own in scenes.items()}


def narrowed_manifests(manifests: Mapping[str, Document], pulled: SceneIds) -> dict[str, Document]:
    kept = {
        split: [scene for scene in manifest["scenes"] if scene["scene_id"] in pulled[split]]
        for split, manifest in manifests.items()
    }
    narrowed: dict[str, Document] = {}
    for split, scenes in kept.items():
        manifest = {**manifests[split], "samples": sum(scene["samples"] for scene in scenes), "scenes": scenes}
        if "grid" in manifest:
            manifest["grid"] = remaining_grid(manifest["grid"], split, kept)
            if manifest["grid"] is None:
                del manifest["grid"]
        narrowed[split] = manifest
    return narrowed


def target_splits(name: str, splits: Collection[str], is_ours: bool) -> list[str]:
    """The splits that a targets file is for; none for any other file. In others' datasets, test splits share one."""
    if not (match := _TARGETS.fullmatch(name)):
        return []
    tests = [split for split in layout.targets_files(splits) if split.startswith("test")]
    return [match[1]] if match[1] else tests[:1] if is_ours else tests


def narrowed_targets(data: bytes, scene_ids: Collection[int], path: str) -> bytes:
    """The entries stay as they are, since official targets cannot be derived."""
    try:
        entries, decode = msgspec.json.decode(data, type=list[msgspec.Raw]), msgspec.json.Decoder(_Target).decode
        return b"[\n  %b\n]\n" % b",\n  ".join(entry for entry in entries if decode(entry).scene_id in scene_ids)
    except ValueError as error:
        raise DataError(f"cannot read these targets: {error}", "Pull without --where.", path) from None
