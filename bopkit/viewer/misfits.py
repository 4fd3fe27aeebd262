"""Looking up what a check has measured for each label."""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from bopkit.checks.findings import FrameId, Misfits
from bopkit.storage.documents import Document


class MisfitTable:
    def __init__(self, streams: Sequence[Misfits]) -> None:
        self._streams = streams

    @property
    def measured(self) -> int:
        return sum(int(np.isfinite(stream.values).sum()) for stream in self._streams)

    @property
    def faults(self) -> int:
        return sum(int(stream.at_fault.sum()) for stream in self._streams)

    def at_fault(self) -> Iterator[tuple[FrameId, int]]:
        """Yield the frame and the index of every label that is at fault."""
        for stream in self._streams:
            for row in np.flatnonzero(stream.at_fault):
                frame = FrameId(stream.split, stream.scene_id, stream.sensor, int(stream.im_ids[row]))
                yield frame, int(stream.indices[row])

    def of_frame(self, frame: FrameId) -> list[Document]:
        streams = self._of(frame.split, frame.sensor, [frame.scene_id])
        rows = ((stream, np.flatnonzero(stream.im_ids == frame.im_id).tolist()) for stream in streams)
        return [_describe(stream, row) for stream, of_frame in rows for row in of_frame]

    def worst(self, split: str, sensor: str, scenes: Collection[int], obj_id: int | None, most: int) -> list[Document]:
        """List the labels at fault and then the others, each by falling misfit."""
        candidates = []
        for stream in self._of(split, sensor, scenes):
            ranks = np.where(stream.at_fault, 2 + np.nan_to_num(stream.values), stream.values)
            rows = np.flatnonzero(np.isfinite(ranks) & (obj_id is None or stream.obj_ids == obj_id))
            candidates += [(ranks[row], stream, row) for row in rows[np.argsort(-ranks[rows], kind="stable")[:most]]]
        return [_describe(stream, row) for _, stream, row in heapq.nlargest(most, candidates, key=lambda row: row[0])]

    def _of(self, split: str, sensor: str, scene_ids: Collection[int]) -> Iterator[Misfits]:
        of_camera = (stream for stream in self._streams if (stream.split, stream.sensor) == (split, sensor))
        return (stream for stream in of_camera if stream.scene_id in scene_ids)


def _describe(stream: Misfits, row: int) -> Document:
    return {
        "scene": stream.scene_id,
        "image": int(stream.im_ids[row]),
        "instance": int(stream.indices[row]),
        "object": int(stream.obj_ids[row]),
        "value": value if math.isfinite(value := float(stream.values[row])) else None,
        "at_fault": bool(stream.at_fault[row]),
    }
