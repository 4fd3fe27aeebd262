"""A sequence's cameras besides the main one. They share its image ids, and may take their poses from it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bopkit.bop.records import world_entries
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage, folders
from bopkit.converters.capture.footage.entries import camera_names, find_camera_files
from bopkit.converters.capture.instances.records import SequenceLabels
from bopkit.converters.capture.objects import ObjectIndex, read_transform
from bopkit.converters.capture.poses import PoseSources, add_masks, pose_frames
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.reading import SequencePoses
from bopkit.converters.capture.supplied.table import POSES_FILE, cameras_with_rows
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Floats
from bopkit.model import Instance, Survey


class FurtherCamera(NamedTuple):
    sequence: RawSequence  # with this camera as its `sensor`
    read_footage: Callable[[], Footage]


def further_cameras(config: Config, sequence: RawSequence, survey: Survey) -> Iterator[FurtherCamera]:
    """Find those that capture.toml declares and the sequence has."""
    for name in config.sensors(sequence.name):
        if name != sequence.sensor and find_camera_files(sequence.folder, name).has_colour:
            own = replace(sequence, sensor=name, im_ids={}, stride=1)
            yield FurtherCamera(own, folders.footage_reader(config, own, survey))


def undeclared_hint(config: Config, sequence: RawSequence) -> str:
    """Complete the warning about unused folders, if some look like a camera's."""
    names = [name for name in camera_names(sequence.folder) if name not in config.sensors(sequence.name)]
    return f"; a further camera needs a section such as [sensors.{names[0]}] in capture.toml" if names else ""


def pose_further_camera(
    config: Config,
    objects: ObjectIndex,
    camera: FurtherCamera,
    main: Footage,
    main_poses: SequencePoses,
    sources: PoseSources,
) -> tuple[Footage, SequencePoses]:
    """Read the frames that the camera took together with the main one, under that one's ids, and pose them."""
    sequence, key = camera.sequence, f"[sensors.{camera.sequence.sensor}]"
    footage, moments = _in_step(config, sequence, camera.read_footage(), main)
    stems, values = list(moments), config.camera_section(sequence.name, sequence.sensor)
    has_rows = sequence.sensor in cameras_with_rows(sequence.folder)
    if has_rows and sources.labels == SequenceLabels():  # what `label` places is in no row
        return footage, pose_frames(config, objects, sequence, footage.lens, stems, footage.left_out, PoseSources())
    if "cam_T_main" not in values:
        hint = f"Set cam_T_main: 16 numbers, row by row, in mm. Or give it rows in {POSES_FILE}, with a column camera."
        raise config.error(key, f"nothing says where this camera is in {sequence.name}", hint)
    cam_T_main = read_transform(config, f"{key} cam_T_main", values["cam_T_main"])
    posed, cam_T_world = SequencePoses({}), sources.path.cam_T_world if sources.path else {}
    for stem, moment in moments.items():
        if moment in main_poses.instances:
            posed.instances[stem] = _seen_from(cam_T_main, main_poses.instances[moment])
            if moment in cam_T_world:
                posed.extras[stem] = world_entries(cam_T_main @ cam_T_world[moment])
    if has_rows:
        posed.warnings.append(f"{sequence.folder}: left out the rows of {sequence.sensor}, which follows the labels")
    add_masks(posed, sequence, footage.stems, lambda _: footage.lens)
    return footage, posed


def _seen_from(cam_T_main: Floats, instances: tuple[Instance, ...]) -> tuple[Instance, ...]:
    """Move instances into another camera. BOP has no place for those behind it."""
    moved = (Instance(instance.obj_id, np.matmul(cam_T_main, instance.cam_T_model)) for instance in instances)
    return tuple(instance for instance in moved if instance.cam_T_model[2, 3] > 0)


def _in_step(
    config: Config, sequence: RawSequence, footage: Footage, main: Footage
) -> tuple[Footage, Mapping[str, str]]:
    """Keep the frames that have a partner in the main footage, with its id. Also return each partner's stem."""
    pairing = folders.pairing_for(config, sequence, (sequence.sensor, "main camera's"))
    partners = pairing.pair(footage.stems, main.stems, main.left_out).partners
    im_ids = {frame.stem: frame.im_id for frame in main.frames}
    moments = {frame.stem: partners[frame.stem] for frame in footage.frames if partners.get(frame.stem) in im_ids}
    if not moments:
        hint = f'Name both alike, or set pairing = "order" under [{pairing.section}] in capture.toml.'
        raise DataError(f"no frame of {sequence.sensor} pairs with one of the main camera", hint, sequence.folder)
    warnings = list(footage.warnings)
    if alone := [frame.stem for frame in footage.frames if frame.stem not in partners]:
        cause = f"left out {counted(len(alone), 'frame')} of {sequence.sensor} that the main camera lacks"
        warnings.append(f"{sequence.folder}: {cause} ({some(alone)})")
    frames = [frame._replace(im_id=im_ids[moments[frame.stem]]) for frame in footage.frames if frame.stem in moments]
    return replace(footage, frames=frames, warnings=warnings, left_out=footage.stems - moments.keys()), moments
