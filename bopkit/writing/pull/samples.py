"""Unpacking samples into scene folders.

A scene's samples are spread over all tars. So each batch writes its images and masks, and puts its labels into a
spool, from which the scene files are joined in the end.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import zstandard

from bopkit import schemas
from bopkit.bop import layout
from bopkit.codecs import png, tiff
from bopkit.codecs.images import JPEG_SIGNATURE, decode_image, read_header, reading_image
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.labels.derive import Label
from bopkit.labels.scene_files import KINDS, ImageEntries, SceneFiles, coco_annotations, coco_image
from bopkit.loader.sample import StoredView
from bopkit.loader.sources import Address
from bopkit.shards.manifest import RESTORE
from bopkit.shards.members import as_tiff
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import link_or_copy, replacing, write_bytes
from bopkit.storage.journal import Journal, Step

_HOT3D_CAMERAS = ("rgb", "gray1", "gray2")  # their image folders have just these names


@dataclass(frozen=True, slots=True)
class Workplace:
    journal: Journal
    spools: Path
    twins: Path  # a hard link to each of a sweep's files, named by its content


@dataclass(frozen=True, slots=True)
class Batch:
    name: str  # a digest of its samples
    split: str
    is_sweep: bool
    addresses: Sequence[Address]


@dataclass(frozen=True, slots=True)
class SceneJob:
    """The files of one camera in one scene."""

    name: str  # a digest of its samples
    path: str
    sensor: str
    batches: Sequence[str]
    records: Array  # for each image in order: a place in `batches`, and an offset and a size in that spool
    coco_header: Document


def named_step(name: str, paths: Iterable[str]) -> Step:
    """The name is also the key. So what is outdated gets dropped first, and a step can declare its files late."""
    return Step(name, name, dict.fromkeys(paths, name))


def write_batch(place: Workplace, batch: Batch) -> None:
    """The step's result is the size of each sample's record in the spool."""
    views = [address.open() for address in batch.addresses]
    scenes = [layout.scene_path(batch.split, view.scene_id) for view in views]
    paths = [f"{scene}/{name}" for scene, view in zip(scenes, views, strict=True) for name in _file_names(view)]
    step = named_step(batch.name, paths)
    place.journal.begin(step)
    with replacing(place.spools / batch.name) as spool:
        sizes = []
        for scene, view in zip(scenes, views, strict=True):
            entries = _write_view(place, scene, view, batch.is_sweep)
            sizes.append(spool.write(zstandard.compress(msgspec.msgpack.encode(entries), 1)))
    place.journal.finish(step, sizes)


def _file_names(view: StoredView) -> Iterator[str]:
    if not view.images:
        raise DataError("this sample has no picture", RESTORE, view.origin, view.key)
    for kind, entry in (("camera", view.camera), ("gt", view.gt), ("gt_info", view.gt_info)):
        if entry is not None or kind == "camera":
            schemas.require(f"scene_{kind}", {str(view.im_id): entry}, f"{view.origin}, {view.key}", RESTORE)
    yield from (_image_name(view, modality) for modality in view.images)
    for kind in view.masks:
        yield from (layout.mask_file(kind, view.sensor, view.im_id, index) for index in range(len(view.gt or ())))


def _image_name(view: StoredView, modality: str) -> str:
    is_jpeg = view.images[modality][1]().startswith(JPEG_SIGNATURE)
    suffix = ".jpg" if is_jpeg else ".tif" if modality == "gray" else ".png"
    if view.sensor in _HOT3D_CAMERAS and view.sensor.startswith(modality) and "cam_model" in view.camera:
        return layout.image_file(view.sensor, "", view.im_id, suffix)
    return layout.image_file(modality, view.sensor, view.im_id, suffix)


def _for_bop_tools(modality: str, data: bytes, origin: str) -> bytes:
    """Few of them read TIFF with zstd. Everything else stays as it is."""
    if data.startswith(JPEG_SIGNATURE):
        return data
    with reading_image(origin):
        if modality != "gray":
            return data if data.startswith(png.SIGNATURE) else png.encode(decode_image(data, origin))
        if data.startswith(tiff.SIGNATURES) and tiff.first_page(data).compression != tiff.COMPRESSIONS["zstd"]:
            return data
        return as_tiff(data, origin, "deflate")


def _write_view(place: Workplace, scene: str, view: StoredView, is_sweep: bool) -> ImageEntries:
    def write(name: str, data: bytes, convert: Callable[[bytes], bytes] = bytes) -> None:
        path = place.journal.root / scene / name
        if is_sweep:
            _write_shared(path, place.twins / hashlib.sha256(name.encode() + data).hexdigest(), partial(convert, data))
        else:
            write_bytes(path, convert(data))

    for modality, (origin, read) in view.images.items():
        write(_image_name(view, modality), read(), partial(_for_bop_tools, modality, origin=origin))
    tables = ("" if entry is None else dumps(entry).decode() for entry in (view.camera, view.gt, view.gt_info))
    entries = ImageEntries(scene, view.sensor, view.im_id, next(tables), next(tables), next(tables))
    try:
        masks = {kind: list(decode()) for kind, decode in view.masks.items()}
        for kind, own in masks.items():
            os.makedirs(place.journal.root / scene / layout.with_sensor(kind, view.sensor), exist_ok=True)
            for index, mask in enumerate(own):
                write(layout.mask_file(kind, view.sensor, view.im_id, index), png.encode_mask(mask))
        if view.gt is None or view.gt_info is None or (view.gt and len(masks) < len(layout.MASK_KINDS)):
            return entries
        parts = zip(masks.get("mask", ()), masks.get("mask_visib", ()), view.gt_info, strict=True)
        annotations = coco_annotations((pose["obj_id"] for pose in view.gt), [Label(*part) for part in parts])
    except ValueError as error:
        raise DataError(f"cannot decode this sample: {error}", RESTORE, view.origin, view.key) from None
    return entries._replace(
        coco_image=_coco_image(view), coco_annotations=[dumps(each).decode() for each in annotations]
    )


def _coco_image(view: StoredView) -> str:
    modality = layout.picture_modality(view.images)
    origin, read = view.images[modality]
    header = read_header(origin, read())
    return dumps(coco_image(view.im_id, _image_name(view, modality), (header.height, header.width))).decode()


def _write_shared(path: Path, twin: Path, make: Callable[[], bytes]) -> None:
    if not twin.exists():
        write_bytes(path, make())
        with suppress(OSError):  # another worker was first, or the file system has no hard links
            os.link(path, twin)
            return
    if twin.exists():
        link_or_copy(twin, path)


def write_scene_files(place: Workplace, job: SceneJob) -> None:
    """Each file is written if every image has an entry for it."""
    present = {(True, bool(each.gt), bool(each.gt_info), bool(each.coco_image)) for each in _spooled(place.spools, job)}
    kinds = [kind for kind, flags in zip(KINDS, zip(*present, strict=True), strict=True) if all(flags)]
    if len({flags[:3] for flags in present}) > 1:
        raise DataError("only some images of this scene have labels", RESTORE, job.path)
    paths = [f"{job.path}/{layout.scene_file(kind, job.sensor)}" for kind in kinds]
    step = named_step(job.name, paths)
    place.journal.begin(step)
    files = SceneFiles(place.journal.root / job.path, job.sensor, kinds, job.coco_header)
    for entries in _spooled(place.spools, job):
        files.add(entries)
    files.close()
    place.journal.finish(step)


def _spooled(spools: Path, job: SceneJob) -> Iterator[ImageEntries]:
    for batch, offset, size in job.records.tolist():
        with open(spools / job.batches[batch], "rb", buffering=0) as spool:
            spool.seek(offset)
            yield ImageEntries(*msgspec.msgpack.decode(zstandard.decompress(spool.read(size))))
