"""Finding the keys of [ros] that a bag needs, for `init` to draft."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from bopkit.converters.ros.bag import open_bag
from bopkit.converters.ros.footage import place_depth_camera
from bopkit.converters.ros.lenses import image_T_optical, is_rectified
from bopkit.converters.ros.path import fixed_frame
from bopkit.converters.ros.topics import OpenChoiceError, RosSection, choose_topics
from bopkit.converters.ros.transforms import FrameTree, tf_topics
from bopkit.errors import DataError
from bopkit.model import Survey


class BagQuestions(NamedTuple):
    choices: Sequence[OpenChoiceError]
    lacks_camera: bool = False
    has_path: bool = False


def bag_questions(files: list[Path], survey: Survey, wants_path: bool) -> BagQuestions:
    """Make the choices that `convert` would, and go on past each open one with its first candidate."""
    bag, values, tree = open_bag(files), dict[str, Any](), None
    ros, choices = RosSection(files[0], "ros", values, files[0].parent.name), list[OpenChoiceError]()
    while True:
        try:
            topics = choose_topics(bag, ros)
            colour, world = topics.colour, None
            if colour.first_info:
                is_rectified(colour.first_info, colour)
            place_depth_camera(bag, ros, topics, survey)
            if wants_path:
                tree = tree or FrameTree(bag, tf_topics(bag, ros))
                if world := fixed_frame(tree, ros, colour):
                    tree.optical_frame(colour)
                    image_T_optical(colour)
            return BagQuestions(choices, colour.info is None, world is not None)
        except OpenChoiceError as asked:
            choices.append(asked)
            part = asked.section.partition(".")[2]
            (values.setdefault(part, {}) if part else values).update(
                tomli.loads(f"{asked.key} = {asked.candidates[0]}")
            )
        except DataError:  # which another answer may avoid
            return BagQuestions(choices)
