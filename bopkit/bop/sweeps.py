"""A sweep's grid, as a split manifest states it."""

import math
from collections.abc import Iterable, Mapping

from bopkit.storage.documents import Document

AXES = ("brightness", "rgb", "depth_mode")


def remaining_grid(grid: Document, split: str, kept: Mapping[str, Iterable[Document]]) -> Document | None:
    """The grid of the scenes that are `kept`, by split. It makes no promise that has stopped holding."""
    cells = _cells(kept[split])
    sequences, *values = ({cell[place] for cell in cells} for place in range(1 + len(AXES)))
    if len(cells) != math.prod(map(len, (sequences, *values))):
        return None
    axes = {axis: [each for each in grid[axis] if each in left] for axis, left in zip(AXES, values, strict=True)}
    is_outside = grid.get("within") in kept and not cells <= _cells(kept[grid["within"]])
    return {**grid, **axes, **({"within": None} if is_outside else {})}


def _cells(scenes: Iterable[Document]) -> set[tuple[object, ...]]:
    return {(scene.get("sequence"), *map(scene["conditions"].get, AXES)) for scene in scenes}
