"""The first draft of capture.toml and sequences.csv, from what a folder shows."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from bopkit.bop.layout import is_number
from bopkit.codecs.text import read_table
from bopkit.converters.capture.supplied.reading import supplied_poses
from bopkit.converters.capture.supplied.table import POSES_FILE, TRANSLATION
from bopkit.converters.formats.images import COLOUR_SUFFIXES, RawImage
from bopkit.converters.formats.meshes import MESH_SUFFIXES, read_mesh
from bopkit.converters.listing import child, files_by_stem
from bopkit.converters.recordings.layouts import recording_at
from bopkit.converters.trajectories.pose_files import CAMERA_POSES_FOLDER
from bopkit.converters.trajectories.sources import path_files
from bopkit.errors import BopkitError, some
from bopkit.storage.files import InputFile, is_clutter

# What would change a pose stays commented out, so that `convert` asks for it instead of guessing.
_TEMPLATE = """\
# Complete the lines that start with "# " and end with "?", then run `bopkit convert`.
name = {name}
rig = "{rig}"
{protocol_line}# license = "cc-by-4.0"
# description = ""
# citation = ""

[units]  # "mm", "cm" or "m"
# model = "mm"  # {model_note}?
{rig_lines}
# In place of the split column of sequences.csv:
# [splits]
# ratios = {{ train = 0.8, val = 0.1, test = 0.1 }}
# by = "participant"  # a column of sequences.csv whose sequences stay together
# seed = 0

[card]  # what only you can say on the dataset's card; none of it is needed to convert (docs/card.md)
# version = ""  # such as "1.0.0"
# date = ""  # of the release, as YEAR-MONTH-DAY
# url = ""  # the project's page
# authors = []  # each name in quotes
# sensor = ""  # the camera's make and model
# collection = ""  # where, when and how the data was recorded
# splitting = ""  # how the splits were chosen
# evaluation = ""  # any rules for those who report scores
# intended_use = ""
# limitations = ""
# consent = ""  # who can be seen, and what they agreed to
{objects}"""

_CAMERA_LINES = """\
{pose_line}{depth_line}
[camera]  # OpenCV's pinhole model, in pixels; a RealSense recording brings its own
{size_lines}# fx = 0.0  # ?
# fy = 0.0  # ?
# cx = 0.0  # ?
# cy = 0.0  # ?
# distortion = [0.0, 0.0, 0.0, 0.0, 0.0]  # k1, k2, p1, p2, k3, if the images are distorted
"""

_RECORDING_LINES = """\
# depth = "mm"  # only if the recording's layout does not fix it

