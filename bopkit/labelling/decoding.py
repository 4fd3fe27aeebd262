"""Decoding many frames in a row, in bounded memory, while the last one is being fitted."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile

import imagecodecs

from bopkit.converters.capture.footage import Footage, RawFrame
from bopkit.converters.capture.rgbd import read_rgbd
from bopkit.converters.formats.video import VideoFrame
from bopkit.registration.rgbd import RgbdImage
from bopkit.storage.ahead import map_ahead

_AHEAD = 4


def read_ahead(footage: Footage, frames: Sequence[RawFrame], with_colour: bool) -> Iterator[RgbdImage]:
    """Yield the images of frames that are in the order of their recording, or in the opposite one."""
    is_rewinding = (
        with_colour
        and len(frames) > 1
        and isinstance(frames[0].colour, VideoFrame)
        and frames[0].im_id > frames[1].im_id
    )
    reader = (
        _spooled(footage, frames[::-1])
        if is_rewinding
        else nullcontext(partial(read_rgbd, footage, with_colour=with_colour))
    )
    with reader as read, ThreadPoolExecutor(1) as thread:
        yield from map_ahead(thread, read, frames, _AHEAD)


@contextmanager
def _spooled(footage: Footage, frames: Sequence[RawFrame]) -> Iterator[Callable[[RawFrame], RgbdImage]]:
    """Copy a video's colours to a temporary file, since each step back would decode it again from its start."""
    with TemporaryFile() as spool:
        places = {}
        for frame in frames:
            rgb = read_rgbd(footage, frame._replace(depth=None)).rgb
            assert rgb is not None
            places[frame.stem] = spool.tell(), spool.write(imagecodecs.jpeg8_encode(rgb, level=95))

        def read(frame: RawFrame) -> RgbdImage:
            start, size = places[frame.stem]
            spool.seek(start)
            return replace(read_rgbd(footage, frame, False), rgb=imagecodecs.jpeg8_decode(spool.read(size)))

        yield read
