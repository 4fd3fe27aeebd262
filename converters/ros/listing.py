"""One pass over a bag that lists its images, with their stamps and cameras."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bopkit.converters.formats.images import depth_in_mm
from bopkit.converters.ros.bag import MAX_MESSAGE_BYTES, Bag, BagFile, BagMessage, BagPlace, BagSpan, stamp_ns
from bopkit.converters.ros.camera_info import CameraInfo
from bopkit.converters.ros.files import reading_recording
from bopkit.converters.ros.images import BagImage, describe, encoding_of, is_compressed, values_of
from bopkit.errors import DataError

_SPAN_BYTES = 1 << 23


class ListingRequest(NamedTuple):
    bag: Bag
    images: tuple[str, ...]  # the colour topic, and perhaps the depth topic
    infos: tuple[str, ...]


class ListedImage(NamedTuple):
    stamp_ns: int
    image: BagImage


def list_messages(request: ListingRequest) -> dict[str, Any]:
    """Return JSON values, for a survey to remember. No pixels are decoded but depth's in metres, for their range."""
    rows: dict[str, list[Any]] = {topic: [] for topic in request.images}
    infos: dict[str, list[Any]] = {topic: [] for topic in request.infos}
    forms: dict[str, Any] = {}
    spans: list[Any] = []
    farthest_mm = None
    for number, part in enumerate(request.bag):
        path = part.file.path
        with reading_recording(path):
            for message, repeat, span in _in_spans(part, request):
                fields, topic = message.fields(), message.topic
                if topic in infos:
                    if (info := list(CameraInfo.of(fields))) != (infos[topic][-1][1] if infos[topic] else None):
                        infos[topic].append([stamp_ns(fields.header), info])
                    continue
                height, width, suffix = describe(fields, path)
                form = [height, width, encoding_of(fields), fields.header.frame_id]
                if forms.setdefault(topic, form) != form:
                    cause = f"{topic} changes its size, encoding or frame, from {forms[topic]} to {form}"
                    raise DataError(cause, "Record one camera at one setting.", path)
                if form[2] == "32fc1":
                    farthest_mm = max(farthest_mm or 0.0, float(depth_in_mm(values_of(fields, path), 1000).max()))
                elif topic in request.images[1:] and not rows[topic]:
                    _require_depth(fields, topic, path)
                if not spans or spans[-1][1] is not span:
                    spans.append([number, span])
                place = [len(spans) - 1, message.logged_ns, repeat]
                rows[topic].append([stamp_ns(fields.header), *place, suffix, len(fields.data)])
    shapes = {topic: form[:2] for topic, form in forms.items()}
    return {"rows": rows, "infos": infos, "shapes": shapes, "spans": spans, "farthest_mm": farthest_mm}


def _in_spans(part: BagFile, request: ListingRequest) -> Iterator[tuple[BagMessage, int, list[int]]]:
    """Yield each message with its `repeat`, and the start and stop of its span, which grows until it is full."""
    span, filled, repeats = [0, 0], _SPAN_BYTES, Counter[str]()
    for message in part.messages([*request.images, *request.infos]):
        if message.logged_ns >= span[1]:
            repeats.clear()
            if filled >= _SPAN_BYTES:
                span, filled = [message.logged_ns, 0], 0
        span[1], filled = message.logged_ns + 1, filled + len(message.data)
        if filled > 2 * MAX_MESSAGE_BYTES:
            cause = f"over {MAX_MESSAGE_BYTES >> 19} MiB of images were recorded at one instant"
            raise DataError(cause, "Record with a clock that runs.", part.file.path)
        yield message, repeats[message.topic], span
        repeats[message.topic] += 1


def _require_depth(fields: Any, topic: str, path: str) -> None:
    if is_compressed(fields) and ((values := values_of(fields, path)).ndim != 2 or values.dtype != np.uint16):
        hint = 'Record it raw or as compressedDepth, or set topic = "none" under [ros.depth] in capture.toml.'
        raise DataError(f"{topic} is not one channel of 16 bits, so it has lost the measurements", hint, path)


def listed_images(request: ListingRequest, listed: dict[str, Any], topic: str, depth_scale: float) -> list[ListedImage]:
    """Make the images of a topic from what `list_messages` gave, in the order of their stamps."""
    spans = [(request.bag[number], BagSpan(request.images, *times_ns)) for number, times_ns in listed["spans"]]
    images = []
    for taken_ns, number, logged_ns, repeat, suffix, size in sorted(listed["rows"][topic]):
        part, span = spans[number]
        place = BagPlace(part, topic, logged_ns, repeat, span)
        images.append(ListedImage(taken_ns, BagImage(place, suffix, size, depth_scale)))
    return images
