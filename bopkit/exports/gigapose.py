"""GigaPose: BOP-webdataset tars that keep to the assumptions of its reader."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.scenes import ImageRecord
from bopkit.codecs import png
from bopkit.codecs.images import read_header
from bopkit.exports.contents import Files, Original, as_bytes, colour_image, depth_image
from bopkit.exports.plan import Part, Plan, Workspace
from bopkit.exports.source import Source, View, picture, visible_masks
from bopkit.shards import tar
from bopkit.shards.members import encode_members
from bopkit.shards.views import sample_key
from bopkit.storage.documents import dumps
from bopkit.storage.files import list_names
from bopkit.writing.shard.plan import SHARD_BYTES, ScenePlan, ShardPlan, plan_scene, plan_shards

_SKIPPED = (101, 102, 108, 114, 701)  # in any dataset, without a warning
_DEPTH_STEP_MM = 0.1  # it divides by 10, whatever depth_scale says
_SEED = 0


def plan(source: Source, workspace: Workspace) -> Plan:
    parts: dict[str, Part] = {"models": partial(_side_files, source.root, source.models_info().parent)}
    warnings = []
    for split, views in source.views.items():
        read = partial(_plan_view, workspace.scratch, split in source.withheld)
        scenes = list(workspace.map(f"reading {split}", read, views))
        warnings += [warning for scene in scenes for warning in scene.warnings]
        if not all("depth" in scene.fields for scene in scenes):
            warnings.append(f"{split} lacks depth and gets zeros: GigaPose can be tested on it, but not trained")
        shards = dict(zip(_shard_numbers(), plan_shards(split, scenes, SHARD_BYTES, None, {}), strict=False))
        # The index is looked for beside the tars if their folder has "test" in its name, and else above them.
        folder = split if "test" in split else f"{split}/shards"
        for number, shard in shards.items():
            content = partial(_tar, source.root, workspace.scratch, shard)
            parts[f"{split}/{number}"] = partial(dict, {f"{folder}/shard-{number:06d}.tar": content})
        parts[f"{split}/index"] = partial(
            dict, {f"{split}/key_to_shard.json": partial(_index, workspace.scratch, shards)}
        )
    return Plan(parts, "Use it as a dataset folder under GigaPose's root_dir, with depth_scale 10.", warnings)


def _shard_numbers() -> Iterator[int]:
    return (number for number in count() if number not in _SKIPPED)


def _plan_view(spools: Path, is_private: bool, view: View) -> ScenePlan:
    scene = plan_scene(spools, _SEED, is_private, (view.scene, None))
    return replace(scene, rows={"": scene.rows[view.sensor]})


def _side_files(root: Path, models: Path) -> Files:
    files: Files = {
        f"models/{name}": Original.at(models / name) for name in list_names(models) if (models / name).is_file()
    }
    return files | {path.name: Original.at(path) for path in sorted(root.glob("test_targets_*.json"))}


def _key(record: ImageRecord) -> str:
    return sample_key(record.scene_id, record.im_id, "")  # it splits a key at its only underscore


def _index(spools: Path, shards: dict[int, ShardPlan]) -> Iterator[bytes]:
    yield b"{"
    for number, shard in shards.items():
        yield (b"," if number else b"") + dumps({_key(record): number for record in shard.records(spools)})[1:-1]
    yield b"}"


def _tar(root: Path, spools: Path, shard: ShardPlan) -> Iterator[bytes]:
    for record in shard.records(spools):
        yield tar.pack(_key(record), _members(record, root / layout.scene_path(shard.split, record.scene_id)))
    yield tar.END


def _members(record: ImageRecord, scene_path: Path) -> dict[str, bytes]:
    labels = replace(
        record,
        camera={**record.camera, "depth_scale": _DEPTH_STEP_MM},
        gt_info=None if record.gt is None else record.gt_info or [],
        images={},
        masks={} if record.gt is None else {"mask_visib": list(visible_masks(record, scene_path))},
    )
    suffix, colour = colour_image(picture(record), allow_jpeg=True)
    if "depth" in record.images:
        depth = as_bytes(depth_image(record.images["depth"], record.camera["depth_scale"], _DEPTH_STEP_MM))
    else:  # its reader opens this member even where nothing uses it
        header = read_header(picture(record))
        depth = png.encode(np.zeros((header.height, header.width), np.uint16))
    return {**encode_members(labels, None, {}), "depth.png": depth, f"rgb{suffix}": as_bytes(colour)}
