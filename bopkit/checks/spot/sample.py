"""Drawing the frames to click on, and finding them again in a dataset that may have been written anew."""

import zlib
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import cv2
import numpy as np

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.records import instance_from_entry
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.checks.spot.record import PictureLook, SampledFrame
from bopkit.codecs.images import displayable
from bopkit.geometry.arrays import Array
from bopkit.geometry.poses import is_out_of_view
from bopkit.storage.documents import dumps
from bopkit.storage.seals import checksum_if_there
from bopkit.store.scenes import SceneFolders, SceneSplit

Item = TypeVar("Item")
_FIRST_FEW = 16
_TINY = (8, 8)
_SAME_GREY = 3  # JPEG moves the mean of so many pixels by less


def picture_of(view: View) -> Array:
    return displayable(view.image(layout.picture_modality(view.images)))


def labelled(view: View, obj_id: int) -> list[int]:
    """List an object's poses in a view. With one of its copies unlabelled, a click may be on that, so none counts."""
    if obj_id in view.camera.get("unlabelled_obj_ids", ()):
        return []
    poses = ((index, instance_from_entry(entry)) for index, entry in enumerate(view.gt or ()))
    return [index for index, pose in poses if pose.obj_id == obj_id and not is_out_of_view(pose.cam_T_model)]


def draw_frames(
    splits: Sequence[SceneSplit], count: int, seed: int, known: Iterable[SampledFrame]
) -> list[SampledFrame]:
    """Draw up to `count` more frames. The sets of conditions take turns, and so do the scenes that share one.

    Any first part of the sample is therefore as even as the whole, and work may stop anywhere.
    """
    taken: dict[tuple[str, int, str], set[int]] = defaultdict(set)
    for frame in known:
        taken[frame.split, frame.scene_id, frame.camera].add(frame.im_id)
    strata: dict[bytes, list[tuple[SceneFolder, str]]] = defaultdict(list)
    for split in splits:
        for scene in split.folders:
            stratum = dumps([split.name, sorted(split.conditions_of(scene.scene_id).items())])
            strata[stratum] += ((scene, sensor) for sensor in layout.recorded_sensors(scene.sensors()))

    def next_few(scene: SceneFolder, sensor: str, most: int) -> list[tuple[str, View, list[int]]]:
        meshes, done = splits[0].store.model_files, taken[scene.split, scene.scene_id, sensor]
        reader = SensorReader(scene, sensor)
        order = _random(seed, scene.split, scene.scene_id, sensor).permutation(reader.im_ids).tolist()
        views = (
            view for im_id in order if im_id not in done and "gt" in reader.tables for view in reader.read([im_id])
        )
        found = list(islice(((scene.split, view, ids) for view in views if (ids := _visible(view, meshes))), most))
        done.update(view.im_id for _, view, _ in found)
        return found

    def of_scene(scene: SceneFolder, sensor: str) -> Iterator[tuple[str, View, list[int]]]:
        most = _FIRST_FEW  # so that no scene's files stay in memory while it waits for its turn
        while found := next_few(scene, sensor, most):
            yield from found
            most *= 4

    random = _random(seed)
    turns = [_in_turn([of_scene(*stream) for stream in streams], random) for streams in strata.values()]
    return [
        SampledFrame(split, view.scene_id, view.sensor, view.im_id, obj_ids, look_of(view))
        for split, view, obj_ids in islice(_in_turn(turns, random), count)
    ]


def _random(seed: int, *topic: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(dumps([str(seed), *topic])))


def _in_turn(sources: Sequence[Iterator[Item]], random: np.random.Generator) -> Iterator[Item]:
    waiting = deque(sources[index] for index in random.permutation(len(sources)))
    while waiting:
        source = waiting.popleft()
        for item in islice(source, 1):
            yield item
            waiting.append(source)


def _visible(view: View, with_meshes: Collection[int]) -> list[int]:
    return [
        obj_id
        for obj_id in sorted({int(entry["obj_id"]) for entry in view.gt or ()})
        if obj_id in with_meshes and view.images
        for index in labelled(view, obj_id)
        if not view.gt_info or view.gt_info[index]["visib_fract"] >= layout.MIN_VISIB_FRACT
    ]


def look_of(view: View) -> PictureLook:
    pixels = picture_of(view)
    greys = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _TINY, interpolation=cv2.INTER_AREA)
    return PictureLook(checksum_if_there(view.picture_path) or "", pixels.shape[:2], greys.tobytes().hex())


def _shows(view: View, look: PictureLook) -> bool:
    if not view.images or checksum_if_there(view.picture_path) == look.checksum:
        return bool(view.images)
    now = look_of(view)
    before, after = (np.array(list(bytes.fromhex(each.greys))) for each in (look, now))
    return now.shape == look.shape and bool(np.abs(after - before).max() <= _SAME_GREY)


def find_frames(store: SceneFolders, frames: Sequence[SampledFrame]) -> Iterator[tuple[int, View, SensorReader]]:
    """Yield the place in `frames`, the view and the scene's reader of each that still has its picture.

    A scene that has left its split is looked for in the others.
    """
    streams: dict[tuple[str, int, str], list[int]] = defaultdict(list)
    for place, frame in enumerate(frames):
        streams[frame.split, frame.scene_id, frame.camera].append(place)
    scenes: dict[int, dict[str, SceneFolder]] = defaultdict(dict)
    for folder in store.folders:
        scenes[folder.scene_id][folder.split] = folder
    for (split, scene_id, sensor), places in streams.items():
        scene = scenes[scene_id].get(split) or next(iter(scenes[scene_id].values()), None)
        if scene and sensor in scene.sensors():
            reader = SensorReader(scene, sensor)
            for place in places:
                for view in reader.read([frames[place].im_id]) if frames[place].im_id in reader else ():
                    if _shows(view, frames[place].look):
                        yield place, view, reader
