"""The first draft of capture.toml and sequences.csv, from what a folder shows.

What would change a pose is a comment that ends in a question mark, so that `convert` asks for it instead of guessing.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from bopkit.codecs.text import read_table
from bopkit.codecs.toml import toml_value
from bopkit.converters.capture.drafts.cameras import draft_cameras
from bopkit.converters.capture.drafts.lines import choice, question
from bopkit.converters.capture.drafts.needs import SequenceNeeds, needs_of
from bopkit.converters.capture.drafts.objects import FoundObject, model_unit_line, object_sections
from bopkit.converters.capture.supplied.table import POSES_FILE
from bopkit.converters.formats.pose_rows import TRANSLATION
from bopkit.converters.listing import child
from bopkit.errors import BopkitError, some

_HEAD = """\
# Complete the lines that start with "# " and end with "?", then run `bopkit {command}`.
name = {name}
{rig_lines}# license = "cc-by-4.0"
# description = ""

[units]  # "mm", "cm" or "m"
{model_line}"""
_SPLITS_LINES = """
# In place of the split column of sequences.csv:
# [splits]
# ratios = { train = 0.8, val = 0.1, test = 0.1 }
# by = "participant"  # a column of sequences.csv whose sequences stay together
# seed = 0
"""
_CARD_LINES = """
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
"""

_DEPTH_LINE = question('depth = "mm"', "or the millimetres in one step, such as 0.1")
_POSES_LINES = """
[poses]  # how to read the poses
axes = "opencv"  # x right, y down, z forward; or "opengl": y up, z backward
"""
_DIRECTION_LINE = 'direction = "model_to_camera"  # or "camera_to_model"\n'
_CAMERA_LINE = question('camera = "camera_to_world"', 'or "world_to_camera", which does camera_poses/ hold')
_SCALE_LINE = question(
    "unit = 1000.0", "there is no depth to scale the camera's path; how many millimetres is its unit"
)
_ROBOT_LINES = """
[robot]  # how to read rx, ry and rz (docs/trajectories.md)
# rotation = "rotvec"  # or "fixed_xyz" or "fixed_zyx"?
# angles = "rad"  # or "deg"?
"""
_BOARD_LINES = """
# There are no poses for {names}. `bopkit label` makes them from a click on each object.
# It needs no board, so leave the rest of this section and board_T_model as they are unless you use one.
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


class RigDraft(NamedTuple):
    """The lines of a new capture.toml that depend on the rig."""

    protocol: str  # after the rig's name
    sections: str  # after the first line of [units]
    placing: str  # under each object
    pinholes: Sequence[SequenceNeeds] = ()  # the sequences whose cameras are to be described


def draft_config(raw: Path, rig: str, objects: Sequence[FoundObject], lines: RigDraft, command: str) -> str:
    # Naming the default rig would keep an importer from a folder that later gets its poses.
    rig_lines = f'rig = "{rig}"\n' * (rig != "frames") + lines.protocol
    head = _HEAD.format(
        command=command, name=toml_value(raw.name), rig_lines=rig_lines, model_line=model_unit_line(objects)
    )
    sections = lines.sections + draft_cameras(raw, lines.pinholes) + _SPLITS_LINES + _CARD_LINES
    return head + sections + object_sections(raw, objects, lines.placing)


def draft_imported(raw: Path, objects: Sequence[FoundObject]) -> str:
    """Draft the little that a simulator's output lacks."""
    return _HEAD.format(
        command="convert", name=toml_value(raw.name), rig_lines="", model_line=model_unit_line(objects)
    ) + object_sections(raw, objects, "")


def draft_camera_rig(sequences: Sequence[Path], protocol: str = "") -> RigDraft:
    """Draft the lines of a rig with a pinhole camera. They ask only for what its sequences do not say."""
    needs = list(map(needs_of, sequences))
    is_supplied, has_matrices = any(each.is_supplied for each in needs), any(each.has_camera_poses for each in needs)
    measured = next((each.folder for each in needs if each.asks_pose_unit), None)
    lines = question('pose = "m"', _distance(measured)) if measured else ""
    lines += _DEPTH_LINE * any(each.asks_depth_unit for each in needs)
    lines += _POSES_LINES * (is_supplied or has_matrices) + _DIRECTION_LINE * is_supplied + _CAMERA_LINE * has_matrices
    lines += _trajectory_lines(needs) + _ROBOT_LINES * any(each.asks_robot_angles for each in needs) + _ros_lines(needs)
    placing = _IN_WORLD_LINE * any(each.has_path for each in needs)
    if unposed := natsorted(each.folder.name for each in needs if not (each.is_supplied or each.has_path)):
        lines, placing = lines + _BOARD_LINES.format(names=some(map(toml_value, unposed), 3)), placing + _ON_BOARD_LINE
    return RigDraft(protocol, lines, placing, needs)


def _trajectory_lines(needs: Sequence[SequenceNeeds]) -> str:
    rivals = dict.fromkeys(toml_value(name) for each in needs for name in each.rival_paths)
    lines = (choice("file", list(rivals)) if rivals else "") + _SCALE_LINE * any(each.asks_scale for each in needs)
    return lines and f"\n[trajectory]  # the camera's path (docs/trajectories.md)\n{lines}"


def _ros_lines(needs: Sequence[SequenceNeeds]) -> str:
    sections: dict[str, dict[str, dict[str, None]]] = {}
    for asked in (asked for each in needs for asked in each.ros_choices):
        sections.setdefault(asked.section, {}).setdefault(asked.key, {}).update(dict.fromkeys(asked.candidates))
    return "".join(
        f"\n[{name}]  # docs/ros.md\n" + "".join(choice(key, list(values)) for key, values in keys.items())
        for name, keys in sorted(sections.items())
    )


def _distance(sequence: Path) -> str:
    if path := child(sequence, POSES_FILE):
        with suppress(BopkitError):
            if len(distances := np.linalg.norm(read_table(path, TRANSLATION).numbers(TRANSLATION), axis=1)):
                return f"objects are about {np.median(distances):.4g} away, in what unit"
    return "of the poses"
