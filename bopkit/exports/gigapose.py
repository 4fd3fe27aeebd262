"""GigaPose: a root folder for each split, with tars that keep to the assumptions of its reader, and templates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.bop import layout
from bopkit.bop.models import cached_mesh
from bopkit.bop.view import View
from bopkit.codecs.run_lengths import encode_masks
from bopkit.errors import DataError, counted
from bopkit.exports.contents import (
    Files,
    Original,
    as_bytes,
    as_mask,
    colour_image,
    depth_image,
    depth_png,
    model_files,
)
from bopkit.exports.detections import CAUTION, bop_detections
from bopkit.exports.plan import Export, ExportPlan, Part, Selection, Workspace, is_test, mask_files, overrides
from bopkit.exports.stand_in import StandIn
from bopkit.exports.targets import TARGETS_NAME, SearchedScene, searched_scenes, targets_file
from bopkit.exports.templates import as_npy, colour_file, depth_file, template_poses, templates, viewpoints
from bopkit.geometry.arrays import Array
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.render import nearest_surface
from bopkit.labels.derive import render_instances
from bopkit.shards import tar
from bopkit.shards.members import encode_members
from bopkit.storage.build import Spool
from bopkit.storage.documents import dumps
from bopkit.store.pinhole import PinholeMaker
from bopkit.writing.shard.plan import SHARD_BYTES, ScenePlan, ShardPlan, plan_scene, plan_shards

_SKIPPED = (101, 102, 108, 114, 701)  # in any dataset, without a warning
_DEPTH_STEP_MM = 0.1  # it divides by 10, whatever depth_scale says
_SEED = 0
_TRAINING_NAME = "gso"  # what its train.py reads by default
_TRAINING_ZOOM = 10  # in training it takes a template for that of an object this much larger
_DETECTIONS = "default_detections/core19_model_based_unseen/cnos-fastsam"
_CAMERA = Pinhole(640, 480, 572.4114, 573.57043, 320.0, 240.0)
# In training it finds a template by its place in a table of its own, where rounding has shuffled each ring of views.
# fmt: off
_VIEW_ORDER = [
    0, 1, 3, 4, 5, 2, 10, 8, 6, 7, 9, 11, 13, 14, 15, 12, 20, 25, 21, 24, 16, 19, 22, 23, 17, 18, 26, 28, 29, 30, 27,
    33, 35, 31, 32, 34, 36, 41, 42, 45, 37, 40, 43, 44, 38, 39, 46, 48, 49, 50, 47, 55, 60, 56, 59, 52, 53, 51, 54, 57,
    58, 62, 65, 61, 66, 67, 70, 68, 69, 63, 64, *range(71, 91), 97, 98, 92, 93, 91, 94, 95, 100, 96, 99, 103, 104, 107,
    110, 108, 109, 102, 105, 101, 106, 114, 111, 112, 113, 115, 122, 123, 117, 118, 121, 124, 116, 119, 125, 120, 127,
    129, 130, 126, 128, 134, 131, 132, 133, 135, 143, 144, 138, 139, 142, 145, 137, 140, 136, 141, 149, 146, 147, 148,
    150, 152, 154, 155, 151, 153, 159, 156, 157, 158, 160, 161,
]
# fmt: on


class _TarObjects(NamedTuple):
    ids: Mapping[int, int]  # in the export, by the dataset's own
    meshes: Mapping[int, Original]
    maker: PinholeMaker


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    stand_in, models = StandIn.of(selection), selection.models()
    objects = _TarObjects(
        stand_in.ids, {obj_id: Original.at(path) for obj_id, path in models.items()}, selection.store.pinhole_maker
    )
    parts: dict[str, Part] = {"ids": stand_in.files}
    warnings: list[str] = []
    usage: list[str] = []
    zooms = {stand_in.name: 1}
    for split in selection.streams:
        trains = selection.is_labelled(split) and not is_test(split)
        scenes = searched_scenes(selection, split)
        shards = _plan_tars(workspace, split, scenes, trains, warnings)
        root = f"{split}/{_TRAINING_NAME if trains else stand_in.name}"
        folder = f"{root}/{'train_pbr_web' if trains else 'test'}"
        for number, shard in shards.items():
            content = partial(_tar, workspace.scratch, shard, objects)
            parts[f"{split}/{number}"] = partial(dict, {f"{folder}/shard-{number:06d}.tar": content})
        files: Files = {f"{root if trains else folder}/key_to_shard.json": partial(_index, workspace.scratch, shards)}
        if trains:
            zooms[_TRAINING_NAME] = _TRAINING_ZOOM
            files[f"{root}/{layout.MODELS_INFO}"] = dumps([{"obj_id": obj_id} for obj_id in stand_in.ids.values()])
        else:
            parts |= _test_parts(selection, split, scenes, stand_in)
        parts[f"{split}/index"] = partial(dict, files)
        usage.append((_training if trains else _testing)(selection, workspace.out, split))
    for obj_id, path in models.items():
        parts[f"templates/{obj_id}"] = partial(_template_files, zooms, stand_in.ids[obj_id], path)
    warnings += (
        f"the origin of object {obj_id} is far from its middle, and GigaPose's distances are right only for the middle"
        for obj_id, path in models.items()
        if _is_off_centre(path)
    )
    usage += [CAUTION] if any(map(selection.is_labelled, filter(is_test, selection.streams))) else []
    return ExportPlan(parts, "\n".join([*usage, *stand_in.steps()]), warnings)


def _is_off_centre(path: Path) -> bool:
    low_mm, high_mm = cached_mesh(path).vertices_mm.min(axis=0), cached_mesh(path).vertices_mm.max(axis=0)
    return bool(np.linalg.norm(low_mm + high_mm) / 2 > np.linalg.norm(high_mm - low_mm) / 4)


def _places(role: str, out: Path, split: str) -> dict[str, str]:
    loader = f"data.{role}.dataloader"
    return {f"{loader}.root_dir": str(out / split), f"{loader}.template_config.dir": str(out / "templates")}


def _testing(selection: Selection, out: Path, split: str) -> str:
    name = StandIn.of(selection).name
    settings = {"test_dataset_name": name, "run_id": split, **_places("test", out, split)}
    if selection.is_labelled(split):
        return f"To test on {split}, in GigaPose: python test.py {overrides(settings)}"
    if searched_scenes(selection, split)[0].listed is None:
        settings["test_setting"] = "detection"
    step = f"put a detector's BOP file, with {name} in its name, into {split}/{_DETECTIONS}/"
    return f"To test on {split}, {step}. Then, in GigaPose: python test.py {overrides(settings)}"


def _training(selection: Selection, out: Path, split: str) -> str:
    settings = {**_places("train", out, split), "data.test.dataloader.test_setting": "localization"}
    tests = [name for name in selection.streams if is_test(name) and selection.is_labelled(name)]
    tests.sort(key=lambda name: "val" not in name)
    if tests and StandIn.of(selection).name == "ycbv":  # the only name that it validates on
        check, settings = f"checking on {tests[0]}", settings | _places("test", out, tests[0])
    else:
        check = "checking on its own download of YCB-V"
    return f"To train on {split}, {check}, in GigaPose: python train.py {overrides(settings)}"


def _test_parts(selection: Selection, split: str, scenes: list[SearchedScene], stand_in: StandIn) -> dict[str, Part]:
    root, infos = f"{split}/{stand_in.name}", selection.store.models_info
    infos = {new: infos.get(own, {}) for own, new in stand_in.ids.items()}
    files: Files = {f"{root}/models/{layout.MODELS_INFO}": dumps(infos)}
    if selection.is_labelled(split) or scenes[0].listed is not None:
        files[f"{root}/{TARGETS_NAME}"] = partial(targets_file, scenes, stand_in.ids)
    parts: dict[str, Part] = {f"{split}/tables": partial(dict, files)}
    for obj_id, path in selection.models().items():
        parts[f"{split}/models/{obj_id}"] = partial(model_files, f"{root}/models", stand_in.ids[obj_id], path)
    if selection.is_labelled(split):
        # It crops what is visible, as in training.
        name = f"{split}/{_DETECTIONS}/ground-truth_{stand_in.name}-test.json"
        parts[f"{split}/detections"] = bop_detections(name, selection.streams[split], "mask_visib", stand_in.ids)
    return parts


def _template_files(zooms: Mapping[str, int], obj_id: int, path: Path) -> Files:
    poses = template_poses(path, viewpoints(2)[_VIEW_ORDER])
    files: Files = {}
    for name, zoom in zooms.items():
        zoomed = poses.copy()
        zoomed[:, :3, 3] *= zoom
        files[f"templates/{name}/object_poses/{obj_id:06d}.npy"] = as_npy(zoomed)
    for number, template in enumerate(templates(path, poses, _CAMERA, is_lit=False)):
        for name, zoom in zooms.items():
            stem = f"templates/{name}/{obj_id:06d}/{number:06d}"
            files[f"{stem}.png"] = partial(colour_file, template)
            files[f"{stem}_depth.png"] = partial(depth_file, template, 1 / zoom)
    return files


def _plan_tars(
    workspace: Workspace, split: str, scenes: list[SearchedScene], trains: bool, warnings: list[str]
) -> dict[int, ShardPlan]:
    read = partial(_plan_stream, workspace.scratch, trains)
    plans, left_out = zip(*workspace.map(f"reading {split}", read, scenes), strict=True)
    warnings += (warning for plan in plans for warning in plan.warnings)
    if sum(left_out):
        warnings.append(f"left out {counted(sum(left_out), 'image')} of {split} with no target, where GigaPose stops")
    numbers = (number for number in count() if number not in _SKIPPED)
    return dict(zip(numbers, plan_shards(split, list(plans), SHARD_BYTES, None, {}), strict=False))


def _plan_stream(spools: Path, trains: bool, scene: SearchedScene) -> tuple[ScenePlan, int]:
    """Return the plan of the images that GigaPose can take, and how many others there are."""
    folder = scene.stream.scene
    plan = plan_scene(spools, _SEED, scene.stream.is_withheld, (folder, None))
    rows, spool = plan.rows[scene.stream.sensor], Spool(spools / layout.scene_path(folder.split, folder.scene_id))
    views = (scene.stream.exported(next(spool.read(offset))) for offset in rows["offset"].tolist())
    kept = rows[[_is_usable(view, scene, trains) for view in views]]
    return replace(plan, rows={"": kept} if len(kept) else {}), len(rows) - len(kept)


def _is_usable(view: View, scene: SearchedScene, trains: bool) -> bool:
    if not trains:
        return bool(scene.counts(view)) or (not scene.is_labelled and scene.listed is None)
    # It passes over an instance that is exactly 10% visible too.
    fractions = (info["visib_fract"] for info in view.gt_info or ())
    return bool(scene.counts(view)) and max(fractions) > layout.MIN_VISIB_FRACT


def _key(view: View) -> str:
    return layout.sample_key(view.scene_id, view.im_id, "")  # it splits a key at its only underscore


def _index(spools: Path, shards: dict[int, ShardPlan]) -> Iterator[bytes]:
    yield b"{"
    for number, shard in shards.items():
        yield (b"," if number else b"") + dumps({_key(view): number for view in shard.views(spools)})[1:-1]
    yield b"}"


def _tar(spools: Path, shard: ShardPlan, objects: _TarObjects) -> Iterator[bytes]:
    for view in shard.views(spools):
        yield tar.pack(_key(view), _members(objects.maker(view) if "cam_model" in view.camera else view, objects))
    yield tar.END


def _members(view: View, objects: _TarObjects) -> dict[str, bytes]:
    if unknown := {pose["obj_id"] for pose in view.gt or ()} - objects.ids.keys():
        raise DataError(f"object {min(unknown)} has no model", "Run `bopkit validate`.", view.origin)
    labels = replace(
        view,
        camera={**view.camera, "depth_scale": _DEPTH_STEP_MM},
        gt=view.gt and [{**pose, "obj_id": objects.ids[pose["obj_id"]]} for pose in view.gt],
        gt_info=None if view.gt is None else view.gt_info or [],
        images={},
        masks={},
    )
    masks = {} if view.gt is None else {"mask_visib.json": encode_masks(map(as_mask, mask_files(view)))}
    suffix, colour = colour_image(view)
    if "depth" in view.images:
        depth = as_bytes(depth_image(view, _DEPTH_STEP_MM))
    else:
        depth = depth_png(_rendered_depth_mm(view, objects.meshes) / _DEPTH_STEP_MM)
    return {**encode_members(labels, None, {}), **masks, "depth.png": depth, f"rgb{suffix}": as_bytes(colour)}


def _rendered_depth_mm(view: View, meshes: Mapping[int, Original]) -> Array:
    """Its reader always opens the depth, but uses only that of the objects, to match points in training."""
    frame, paths = (
        replace(view, masks={}).frame(view.shape()),
        {obj_id: Path(file.path) for obj_id, file in meshes.items()},
    )
    silhouettes = render_instances(frame.instances or (), frame.camera, paths)
    return nearest_surface([silhouette.patch for silhouette in silhouettes], frame.camera.window).depth_mm


EXPORT = Export(_plan, takes_unlabelled=True)
