"""The `sweep` rig: each pose of a sequence is photographed under many lights and sensor settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from bopkit.bop.description import REFERENCE_BRIGHTNESS, reference_brightness
from bopkit.converters.capture.config import Config, require_config
from bopkit.converters.capture.drafts import RigDraft, draft_camera_rig
from bopkit.converters.capture.exclusions import EXCLUDE_FILE, read_excluded, stepped_over
from bopkit.converters.capture.footage import Footage, RawFrame, lens_from, read_lens
from bopkit.converters.capture.footage.depth import survey_depth
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.instances.file import labels_file
from bopkit.converters.capture.objects import ObjectIndex, read_objects
from bopkit.converters.capture.poses import (
    PoseSources,
    board_for,
    describe_capture,
    find_sources,
    label_entries,
    pose_frames,
    require_poses,
    stem_extras,
)
from bopkit.converters.capture.sequences import SEQUENCES_FILE, RawSequence, Roster, find_folders, read_sequences
from bopkit.converters.capture.shared_placements import SourcedTake, check_shared_placements
from bopkit.converters.capture.unused import overlooked_folders, unused_in_sequence
from bopkit.converters.formats.images import RawImage
from bopkit.converters.listing import fold
from bopkit.converters.rigs.board.detection import locate_board
from bopkit.converters.rigs.sweep import scenes
from bopkit.converters.rigs.sweep.grids import (
    AUTO,
    CONDITIONS,
    Combination,
    Grid,
    declared_grids,
    in_order,
    ranked_combinations,
    scene_numbers,
)
from bopkit.converters.rigs.sweep.recorded import CAMERA_FILE, read_recorded
from bopkit.converters.rigs.sweep.scenes import Inspection, PoseFiles, SweepCamera, SweepFolders, SweepSequence
from bopkit.converters.trajectories.board import board_path
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.sources import read_camera_path
from bopkit.errors import DataError, some
from bopkit.model import Capture, Frame, MaskSlot, Options, Scene, Survey
from bopkit.storage.documents import Document

LOOKS_FOR = "B50/rgb/AE/ and the like"
_PROTOCOL_LINE = '# protocol = "senseshift6d"  # its four splits; else every setting goes to one\n'
_HIGH_ACCURACY_MODE = 1


def is_sequence(folder: Path) -> bool:
    # Sequences that are called b1 or B2 do not make the capture itself one.
    return any(not scenes.brightness_folders(light) for light in scenes.brightness_folders(folder).values())


def _stems_in(folder: Path) -> list[str]:
    """List a sequence's poses, without the strays in a setting that no grid takes."""
    counts = SweepFolders.find(folder, scenes.brightness_folders(folder)).stems()
    most, excluded = max(counts.values(), default=0), read_excluded(folder, counts)
    return [stem for stem, count in counts.items() if count > most / 2 or stem in excluded]


def recognises(raw: Path) -> bool:
    return bool(find_folders(raw, is_sequence))


def draft(sequences: Sequence[Path]) -> RigDraft:
    return draft_camera_rig(sequences, _PROTOCOL_LINE)


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    config = require_config(raw)
    sweeps, roster = _read_sweeps(config, options.dataset)
    sweeps = [replace(sweep, skipped=stepped_over(sweep.folders.each_stem(), options.stride)) for sweep in sweeps]
    models, warnings = read_objects(config)
    warnings += roster.all_warnings(config) + overlooked_folders(config, is_sequence)
    objects = ObjectIndex.of(models)
    for sweep in sweeps:
        require_poses(config, sweep.sequence)
    boards = [board_for(config, sweep.sequence) for sweep in sweeps]
    needs = [[_reference(sweep, None)] if board else [] for sweep, board in zip(sweeps, boards, strict=True)]
    # Every sequence is listed before any is inspected, so that a missing file is reported at once.
    sensors = [_sensor(config, sweep, sweep.poses(*also), survey) for sweep, also in zip(sweeps, needs, strict=True)]
    takes, sourced = [], []
    for sweep, board, also, sensor in zip(sweeps, boards, needs, sensors, strict=True):
        search = (also[0][:2], partial(locate_board, board, sensor.lens)) if board else None
        inspected = {}
        if options.settling_check or search:
            poses = sweep.poses(*also)
            poses = poses if labels_file(sweep.sequence.folder).exists() else sweep.strided(poses)
            inspected = Inspection(sensor, survey.keep, options.settling_check, search).run(survey, poses)
        warnings += sweep.folders.overlooked() + sweep.idle_exclusions()
        warnings += scenes.suspects_warning(inspected, sweep.sequence.folder / EXCLUDE_FILE)
        sightings = {stem: found["board"] for stem, found in inspected.items()} if board else None
        read_footage = partial(_reference_footage, config, sweep, survey)
        read_path = partial(_read_path, config, sweep.sequence, survey, sightings)
        sources = find_sources(config, models, sweep.sequence, read_footage, read_path)
        warnings += _unused(config, sweep.sequence, sources)
        sourced.append(SourcedTake(sweep.sequence, read_footage, sources))
        takes.append(partial(_read_scenes, config, objects, sweep, sensor, sources))
    warnings += check_shared_placements(config, models, sourced)
    splits = {grid.split: grid.described() for sweep in sweeps for grid in sweep.grids}
    about, record = describe_capture(config, [take.sources for take in sourced]), identities_document(roster.identities)
    return Capture(config.values["name"], about, models, takes, splits, warnings, identities=record, is_strided=True)


