"""`bopkit undistort`: add the pinhole version of a dataset's fisheye scenes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from bopkit.bop import layout, records
from bopkit.bop.description import read_dataset_info
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import ImageRecord, SensorReader, image_names
from bopkit.codecs.images import StoredImage
from bopkit.errors import BopkitError, DataError, located
from bopkit.labels.derive import DEFAULT_DELTA_MM
from bopkit.labels.pinhole_version import pinhole_version, with_jpeg
from bopkit.labels.scene_files import ImageEntries, SceneFiles
from bopkit.model import Frame
from bopkit.storage.documents import write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import InputFile, StrPath, write_bytes
from bopkit.storage.output import locked
from bopkit.writing.annotate import label_sensors

_BATCH_FRAMES = 8


@dataclass(frozen=True, slots=True)
class Undistortion:
    scenes: int
    images: int  # that were made; the others were there
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class _Source:
    scene: SceneFolder
    sensor: str
    missing: list[int]  # the image ids without an undistorted image


def undistort(
    dataset: StrPath,
    *,
    jpeg: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Undistortion:
    """Add rgb_undist/, its scene files and its labels beside each fisheye camera. What exists stays."""
    root = Path(dataset)
    splits = layout.require_dataset(root)
    with locked(root), Executor(workers, progress, scheduler) as executor:
        views = [(scene, sensor) for scene in chain.from_iterable(splits.values()) for sensor in scene.sensors()]
        sources = [source for source in executor.map("Reading", _find_source, views) if source]
        if not sources:
            raise BopkitError("no scene has a fisheye camera (cam_model)", "There is nothing to undistort.", root)
        total = sum(len(source.missing) for source in sources)
        batches = chain.from_iterable(map(_batches, sources))
        write = partial(_write_images, jpeg)
        executor.run("Images", write, batches, total=total, size=lambda batch: len(batch[1]), heavy=True)
        # Only now, since it is the scene files that tell a reader that there is such a camera.
        executor.run("Scene files", _write_scene_files, sources)
        for source in sources:
            if not (path := root / layout.camera_file(layout.undistorted_sensor(source.sensor))).exists():
                write_json(path, records.camera_summary(_pinhole_frame(source.scene, next(iter(_reader(source))))))
        if not layout.main_models(root):
            return Undistortion(len(sources), total, ["there are no models, so no masks were rendered"])
        info = read_dataset_info(root)
        labels = info.get("labels", {}) if "format_version" in info else {}
        delta_mm = labels.get("visibility_delta_mm", DEFAULT_DELTA_MM)
        sensors = {layout.undistorted_sensor(source.sensor) for source in sources}
        return Undistortion(len(sources), total, label_sensors(root, sensors, delta_mm, executor))


def _reader(source: _Source) -> SensorReader:
    return SensorReader(source.scene, source.sensor, ("gt",))


def _find_source(view: tuple[SceneFolder, str]) -> _Source | None:
    scene, sensor = view
    if sensor in map(layout.undistorted_sensor, scene.sensors()):
        return None
    reader = SensorReader(scene, sensor, ())
    if not any("cam_model" in record.camera for record in reader.read(reader.im_ids[:1])):
        return None
    folders = scene.image_folders().get(layout.undistorted_sensor(sensor), {})
    made = {kind: image_names(scene.path / name) for kind, name in folders.items()}
    missing = [
        record.im_id
        for record in reader
        if not (record.images and all((record.im_id,) in made.get(kind, ()) for kind in record.images))
    ]
    return _Source(scene, sensor, missing)


def _batches(source: _Source) -> Iterator[tuple[SceneFolder, list[ImageRecord]]]:
    reader = SensorReader(source.scene, source.sensor, ())
    for start in range(0, len(source.missing), _BATCH_FRAMES):
        yield source.scene, list(reader.read(source.missing[start : start + _BATCH_FRAMES]))


def _pinhole_frame(scene: SceneFolder, record: ImageRecord) -> Frame:
    path = scene.path / layout.scene_file("camera", record.sensor)
    if "cam_model" not in record.camera or not record.images:
        cause = "there is no cam_model" if record.images else "there is no image file"
        raise DataError(cause, "Run `bopkit validate` to list every problem.", path, f"image {record.im_id}")
    images = {modality: StoredImage(InputFile.at(file)) for modality, file in record.images.items()}
    with located(path, f"image {record.im_id}"):
        return pinhole_version(replace(records.stored_frame(record, (0, 0)), images=images))


def _write_images(jpeg: bool, batch: tuple[SceneFolder, list[ImageRecord]]) -> None:
    scene, own = batch
    for record in own:
        frame = _pinhole_frame(scene, record)
        for modality, image in (with_jpeg(frame) if jpeg else frame).images.items():
            with located(record.images[modality]):
                data = image.encoded()
            write_bytes(scene.path / layout.image_file(modality, frame.sensor, frame.im_id, image.suffix), data)


def _write_scene_files(source: _Source) -> None:
    scene, reader, sensor = source.scene, _reader(source), layout.undistorted_sensor(source.sensor)
    kinds = [kind for kind in (*reader.tables, "camera") if not (scene.path / layout.scene_file(kind, sensor)).exists()]
    if kinds:
        files = SceneFiles(scene.path, sensor, kinds, {})
        for record in reader:
            files.add(ImageEntries.of("", _pinhole_frame(scene, record)))
        files.close()
