"""A ROS 2 bag as a sequence's footage: colour and depth paired by their stamps, and depth registered through tf."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import OWN_CAMERA_HINT, Footage, Lens, RawFrame, read_lens
from bopkit.converters.capture.footage.depth import DepthCamera, registered
from bopkit.converters.capture.footage.entries import find_camera_files
from bopkit.converters.capture.footage.timing import pair_times, pairing_tolerance_ns, unpaired_warnings
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import depth_scale_for
from bopkit.converters.ros.bag import Bag, open_bag
from bopkit.converters.ros.camera_info import CameraInfo
from bopkit.converters.ros.files import METADATA_FILE, storage_files
from bopkit.converters.ros.lenses import image_T_optical, is_rectified, lens_of
from bopkit.converters.ros.listing import ListedImage, ListingRequest, list_messages, listed_images
from bopkit.converters.ros.topics import CameraTopics, ChosenTopics, RosSection, choose_topics
from bopkit.converters.ros.transforms import FrameTree, tf_topics
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.model import Survey

_SAME_VIEW_PX = 0.51  # drivers scale the centre with and without the half pixel


def bag_files(folder: Path) -> list[Path]:
    """List the files of a sequence's bag, unless the folder also has images, which go first."""
    files = storage_files(folder)
    return [] if files and find_camera_files(folder).has_colour else files


def footage_entries(folder: Path) -> list[Path]:
    files = bag_files(folder)
    return files + [path for file in files[:1] if (path := file.with_name(METADATA_FILE)).exists()]


class BagContents(NamedTuple):
    """A bag's chosen topics, and what one pass over them found."""

    request: ListingRequest
    topics: ChosenTopics
    listed: dict[str, Any]

    @classmethod
    def of(cls, bag: Bag, topics: ChosenTopics, survey: Survey) -> "BagContents":
        cameras = list(filter(None, (topics.colour, topics.depth)))
        infos = sorted({camera.info for camera in cameras if camera.info})
        request = ListingRequest(bag, tuple(camera.image for camera in cameras), tuple(infos))
        return cls(request, topics, survey("Listing the bag", list_messages, [request])[0])

    @property
    def path(self) -> str:
        return self.request.bag[0].file.path

    def shape(self, camera: CameraTopics) -> tuple[int, int]:
        height, width = self.listed["shapes"][camera.image]
        return height, width

    def lenses(self, camera: CameraTopics, images: Sequence[ListedImage]) -> list[Lens]:
        """Give each image the lens that was last announced, since a focus or a zoom may change."""
        infos = sorted((stamp_ns, CameraInfo(*info)) for stamp_ns, info in self.listed["infos"][camera.info])
        stamps_ns = [stamp_ns for stamp_ns, _ in infos]
        lenses = [lens_of(info, camera, self.shape(camera), self.path) for _, info in infos]
        return [lenses[max(bisect_right(stamps_ns, image.stamp_ns) - 1, 0)] for image in images]


def footage_reader(config: Config, sequence: RawSequence, survey: Survey) -> Callable[[], Footage]:
    config.refuse_depth_section(sequence.name, "a bag with a calibration of its own")
    bag, ros = open_bag(bag_files(sequence.folder)), RosSection.of(config, sequence.name)
    topics = choose_topics(bag, ros)
    colour_T_depth = place_depth_camera(bag, ros, topics, survey)
    return partial(_read, config, sequence, BagContents.of(bag, topics, survey), colour_T_depth)


def place_depth_camera(bag: Bag, ros: RosSection, topics: ChosenTopics, survey: Survey) -> Floats | None:
    """Return colour_T_depth, or None if the bag has no depth, or nothing that tells its view from the colour's."""
    colour, depth, _ = topics
    if depth is None:
        return None
    info, optical = depth.first_info, np.eye(4)
    if colour.frame == depth.frame and "frame" not in depth.section.values:
        # One CameraInfo may serve a raw topic and a rectified one.
        if info is None or (depth.info == colour.info and is_rectified(info, colour) == is_rectified(info, depth)):
            return None
    elif info is None:
        hint = 'Record it too, or set topic = "none" under [ros.depth] in capture.toml.'
        raise DataError(f"{depth.image} is from another camera, and has no camera_info", hint, bag[0].file.path)
    else:
        optical = np.reshape(survey("Reading tf", _find_extrinsics, [(bag, ros, colour, depth)])[0], (4, 4))
    colour_T_depth: Floats = image_T_optical(colour) @ optical @ invert(image_T_optical(depth))
    return colour_T_depth


