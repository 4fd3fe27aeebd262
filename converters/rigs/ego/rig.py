"""The `ego` rig: Aria glasses and objects tracked by OptiTrack. Each sequence becomes one fisheye scene."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

import numpy as np

from bopkit.converters.capture.config import Config, require_config
from bopkit.converters.capture.drafts import RigDraft
from bopkit.converters.capture.exclusions import idle_exclusions, read_excluded, require_strided
from bopkit.converters.capture.footage import Footage, Lens
from bopkit.converters.capture.footage.entries import find_camera_files
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.masks.own import attach_masks
from bopkit.converters.capture.objects import ObjectIndex, read_objects, read_transform
from bopkit.converters.capture.sequences import SEQUENCES_FILE, RawSequence, find_folders, read_sequences
from bopkit.converters.capture.unused import overlooked_folders, unused_in_sequence
from bopkit.converters.listing import child, fold
from bopkit.converters.rigs.ego import scenarios
from bopkit.converters.rigs.ego.align import align
from bopkit.converters.rigs.ego.motive import read_motive
from bopkit.converters.rigs.ego.mps import read_mps, require_one_take
from bopkit.converters.rigs.ego.vrs import read_vrs
from bopkit.converters.trajectories.timed import Trajectory, poses_at
from bopkit.errors import DataError, counted, located, some
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import MM_PER_UNIT, invert
from bopkit.labels.pinhole_version import marked_if_segmented
from bopkit.model import Capture, Frame, Instance, MaskSlot, Options, Scene, Survey
from bopkit.storage.documents import Document
from bopkit.storage.files import list_names

_TRAJECTORY_FILE, _MOCAP_FILE = "closed_loop_trajectory.csv", "mocap.csv"
LOOKS_FOR = f"a .vrs file, {_TRAJECTORY_FILE} and {_MOCAP_FILE}"
_FRAME_OFFSET, _OBJECT_OFFSET = _OFFSETS = "time_offset_ms", "object_offset_ms"
_MAX_GAP_MS = 50
_LIKELY_DRIFT_DEG = 1.0
_PROTOCOL_LINE = '# protocol = "egoxtreme"  # its splits and conditions, with private test labels\n'
_MOCAP_LINES = """
[mocap]
# headset = "Aria"  # the rigid body on the glasses?
# unit = "m"  # for exports that do not state theirs
# max_gap_ms = 50  # objects hidden for longer than this are lost
# keep_lost_frames = false  # true keeps frames in which a lost object has no label
"""
_BODY_LINES = """\
# bodies = ["NAME"]  # its rigid bodies, one for each instance?
# body_T_model = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]  # mm, unless the mesh is in the body's frame
"""


@dataclass(frozen=True, slots=True)
class _Body:
    """A rigid body of the mocap system: one instance of an object."""

    name: str
    obj_id: int
    instance_id: int  # its place among the object's bodies
    body_T_model: Floats


def _recordings(folder: Path) -> list[str]:
    return [name for name in list_names(folder) if name.lower().endswith(".vrs")]


def is_sequence(folder: Path) -> bool:
    return bool(_recordings(folder) or child(folder, _MOCAP_FILE))


def recognises(raw: Path) -> bool:
    return bool(find_folders(raw, is_sequence))


def draft(sequences: Sequence[Path]) -> RigDraft:
    return RigDraft(_PROTOCOL_LINE, _MOCAP_LINES, _BODY_LINES)


def reference_footage(config: Config, survey: Survey) -> Iterator[tuple[RawSequence, Footage]]:
    raise config.error("rig", "the ego rig takes no poses from a board", "Those of motion capture are not refined.")


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    config = require_config(raw)
    if "headset" not in config.section("mocap"):
        raise config.error("[mocap]", "headset is not set", "Give the name of the rigid body on the glasses.")
    roster = read_sequences(config, is_sequence, LOOKS_FOR, options.dataset)
    sequences, notices = roster.sequences, roster.all_warnings(config)
    has_protocol = "protocol" in config.values
    sequences = [_checked(config, sequence, has_protocol) for sequence in sequences]
    models, warnings = read_objects(config)
    bodies = _bodies(config, ObjectIndex.of(models))
    takes = [partial(_read_scene, config, sequence, bodies, options) for sequence in sequences]
    about = config.about("from motion capture, aligned with the glasses' SLAM trajectory")
    splits = scenarios.SPLITS if has_protocol else {}
    warnings += notices + overlooked_folders(config, is_sequence)
    record = identities_document(roster.identities)
    return Capture(config.values["name"], about, models, takes, splits, warnings, identities=record, is_strided=True)


def _checked(config: Config, sequence: RawSequence, has_protocol: bool) -> RawSequence:
    path = config.folder / SEQUENCES_FILE
    if len(_recordings(sequence.folder)) != 1 or not all(
        child(sequence.folder, name) for name in (_TRAJECTORY_FILE, _MOCAP_FILE)
    ):
        found = some(list_names(sequence.folder))
        raise DataError(f"it holds {found}", f"A sequence needs exactly {LOOKS_FOR}.", sequence.folder)
    for name in (name for name in _OFFSETS if isinstance(sequence.conditions.get(name), str)):
        raise DataError(f"not every {name} is a number", "Give milliseconds, or leave the cell empty.", path)
    if near := [name for name in sequence.conditions if "offset" in name and name not in _OFFSETS]:
        raise DataError(
            f"the column {near[0]} would correct nothing",
            f"Call it {_FRAME_OFFSET} or {_OBJECT_OFFSET}, or without 'offset'.",
            path,
        )
    if not has_protocol:
        return sequence
    if sequence.split not in scenarios.SPLITS:
        raise DataError(f"the split cannot be {sequence.split}", f"Use {some(scenarios.SPLITS)}.", path, sequence.name)
    return replace(sequence, conditions=scenarios.checked_conditions(sequence.conditions, path, sequence.name))


def _bodies(config: Config, objects: ObjectIndex) -> list[_Body]:
    bodies, taken = [], {fold(config.section("mocap")["headset"])}
    for name, values in config.section("objects").items():
        key, obj_id = f"[objects.{name}]", int(values["id"])
        if "bodies" not in values:
            raise config.error(key, "bodies is not set", 'List a rigid body for each instance, such as ["Bat"].')
        given = values.get("body_T_model", np.eye(4).ravel().tolist())
        transforms = given if isinstance(given[0], list) else [given] * len(values["bodies"])
        if len(transforms) != len(values["bodies"]):
            raise config.error(
                key, "body_T_model and bodies differ in length", "Give one matrix, or one for each body."
            )
        for index, (body, numbers) in enumerate(zip(values["bodies"], transforms, strict=True)):
            if fold(body) in taken:
                raise config.error(
                    key, f"the body {body} is used twice", "Each belongs to one instance or the headset."
                )
            taken.add(fold(body))
            body_T_source = read_transform(config, f"{key} body_T_model", numbers)
            bodies.append(_Body(body, obj_id, index, body_T_source @ objects.source_T_model[obj_id]))
    return bodies


def _read_tracks(
    config: Config, path: Path, bodies: Sequence[_Body]
) -> tuple[Trajectory, dict[str, Trajectory], list[str]]:
    """Read the headset's track, the objects' by the declared name, and warnings."""
    settings = config.section("mocap")
    found = read_motive(path, MM_PER_UNIT.get(settings.get("unit", "")))
    tracks = {fold(name): track for name, track in found.items()}
    if fold(settings["headset"]) not in tracks:
        hint = f"It has {some(found, 20) or 'none'}; set [mocap] headset in capture.toml."
        raise DataError(f"there is no rigid body {settings['headset']}", hint, path)
    present = {body.name: tracks[fold(body.name)] for body in bodies if fold(body.name) in tracks}
    declared = {fold(name) for name in (*present, settings["headset"])}
    warnings = []
    if others := [name for name, track in found.items() if fold(name) not in declared and len(track.times_s)]:
        for body in (body for body in bodies if body.name not in present):
            if close := get_close_matches(body.name, others, 1, 0.8):
                raise DataError(f"it has {close[0]}, but capture.toml has {body.name}", "Give each its name.", path)
        warnings.append(f"{path}: no object lists the rigid body {some(others)}, which is therefore not labelled")
    # Motive exports every asset of the project, also those that lie in a cupboard.
    if unseen := [name for name, track in present.items() if not len(track.times_s)]:
        warnings.append(f"{path}: {some(unseen)} was never tracked, and is taken not to be in this scene")
    if len(unseen) == len(present):
        raise DataError("no object was tracked", f"It has {some(found, 20)}; check `bodies` in capture.toml.", path)
    return tracks[fold(settings["headset"])], present, warnings


def _read_scene(config: Config, sequence: RawSequence, bodies: Sequence[_Body], options: Options) -> list[Scene]:
    folder, settings = sequence.folder, config.section("mocap")
    mocap_path, slam_path = (child(folder, name) or folder for name in (_MOCAP_FILE, _TRAJECTORY_FILE))
    headset, tracks, warnings = _read_tracks(config, mocap_path, bodies)
    never_tracked = [name for name, track in tracks.items() if not len(track.times_s)]
    tracks = {name: track for name, track in tracks.items() if name not in never_tracked}
    recording = read_vrs(folder / _recordings(folder)[0])
    slam, times_s = read_mps(slam_path), recording.timestamps_ns / 1e9
    with located(folder):
        require_one_take(slam, times_s, recording.gyro_times_s, recording.gyro_speeds_rad_s)
        alignment = align(slam, headset)
    conditions = dict(sequence.conditions)
    manual_ms, object_ms = (float(conditions.pop(name, None) or 0) for name in _OFFSETS)
    times_s = times_s + manual_ms / 1000
    world_T_device, has_camera = alignment.world_T_device(times_s)
    cam_T_world = invert(world_T_device @ recording.device_T_cam)
    mocap_times_s = alignment.mocap_times_s(times_s) + object_ms / 1000
    max_gap_s = settings.get("max_gap_ms", _MAX_GAP_MS) / 1000
    sampled = {name: poses_at(track, mocap_times_s, max_gap_s) for name, track in tracks.items()}
    lost = {name: has_camera & ~is_tracked for name, (_, is_tracked) in sampled.items()}
    excluded = read_excluded(folder, map(str, range(len(times_s))))
    is_kept = has_camera & [str(index) not in excluded for index in range(len(times_s))]
    if not settings.get("keep_lost_frames"):
        is_kept &= ~np.any(list(lost.values()), axis=0)
    measured = {
        **alignment.summary(),
        "manual_offset_ms": manual_ms,
        _OBJECT_OFFSET: object_ms,
        **_counts(has_camera, is_kept, lost),
    }
    measured["never_tracked"] = never_tracked
    warnings += idle_exclusions(folder, excluded, list(map(str, range(len(times_s)))))
    if (drift_deg := measured["drift_removed_deg"]) > _LIKELY_DRIFT_DEG:
        cause = f"{drift_deg:.1f} degrees were removed as SLAM's drift"
        warnings.append(f"{folder}: {cause}. If the headset's markers slipped instead, the poses are wrong")
    if not is_kept.any():
        hint = "Check that the three files are of one take, and see max_gap_ms and keep_lost_frames under [mocap]."
        raise DataError(f"no frame can be labelled: {_losses(measured)}", hint, folder)
    if losses := _losses(measured):
        warnings.append(f"{folder}: kept {is_kept.sum():,} of {counted(len(is_kept), 'frame')}; {losses}")

    cam_T_models = [
        (body, cam_T_world @ sampled[body.name][0] @ body.body_T_model) for body in bodies if body.name in tracks
    ]
    posed = {
        str(index): tuple(
            Instance(body.obj_id, poses[index], extras={"instance_id": body.instance_id})
            for body, poses in cam_T_models
            if not lost[body.name][index]
        )
        for index in (np.flatnonzero(is_kept[:: options.stride]) * options.stride).tolist()
    }
    if masks := find_camera_files(folder).masks:
        as_recorded = Lens(recording.camera.undistorted())  # of the same size, and it leaves masks as they are
        posed = attach_masks(masks, posed, list(map(str, range(len(times_s)))), lambda _: as_recorded)
        posed = {stem: tuple(map(marked_if_segmented, instances)) for stem, instances in posed.items()}
    frames = []
    for stem, instances in posed.items():
        index = int(stem)
        extras: dict[str, object] = {"timestamp_ns": int(recording.timestamps_ns[index])}
        if len(instances) < len(cam_T_models):
            extras["unlabelled_obj_ids"] = [body.obj_id for body, _ in cam_T_models if lost[body.name][index]]
        images = {"rgb": recording.images[index]}
        frame = Frame(index, recording.camera, images, instances, cam_T_world=cam_T_world[index], extras=extras)
        frames.append(replace(frame, mask_slot=MaskSlot(folder, "", stem, images["rgb"], recording.camera)))
    if reason := recording.why_not_jpeg:
        warnings.append(f"{folder}: the frames are stored as PNG, at several times their size, since {reason}")
    require_strided(frames, folder)
    used = [mocap_path, slam_path, folder / _recordings(folder)[0], *(masks.paths() if masks else ())]
    warnings += unused_in_sequence(config, folder, used, is_sequence)
    return [
        Scene(
            sequence.split, sequence.number, sequence.public_name, frames, conditions, warnings, {"alignment": measured}
        )
    ]


def _counts(has_camera: Bools, is_kept: Bools, lost: Mapping[str, Bools]) -> Document:
    return {
        "frames_recorded": len(is_kept),
        "frames_left_out": int((~is_kept).sum()),
        "frames_without_camera": int((~has_camera).sum()),
        "frames_lost": {name: int(frames.sum()) for name, frames in lost.items() if frames.any()},
    }


def _losses(measured: Document) -> str:
    counts = {"the camera's pose is unknown": measured["frames_without_camera"]}
    counts |= {f"{name} is lost": frames for name, frames in measured["frames_lost"].items()}
    return ", ".join(f"{what} in {counted(frames, 'frame')}" for what, frames in counts.items() if frames)
