"""The tree {train,test}/B<percent>/<scene>/rgb/<setting>/, with BOP's scene files, as a capture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bopkit.bop.description import REFERENCE_BRIGHTNESS
from bopkit.bop.layout import SceneFolder, is_number, scene_file
from bopkit.bop.scenes import SceneTable, SensorReader
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.exclusions import EXCLUDE_FILE, read_excluded, stepped_over
from bopkit.converters.capture.footage import Lens
from bopkit.converters.capture.footage.depth import DepthEncoding
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import RawImage
from bopkit.converters.layouts import published
from bopkit.converters.layouts.senseshift6d import splits, synthetic
from bopkit.converters.layouts.senseshift6d.description import OBJECTS, read_description
from bopkit.converters.layouts.senseshift6d.leftovers import unused_in_scenes, unused_outside_scenes
from bopkit.converters.rigs.sweep.grids import Grid, declared_grids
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
from bopkit.errors import BopkitError, DataError, some
from bopkit.geometry.cameras import Pinhole
from bopkit.model import Capture, Frame, Options, Scene, Survey, Take
from bopkit.storage.files import list_folders
from bopkit.store.scenes import SceneFolders

LOOKS_FOR = "SenseShift6D's train/B50/000000/rgb/AE/"
_BASE_ZIP = "ss6d_base.zip"


def _scene_folders(raw: Path, mark: str) -> dict[int, dict[int, Path]]:
    """Find a split's folders, by scene number and then by brightness."""
    scenes: dict[int, dict[int, Path]] = defaultdict(dict)
    for brightness, folder in brightness_folders(raw / mark).items():
        for name in filter(is_number, list_folders(folder)):
            scenes[int(name)][brightness] = folder / name
    return dict(sorted(scenes.items()))


def _has_scenes(raw: Path) -> bool:
    if _scene_folders(raw, "train") or _scene_folders(raw, "test"):
        return True
    rendered = synthetic.object_folders(raw / synthetic.SPLIT)
    return any(raw.glob("*/B[0-9]*/[0-9]*/scene_camera.json")) or any(map(_holds_bop_scenes, rendered))


def _holds_bop_scenes(folder: Path) -> bool:
    return any(folder.glob("[0-9]*/scene_camera.json"))


def _packed(raw: Path) -> list[str]:
    """Name the download's zips. Those of its scenes have common names, so they count only where nothing else is."""
    scenes = sorted(path.name for path in raw.glob("scene_00000[0-5].zip"))
    is_bare = all(name.lower().startswith(("models", "senseshift6d")) for name in list_folders(raw))
    return [_BASE_ZIP, *scenes] if (raw / _BASE_ZIP).exists() else scenes * is_bare


def recognises(raw: Path) -> bool:
    is_inside = raw.resolve().name == synthetic.SPLIT and any(map(_holds_bop_scenes, synthetic.object_folders(raw)))
    return _has_scenes(raw) or is_inside or bool(_packed(raw))


