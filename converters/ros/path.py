"""The camera's path from a bag's tf, chained from a fixed frame to the colour camera."""

import posixpath
import re
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.ros.bag import Bag, open_bag
from bopkit.converters.ros.footage import bag_files
from bopkit.converters.ros.lenses import image_T_optical
from bopkit.converters.ros.topics import CameraTopics, RosSection, choose_topics, topic_kinds
from bopkit.converters.ros.transforms import FrameTree, tf_topics
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.pose_files import unposed_warning
from bopkit.errors import BopkitError, DataError
from bopkit.model import Survey

_MAX_GAP_MS = 250  # much of tf comes ten times a second
_WORLDS = re.compile(r"(^|[/_])(map|odom|world)$")


class _PathRequest(NamedTuple):
    bag: Bag
    ros: RosSection
    colour: CameraTopics
    stamps_ns: list[int | None]
    max_gap_ms: float


def has_tf(folder: Path) -> bool:
    """Say whether a sequence is a bag in which some frames move."""
    files = bag_files(folder)
    return bool(files) and any(posixpath.basename(topic) == "tf" for topic in topic_kinds(open_bag(files)))


def read_tf_path(config: Config, folder: Path, footage: Footage, survey: Survey) -> CameraPath | None:
    """Return None unless the sequence is a bag whose tf moves the camera, or joins it to a frame that is named."""
    if not (files := bag_files(folder)):
        return None
    bag, ros = open_bag(files), RosSection.of(config, folder.name)
    colour, stamps_ns = choose_topics(bag, ros).colour, [frame.timestamp_ns for frame in footage.frames]
    max_gap_ms = config.section("trajectory").get("max_gap_ms", _MAX_GAP_MS)
    (poses,) = survey("Reading tf", _follow, [_PathRequest(bag, ros, colour, stamps_ns, max_gap_ms)])
    if poses is None:
        return None
    stems = [frame.stem for frame in footage.frames]
    cam_T_world = {stem: np.array(pose) for stem, pose in zip(stems, poses, strict=True) if pose}
    return CameraPath(
        cam_T_world, "recorded in ROS's tf", files[0], warnings=unposed_warning(files[0], stems, cam_T_world)
    )


def fixed_frame(tree: FrameTree, ros: RosSection, colour: CameraTopics) -> str | None:
    """Choose the frame in which the objects rest.

    The root of the camera's tree stands still. So do map and odom, which differ by the localiser's corrections.
    """
    chain = tree.ancestors(colour.section.named("frame", tree.frames) or colour.frame)
    worlds: list[str] = []
    has_moved = False  # since the camera, or the last of the worlds
    for child, parent in pairwise(chain):
        has_moved |= tree.is_moving(child)
        if parent == chain[-1] or _WORLDS.search(parent):
            worlds = [*worlds, parent] if has_moved else [*worlds[:-1], parent] * bool(worlds)
            has_moved = False
    return ros.choose("fixed_frame", "the frame in which the objects rest", worlds[::-1], tree.frames)


def _follow(request: _PathRequest) -> list[Any] | None:
    bag, ros, colour, stamps_ns, max_gap_ms = request
    tree, path = FrameTree(bag, tf_topics(bag, ros)), bag[0].file.path
    if (world := fixed_frame(tree, ros, colour)) is None:
        return None
    camera = tree.optical_frame(colour)
    if not tree.are_joined(camera, world):
        hint = "Record /tf_static too, or name the camera's frame with frame under [ros.rgb]."
        raise BopkitError(f"tf does not join {world} to {camera!r} in {ros.sequence}", hint, ros.file, "[ros]")
    if None in stamps_ns:
        raise DataError("the images have no stamps to look up in tf", "Have their node fill in header.stamp.", path)
    times_s = np.array(stamps_ns, float) / 1e9
    cam_T_world, is_known = tree.poses(camera, world, times_s, max_gap_ms / 1000)
    if not is_known.any():
        cause = f"tf has no pose of {camera} in {world} near any image ({times_s[0]:.3f} to {times_s[-1]:.3f} s)"
        raise DataError(cause, "Stamp both by one clock. [trajectory] max_gap_ms bridges longer gaps.", path)
    cam_T_world = image_T_optical(colour) @ cam_T_world
    return [pose.tolist() if known else None for pose, known in zip(cam_T_world, is_known, strict=True)]
