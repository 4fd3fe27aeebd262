"""Finding the board in every view of a capture, and giving its frames images without it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.bop import layout
from bopkit.codecs import png
from bopkit.codecs.derived_images import AsJpeg
from bopkit.converters.rigs.board.removal.extent import sight_board
from bopkit.converters.rigs.board.removal.outlines import BoardOutline, board_outlines
from bopkit.converters.rigs.board.removal.painting import PaintedOver, covered_by
from bopkit.converters.rigs.board.removal.pattern import BoardPattern, find_pattern
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.masks import Mask
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import is_out_of_view
from bopkit.geometry.render import render_depth
from bopkit.model import Capture, Frame, Image, Scene, Survey, Take

_WORDS = (
    "The colour images were changed: the ChArUco board was painted out with `bopkit convert --remove-board`. "
    "The objects, the depth and the labels are as they were."
)
_COLOUR = ("rgb", "gray")
_SAMPLED_VIEWS = 6
_AROUND_OBJECT_PX = 1  # for the blur of its edge; a wider rim would show the squares
ViewKey = tuple[str, str, int]  # sequence, camera and image id; a sweep has many frames of each


class _BoardView(NamedTuple):
    place: str  # for messages
    frame: Frame
    images: tuple[Image, ...]  # in which to look, the most promising first


def without_board(capture: Capture, survey: Survey, raw: Path) -> Capture:
    """Return the capture with the board painted out. It is found in the images, so nothing need be known about it."""
    views = [_views(take(), raw) for take in capture.takes]
    patterns = [_pattern(list(its.values()), survey) for its in views]
    if not any(patterns):
        hint = f"At least 4 of its markers must be readable in one of {_SAMPLED_VIEWS} images spread over a scene."
        raise BopkitError("no ChArUco board was found, so there is none to remove", hint, raw)
    usual = Counter(filter(None, patterns)).most_common(1)[0][0]
    meshes = {model.obj_id: model.mesh for model in capture.objects}
    takes, unsure, boardless = [], list[str](), list[str]()
    for take, its, pattern in zip(capture.takes, views, patterns, strict=True):
        outlines = _outlines(its, pattern or usual, survey)
        for key, view in its.items():
            if outlines[key].quads and view.frame.instances is None:
                hint = "Use the dataset that has its labels, or choose other splits with --split."
                raise DataError("without poses, the objects would be painted out with the board", hint, raw, view.place)
        if any(outline.quads for outline in outlines.values()):
            unsure += (view.place for key, view in its.items() if not outlines[key].is_sure)
        else:
            boardless += dict.fromkeys(view.place.rpartition("/")[0] for view in its.values())
        takes.append(partial(_read_take, take, outlines, meshes))
    cause = f"little or nothing of the board was found in {counted(len(unsure), 'view')}, where some of it may remain"
    warnings = [f"{raw}: {cause}: {some(unsure, 10)}; `convert --drop` leaves images out"] if unsure else []
    warnings += [f"{raw}: no board was found in {some(boardless)}, whose images are unchanged"] if boardless else []
    about = {**capture.about, "labels": {**capture.about.get("labels", {}), "images": _WORDS}}
    return replace(capture, about=about, takes=takes, warnings=[*capture.warnings, *warnings])


def _by_view(scenes: Sequence[Scene]) -> dict[ViewKey, list[tuple[Scene, Frame]]]:
    grouped = defaultdict(list)
    for scene in scenes:
        for frame in scene.frames:
            if _colour_images(frame):
                grouped[scene.sequence, frame.sensor, frame.im_id].append((scene, frame))
    return grouped


def _colour_images(frame: Frame) -> dict[str, Image]:
    """Return the images before `--jpeg`, so that none is compressed twice."""
    images = {name: image for name, image in frame.images.items() if name.startswith(_COLOUR)}
    return {name: image.source if isinstance(image, AsJpeg) else image for name, image in images.items()}


def _views(scenes: Sequence[Scene], raw: Path) -> dict[ViewKey, _BoardView]:
    views = {}
    for key, members in _by_view(scenes).items():
        members.sort(key=lambda member: member[0].conditions.get("exposure") is not None)
        scene, frame = members[0]
        place = f"{layout.scene_path(scene.split, scene.scene_id)}/{frame.im_id}"
        if isinstance(frame.camera, Fisheye):
            raise BopkitError(
                "a board can be removed only from pinhole images", "Leave out --remove-board.", raw, place
            )
        automatic = [frame for scene, frame in members if scene.conditions.get("exposure") is None]
        candidates = automatic or [frame for _, frame in members]
        images = list(dict.fromkeys(image for frame in candidates for image in _colour_images(frame).values()))
        # A sweep goes from dark to bright.
        steps = dict.fromkeys(int(len(images) * share) for share in (0.5, 0.75, 0.25))
        views[key] = _BoardView(place, frame, tuple(images[step] for step in steps))
    return views


def _pattern(views: Sequence[_BoardView], survey: Survey) -> BoardPattern | None:
    sample = views[:: -(-len(views) // _SAMPLED_VIEWS) or 1]
    found = list(filter(None, survey("Looking for a board", _find_pattern, [view.images for view in sample])))
    return BoardPattern(*max(found)[1]) if found else None


def _find_pattern(images: Sequence[Image]) -> list[object] | None:
    found = find_pattern(images)
    return [found[0], list(found[1])] if found else None


def _outlines(
    views: Mapping[ViewKey, _BoardView], pattern: BoardPattern, survey: Survey
) -> dict[ViewKey, BoardOutline]:
    found = survey("Outlining the board", partial(sight_board, pattern), [view.images for view in views.values()])
    sightings, cameras = dict(zip(views, found, strict=True)), defaultdict(list)
    for key in views:
        cameras[key[:2]].append(key)
    outlines: dict[ViewKey, BoardOutline] = {}
    for keys in cameras.values():
        its = board_outlines([views[key].frame for key in keys], [sightings[key] for key in keys])
        outlines.update(zip(keys, its, strict=True))
    return outlines


def _read_take(take: Take, outlines: Mapping[ViewKey, BoardOutline], meshes: Mapping[int, Mesh]) -> list[Scene]:
    scenes, painted = take(), {}
    for key, members in _by_view(scenes).items():
        frames = [frame for _, frame in members]
        objects = _object_pixels(frames, meshes)
        board = Mask.from_pixels(covered_by(outlines[key].quads, frames[0].camera.window))
        masks = png.encode_mask(board.without(objects.window, objects.crop)), png.encode_mask(objects)
        for frame in frames if board.area else ():
            images = dict(frame.images)
            for name, source in _colour_images(frame).items():
                image = PaintedOver(source, *masks)
                images[name] = AsJpeg(image) if images[name].suffix == ".jpg" else image
            painted[id(frame)] = replace(frame, images=images)
    return [replace(scene, frames=[painted.get(id(frame), frame) for frame in scene.frames]) for scene in scenes]


def _object_pixels(frames: Sequence[Frame], meshes: Mapping[int, Mesh]) -> Mask:
    """Return all that any frame of one view gives to an object, by its pose or by a mask, and a rim around that."""
    import cv2

    camera, instances = frames[0].camera, [instance for frame in frames for instance in frame.instances or ()]
    pixels = np.zeros(camera.shape, bool)
    for instance in {(one.obj_id, one.cam_T_model.tobytes()): one for one in instances}.values():
        if not is_out_of_view(instance.cam_T_model):
            patch = render_depth(meshes[instance.obj_id], instance.cam_T_model, camera)
            pixels[patch.window.slices] |= patch.depth_mm > 0
    for source in {source for one in instances for source in (one.mask, one.mask_visib) if source}:
        mask = source.mask()
        pixels[mask.window.slices] |= mask.crop
    rim = np.ones((2 * _AROUND_OBJECT_PX + 1,) * 2, np.uint8)
    return Mask.from_pixels(cv2.dilate(pixels.view(np.uint8), rim) > 0)
