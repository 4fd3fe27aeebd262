"""The folders that the iPhone app Stray Scanner records. It has already turned ARKit's axes into OpenCV's."""

from pathlib import Path

from bopkit.codecs.text import CsvTable, read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage.entries import find_camera_files
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import DEPTH_SUFFIXES
from bopkit.converters.formats.matrices import read_numbers
from bopkit.converters.formats.pose_rows import poses_from_rows
from bopkit.converters.formats.video import Video, VideoFrame, measure_video
from bopkit.converters.listing import child, files_by_stem, fold
from bopkit.converters.recordings.stored import (
    PathFormat,
    RecordingLayout,
    StoredCamera,
    StoredFootage,
    StoredPath,
    whole_frames,
)
from bopkit.errors import DataError, counted
from bopkit.model import Survey
from bopkit.storage.files import InputFile

_ODOMETRY, _MATRIX, _VIDEO = "odometry.csv", "camera_matrix.csv", "rgb.mp4"
_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
_INTRINSICS = ("fx", "fy", "cx", "cy")


def find_odometry(folder: Path) -> list[Path | None]:
    """Find odometry.csv beside the app's camera matrix. Other programs write that name too, in other axes."""
    return [child(folder, _ODOMETRY)] if child(folder, _MATRIX) else []


def _entries(folder: Path) -> list[Path | None]:
    """List the recording's files.

    Frames that were taken out of the video are one's own images, which only get their path from here.
    """
    odometry, matrix, movie = (child(folder, name) for name in (_ODOMETRY, _MATRIX, _VIDEO))
    is_recording = odometry and matrix and (movie or not find_camera_files(folder).has_colour)
    return [odometry, matrix, movie, child(folder, "depth")] if is_recording else []


def _read_odometry(file: Path) -> tuple[CsvTable, list[str]]:
    table = read_table(file, ["timestamp", "frame", *_POSE])
    return table, [fold(cell.removesuffix(".0")) for cell in table.columns["frame"]]


def read_path(file: Path) -> StoredPath:
    table, stems = _read_odometry(file)
    values = table.numbers(_POSE)
    return StoredPath(poses_from_rows(values[:, :3], values[:, 3:], file, table.lines), stems)


def read_cameras(odometry: Path, matrix: Path) -> StoredCamera | dict[str, StoredCamera]:
    """Read each frame's camera, or one for all.

    The focus moves, but older versions of the app keep only the last frame's intrinsics.
    """
    table, stems = _read_odometry(odometry)
    if not table.has(_INTRINSICS):
        return StoredCamera.of(matrix, read_numbers(matrix, (9,)))
    return {
        stem: StoredCamera(odometry, *row) for stem, row in zip(stems, table.numbers(_INTRINSICS).tolist(), strict=True)
    }


def _read_footage(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    odometry, matrix, movie, _ = _entries(sequence.folder)
    if not (odometry and matrix and movie):
        raise DataError(f"this is {LAYOUT.name} without {_VIDEO}", "Copy all of it here.", sequence.folder)
    table, stems = _read_odometry(odometry)
    (measure,) = survey("Counting frames", measure_video, [InputFile.at(movie)])
    video = Video.of(InputFile.at(movie), measure, "ignore")
    # The app stamps its first frame before the start of the video, which then often lacks it.
    if len(stems) - video.frames not in (0, 1):
        cause = f"it has {counted(video.frames, 'frame')} for the {counted(len(stems), 'row')} of {odometry.name}"
        raise DataError(cause, "Copy both from the phone again, unedited; exclude.txt leaves frames out.", movie)
    colours = {stem: VideoFrame(video, index) for index, stem in enumerate(stems[-video.frames :])}
    footage = whole_frames(sequence.folder, colours, files_by_stem(child(sequence.folder, "depth"), DEPTH_SUFFIXES))
    times_s = dict(zip(stems, table.numbers(["timestamp"])[:, 0].clip(0, 1e9).tolist(), strict=True))
    frames = [frame._replace(timestamp_ns=round(times_s[frame.stem] * 1e9)) for frame in footage.frames or ()]
    cameras = read_cameras(odometry, matrix)
    return footage._replace(frames=frames, cameras=cameras, depth_mm_per_unit=1.0, is_from_app=True)


LAYOUT = RecordingLayout("a Stray Scanner recording", _entries, _read_footage)
PATH = PathFormat("tracked by ARKit, in Stray Scanner", find_odometry, read_path)
