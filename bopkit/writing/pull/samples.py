"""Unpacking samples into scene folders.

A scene's samples are spread over all tars. So each batch writes its images and masks, and puts its labels into a
spool, from which the scene files are joined in the end.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import zstandard

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.view import View
from bopkit.codecs import png, tiff
from bopkit.codecs.images import JPEG_SIGNATURE, decode_image, reading_image
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.labels.derive import Label
from bopkit.labels.scene_files import KINDS, ImageEntries, SceneFiles, coco_annotations, coco_image
from bopkit.shards.manifest import RESTORE
from bopkit.shards.members import as_tiff
from bopkit.storage.build import RunningStep
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import replacing, write_bytes, write_shared
from bopkit.store.refs import ViewRef

_HOT3D_CAMERAS = ("rgb", "gray1", "gray2")  # their image folders have just these names


SPOOLED_ENTRY = np.dtype([("batch", "i8"), ("offset", "i8"), ("size", "i8")])  # where an image's labels are


class KeptFolders(NamedTuple):
    """What a pull keeps in .bopkit/ for the next."""

    labels: Path  # each batch's spool. It is no pickle, since the folder may come from somebody else.
    twins: Path  # until the pull ends, a hard link to each of a sweep's files, named by its content


def write_batch(kept: KeptFolders, split: str, is_sweep: bool, refs: list[ViewRef], running: RunningStep) -> list[int]:
    """Write the samples' images and masks, and return the size of each one's labels in the spool."""
    views = [ref.open() for ref in refs]
    scenes = [layout.scene_path(split, view.scene_id) for view in views]
    running.declare(f"{scene}/{name}" for scene, view in zip(scenes, views, strict=True) for name in _file_names(view))
    kept.twins.mkdir(exist_ok=True)
    with replacing(kept.labels / running.step.name) as spool:
        sizes = []
        for scene, view in zip(scenes, views, strict=True):
            entries = _write_view(running.root, scene, view, kept.twins if is_sweep else None)
            sizes.append(spool.write(zstandard.compress(msgspec.msgpack.encode(entries), 1)))
    return sizes


def _file_names(view: View) -> Iterator[str]:
    if not view.images:
        raise DataError("this sample has no picture", RESTORE, view.origin, view.key)
    for kind, entry in (("camera", view.camera), ("gt", view.gt), ("gt_info", view.gt_info)):
        if entry is not None or kind == "camera":
            schemas.require(f"scene_{kind}", {str(view.im_id): entry}, f"{view.origin}, {view.key}", RESTORE)
    yield from (_image_name(view, modality) for modality in view.images)
    for kind in view.masks:
        yield from (layout.mask_file(kind, view.sensor, view.im_id, index) for index in range(len(view.gt or ())))


def _image_name(view: View, modality: str) -> str:
    is_jpeg = view.members[modality][: len(JPEG_SIGNATURE)] == JPEG_SIGNATURE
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
        if data.startswith(tiff.SIGNATURES) and not tiff.zstd_shape(data):
            return data
        return as_tiff(data, origin, "deflate")


def _write_view(root: Path, scene: str, view: View, twins: Path | None) -> ImageEntries:
    def write(name: str, data: bytes, convert: Callable[[bytes], bytes] = bytes) -> None:
        path = root / scene / name
        if twins:
            twin = twins / hashlib.sha256(name.encode() + data).hexdigest()
            write_shared(path, twin, lambda first: write_bytes(first, convert(data)))
        else:
            write_bytes(path, convert(data))

    for modality, origin in view.images.items():
        write(_image_name(view, modality), view.read(modality), partial(_for_bop_tools, modality, origin=origin))
    tables = ("" if entry is None else dumps(entry).decode() for entry in (view.camera, view.gt, view.gt_info))
    entries = ImageEntries(scene, view.sensor, view.im_id, next(tables), next(tables), next(tables))
    try:
        masks = {kind: list(view.read_masks(kind)) for kind in view.masks}
        for kind, of_kind in masks.items():
            os.makedirs(root / scene / layout.with_sensor(kind, view.sensor), exist_ok=True)
            for index, mask in enumerate(of_kind):
                write(layout.mask_file(kind, view.sensor, view.im_id, index), png.encode_mask(mask))
        if view.gt is None or view.gt_info is None or (view.gt and len(masks) < len(layout.MASK_KINDS)):
            return entries
        parts = zip(masks.get("mask", ()), masks.get("mask_visib", ()), view.gt_info, strict=True)
        annotations = coco_annotations((pose["obj_id"] for pose in view.gt), [Label(*part) for part in parts])
    except ValueError as error:
        raise DataError(f"cannot decode this sample: {error}", RESTORE, view.origin, view.key) from None
    image = coco_image(view.im_id, _image_name(view, layout.picture_modality(view.images)), view.shape())
    return entries._replace(
        coco_image=dumps(image).decode(), coco_annotations=[dumps(one).decode() for one in annotations]
    )


def write_scene_files(
    path: str, sensor: str, spools: Mapping[int, Path], places: Array, header: Document, running: RunningStep
) -> None:
    """Join one camera's files in one scene. Each is written if every image has an entry for it."""
    present = {
        (True, bool(image.gt), bool(image.gt_info), bool(image.coco_image)) for image in _spooled(spools, places)
    }
    if layout.is_onboarding(path):  # where often only one frame has poses
        present = {flags for flags in present if flags[1]} or present
    kinds = [kind for kind, flags in zip(KINDS, zip(*present, strict=True), strict=True) if all(flags)]
    if len({flags[:3] for flags in present}) > 1:
        raise DataError("only some images of this scene have labels", RESTORE, path)
    running.declare(f"{path}/{layout.scene_file(kind, sensor)}" for kind in kinds)
    files = SceneFiles(running.root / path, sensor, kinds, header)
    for entries in _spooled(spools, places):
        files.add(entries)
    files.close()


def _spooled(spools: Mapping[int, Path], places: Array) -> Iterator[ImageEntries]:
    for batch, offset, size in places.tolist():
        with open(spools[batch], "rb", buffering=0) as spool:
            spool.seek(offset)
            yield ImageEntries(*msgspec.msgpack.decode(zstandard.decompress(spool.read(size))))
