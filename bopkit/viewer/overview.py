"""The numbers, charts and thumbnails of the page that the viewer opens on."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from bopkit.cards.statistics.coverage import AZIMUTHS, ELEVATIONS, histogram, viewpoint_cells, viewpoint_grid
from bopkit.cards.statistics.spreads import Spreads, to_four_digits
from bopkit.geometry.arrays import Array, Floats
from bopkit.storage.documents import Document
from bopkit.viewer.counts import SplitCounts
from bopkit.viewer.sampling import LabelSample


def describe_counts(counts: SplitCounts, scene_ids: Collection[int], obj_id: int | None) -> Document:
    """Count the images of each scene that show an object, or all of them, and the labels of every object."""
    is_done = counts.is_done
    scenes = {scene_id: count for scene_id in scene_ids if (count := counts.scenes.get(scene_id))}
    labels: Counter[int] = Counter()
    for count in scenes.values():
        labels.update(count.labels)
    return {
        "done": is_done,
        "images": [(scene_id, count.showing(obj_id)) for scene_id, count in scenes.items()],
        "labels": sorted(labels.items()),
        "problems": counts.problems,
    }


def describe_sample(sample: LabelSample) -> Document:
    """Describe from where, from how far and how much of each object is seen."""
    labels = sample.labels[np.isfinite(distances_mm(sample.labels))]
    obj_ids, cells = labels["obj_id"], viewpoint_cells(labels["cam_R_m2c"], labels["cam_t_m2c"])
    distances, visibility = Spreads(), Spreads()
    distances.add(obj_ids, to_four_digits(distances_mm(labels)))
    visibility.add(obj_ids, np.round(labels["visib_fract"], 3))
    return {
        "images": sample.images,
        "scenes": sample.scenes,
        "labels": len(labels),
        "objects": [
            {
                "id": obj_id,
                "distance_mm": distances.describe(obj_id),
                "visib_fract": visibility.describe(obj_id),
                "coverage": len(np.unique(cells[obj_ids == obj_id])) / (AZIMUTHS * ELEVATIONS),
            }
            for obj_id in np.unique(obj_ids).tolist()
        ],
        "viewpoints": viewpoint_grid(cells),
        "distance_mm": histogram(distances_mm(labels)),
        "visib_fract": histogram(labels["visib_fract"], (0, 1)),
    }


def distances_mm(labels: Array) -> Floats:
    with np.errstate(over="ignore"):
        lengths: Floats = np.linalg.norm(labels["cam_t_m2c"], axis=1)
    return lengths


def thumbnails(sample: LabelSample, order: str, most: int) -> list[Document]:
    """List the labels that are "hidden" most, or are "near" or "far". Any other order lists whole images."""
    if order not in ("hidden", "near", "far"):
        places = np.linspace(0, len(sample.pictures) - 1, min(most, len(sample.pictures))).round().astype(int)
        return [dict(zip(("scene", "image"), sample.pictures[place], strict=True)) for place in places]
    labels = sample.labels[sample.labels["has_picture"]]
    values = labels["visib_fract"] if order == "hidden" else distances_mm(labels)
    labels, values = labels[np.isfinite(values)], values[np.isfinite(values)]
    ranked = np.argsort(-values if order == "far" else values, kind="stable")
    # A sweep has each pose under every setting, and a still camera has it in every frame. One of them is enough.
    poses = np.column_stack([labels[name][ranked] for name in ("obj_id", "cam_R_m2c", "cam_t_m2c")])
    first = ranked[np.sort(np.unique(poses, axis=0, return_index=True)[1])[:most]]
    return list(map(describe_thumbnail, labels[first], values[first].tolist()))


def describe_thumbnail(row: np.void, value: float) -> Document:
    ids = {"scene": "scene_id", "image": "im_id", "instance": "instance", "object": "obj_id"}
    return {key: int(row[name]) for key, name in ids.items()} | {"value": value}
