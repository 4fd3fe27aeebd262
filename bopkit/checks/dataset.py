"""The stages of checking a BOP dataset: its top, each stream, then the whole."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.description import require_known_format
from bopkit.bop.layout import SceneFolder
from bopkit.checks import models, scenes, splits, targets  # noqa: F401  (they register checks)
from bopkit.checks.documents import TolerantReader
from bopkit.checks.findings import Finding, finding_in_files
from bopkit.checks.registry import guarded
from bopkit.checks.subjects import (
    COLOUR,
    CameraStream,
    DatasetFiles,
    SceneLabels,
    StreamSummary,
    dataset_check,
    stream_check,
)
from bopkit.geometry.arrays import Array
from bopkit.storage.files import list_names

_LONG_STREAM_BYTES = 10 << 20
_CAMERA_FILE = re.compile(r"camera(_[\w-]+)?\.json")
_SCENE_FILES = ("camera", "gt", "gt_info", "gt_coco", "gt_coco_modal")


def open_dataset(root: Path) -> DatasetFiles:
    """Read what scenes are checked against. Raises if this is no finished BOP dataset."""
    found = layout.require_dataset(root)
    reader, names = TolerantReader(root), list_names(root)
    info = (layout.DATASET_INFO in names and reader.document(layout.DATASET_INFO, "dataset_info")) or {}
    require_known_format(info, root / layout.DATASET_INFO)
    if layout.LABEL_ACCURACY in names:
        reader.document(layout.LABEL_ACCURACY, "label_accuracy")
    cameras = {name: reader.document(name, "camera") for name in filter(_CAMERA_FILE.fullmatch, names)}
    meshes, models_info = {}, {}
    for folder in layout.model_folders(root):
        with guarded("listing", folder, reader.findings):
            meshes[folder] = layout.find_models(root / folder)
            if layout.MODELS_INFO in list_names(root / folder):
                models_info[folder] = reader.document(f"{folder}/{layout.MODELS_INFO}", "models_info")
    summaries: dict[str, dict[int, list[StreamSummary]]] = {
        split: {scene.scene_id: [] for scene in folders} for split, folders in found.items()
    }
    is_ours = "format_version" in info
    return DatasetFiles(
        reader, found, is_ours, info.get("protocol") if is_ours else None, cameras, meshes, models_info, summaries
    )


def find_streams(dataset: DatasetFiles) -> list[CameraStream]:
    streams = []
    for folders in dataset.splits.values():
        for scene in folders:
            with guarded("listing", f"{scene.split}/{scene.path.name}", dataset.reader.findings):
                streams += _scene_streams(dataset, scene)
    return streams


def _scene_streams(dataset: DatasetFiles, scene: SceneFolder) -> list[CameraStream]:
    names, folders = list_names(scene.path), scene.image_folders()
    sensors = scene.sensors() or list(folders) or [""]
    if strays := [name for sensor, kinds in folders.items() if sensor not in sensors for name in kinds.values()]:
        paths = [f"{scene.split}/{scene.path.name}/{name}" for name in strays]
        dataset.reader.findings.append(
            finding_in_files("orphan-file", paths, "no scene_camera file goes with this folder")
        )
    has_images = any(kind in kinds for kinds in folders.values() for kind in COLOUR)
    return [
        CameraStream(
            root=dataset.reader.root,
            scene=scene,
            sensor=sensor,
            files=frozenset(kind for kind in _SCENE_FILES if layout.scene_file(kind, sensor) in names),
            folders=folders.get(sensor, {}),
            scene_has_images=has_images,
            obj_ids=dataset.obj_ids,
            nominal_camera=dataset.cameras.get(layout.camera_file(sensor)),
            diameters=dataset.diameters,
            protocol=dataset.protocol,
        )
        for sensor in sensors
    ]


def is_long(stream: CameraStream) -> bool:
    """Whether checking it takes longer than starting a worker."""
    paths = (stream.root / stream.file(kind) for kind in stream.files)
    return sum(path.stat().st_size for path in paths if os.path.isfile(path)) > _LONG_STREAM_BYTES


def check_stream(stream: CameraStream) -> tuple[StreamSummary, list[Finding]]:
    reader, summary = TolerantReader(stream.root), StreamSummary(stream)
    with guarded("reading", stream.path, reader.findings), _without_collector(), np.errstate(all="ignore"):
        read = SceneLabels(stream, reader)
        reader.findings.extend(stream_check.run(read, stream.path))
        summary = _summarise(read)
    return summary, reader.findings


def check_whole(dataset: DatasetFiles) -> list[Finding]:
    """The checks that need every stream's summary, and what reading the top files found."""
    with _without_collector():
        return dataset_check.run(dataset, ".") + dataset.reader.findings


@contextmanager
def _without_collector() -> Iterator[None]:
    """Parsed JSON has no cycles, and looking for them costs about as much as parsing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _summarise(read: SceneLabels) -> StreamSummary:
    stream, gt, camera = read.stream, read.gt, read.camera
    instances = None
    if gt and layout.targets_files([stream.scene.split]):
        instances = _compact(gt.im_ids), _compact(gt["obj_id"])
    return StreamSummary(
        stream,
        im_ids=_compact(np.fromiter(read.named_ids, np.int64)) if read.tables else None,
        is_agreed=read.named_ids == read.agreed_ids,
        trusted_ids=_compact(np.fromiter(read.trusted_ids, np.int64)) if instances else None,
        instances=instances,
        is_target=_visible_enough(read) if instances else None,
        sizes=_declared_sizes(read),
        has_fixed_camera=bool(camera and (camera["cam_K"] == camera["cam_K"][:1]).all()),
        suffixes=read.suffixes,
        file_count=read.file_count,
        expected_files=_expected_files(read),
    )


def _expected_files(read: SceneLabels) -> Array | None:
    if not read.has_expected_files:
        return None
    im_ids, counts = sorted(read.agreed_ids), read.instance_counts
    return _compact(np.array([im_ids, [counts.get(im_id, 0) for im_id in im_ids]], np.int64).T)


def _visible_enough(read: SceneLabels) -> Array | None:
    """For each pose. Only the trusted images' are filled in."""
    if not (read.gt and read.gt_info):
        return None
    visible = np.zeros(len(read.gt.im_ids), bool)
    fractions = read.gt_info["visib_fract"][read.gt_info.rows_of(read.trusted_ids)]
    visible[read.gt.rows_of(read.trusted_ids)] = fractions >= layout.MIN_VISIB_FRACT
    return visible


def _declared_sizes(read: SceneLabels) -> Array | None:
    """From cam_model, or from camera.json for the images that have its very intrinsics."""
    if not (camera := read.camera):
        return None
    sizes = camera["size"].astype(np.int64)
    if nominal := read.stream.nominal_camera:
        intrinsics = camera["cam_K"].reshape(-1, 9)[:, [0, 4, 2, 5]]
        same = np.isclose(intrinsics, [nominal[key] for key in ("fx", "fy", "cx", "cy")]).all(axis=1)
        sizes[same] = nominal["width"], nominal["height"]
    return _compact(np.column_stack([camera.im_ids, sizes])[sizes[:, 0] > 0])


def _compact(numbers: Array) -> Array:
    largest = int(numbers.max(initial=0))
    return numbers.astype(np.min_scalar_type(largest)) if largest < 1 << 32 else numbers
