"""One view as tar members, under the names that bop_toolkit looks for."""

from typing import Any, Literal

import imagecodecs
import numpy as np

from bopkit.bop.view import View
from bopkit.codecs import png, tiff
from bopkit.codecs.images import JPEG_SIGNATURE, decode_image, reading_image, without_alpha, without_metadata
from bopkit.codecs.run_lengths import encode_masks
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.storage.documents import dumps
from bopkit.storage.files import InputFile, read_bytes

LONGEST_MEMBER = "mask_visib.json"


def documents(view: View) -> dict[str, object]:
    labels = {"camera.json": view.camera, "gt.json": view.gt, "gt_info.json": view.gt_info}
    return {member: document for member, document in labels.items() if document is not None}


def encode_members(view: View, codec: str | None, known: dict[Any, Any]) -> dict[str, bytes]:
    """Make a view's members. `known` keeps what has been made of files that other views may share."""
    members = {member: dumps(document) for member, document in documents(view).items()}
    for kind, paths in view.mask_paths.items():
        if (files := tuple(map(InputFile.at, paths))) not in known:
            known[files] = encode_masks(view.read_masks(kind))
        members[f"{kind}.json"] = known[files]
    for modality, path in view.images.items():
        if (key := (modality, InputFile.at(path))) not in known:
            known[key] = (_zstd_image if codec == "zstd" else _stock_image)(modality, read_bytes(path), path)
        suffix, data = known[key]
        members[f"{modality}.{suffix}"] = data
    return dict(sorted(members.items()))


def _zstd_image(modality: str, data: bytes, path: str) -> tuple[str, bytes]:
    """A JPEG stays: it decodes quickly, and would grow tenfold."""
    if modality == "rgb" and data.startswith(JPEG_SIGNATURE):
        return _stock_image(modality, data, path)
    return "tiff", as_tiff(data, path, "zstd")


def _stock_image(modality: str, data: bytes, path: str) -> tuple[str, bytes]:
    """Keep the file where a stock name fits its format, and else put the same pixels in one that does."""
    if modality == "gray":
        return "tiff", data if data.startswith(tiff.SIGNATURES) else as_tiff(data, path, "deflate")
    is_png = data.startswith(png.SIGNATURE)
    if is_png or (modality == "rgb" and data.startswith(JPEG_SIGNATURE)):
        with reading_image(path):  # shards get published, and another tool's dataset may still hold GPS data
            return "png" if is_png else "jpg", without_metadata(data)
    # libpng rather than ISA-L, whose output may differ from one processor to the next.
    return "png", bytes(imagecodecs.png_encode(_whole_numbers(decode_image(data, path), path), level=3))


def as_tiff(data: bytes, path: str, compression: Literal["deflate", "zstd"]) -> bytes:
    """Encode the pixels of an image file as a TIFF, without any alpha channel."""
    return tiff.encode(_whole_numbers(without_alpha(decode_image(data, path)), path), compression)


def _whole_numbers(pixels: Array, path: str) -> Array:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    with np.errstate(invalid="ignore"):
        converted = pixels.astype(np.uint16)
    if not np.array_equal(converted, pixels):
        hint = "Store whole numbers from 0 to 65535; for depth, put the step in depth_scale."
        raise DataError(f"a shard cannot hold these {pixels.dtype} pixels without loss", hint, path)
    return converted