def _unused(config: Config, sequence: RawSequence, sources: PoseSources) -> list[str]:
    """Name what lies beside the folders of the lights. `SweepFolders.overlooked` names what lies in them."""
    used = [*sequence.folder.glob("[Bb]*[0-9]*"), sequence.folder / CAMERA_FILE, *label_entries(sequence, sources)]
    return unused_in_sequence(config, sequence.folder, used, is_sequence)


def _read_path(
    config: Config, sequence: RawSequence, survey: Survey, sightings: Mapping[str, Document] | None, footage: Footage
) -> CameraPath | None:
    return board_path(sequence.folder, sightings) if sightings else read_camera_path(config, sequence, footage, survey)


def reference_footage(config: Config, survey: Survey) -> Iterator[tuple[RawSequence, Footage]]:
    for sweep in _read_sweeps(config, None)[0]:
        yield sweep.sequence, _reference_footage(config, sweep, survey)


def _reference_footage(config: Config, sweep: SweepSequence, survey: Survey) -> Footage:
    """Give for each pose the image in which the board is sought, and its most accurate depth."""
    folders = sweep.folders
    reference = _reference(sweep, None)
    settings = in_order(setting for level, setting in folders.colours if level == reference.brightness)
    if not any(setting == AUTO or setting.is_auto_shot for setting in settings):
        reference = Combination(reference.brightness, settings[len(settings) // 2], None)
    modes = [mode for level, mode in folders.depths if level == reference.brightness]
    depth_mode = min(modes, key=lambda mode: (mode != _HIGH_ACCURACY_MODE, mode), default=None)
    poses = folders.poses([reference._replace(depth_mode=depth_mode)], sweep.excluded, sweep.sequence.im_ids)
    sensor = _sensor(config, sweep, poses, survey)
    shape = sensor.lens.camera.shape
    frames = []
    for pose in poses:
        (colour,) = pose.colour_images(shape, sensor.exif_orientation).values()
        depth = next(iter(pose.depth_images(shape, sensor.depth).values()), None)
        frames.append(RawFrame(pose.stem, pose.im_id, colour, depth))
    return Footage(sensor.lens, frames, sensor.depth.depth_scale, left_out=sweep.excluded)


def _read_sweeps(config: Config, dataset: Path | None) -> tuple[list[SweepSequence], Roster]:
    roster = read_sequences(config, is_sequence, LOOKS_FOR, dataset, _stems_in)
    sequences, identities = roster.sequences, dict(roster.identities)
    elsewhere = dict(roster.elsewhere)
    if taken := sorted(sequences[0].conditions.keys() & CONDITIONS):
        raise DataError(f"the sweep itself sets {some(taken)}", "Rename that column.", config.folder / SEQUENCES_FILE)
    folders = [SweepFolders.find(sequence.folder, scenes.brightness_folders(sequence.folder)) for sequence in sequences]
    grids = declared_grids(config) or _found_grids(sequences, folders)
    sweeps = []
    for sequence, its_folders in zip(sequences, folders, strict=True):
        its_grids = [grid for grid in grids if grid.sequences == sequence.split]
        if not its_grids:
            hint = f"Give it one of {some(sorted({grid.sequences for grid in grids}))}."
            raise DataError(
                f"no grid takes {sequence.name}, whose split is {sequence.split}", hint, config.folder / SEQUENCES_FILE
            )
        excluded = read_excluded(sequence.folder, its_folders.each_stem())
        key = fold(sequence.name)
        ranked = ranked_combinations(its_grids, identities[key].combinations, sequence.folder)
        identities[key] = structs.replace(identities[key], combinations=ranked)
        if key in elsewhere:
            ranked_there = ranked_combinations(its_grids, elsewhere[key].combinations, sequence.folder)
            elsewhere[key] = structs.replace(elsewhere[key], combinations=ranked_there)
        scene_ids = scene_numbers(its_grids, sequence.number, ranked)
        sweeps.append(SweepSequence(sequence, its_folders, its_grids, scene_ids, excluded))
    for grid in grids:
        if grid.split in config.section("grids") and all(sequence.split != grid.sequences for sequence in sequences):
            raise config.error(
                f"[grids.{grid.split}]", f"no sequence has the split {grid.sequences}", "Correct `sequences`."
            )
    return sweeps, roster._replace(identities=identities, elsewhere=elsewhere)


def _found_grids(sequences: Sequence[RawSequence], folders: Sequence[SweepFolders]) -> list[Grid]:
    """Make a grid for each split, with everything that any of its sequences has."""
    grids = []
    for split in dict.fromkeys(sequence.split for sequence in sequences):
        in_split = [found for sequence, found in zip(sequences, folders, strict=True) if sequence.split == split]
        colours = {key for found in in_split for key in found.colours}
        if not colours:
            raise DataError(
                "there is no folder like B50/rgb/AE or B50/rgb/E156G48", "See docs/sweep.md.", in_split[0].path
            )
        settings = in_order(setting for found in in_split for setting in found.settings)
        levels = sorted({level for level, _ in colours})
        modes = sorted({mode for found in in_split for _, mode in found.depths})
        grids.append(Grid(split, split, tuple(levels), settings, tuple(modes), shares_settings=True))
    return grids


def _reference(sweep: SweepSequence, depth_mode: int | None) -> Combination:
    levels = sorted({brightness for brightness, _ in sweep.folders.colours}) or [REFERENCE_BRIGHTNESS]
    return Combination(reference_brightness(levels), AUTO, depth_mode)


def _sensor(config: Config, sweep: SweepSequence, poses: Sequence[PoseFiles], survey: Survey) -> SweepCamera:
    name = sweep.sequence.name
    config.refuse_depth_section(name, "a sweep")
    orientation = config.camera_section(name).get("exif_orientation")
    shape, recorded = RawImage.of(poses[0].colours[0][1][0], orientation).shape, read_recorded(sweep.sequence.folder)
    if recorded and "fx" not in config.camera_section(name):  # the user's own calibration comes first
        source = replace(config, path=sweep.sequence.folder / CAMERA_FILE)
        lens = lens_from(source, "", recorded.document(), name, shape)
    else:
        lens = read_lens(config, name, shape)
    depths = [file.path for pose in poses for _, file in pose.depths]
    return SweepCamera(
        lens, survey_depth(config, depths, survey, recorded.depth_scale if recorded else None), orientation
    )


def _read_scenes(
    config: Config,
    objects: ObjectIndex,
    sweep: SweepSequence,
    sensor: SweepCamera,
    sources: PoseSources,
) -> list[Scene]:
    poses = sweep.poses()
    posed = pose_frames(
        config, objects, sweep.sequence, sensor.lens, [pose.stem for pose in poses], sweep.excluded, sources
    )

    def labelled(pose: PoseFiles, brightness: int) -> Frame:
        extras = stem_extras(pose.stem, pose.im_id) | posed.extras.get(pose.stem, {})
        instances, slot = posed.instances[pose.stem], _mask_slot(sweep, sensor, pose)
        return Frame(
            pose.im_id, sensor.lens.camera, {}, instances, sensor.depth.depth_scale, extras=extras, mask_slot=slot
        )

    first, *others = scenes.build_scenes(
        sweep, sensor, [pose for pose in poses if pose.stem in posed.instances], labelled
    )
    return [replace(first, warnings=posed.warnings), *others]


def _mask_slot(sweep: SweepSequence, sensor: SweepCamera, pose: PoseFiles) -> MaskSlot:
    """A pose has one mask for all its settings, which is drawn on the image that is likeliest to be well exposed."""
    files, lens = dict(pose.colours), sensor.lens
    level = reference_brightness(level for level, _ in files)
    settings = in_order(setting for brightness, setting in files if brightness == level)
    key = level, AUTO if AUTO in settings else settings[len(settings) // 2]
    images = replace(pose, colours=((key, files[key]),)).colour_images(lens.camera.shape, sensor.exif_orientation)
    return MaskSlot(sweep.sequence.folder, "", pose.stem, images[key], lens.camera, lens.distortion)
