"""Choosing the scenes to pull, and making the manifests and targets fit them."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from bopkit.bop import layout
from bopkit.bop.grids import remaining_grid
from bopkit.errors import BopkitError, DataError
from bopkit.loader.selection import as_list, require_known
from bopkit.model import condition_key
from bopkit.storage.documents import Document

_TARGETS = re.compile(r"test_targets_(?:multiview_)?bop[0-9]+(?:_(.+))?\.json")

SceneIds = Mapping[str, Collection[int]]  # by split


class _Target(msgspec.Struct):
    scene_id: int


def matching_scenes(
    scenes: Mapping[str, Mapping[int, Document]], where: Mapping[str, Any], location: str
) -> dict[str, set[int]]:
    """By split. A condition or a value has to occur in one of the splits, not in each."""
    described = [scene["conditions"] for own in scenes.values() for scene in own.values()]
    require_known("condition", where, sorted({name for conditions in described for name in conditions}), location)
    wanted = {}
    for name, values in where.items():
        known = dict.fromkeys(conditions[name] for conditions in described if name in conditions)
        wanted[name] = [_as_stored(value, list(known)) for value in as_list(values)]
        require_known(name, wanted[name], known, location)
    chosen = {
        split: {
            scene_id
            for scene_id, scene in own.items()
            if all(scene["conditions"].get(name, ...) in values for name, values in wanted.items())
        }
        for split, own in scenes.items()
    }
    if not any(chosen.values()):
        raise BopkitError("no scene meets all these conditions", "`bopkit info` lists what there is.", location)
    return chosen


def _as_stored(value: Any, known: list[Any]) -> Any:
    """On a command line, numbers and truth values are text too."""
    if isinstance(value, str) and value not in known:
        for stored in known:
            if condition_key(stored) == condition_key(value):
                return stored
        with suppress(ValueError):
            return msgspec.json.decode(value.lower(), type=int | float | bool | None)
    return value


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