def _require_unpacked(raw: Path) -> None:
    if _has_scenes(raw):
        return
    if zips := _packed(raw):
        hint = "Unpack them all into one folder, so that it holds models/ and train/ or test/, and convert that."
        raise BopkitError(f"these are SenseShift6D's archives ({some(zips, 3)})", hint, raw)
    hint = f"Give the folder that holds both {synthetic.SPLIT}/ and models/."
    raise BopkitError("these are SenseShift6D's rendered images, without its models", hint, raw)


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    _require_unpacked(raw)
    config, store = read_description(raw), SceneFolders(raw)
    names = {values["id"]: name for name, values in config.section("objects").items()} or OBJECTS
    models, warnings = published.read_models(store, names)
    names = {model.obj_id: model.name for model in models}
    declared = declared_grids(config)
    takes: list[Take] = []
    grids: list[Grid] = []
    scene_paths: list[Path] = []
    for mark in dict.fromkeys(grid.sequences for grid in declared):
        scenes = _scene_folders(raw, mark)
        sweeps = [_sweep(raw, mark, number, folders, names, options.stride) for number, folders in scenes.items()]
        sweeps, notes = _with_grids(config, [grid for grid in declared if grid.sequences == mark], sweeps)
        used: list[Path] = []
        for sweep, folders in zip(sweeps, scenes.values(), strict=True):
            poses = sweep.poses()
            sensor = _sensor(sweep, poses[0])
            inspected = Inspection(sensor, survey.keep, options.settling_check).run(survey, sweep.strided(poses))
            notes += suspects_warning(inspected, sweep.sequence.folder / EXCLUDE_FILE) + sweep.idle_exclusions()
            takes.append(partial(_read_scenes, sweep, sensor, folders, frozenset(names)))
            grids += sweep.grids
            used += poses[0].folders
        paths = [path for folders in scenes.values() for path in folders.values()]
        warnings += notes + unused_in_scenes(raw / mark, paths, used)
        scene_paths += paths
    for scene in synthetic.find_rendered(raw):
        takes.append(partial(synthetic.read_rendered, raw, scene, names, options.stride))
        scene_paths.append(scene.path)
    if not takes:
        raise DataError("no grid takes any of its folders", "Call them train and test, or declare [grids].", raw)
    warnings += unused_outside_scenes(config, store, scene_paths)
    about, described = config.about("as in the imported tree"), {grid.split: grid.described() for grid in grids}
    name = config.values["name"]
    return Capture(name, about, models, takes, described, warnings, bop_sources={raw: ()}, is_strided=True)


def _sweep(
    raw: Path, mark: str, number: int, by_brightness: Mapping[int, Path], names: Mapping[int, str], stride: int
) -> SweepSequence:
    """Describe one object's folders, still without grids."""
    folders = SweepFolders.find(raw / mark / "B*" / f"{number:06d}", by_brightness)
    # One exclude.txt serves every brightness, wherever it is.
    excluded = frozenset().union(*(read_excluded(folder, folders.each_stem()) for folder in by_brightness.values()))
    usual = by_brightness.get(REFERENCE_BRIGHTNESS) or by_brightness[min(by_brightness)]
    sequence = RawSequence(f"{mark}/{number:06d}", usual, mark, number, {"object": names.get(number + 1)})
    skipped = stepped_over(folders.each_stem(), stride)
    return SweepSequence(sequence, folders, (), {}, excluded, _labelled_stems(by_brightness), skipped)


def _with_grids(
    config: Config, declared: Sequence[Grid], sweeps: Sequence[SweepSequence]
) -> tuple[list[SweepSequence], list[str]]:
    """Give the sequences of train/ or test/ their grids and scene ids. Also returns warnings."""
    mark = declared[0].sequences
    own = [grid for grid in declared if grid.split in config.section("grids")]
    if not sweeps:
        if own:
            raise config.error(f"[grids.{own[0].split}]", f"there is no folder {mark}/B*/", "Correct `sequences`.")
        return [], []
    whole = [grid for grid in declared if grid not in own]
    found = splits.downloaded(whole, [sweep.folders for sweep in sweeps])
    if not found + own:
        raise DataError("there is none of SenseShift6D's settings", f"Expected {LOOKS_FOR}.", sweeps[0].folders.path)
    grids = found + own
    if found and not config.section("objects"):
        rest = splits.remainder(found[-1], [replace(sweep, grids=found) for sweep in sweeps])
        grids += [grid for grid in rest if grid.split not in config.section("grids")]
    numbered = whole if found and found[0].depth_modes else found
    sweeps = [
        replace(sweep, grids=grids, scene_ids=splits.scene_ids(numbered, grids, sweep.sequence.number))
        for sweep in sweeps
    ]
    partly = f"{config.folder / mark}: some settings are absent altogether, so its splits are not the benchmark's"
    return sweeps, [partly] * (found != whole)


def _labelled_stems(folders: Mapping[int, Path]) -> frozenset[str]:
    tables = (SceneTable(folder / scene_file("gt", ""), "gt") for folder in folders.values())
    return frozenset(str(im_id) for table in tables for im_id in table.entries)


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
