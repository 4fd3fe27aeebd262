"""Dropping what an image file says about where and by whom it was made, without touching its pixels.

A position can sit in EXIF, XMP, IPTC, comments, or a second picture after the end of the first, so
only the parts that are needed to show the image are kept.
"""

import re

from bopkit.codecs import png

_PNG_KEPT = {
    b"IHDR",
    b"PLTE",
    b"IDAT",
    b"IEND",
    b"tRNS",
    b"gAMA",
    b"cHRM",
    b"sRGB",
    b"iCCP",
    b"sBIT",
    b"pHYs",
    b"bKGD",
}
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # all but those inside compressed data
_JPEG_KEPT_APPLICATIONS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_JPEG_END, _JPEG_FIRST_APPLICATION = 0xD9, 0xE0


def without_metadata(data: bytes) -> bytes:
    """For a PNG or a JPEG. Raises ValueError if it is cut short."""
    if data.startswith(png.SIGNATURE):
        kept = [chunk for kind, chunk in png.chunks(data) if kind in _PNG_KEPT]
        return data if len(png.SIGNATURE) + sum(map(len, kept)) == len(data) else b"".join([png.SIGNATURE, *kept])
    parts: list[bytes] = []
    kept_from, position = 0, 2
    while match := _JPEG_MARKER.search(data, position):
        marker, body = match[0][1], match.end() + 2
        if marker == _JPEG_END:
            return b"".join([*parts, data[kept_from : match.end()]])
        position = match.end() + int.from_bytes(data[match.end() : body], "big")
        if marker >= _JPEG_FIRST_APPLICATION and not data.startswith(_JPEG_KEPT_APPLICATIONS, body):
            parts.append(data[kept_from : match.start()])
            kept_from = position
    raise ValueError("the file is cut short")
