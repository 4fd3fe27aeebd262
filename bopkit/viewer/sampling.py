"""A seeded sample of a split's labels, small enough to be read while a page opens."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bopkit.bop import layout
from bopkit.bop.scenes import SensorReader, image_names
from bopkit.bop.view import View
from bopkit.errors import noting
from bopkit.geometry.arrays import Array
from bopkit.remote.address import is_remote
from bopkit.store.scenes import SceneSplit, images_showing
from bopkit.store.split import StoredSplit

_MOST_IMAGES, _MOST_RENDERED = 3000, 300  # the second for a camera that is made on request
_MOST_FROM_TARS, _MOST_DOWNLOADED = 500, 32  # there, labels come only with their images
_MOST_SCENES, _FEWEST_SCENES = 300, 4
_MOST_SCENE_BYTES = 40 << 20
_LABEL = np.dtype(
    [
        *((name, "i8") for name in ("scene_id", "im_id", "instance", "obj_id")),
        ("has_picture", "?"),
        ("visib_fract", "f8"),
        ("cam_R_m2c", "f8", 9),
        ("cam_t_m2c", "f8", 3),
    ]
)


@dataclass(frozen=True, slots=True)
class LabelSample:
    labels: Array  # of `_LABEL`, in the order of scenes and images
    pictures: list[tuple[int, int]]  # the scene and image ids of the sampled images that have a picture
    images: int
    scenes: int
    problems: list[str]


def sample_labels(split: StoredSplit, sensor: str, scene_ids: Collection[int], obj_id: int | None) -> LabelSample:
    """Sample those of one camera's images in these scenes that show an object, or all of them."""
    problems: list[str] = []
    if isinstance(split, SceneSplit):
        views = _from_folders(split, sensor, scene_ids, obj_id, problems)
    else:
        views = _from_tars(split, sensor, scene_ids, obj_id, problems)
    labels: list[Array] = []
    places = {}
    for view, has_picture in views:
        places[view.scene_id, view.im_id] = has_picture
        with suppress(LookupError, TypeError, ValueError, OverflowError):  # no schema has checked a tar's labels
            labels.append(np.array(list(_rows(view, has_picture)), _LABEL))
    table = np.frombuffer(b"".join(part.tobytes() for part in labels), _LABEL)
    table = table[np.lexsort((table["im_id"], table["scene_id"]))]
    return LabelSample(
        table if obj_id is None else table[table["obj_id"] == obj_id],
        sorted(place for place, has_picture in places.items() if has_picture),
        len(places),
        len({scene_id for scene_id, _ in places}),
        problems,
    )


def _rows(view: View, has_picture: bool) -> Iterator[tuple[object, ...]]:
    for index, pose in enumerate(view.gt or ()):
        visible = view.gt_info[index]["visib_fract"] if view.gt_info else np.nan
        ids = view.scene_id, view.im_id, index, pose["obj_id"]
        yield *ids, has_picture, visible, pose["cam_R_m2c"], pose["cam_t_m2c"]


def _some(count: int, most: int) -> list[int]:
    """Choose places in a list, in a seeded order."""
    return list(np.random.default_rng(0).choice(count, min(count, most), replace=False).tolist())


def _from_folders(
    split: SceneSplit, sensor: str, scene_ids: Collection[int], obj_id: int | None, problems: list[str]
) -> Iterator[tuple[View, bool]]:
    scenes = [scene for scene in split.folders if scene.scene_id in scene_ids]
    readers: list[SensorReader] = []
    room = _MOST_SCENE_BYTES
    for number in _some(len(scenes), _MOST_SCENES):
        if room < 0 and len(readers) >= _FEWEST_SCENES:
            break
        readers.append(
            SensorReader(
                scenes[number],
                split.stored_camera(scenes[number].scene_id, sensor),
                with_files=False,
                problems=problems,
            )
        )
        room -= sum(table.path.stat().st_size for table in readers[-1].tables.values())
    pool = [
        (reader, im_id)
        for reader in readers
        for im_id in (reader.im_ids if obj_id is None else images_showing(reader, obj_id))
    ]
    chosen: dict[SensorReader, list[int]] = {}
    most = _MOST_IMAGES if all(reader.sensor == sensor for reader in readers) else _MOST_RENDERED
    for reader, im_id in (pool[number] for number in _some(len(pool), most)):
        chosen.setdefault(reader, []).append(im_id)
    for reader, im_ids in chosen.items():
        folders = reader.scene.image_folders().get(reader.sensor, {})
        kinds = [kind for kind in layout.MODALITIES if kind in folders]
        pictured = image_names(reader.scene.path / folders[kinds[0]]) if kinds else {}
        for view in reader.read(im_ids, problems):
            with noting(problems):
                yield view if reader.sensor == sensor else split.store.pinhole_maker(view), (view.im_id,) in pictured


def _from_tars(
    split: StoredSplit, sensor: str, scene_ids: Collection[int], obj_id: int | None, problems: list[str]
) -> Iterator[tuple[View, bool]]:
    stored, split = split, split.with_cameras([sensor])
    rows = np.flatnonzero(split.chosen(camera=[sensor]) & np.isin(split.index["scene_id"], list(scene_ids)))
    if obj_id is not None:
        rows = rows[np.isin(split.stored_rows(rows), stored.rows_showing(obj_id))]
    most = _MOST_DOWNLOADED if is_remote(split.store.location) else _MOST_FROM_TARS
    with noting(problems):
        for (ref,) in split.prefetched((split.ref(row),) for row in np.sort(rows[_some(len(rows), most)])):
            with noting(problems):
                view = ref.open()
                yield view, bool(view.images)