def _find_extrinsics(request: tuple[Bag, RosSection, CameraTopics, CameraTopics]) -> list[float]:
    bag, ros, colour, depth = request
    topics = tf_topics(bag, ros)
    for tried in (topics[:1], topics):  # the static topic is quick to read, and mostly enough
        tree = FrameTree(bag, tried)
        if not tree.are_joined(colour.frame, depth.frame) and tried != topics:
            continue
        target, source = tree.optical_frame(colour), tree.optical_frame(depth)
        between = set(tree.ancestors(target)) ^ set(tree.ancestors(source))
        if tree.are_joined(target, source) and not any(map(tree.is_moving, between)):
            return list(tree.poses(target, source, np.zeros(1), 0)[0].ravel().tolist())
    cause = f"tf has no fixed transform between {colour.frame!r} and {depth.frame!r}, the frame of {depth.image}"
    hint = 'Record /tf_static or aligned depth too, or set topic = "none" under [ros.depth] in capture.toml.'
    raise DataError(cause, hint, bag[0].file.path)


def _read(config: Config, sequence: RawSequence, contents: BagContents, colour_T_depth: Floats | None) -> Footage:
    """Make the footage. A frame's stem and id are its position among all the colour images, from 0."""
    (colour, depth, unused), path = contents.topics, contents.path
    colours = listed_images(contents.request, contents.listed, colour.image, 1.0)
    hint = "[ros.rgb] and [ros.depth] in capture.toml choose the topics"
    warnings = [f"{path}: left out {counted(len(unused), 'image topic')} ({some(unused, 12)}); {hint}"] * bool(unused)
    if config.has_intrinsics(sequence.name):
        lenses = [read_lens(config, sequence.name, contents.shape(colour))] * len(colours)
        warnings += [f"{path}: {colour.info} gives way to the intrinsics in capture.toml"] * bool(colour.info)
    elif colour.info:
        lenses = contents.lenses(colour, colours)
    else:
        raise DataError(f"the bag has no camera_info for {colour.image}", OWN_CAMERA_HINT, path)
    is_stamped = _is_stamped(colours)
    frames = [
        RawFrame(str(index), index, image, timestamp_ns=stamp_ns if is_stamped else None, lens=lens)
        for index, ((stamp_ns, image), lens) in enumerate(zip(colours, lenses, strict=True))
    ]
    footage = Footage(lenses[0], frames, warnings=warnings)
    return _with_depth(footage, contents, colours, depth, colour_T_depth) if depth else footage


def _is_stamped(images: Sequence[ListedImage]) -> bool:
    """Tell whether the images have times. A node that fills in no stamps leaves them all at zero."""
    return len(images) < 2 or images[0].stamp_ns != images[-1].stamp_ns


def _with_depth(
    footage: Footage,
    contents: BagContents,
    colours: Sequence[ListedImage],
    depth: CameraTopics,
    colour_T_depth: Floats | None,
) -> Footage:
    path, farthest_mm, colour = contents.path, contents.listed["farthest_mm"], contents.topics.colour
    scale = 1.0 if farthest_mm is None else depth_scale_for([{"farthest_mm": farthest_mm, "step_mm": 0.0}])
    depths = listed_images(contents.request, contents.listed, depth.image, scale)
    if not (_is_stamped(colours) and _is_stamped(depths)):
        hint = "Have the camera's node fill in header.stamp."
        raise DataError("the images have no stamps by which to pair colour with depth", hint, path)
    colour_ns, depth_ns = ([image.stamp_ns for image in images] for images in (colours, depths))
    tolerance_ns = pairing_tolerance_ns(depth.section.values.get("tolerance_ms"), colour_ns, depth_ns)
    if not (pairs := pair_times(colour_ns, depth_ns, tolerance_ns)):
        cause = f"no image of {depth.image} is within {tolerance_ns / 1e6:.3g} ms of one of {colour.image}"
        raise DataError(cause, 'Under [ros.depth] in capture.toml, set tolerance_ms, or topic = "none".', path)
    cameras: list[DepthCamera | None] = [None] * len(depths)
    if colour_T_depth is not None:
        pose, lenses = tuple(colour_T_depth.ravel().tolist()), contents.lenses(depth, depths)
        if not (np.allclose(colour_T_depth, np.eye(4), atol=1e-4) and _is_same_view(contents, lenses[0])):
            cameras = [DepthCamera(lens, pose) for lens in lenses]
    frames = []
    for index, partner in sorted(pairs.items()):
        frame = footage.frames[index]
        steps = registered(
            path, depths[partner].image, contents.shape(depth), scale, footage.lens_of(frame), cameras[partner]
        )
        frames.append(frame._replace(depth=steps))
    warnings = [*footage.warnings, *unpaired_warnings(path, range(len(colours)), len(depths), pairs, tolerance_ns)]
    return Footage(footage.lens, frames, scale, warnings, footage.stems.difference(frame.stem for frame in frames))


def _is_same_view(contents: BagContents, depth: Lens) -> bool:
    """Tell whether depth has the colour camera's own lens.

    Depth that the driver has aligned is kept as it is, even if capture.toml has a better calibration.
    """
    colour = contents.topics.colour
    if colour.first_info is None:
        return True
    seen = lens_of(colour.first_info, colour, contents.shape(colour), contents.path).resized(depth.camera.shape)
    is_near = np.abs(seen.camera.matrix - depth.camera.matrix).max() < _SAME_VIEW_PX
    return bool(is_near) and seen.distortion == depth.distortion
