"""SenseShift6D as it is published: {train,test}/B<percent>/<scene>/rgb/<setting>/ with BOP's scene files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bopkit.bop.layout import SceneFolder, is_number, scene_file
from bopkit.bop.scenes import SceneTable, SensorReader
from bopkit.converters.capture.exclusions import EXCLUDE_FILE, read_excluded, stepped_over
from bopkit.converters.capture.footage import Lens
from bopkit.converters.capture.footage.depth import DepthEncoding
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import RawImage
from bopkit.converters.layouts import published
from bopkit.converters.rigs.sweep.grids import SENSESHIFT6D, Grid, parse_grid, scene_numbers
from bopkit.converters.rigs.sweep.scenes import (
    Inspection,
    PoseFiles,
    SweepCamera,
    SweepFolders,
    SweepSequence,
    brightness_folders,
    build_scenes,
    suspects_warning,
)
from bopkit.errors import DataError
from bopkit.geometry.cameras import Pinhole
from bopkit.model import Capture, Frame, Options, Scene, Split, Survey
from bopkit.storage.files import list_folders
from bopkit.store.scenes import SceneFolders

LOOKS_FOR = "SenseShift6D's train/B50/000000/rgb/AE/"
_OBJECTS = dict(enumerate(("spray", "pringles", "tincase", "sandwich", "mouse", "duck"), 1))
_ABOUT = {
    "license": None,
    "rig": "sweep",
    "protocol": "senseshift6d",
    "credits": "SenseShift6D by its authors, https://github.com/yegyu-han/SenseShift6D",
    "labels": {"poses": "as published with SenseShift6D"},
}


def _scene_folders(raw: Path, mark: str) -> dict[int, dict[int, Path]]:
    """Find a split's folders, by scene number and then by brightness."""
    scenes: dict[int, dict[int, Path]] = defaultdict(dict)
    for brightness, folder in brightness_folders(raw / mark).items():
        for name in filter(is_number, list_folders(folder)):
            scenes[int(name)][brightness] = folder / name
    return dict(sorted(scenes.items()))


def recognises(raw: Path) -> bool:
    return bool(_scene_folders(raw, "train") or _scene_folders(raw, "test"))


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    models, warnings = published.read_models(SceneFolders(raw), _OBJECTS)
    obj_ids = frozenset(model.obj_id for model in models)
    takes = []
    splits: dict[str, Split] = {}
    for mark in ("train", "test"):
        scenes = _scene_folders(raw, mark)
        folders = {
            number: SweepFolders.find(raw / mark / "B*" / f"{number:06d}", by_brightness)
            for number, by_brightness in scenes.items()
        }
        whole = [parse_grid(split, values) for split, values in SENSESHIFT6D.items() if values["sequences"] == mark]
        grids = _downloaded(whole, list(folders.values()))
        if scenes and grids != whole:
            warnings.append(f"{raw / mark}: some settings are absent altogether, so its splits are not the benchmark's")
        splits |= {grid.split: grid.described() for grid in grids}
        for number, by_brightness in scenes.items():
            # One exclude.txt serves every brightness, wherever it is.
            each_stem = folders[number].each_stem
            excluded = frozenset().union(*(read_excluded(folder, each_stem()) for folder in by_brightness.values()))
            conditions = {"object": _OBJECTS.get(number + 1)}
            sequence = RawSequence(
                f"{mark}/{number:06d}",
                by_brightness.get(50) or by_brightness[min(by_brightness)],
                mark,
                number,
                conditions,
            )
            sweep = SweepSequence(
                sequence,
                folders[number],
                grids,
                scene_numbers(whole if grids[0].depth_modes else grids, number),
                excluded,
                _labelled_stems(by_brightness),
                stepped_over(each_stem(), options.stride),
            )
            poses = sweep.poses()
            sensor = _sensor(sweep, poses[0])
            inspected = Inspection(sensor, survey.keep, options.settling_check).run(survey, sweep.strided(poses))
            warnings += suspects_warning(inspected, sequence.folder / EXCLUDE_FILE) + sweep.idle_exclusions()
            takes.append(partial(_read_scenes, sweep, sensor, by_brightness, obj_ids))
    return Capture("senseshift6d", _ABOUT, models, takes, splits, warnings, bop_sources={raw: ()}, is_strided=True)


def _labelled_stems(folders: Mapping[int, Path]) -> frozenset[str]:
    tables = (SceneTable(folder / scene_file("gt", ""), "gt") for folder in folders.values())
    return frozenset(str(im_id) for table in tables for im_id in table.entries)


def _downloaded(grids: Sequence[Grid], folders: Sequence[SweepFolders]) -> list[Grid]:
    """Return the grids without the lights, settings and modes that no scene has."""
    levels = {brightness for scene in folders for brightness, _ in scene.colours}
    settings = {setting for scene in folders for setting in scene.settings}
    modes = {mode for scene in folders for _, mode in scene.depths}
    kept = []
    for grid in grids:
        part = replace(
            grid,
            brightness=tuple(level for level in grid.brightness if level in levels),
            settings=tuple(setting for setting in grid.settings if setting in settings),
            depth_modes=tuple(mode for mode in grid.depth_modes if mode in modes),
        )
        if part.brightness and part.settings and (part.depth_modes or not modes):
            kept.append(part if part == grid else replace(part, title=f"{grid.title} (partial)"))
    if folders and not kept:
        raise DataError("there is none of SenseShift6D's settings", f"Expected {LOOKS_FOR}.", folders[0].path)
    return kept


def _sensor(sweep: SweepSequence, pose: PoseFiles) -> SweepCamera:
    shape = RawImage.of(pose.colours[0][1][0], "ignore").shape
    (record,) = SensorReader(SceneFolder("", 0, sweep.sequence.folder), "", (), with_files=False).read([pose.im_id])
    frame = published.labelled_frame(record, shape, frozenset(), sweep.sequence.folder)
    if not isinstance(frame.camera, Pinhole) or (pose.depths and "depth_scale" not in record.camera):
        raise DataError("scene_camera.json needs cam_K and depth_scale", "Download it again.", sweep.sequence.folder)
    return SweepCamera(Lens(frame.camera), DepthEncoding(frame.depth_scale, frame.depth_scale), "ignore")


def _read_scenes(
    sweep: SweepSequence, sensor: SweepCamera, folders: Mapping[int, Path], obj_ids: frozenset[int]
) -> list[Scene]:
    poses = sweep.poses()
    im_ids = [pose.im_id for pose in poses]
    records = {
        (record.im_id, brightness): record
        for brightness in {level for grid in sweep.grids for level in grid.brightness}
        for record in SensorReader(SceneFolder("", 0, folders[brightness]), "").read(im_ids)
    }

    def labelled(pose: PoseFiles, brightness: int) -> Frame:
        record = records[pose.im_id, brightness]
        return published.labelled_frame(record, sensor.lens.camera.shape, obj_ids, folders[brightness])

    return build_scenes(sweep, sensor, poses, labelled)