# The recordings bring their own camera (docs/trajectories.md).
"""

_POSES_LINES = """
[poses]  # how to read the poses
axes = "opencv"  # x right, y down, z forward; or "opengl": y up, z backward
"""
_DIRECTION_LINE = 'direction = "model_to_camera"  # or "camera_to_model"\n'
_CAMERA_LINE = '# camera = "camera_to_world"  # or "world_to_camera", which does camera_poses/ hold?\n'

_BOARD_LINES = """
# There are no poses for {names}. `bopkit label` makes them from a click on each object, with or without a board.
# [board]  # does a ChArUco board lie in the scene?
# squares = [5, 7]  # columns, rows?
# square_mm = 40  # as measured on the print?
# marker_mm = 20  # ?
# dictionary = "DICT_6X6_250"  # ?
"""

_ON_BOARD_LINE = """\
# board_T_model = [1, 0, 0, 0, 0, -1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1]  # its place on the board, in mm (docs/board.md)?
"""
_IN_WORLD_LINE = """\
# world_T_model = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]  # its place in mm, unless `bopkit label` finds it
"""

_OBJECT = """
[objects.{key}]
id = {obj_id}
model = {path}
{placing_lines}# symmetries_continuous = [{{ axis = [0, 0, 1], offset = [0, 0, 0] }}]
# symmetries_discrete = [[-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]]
"""


class RigDraft(NamedTuple):
    """The lines of a new capture.toml that depend on the rig."""

    protocol: str  # after the rig's name
    sections: str  # after the first line of [units]
    placing: str  # under each object


def draft_config(raw: Path, rig: str, sequences: Sequence[Path], lines: RigDraft) -> str:
    meshes = natsorted(_find_meshes(raw, sequences))
    return _TEMPLATE.format(
        name=_quoted(raw.resolve().name),
        rig=rig,
        protocol_line=lines.protocol,
        model_note=_mesh_size(meshes[0]) if meshes else "of the meshes",
        rig_lines=lines.sections,
        objects="".join(_objects(raw, meshes, lines.placing)),
    )


def draft_camera_rig(sequences: Sequence[Path], protocol: str = "") -> RigDraft:
    """Draft the lines of a rig with a pinhole camera. They ask only for what the sources of its poses need."""
    supplied = list(filter(supplied_poses, sequences))
    with_path = [folder for folder in sequences if child(folder, CAMERA_POSES_FOLDER)]
    posed = supplied + with_path
    has_depth = any(child(folder, "depth") or any(folder.glob("*/depth")) for folder in sequences)
    lines = _CAMERA_LINES.format(
        pose_line=f'# pose = "m"  # {_distance(posed[0])}?\n' if posed else "",
        depth_line='# depth = "mm"  # or the millimetres in one step, such as 0.1?\n' if has_depth else "",
        size_lines=_image_size(sequences),
    )
    lines += _POSES_LINES * bool(posed) + _DIRECTION_LINE * bool(supplied) + _CAMERA_LINE * bool(with_path)
    if not posed and all(map(recording_at, sequences)):  # `convert` asks for the little that some of them lack
        lines = _RECORDING_LINES
    tracked = list(filter(path_files, sequences))
    placing = _IN_WORLD_LINE * bool(tracked)
    if unposed := natsorted(folder.name for folder in set(sequences).difference(posed, tracked)):
        return RigDraft(
            protocol, lines + _BOARD_LINES.format(names=some(map(_quoted, unposed), 3)), placing + _ON_BOARD_LINE
        )
    return RigDraft(protocol, lines, placing)


def draft_sequences(sequences: Sequence[Path], split: str, scene_ids: Sequence[int]) -> str:
    text = io.StringIO()
    # The slash keeps a spreadsheet from running a name such as "=1+1", and is dropped when read.
    rows = [
        (
            f"./{folder.name}" if folder.name[0] in "=+-@#" else folder.name,
            split and _likely_split(folder.name, split),
            scene_id,
        )
        for folder, scene_id in zip(sequences, scene_ids, strict=True)
    ]
    csv.writer(text, lineterminator="\n").writerows([("sequence", "split", "scene_id"), *rows])
    return text.getvalue()


def _likely_split(name: str, otherwise: str) -> str:
    match = re.search(r"(?<![a-z])(test|val)(?:idation|ing)?(?![a-z])", name.lower())
    return match[1] if match else otherwise


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # JSON's strings are TOML's too


def _find_meshes(raw: Path, sequences: Sequence[Path]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(raw):
        subfolders[:] = [name for name in subfolders if not is_clutter(name) and Path(folder, name) not in sequences]
        yield from (
            Path(folder, name) for name in names if name.lower().endswith(MESH_SUFFIXES) and not is_clutter(name)
        )


def _objects(raw: Path, meshes: Sequence[Path], placing_lines: str) -> Iterator[str]:
    if not meshes:
        yield '\n# [objects.NAME]  # which objects?\n# id = 1\n# model = "models/NAME.ply"  # PLY, OBJ, STL or GLB\n'
        yield placing_lines
    stems = [mesh.stem for mesh in meshes]
    numbers = [stem.removeprefix("obj_") for stem in stems]
    keeps_numbers = all(map(is_number, numbers)) and len(set(map(int, numbers))) == len(numbers)
    for index, mesh in enumerate(meshes):
        path = mesh.relative_to(raw).as_posix()
        # Scanners call every mesh "textured.obj", in a folder named after the object.
        names = (stems, [mesh.parent.name for mesh in meshes])
        name = next((choice[index] for choice in names if choice.count(choice[index]) == 1), path)
        key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)
        obj_id = int(numbers[index]) if keeps_numbers else index + 1
        yield _OBJECT.format(key=key, obj_id=obj_id, path=_quoted(path), placing_lines=placing_lines)


def _mesh_size(path: Path) -> str:
    try:
        extent = np.ptp(read_mesh(path, 1.0)[0].vertices_mm, axis=0).max()
    except BopkitError:
        return "of the meshes"
    return f"{_quoted(path.name)} is {extent:.4g} long, in what unit"


def _distance(sequence: Path) -> str:
    path = child(sequence, POSES_FILE)
    try:
        distances = np.linalg.norm(read_table(path, TRANSLATION).numbers(TRANSLATION), axis=1) if path else []
    except BopkitError:
        distances = []
    return f"objects are about {np.median(distances):.4g} away, in what unit" if len(distances) else "of the poses"


def _image_size(sequences: Sequence[Path]) -> str:
    try:
        paths = [min(files_by_stem(child(folder, "rgb"), COLOUR_SUFFIXES).values()) for folder in sequences]
        ((height, width),) = {RawImage.of(InputFile.at(path), None).shape for path in paths}
    except (BopkitError, ValueError):  # no images, or not one size
        return ""
    return f"width = {width}\nheight = {height}\n"
