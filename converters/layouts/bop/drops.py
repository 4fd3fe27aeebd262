"""What `convert --drop` and `--stride` leave of a scene."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bopkit.bop.layout import SceneFolder
from bopkit.bop.places import Place, PlacesByImage, PlacesByScene, read_places
from bopkit.bop.scenes import SensorReader
from bopkit.converters.capture.exclusions import EXCLUDE_FILE
from bopkit.converters.layouts.bop.places import existing_places
from bopkit.errors import DataError, some
from bopkit.store.scenes import SceneFolders


def plan_drops(texts: Iterable[str], source: SceneFolders) -> tuple[dict[SceneFolder, list[Place]], list[str]]:
    """Return the places to leave out of each scene that has any, and warnings."""
    named = PlacesByScene(existing_places((place for text in texts for place in read_places(text)), source))
    drops = {folder: places for folder in source.folders if (places := named.of(folder.split, folder.scene_id))}
    warnings = list(_capture_warnings(source, drops))
    sweeps: dict[str, list[SceneFolder]] = defaultdict(list)
    for folder in source.folders:
        if (entry := source.splits[folder.split].scenes.get(folder.scene_id)) and entry.is_of_sweep and entry.sequence:
            sweeps[entry.sequence].append(folder)
    # The scenes of a sequence show the very same poses, and their grid promises each pose in all of them.
    for sequence, folders in sweeps.items():
        frames = (place for folder in folders for place in drops.get(folder, ()) if place.im_ids)
        if shared := list({replace(place, split=None, scene_id=None) for place in frames}):
            drops |= {folder: [*drops.get(folder, ()), *shared] for folder in folders}
            warnings.append(f"{sequence} is a sweep, so the drop applies to all {len(folders):,} of its scenes")
    return drops, warnings


def _capture_warnings(source: SceneFolders, drops: dict[SceneFolder, list[Place]]) -> Iterator[str]:
    """The dropped frames are still in the capture, where they have names of their own."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for folder, places in drops.items() if source.info.is_ours and source.info.rig else ():
        entry = source.splits[folder.split].scenes.get(folder.scene_id)
        frames = [place for place in places if place.im_ids and not place.is_of_instances and place.sensor is None]
        if frames and entry and entry.sequence:
            reader, dropped = SensorReader(folder, folder.sensors()[0], (), with_files=False), PlacesByImage(frames)
            for view in reader.read([im_id for im_id in reader.im_ids if dropped.of(reader.sensor, im_id)]):
                names[entry.sequence][str(view.camera.get("frame", view.im_id))] = None
    if names:
        lists = some(f"{sequence}/{EXCLUDE_FILE} ({some(frames, 20)})" for sequence, frames in names.items())
        yield f"the capture still has the dropped frames; to keep them out of its next conversion, add them to {lists}"


def kept_readers(
    folder: SceneFolder, stride: int, drops: Sequence[Place], with_files: bool = True
) -> list[SensorReader]:
    """Return a reader of the kept images for each camera. The stride counts dropped images too, so that none moves."""
    readers = [SensorReader(folder, sensor, with_files=with_files) for sensor in folder.sensors() or [""]]
    strided = sorted({im_id for reader in readers for im_id in reader.im_ids})[::stride]
    if not strided:
        raise DataError("the scene has no frames", "Remove its folder.", folder.path)
    dropped = PlacesByImage(place for place in drops if not place.is_of_instances)
    for reader in readers:
        reader.im_ids = [im_id for im_id in strided if im_id in reader and not dropped.of(reader.sensor, im_id)]
    return readers


def is_emptied(folder: SceneFolder, stride: int, drops: Sequence[Place]) -> bool:
    """Tell whether no frame is left. A scene that is dropped whole is not read, as it may well be broken."""
    frames = [place for place in drops if not place.is_of_instances]
    if any(place.im_ids is None and place.sensor is None for place in frames):
        return True
    return bool(frames) and not any(reader.im_ids for reader in kept_readers(folder, stride, frames, with_files=False))
