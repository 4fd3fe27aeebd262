"""`bopkit undistort`: add the pinhole version of a dataset's fisheye scenes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from bopkit.bop import layout, records
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import require_current_labels
from bopkit.bop.scenes import SensorReader, image_names
from bopkit.bop.view import View
from bopkit.codecs import png
from bopkit.codecs.images import StoredImage
from bopkit.errors import BopkitError, DataError, located
from bopkit.labels.pinhole_version import has_segmented, pinhole_version, with_jpeg
from bopkit.labels.scene_files import ImageEntries, SceneFiles
from bopkit.model import Frame
from bopkit.storage.documents import write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import InputFile, StrPath, write_bytes
from bopkit.storage.output import locked
from bopkit.store.opening import open_dataset
from bopkit.writing.added_pinhole import AddedPinhole
from bopkit.writing.annotate import label_sensors

_BATCH_FRAMES = 8


@dataclass(frozen=True, slots=True)
class Undistortion:
    """What `undistort` added.

    Attributes:
        scenes: The number of fisheye scenes.
        images: The number of images that this run made. The others were there already.
        warnings: Sentences about anything that deserves a look.
    """

    scenes: int
    images: int
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class _FisheyeStream:
    """A fisheye camera in one scene."""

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
    """Add rgb_undist/, its scene files and its labels beside each fisheye camera. What exists stays.

    What an earlier run added is made again if the fisheye camera's images, lens or poses have changed since.
    """
    store = open_dataset(dataset)
    root = store.root
    with locked(root), Executor(workers, progress, scheduler) as executor:
        streams = [(scene, sensor) for scene in store.folders for sensor in layout.recorded_sensors(scene.sensors())]
        sources = [source for source in executor.map("Reading", _find_source, streams) if source]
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
                write_json(path, records.camera_summary(_pinhole_frame(next(iter(_reader(source))))))
        if not store.model_files:
            return Undistortion(len(sources), total, ["there are no models, so no masks were rendered"])
        sensors = {layout.undistorted_sensor(source.sensor) for source in sources}
        return Undistortion(len(sources), total, label_sensors(store, sensors, executor))


def _reader(source: _FisheyeStream) -> SensorReader:
    return SensorReader(source.scene, source.sensor, ("gt",))


def _find_source(stream: tuple[SceneFolder, str]) -> _FisheyeStream | None:
    scene, sensor = stream
    reader = SensorReader(scene, sensor, ())
    if not any("cam_model" in view.camera for view in reader.read(reader.im_ids[:1])):
        return None
    require_current_labels(scene, sensor)
    added = AddedPinhole(scene, sensor)
    added.remove_outdated()
    folders = scene.image_folders().get(layout.undistorted_sensor(sensor), {})
    made = {kind: image_names(scene.path / name) for kind, name in folders.items()}
    missing = [
        view.im_id
        for view in reader
        if not (view.images and all((view.im_id,) in made.get(kind, ()) for kind in view.images))
    ]
    added.declare(reader, missing)
    return _FisheyeStream(scene, sensor, missing)


def _batches(source: _FisheyeStream) -> Iterator[tuple[SceneFolder, list[View]]]:
    reader = SensorReader(source.scene, source.sensor, ())
    for start in range(0, len(source.missing), _BATCH_FRAMES):
        yield source.scene, list(reader.read(source.missing[start : start + _BATCH_FRAMES]))


def _pinhole_frame(view: View) -> Frame:
    path = view.scene_file("camera")
    if "cam_model" not in view.camera or not view.images:
        cause = "there is no cam_model" if view.images else "there is no image file"
        raise DataError(cause, "Run `bopkit validate` to list every problem.", path, f"image {view.im_id}")
    images = {modality: StoredImage(InputFile.at(file)) for modality, file in view.images.items()}
    with located(path, f"image {view.im_id}"):
        return pinhole_version(replace(view.frame((0, 0)), images=images))


def _write_images(jpeg: bool, batch: tuple[SceneFolder, list[View]]) -> None:
    scene, views = batch
    for view in views:
        frame = _pinhole_frame(view)
        for modality, image in (with_jpeg(frame) if jpeg else frame).images.items():
            with located(view.images[modality]):
                data = image.encoded()
            write_bytes(scene.path / layout.image_file(modality, frame.sensor, frame.im_id, image.suffix), data)


def _write_segmented_masks(scene: SceneFolder, reader: SensorReader) -> list[Path]:
    """Undistort the visible masks that no render can give. Labelling keeps the masks that it finds."""
    paths = []
    for frame in (_pinhole_frame(view) for view in reader if has_segmented(view.gt)):
        for index, instance in enumerate(frame.instances or ()):
            if instance.mask_visib:
                path = scene.path / layout.mask_file("mask_visib", frame.sensor, frame.im_id, index)
                write_bytes(path, png.encode_mask(instance.mask_visib.mask()))
                paths.append(path)
    return paths


def _write_scene_files(source: _FisheyeStream) -> None:
    scene, reader, sensor = source.scene, _reader(source), layout.undistorted_sensor(source.sensor)
    kinds = [kind for kind in reversed(reader.tables) if not (scene.path / layout.scene_file(kind, sensor)).exists()]
    if "gt" in kinds:
        AddedPinhole(scene, source.sensor).note_masks(_write_segmented_masks(scene, reader))
    if kinds:
        files = SceneFiles(scene.path, sensor, kinds, {})
        for view in reader:
            files.add(ImageEntries.of("", _pinhole_frame(view)))
        files.close()
    AddedPinhole(scene, source.sensor).finish()
