"""EgoXtreme as it is published: BOP scenes of fisheye frames, without mask_visib or undistorted images."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bopkit.bop import layout, records
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SceneTable, SensorReader
from bopkit.bop.view import View
from bopkit.codecs.text import read_table
from bopkit.converters.capture.footage import require_shape
from bopkit.converters.capture.personal import personal_columns
from bopkit.converters.capture.sequences import SEQUENCES_FILE, read_conditions
from bopkit.converters.formats.images import RawImage
from bopkit.converters.layouts import published
from bopkit.converters.listing import child, fold
from bopkit.converters.rigs.ego import scenarios
from bopkit.errors import DataError, counted
from bopkit.labels.pinhole_version import pinhole_version, with_jpeg
from bopkit.model import Capture, Conditions, Frame, Options, Scene, Survey
from bopkit.storage.files import InputFile, list_folders
from bopkit.store.scenes import SceneFolders

LOOKS_FOR = "EgoXtreme's train/000000/ with a fisheye scene_camera.json"
_DATA = "data"
_NAMES = "pingpong tennis bat golf hockey brick drill hammer wrench saw extinguisher flashlight kit"
# The first scene id past each scenario.
_SCENARIO_ENDS = {
    "train": {"maintenance": 212, "sports": 418, "emergency": 574},
    "val": {"maintenance": 40, "sports": 68, "emergency": 80},
    "test": {"maintenance": 96, "sports": 180, "emergency": 192},
}
_ABOUT = {
    "license": None,
    "rig": "ego",
    "protocol": "egoxtreme",
    "credits": "EgoXtreme by Yoon, Han, Ji, Park, Kim, Kwon and Kim, https://github.com/taegyoun88/EgoXtreme",
    "labels": {"poses": "as published with EgoXtreme, from motion capture aligned with the glasses' SLAM"},
}


def _scenes(raw: Path) -> list[SceneFolder]:
    """Find the scenes at the top, and under data/, where its README has them."""
    splits = (
        split for folder in filter(None, (raw, child(raw, _DATA))) for split in layout.find_scenes(folder).items()
    )
    return [scene for split, scenes in splits if split in _SCENARIO_ENDS for scene in scenes]


def _top(raw: Path) -> Path:
    """Return the folder that has models/, which lies beside data/."""
    is_data = raw.resolve().name.lower() == _DATA and not layout.model_folders(list_folders(raw))
    return raw.resolve().parent if is_data else raw


def recognises(raw: Path) -> bool:
    """Take any fisheye dataset in its splits, unless it says that it is something else."""
    scenes = [scene for scene in _scenes(raw)[:1] if (scene.path / layout.scene_file("camera", "")).exists()]
    readers = (SensorReader(scene, "", (), with_files=False) for scene in scenes)
    is_fisheye = any("cam_model" in view.camera for reader in readers for view in reader.read(reader.im_ids[:1]))
    return is_fisheye and not any((folder / layout.DATASET_INFO).exists() for folder in (raw, scenes[0].root))


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    scenes, top = _scenes(raw), _top(raw)
    tables = (child(folder, SEQUENCES_FILE) for folder in (raw, top, scenes[0].root))
    table = next(filter(None, tables), top / SEQUENCES_FILE)
    listed = _listed_conditions(table, scenes) if table.exists() else {}
    people, withheld = personal_columns(list(listed.values()), ())
    personal = sorted(people + withheld)
    listed = {scene: {name: row[name] for name in row if name not in personal} for scene, row in listed.items()}
    models, warnings = published.read_models(SceneFolders(top), dict(enumerate(_NAMES.split(), 1)))
    if personal:
        warnings.append(f"{table}: left out {', '.join(personal)}, which may be personal")
    obj_ids = frozenset(model.obj_id for model in models)
    conditions = {scene: _conditions(table, scene, listed.get(scene, {})) for scene in scenes}
    if lacking := sum(not known.keys() >= {"light", "smoke"} for known in conditions.values()):
        warnings.append(
            f"light or smoke is unknown in {counted(lacking, 'scene')}, so `eval` cannot give the paper's rows; copy "
            f"them from EgoXtreme's metadata into {table}, with the header sequence,light,smoke and rows like "
            "train/000003,head,yes"
        )
    takes = [partial(_read_scene, scene, conditions[scene], obj_ids, options) for scene in scenes]
    return Capture("egoxtreme", _ABOUT, models, takes, scenarios.SPLITS, warnings, bop_sources={top: ()})


def _listed_conditions(path: Path, scenes: list[SceneFolder]) -> Mapping[SceneFolder, Conditions]:
    """Read sequences.csv, whose rows name a scene as train/000012, or by its number with a split column."""
    table = read_table(path, ["sequence"])
    by_name = {(scene.split, str(scene.scene_id)): scene for scene in scenes}
    listed: dict[SceneFolder, Conditions] = {}
    for row, (name, conditions) in enumerate(zip(table.columns["sequence"], read_conditions(table), strict=True)):
        split, _, number = name.replace("\\", "/").rpartition("/")
        split = (split or (table.columns["split"][row] if "split" in table.columns else "")).lower()
        if split not in _SCENARIO_ENDS or not layout.is_number(number):
            raise table.error(row, f"{name!r} names no scene", "Write train/000012, or 12 with a split column.")
        scene = by_name.get((split, fold(number)))  # the file may list more than was downloaded
        if scene and listed.setdefault(scene, conditions) is not conditions:
            raise table.error(row, f"{name} is listed twice", "Remove one of its rows.")
    return listed


def _conditions(path: Path, scene: SceneFolder, listed: Conditions) -> Conditions:
    scenario = next((name for name, end in _SCENARIO_ENDS[scene.split].items() if scene.scene_id < end), None)
    if scenario is None:
        raise DataError(
            "EgoXtreme has no scene of this number", "`bopkit undistort` completes other datasets.", scene.path
        )
    name = layout.scene_path(scene.split, scene.scene_id)
    if str(listed.get("scenario") or scenario).lower() != scenario:
        raise DataError(f"its number says that the scenario is {scenario}", "Correct the row.", path, name)
    return scenarios.checked_conditions({**listed, "scenario": scenario}, path, name, required=False)


def _read_scene(scene: SceneFolder, conditions: Conditions, obj_ids: frozenset[int], options: Options) -> list[Scene]:
    frames = [_fisheye_frame(scene, view, obj_ids) for view in SensorReader(scene, "")]
    if not frames:
        raise DataError("the scene has no frames", "Download it again.", scene.path)
    pinholes, warnings = _pinhole_frames(scene, frames, obj_ids), []
    marked = list(filter(None, map(_with_marks, frames, pinholes)))
    if len(marked) == len(frames):
        frames = marked + pinholes if options.undistort else marked
    else:
        frames += pinholes
        warnings.append(f"{scene.path}: its pinhole version is stored, since that has poses which the fisheye lacks")
    name = layout.scene_path(scene.split, scene.scene_id)
    return [
        Scene(
            scene.split,
            scene.scene_id,
            name,
            list(map(with_jpeg, frames)) if options.jpeg else frames,
            conditions,
            warnings,
        )
    ]


def _fisheye_frame(scene: SceneFolder, view: View, obj_ids: frozenset[int]) -> Frame:
    if "rgb" not in view.images or "cam_model" not in view.camera:
        raise DataError(
            "it lacks its image or its cam_model", "Download the scene again.", scene.path, f"image {view.im_id}"
        )
    picture = RawImage.of(InputFile.at(view.images["rgb"]))
    frame = published.labelled_frame(view, picture.shape, obj_ids, scene.path)
    require_shape(picture.file.path, picture.shape, frame.camera.shape, "Download the scene again.")
    return replace(frame, images={"rgb": picture})


def _with_marks(fisheye: Frame, pinhole: Frame) -> Frame | None:
    """Mark the instances that the pinhole frame leaves out, so that it can be made again. None if it has others."""
    waiting, instances = list(pinhole.instances or ()), []
    for instance in fisheye.instances or ():
        if (
            waiting
            and waiting[0].obj_id == instance.obj_id
            and np.allclose(waiting[0].cam_T_model, instance.cam_T_model)
        ):
            del waiting[0]
            instances.append(instance)
        else:
            instances.append(replace(instance, extras={**instance.extras, layout.FISHEYE_ONLY: True}))
    return None if waiting else replace(fisheye, instances=fisheye.instances and tuple(instances))


def _pinhole_frames(scene: SceneFolder, frames: list[Frame], obj_ids: frozenset[int]) -> list[Frame]:
    """Derive the pinhole frames. Their published poses are kept, since those leave out what is hardly seen."""
    derived, sensor = list(map(pinhole_version, frames)), layout.undistorted_sensor("")
    if not (scene.path / layout.scene_file("gt", sensor)).exists():
        return derived
    poses = SceneTable(scene.path / layout.scene_file("gt", sensor), "gt")
    kept = []
    for frame in derived:
        (gt,) = poses.parse([frame.im_id]) if frame.im_id in poses.entries else ([],)
        instances = tuple(map(records.instance_from_entry, gt))
        published.require_models(instances, obj_ids, poses.path, frame.im_id)
        kept.append(replace(frame, instances=instances))
    return kept
