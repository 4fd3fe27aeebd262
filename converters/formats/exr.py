"""Depth in OpenEXR files."""

import numpy as np

from bopkit.codecs.images import reading_image, require_sane_size
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Array

_MOST_CHANNELS = 64


def read_exr_depth(path: str) -> Array:
    """Read the (H, W) channel called Z or depth, or else the only one. Grey counts as one, and alpha as none."""
    import OpenEXR

    with reading_image(path):
        headers = [part.header for part in OpenEXR.File(path, header_only=True).parts]
        sizes = [header["dataWindow"][1].astype(np.int64) - header["dataWindow"][0] + 1 for header in headers]
        require_sane_size(int(max(size[0] for size in sizes)), int(sum(size[1] for size in sizes)))
        if sum(len(header["channels"]) for header in headers) > _MOST_CHANNELS:
            raise ValueError(f"it is over the limit of {_MOST_CHANNELS} channels")
        if not all(np.array_equal(header["dataWindow"], header["displayWindow"]) for header in headers):
            raise ValueError("its pixels fill another window than the image's")
        parts = OpenEXR.File(path, separate_channels=True).parts
        channels = {name: channel.pixels for part in parts for name, channel in part.channels.items()}
        if not channels:
            raise ValueError("it is damaged or cut short")
    colours = [name for name in channels if name.rpartition(".")[2].lower() != "a"] or list(channels)
    first, *others = [name for name in colours if name.lower() == "z" or "depth" in name.lower()] or colours
    depth: Array = channels[first]
    if not all(np.array_equal(depth, channels[name], equal_nan=True) for name in others):
        hint = "Save depth alone, or in a channel called Z."
        raise DataError(f"the channels {some([first, *others])} differ, and any could be the depth", hint, path)
    return depth
