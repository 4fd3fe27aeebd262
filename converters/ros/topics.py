"""Choosing a bag's topics: the only one that fits, or the one that [ros] in capture.toml names."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from bopkit.converters.capture.config import Config
from bopkit.converters.ros import pixels
from bopkit.converters.ros.bag import Bag
from bopkit.converters.ros.camera_info import CameraInfo
from bopkit.converters.ros.files import reading_recording
from bopkit.converters.ros.images import encoding_of
from bopkit.errors import BopkitError, DataError, some
from bopkit.storage.documents import Document

_IMAGES, _INFO = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"), "sensor_msgs/msg/CameraInfo"
_TRANSPORT = re.compile(r"/compressed(Depth)?$")
_NOT_DEPTH = re.compile(r"(?<![a-z])(ir|infra|infrared|conf|confidence|disparity|amplitude|thermal)(?![a-z])")
NO_DEPTH = "none"
_MOST_LISTED = 20


class OpenChoiceError(BopkitError):
    """A key that the user has to set to one of some values. `init` drafts it, and `convert` stops at it."""

    section: str
    key: str
    candidates: list[str]


@dataclass(frozen=True, slots=True)
class RosSection:
    """[ros], or a part of it."""

    file: Path  # capture.toml
    name: str
    values: Document
    sequence: str

    @classmethod
    def of(cls, config: Config, sequence: str) -> "RosSection":
        return cls(config.path, "ros", config.section("ros"), sequence)

    def part(self, name: str) -> "RosSection":
        return RosSection(self.file, f"{self.name}.{name}", self.values.get(name, {}), self.sequence)

    def named(self, key: str, allowed: Collection[str]) -> str | None:
        """Return the first of the key's values that the bag has, with or without a leading slash."""
        if key not in self.values:
            return None
        wanted = [self.values[key]] if isinstance(self.values[key], str) else self.values[key]
        known = {name.strip("/"): name for name in allowed}
        if found := next((known[bare] for name in wanted if (bare := name.strip().strip("/")) in known), None):
            return found
        hint = f"It has {some(sorted(allowed), _MOST_LISTED) or 'none'}. The key may list a name for each kind of bag."
        raise BopkitError(f"{self.sequence} has no such {some(wanted)}", hint, self.file, f"[{self.name}] {key}")

    def choose(self, key: str, what: str, likely: Collection[str], allowed: Collection[str]) -> str | None:
        if (named := self.named(key, allowed)) or len(likely) < 2:
            return named or next(iter(likely), None)
        raise self.open_choice(
            key, f"any of {some(likely, _MOST_LISTED)} could be {what}", [*map('"{}"'.format, likely)]
        )

    def open_choice(self, key: str, cause: str, candidates: list[str]) -> OpenChoiceError:
        """`candidates` are spelt as in TOML."""
        hint = f"Say which, as in {key} = {candidates[0]} (docs/ros.md)."
        error = OpenChoiceError(f"{cause} in {self.sequence}", hint, self.file, f"[{self.name}] {key}")
        error.section, error.key, error.candidates = self.name, key, candidates
        return error


class TopicOutline(NamedTuple):
    """What the first message of an image or CameraInfo topic shows."""

    frame: str
    encoding: str | None = None  # None for CameraInfo; empty if a compressed image does not say
    method: str | None = None  # the format of a compressed image
    info: CameraInfo | None = None


class CameraTopics(NamedTuple):
    image: str
    info: str | None
    first_info: CameraInfo | None
    frame: str  # in the images' headers
    section: RosSection


class ChosenTopics(NamedTuple):
    colour: CameraTopics
    depth: CameraTopics | None
    unused: list[str]  # the other image topics


def topic_kinds(bag: Bag) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for part in bag:
        with reading_recording(part.file.path):
            kinds |= part.kinds()
    return dict(sorted(kinds.items()))


@lru_cache(maxsize=8)
def _outline(bag: Bag) -> dict[str, TopicOutline]:
    found: dict[str, TopicOutline] = {}
    for part in bag:
        with reading_recording(part.file.path):
            for topic, kind in part.kinds().items():
                if topic in found or kind not in (*_IMAGES, _INFO):
                    continue
                first = next(part.messages([topic])).fields()
                frame = first.header.frame_id.lstrip("/")
                if kind == _INFO:
                    found[topic] = TopicOutline(frame, info=CameraInfo.of(first))
                else:
                    found[topic] = TopicOutline(frame, encoding_of(first), getattr(first, "format", None))
    return dict(sorted(found.items()))


def choose_topics(bag: Bag, ros: RosSection) -> ChosenTopics:
    outline = _outline(bag)
    images = {topic: first for topic, first in outline.items() if first.encoding is not None}
    depths = [topic for topic, first in images.items() if _may_be(first, pixels.DEPTH, "jp")]
    pictures = [topic for topic, first in images.items() if _may_be(first, pixels.COLOUR | pixels.GREY, "Depth")]
    likely_depths = [topic for topic in depths if _looks_like_depth(topic, images[topic])]
    likely = [topic for topic in pictures if topic not in likely_depths]
    likely = [topic for topic in likely if images[topic].encoding not in pixels.GREY] or likely
    colour = ros.part("rgb").choose("topic", "the colour images", likely, pictures)
    if colour is None:
        described = [f"{topic} ({first.method or first.encoding})" for topic, first in images.items()]
        has = some(described or topic_kinds(bag), _MOST_LISTED) or "no messages"
        hint = "Record the camera's image topic and its camera_info too. docs/ros.md lists the encodings."
        raise DataError(f"the bag has no colour images that bopkit can read, only {has}", hint, bag[0].file.path)
    likely = [topic for topic in likely_depths if topic != colour]
    depth = ros.part("depth").choose("topic", "the depth images", likely, [*depths, NO_DEPTH])
    if depth in images and "rvl" in (images[depth].method or ""):
        hint = f'Record it as PNG, or set topic = "{NO_DEPTH}" under [ros.depth] in capture.toml.'
        raise DataError(f"{depth} is compressed as RVL, which bopkit cannot read", hint, bag[0].file.path)
    return ChosenTopics(
        _with_info(outline, colour, ros.part("rgb")),
        _with_info(outline, depth, ros.part("depth")) if depth in images else None,
        [topic for topic in images if topic not in (colour, depth)],
    )


def _may_be(first: TopicOutline, encodings: Collection[str], unfit_method: str) -> bool:
    if first.method is None:
        return first.encoding in encodings
    is_video = re.search("h26|hevc|av1", first.method)
    return not is_video and unfit_method not in first.method and first.encoding in (*encodings, "")


def _looks_like_depth(topic: str, first: TopicOutline) -> bool:
    """Tell by its name and encoding whether a topic is depth.

    Infrared images and maps of confidence come in depth's encodings too.
    """
    if _NOT_DEPTH.search(name := topic.lower()):
        return False
    return "depth" in name or first.encoding in ("16uc1", "32fc1")


def _with_info(outline: Mapping[str, TopicOutline], image: str, section: RosSection) -> CameraTopics:
    """Find the CameraInfo of an image topic: beside it, as is usual in ROS, or else by its frame."""
    infos, frame = [topic for topic, first in outline.items() if first.encoding is None], outline[image].frame
    beside = posixpath.join(posixpath.dirname(_TRANSPORT.sub("", image)), "camera_info")
    likely = [topic for topic in infos if outline[topic].frame == frame]
    if beside in likely or (beside in infos and not likely):
        likely = [beside]
    info = section.choose("camera_info", f"the camera of {image}", likely, infos)
    return CameraTopics(image, info, outline[info].info if info else None, frame, section)
