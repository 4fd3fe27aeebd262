"""GigaPose: BOP-webdataset tars that keep to the assumptions of its reader."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from bopkit.bop.layout import sample_key
from bopkit.bop.view import View
from bopkit.codecs import png
from bopkit.exports.contents import Files, Original, as_bytes, colour_image, depth_image
from bopkit.exports.plan import Export, ExportedScene, ExportPlan, Part, Selection, Workspace, visible_masks
from bopkit.shards import tar
from bopkit.shards.members import encode_members
from bopkit.storage.documents import dumps
from bopkit.storage.files import list_names
from bopkit.writing.shard.plan import SHARD_BYTES, ScenePlan, ShardPlan, plan_scene, plan_shards

_SKIPPED = (101, 102, 108, 114, 701)  # in any dataset, without a warning
_DEPTH_STEP_MM = 0.1  # it divides by 10, whatever depth_scale says
_SEED = 0


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    parts: dict[str, Part] = {"models": partial(_side_files, selection.store.root, selection.models_info().parent)}
    warnings = []
    for split, streams in selection.streams.items():
        read = partial(_plan_stream, workspace.scratch, split in selection.withheld)
        scenes = list(workspace.map(f"reading {split}", read, streams))
        warnings += [warning for scene in scenes for warning in scene.warnings]
        if not all("depth" in scene.fields for scene in scenes):
            warnings.append(f"{split} lacks depth and gets zeros: GigaPose can be tested on it, but not trained")
        shards = dict(zip(_shard_numbers(), plan_shards(split, scenes, SHARD_BYTES, None, {}), strict=False))
        # The index is looked for beside the tars if their folder has "test" in its name, and else above them.
        folder = split if "test" in split else f"{split}/shards"
        for number, shard in shards.items():
            content = partial(_tar, workspace.scratch, shard)
            parts[f"{split}/{number}"] = partial(dict, {f"{folder}/shard-{number:06d}.tar": content})
        parts[f"{split}/index"] = partial(
            dict, {f"{split}/key_to_shard.json": partial(_index, workspace.scratch, shards)}
        )
    return ExportPlan(parts, "Use it as a dataset folder under GigaPose's root_dir, with depth_scale 10.", warnings)


def _shard_numbers() -> Iterator[int]:
    return (number for number in count() if number not in _SKIPPED)


def _plan_stream(spools: Path, is_private: bool, stream: ExportedScene) -> ScenePlan:
    scene = plan_scene(spools, _SEED, is_private, (stream.scene, None))
    return replace(scene, rows={"": scene.rows[stream.sensor]})


def _side_files(root: Path, models: Path) -> Files:
    files: Files = {
        f"models/{name}": Original.at(models / name) for name in list_names(models) if (models / name).is_file()
    }
    return files | {path.name: Original.at(path) for path in sorted(root.glob("test_targets_*.json"))}


def _key(view: View) -> str:
    return sample_key(view.scene_id, view.im_id, "")  # it splits a key at its only underscore


def _index(spools: Path, shards: dict[int, ShardPlan]) -> Iterator[bytes]:
    yield b"{"
    for number, shard in shards.items():
        yield (b"," if number else b"") + dumps({_key(view): number for view in shard.views(spools)})[1:-1]
    yield b"}"


def _tar(spools: Path, shard: ShardPlan) -> Iterator[bytes]:
    for view in shard.views(spools):
        yield tar.pack(_key(view), _members(view))
    yield tar.END


def _members(view: View) -> dict[str, bytes]:
    labels = replace(
        view,
        camera={**view.camera, "depth_scale": _DEPTH_STEP_MM},
        gt_info=None if view.gt is None else view.gt_info or [],
        images={},
        masks={} if view.gt is None else {"mask_visib": list(visible_masks(view))},
    )
    suffix, colour = colour_image(view.picture_path, allow_jpeg=True)
    if "depth" in view.images:
        depth = as_bytes(depth_image(view.images["depth"], view.camera["depth_scale"], _DEPTH_STEP_MM))
    else:  # its reader opens this member even where nothing uses it
        depth = png.encode(np.zeros(view.shape(), np.uint16))
    return {**encode_members(labels, None, {}), "depth.png": depth, f"rgb{suffix}": as_bytes(colour)}


EXPORT = Export(_plan, takes_unlabelled=True)
