"""Tells a mere copy from an edit where there is no seal, by holding the file against what bopkit makes now."""

import filecmp
from pathlib import Path

_PNG_HEADER_BYTES = 33  # the signature and IHDR


def is_copy(found: Path, made: Path) -> bool:
    """Tell whether `found` holds what `made` does. Releases compress a PNG differently, so its pixels count."""
    if filecmp.cmp(found, made, shallow=False):
        return True
    if made.suffix != ".png" or not found.is_file():
        return False
    import imagecodecs
    import numpy as np

    old, new = found.read_bytes(), made.read_bytes()
    if old[:_PNG_HEADER_BYTES] != new[:_PNG_HEADER_BYTES]:  # so nothing larger than ours is decoded
        return False
    try:
        return np.array_equal(imagecodecs.png_decode(old), imagecodecs.png_decode(new))
    except (imagecodecs.PngError, ValueError):
        return False
