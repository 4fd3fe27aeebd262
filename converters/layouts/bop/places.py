"""Holding the places that a user names against a dataset, so that a slip is an error."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bopkit.bop.layout import SceneFolder
from bopkit.bop.places import FORM, Place
from bopkit.bop.scenes import SensorReader
from bopkit.errors import some
from bopkit.store.scenes import SceneFolders


def existing_places(places: Iterable[Place], source: SceneFolders) -> list[Place]:
    """Refuse any place that the dataset lacks. Returns them with their splits spelled as the dataset does."""
    spelling = {name.lower(): name for name in source.splits} | {name: name for name in source.splits}
    scenes = {(folder.split, folder.scene_id): folder for folder in source.folders}
    obj_ids, by_scene, found = source.model_files, defaultdict(list), []
    for place in places:
        if place.split is not None:
            if not (split := spelling.get(place.split) or spelling.get(place.split.lower())):
                cause = "there is no such split" + (" or file" if place.scene_id is None else "")
                raise place.error(cause, f"The dataset has {some(source.splits)}. {FORM}")
            place = replace(place, split=split)
        if place.scene_id is None and place.obj_id is not None and place.obj_id not in obj_ids:
            raise place.error("there is no such object", f"The dataset has {some(sorted(obj_ids), 30)}.")
        if place.split is not None and place.scene_id is not None:
            if not (folder := scenes.get((place.split, place.scene_id))):
                known = some(sorted(source.splits[place.split].scene_ids))
                raise place.error("there is no such scene", f"{place.split} has {known}.")
            by_scene[folder].append(place)
        elif place.sensor is not None:
            splits = source.some_splits([place.split] if place.split else [])
            _require_camera(place, sorted({sensor for split in splits for sensor in split.cameras}))
        found.append(place)
    for folder, of_scene in by_scene.items():
        sensors, narrow = folder.sensors(), [place for place in of_scene if place.im_ids or place.is_of_instances]
        for place in of_scene:
            _require_camera(place, sensors)
        readers = [SensorReader(folder, sensor, ("gt",), with_files=False) for sensor in sensors if narrow]
        for place in narrow:
            _require_content(place, folder, [reader for reader in readers if place.has_camera(reader.sensor)])
    return found


def _require_camera(place: Place, sensors: Sequence[str]) -> None:
    if place.sensor is not None and place.sensor not in sensors:
        raise place.error("there is no such camera", f"Choose from {some(f':{sensor}' for sensor in sensors)}.")


def _require_content(place: Place, folder: SceneFolder, readers: Sequence[SensorReader]) -> None:
    im_ids = sorted({im_id for reader in readers for im_id in _named_images(place, reader)})
    if not im_ids:
        known = some(sorted({im_id for reader in readers for im_id in reader.im_ids}))
        raise place.error("there is no such image", f"{folder.relative_path} has {known}.")
    if not place.is_of_instances:
        return
    is_found = False
    for im_id in im_ids:
        lists = set(_object_lists(readers, im_id))
        if place.index is not None and len(lists) > 1:
            cause = f"the cameras list different objects in image {im_id}, so the number is ambiguous"
            raise place.error(cause, f"Name the camera, as in {replace(place, sensor=readers[0].sensor)}.")
        is_found = is_found or any(place.has_instance(*pair) for obj_ids in lists for pair in enumerate(obj_ids))
        if is_found and place.index is None:
            return
    if not is_found:
        hint = "INSTANCE counts the image's list in scene_gt.json from 0. For an object's id, write obj_ID."
        raise place.error("there is no such label", hint)


def _named_images(place: Place, reader: SensorReader) -> list[int]:
    if place.im_ids is None:
        return reader.im_ids
    start, stop = (bisect_left(reader.im_ids, end) for end in (place.im_ids.start, place.im_ids.stop))
    return reader.im_ids[start:stop]


def _object_lists(readers: Sequence[SensorReader], im_id: int) -> Iterator[tuple[int, ...]]:
    for reader in readers:
        if im_id in reader and (table := reader.tables.get("gt")):
            yield tuple(entry["obj_id"] for entry in table.parse([im_id])[0])
