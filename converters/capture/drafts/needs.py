"""What a sequence leaves for capture.toml to say. A fault in its files is left for `convert` to name."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bopkit.codecs.text import read_table
from bopkit.converters.capture.config import CAPTURE_FILE, Config
from bopkit.converters.capture.footage.entries import camera_names, find_camera_files
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.reading import supplied_poses
from bopkit.converters.listing import child
from bopkit.converters.recordings import colmap, nerfstudio, record3d, stray
from bopkit.converters.recordings.layouts import recording_at
from bopkit.converters.recordings.stored import RecordingLayout
from bopkit.converters.rigs.realsense.footage import find_recording
from bopkit.converters.ros.footage import bag_files
from bopkit.converters.ros.questions import bag_questions
from bopkit.converters.ros.topics import OpenChoiceError
from bopkit.converters.survey import DirectSurvey
from bopkit.converters.trajectories.pose_files import CAMERA_POSES_FOLDER
from bopkit.converters.trajectories.robot import find_flange_poses
from bopkit.converters.trajectories.sources import path_files
from bopkit.errors import BopkitError

_APPS = (stray.LAYOUT, record3d.LAYOUT)  # which state everything, so their videos need not be opened
_UNSCALED = (colmap.LAYOUT, nerfstudio.LAYOUT)


class SequenceNeeds(NamedTuple):
    folder: Path
    is_supplied: bool  # with poses of its objects
    has_path: bool
    has_camera_poses: bool
    asks_pose_unit: bool
    asks_robot_angles: bool
    rival_paths: Sequence[str]
    asks_camera: bool = False
    asks_depth_unit: bool = False
    asks_scale: bool = False
    is_plain: bool = False  # in folders of one's own
    ros_choices: Sequence[OpenChoiceError] = ()


def needs_of(folder: Path) -> SequenceNeeds:
    is_supplied = bool(supplied_poses(folder))
    paths = [file.relative_to(folder).as_posix() for file in path_files(folder)]
    has_camera_poses, flange = bool(child(folder, CAMERA_POSES_FOLDER)), list(filter(None, find_flange_poses(folder)))
    needs = SequenceNeeds(
        folder,
        is_supplied,
        has_path=bool(paths),
        has_camera_poses=has_camera_poses,
        asks_pose_unit=is_supplied or has_camera_poses or bool(flange),
        asks_robot_angles=any(map(_has_angles, flange)),
        rival_paths=paths if len(paths) > 1 and not (has_camera_poses or is_supplied) else (),
    )
    if find_recording(folder):
        return needs
    if layout := recording_at(folder):
        return needs if layout in _APPS else _of_recording(needs, layout)
    if files := bag_files(folder):
        with suppress(BopkitError):
            asked = bag_questions(files, DirectSurvey(workers=1), wants_path=not (is_supplied or paths))
            has_path = needs.has_path or asked.has_path
            return needs._replace(has_path=has_path, asks_camera=asked.lacks_camera, ros_choices=asked.choices)
        return needs
    has_depth = any(find_camera_files(folder, name).depth for name in ("", *camera_names(folder)))
    return needs._replace(asks_camera=True, asks_depth_unit=has_depth or any(folder.glob("*/depth")), is_plain=True)


def _has_angles(file: Path) -> bool:
    with suppress(BopkitError):
        return file.is_file() and bool(read_table(file, ["rx"]))
    return False


def _of_recording(needs: SequenceNeeds, layout: RecordingLayout) -> SequenceNeeds:
    folder = needs.folder
    try:
        stored = layout.read(
            Config(folder / CAPTURE_FILE, {}), RawSequence(folder.name, folder), DirectSurvey(workers=1)
        )
    except BopkitError:
        return needs
    has_depth = any(frame.depth for frame in stored.frames) if stored.frames else bool(find_camera_files(folder).depth)
    return needs._replace(
        asks_camera=not stored.cameras,
        asks_depth_unit=has_depth and not stored.depth_mm_per_unit,
        asks_scale=layout in _UNSCALED and not (has_depth or needs.is_supplied or needs.has_camera_poses),
    )
