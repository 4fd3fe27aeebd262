"""What each consumer's module hands to the writer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from bopkit.exports.contents import Files
from bopkit.exports.source import Source, View

Part = Callable[[], Files]  # called in a worker process


@dataclass(frozen=True, slots=True)
class Workspace:
    out: Path  # where the export will be
    scratch: Path
    map: Callable[[str, Callable[[Any], Any], Sequence[Any]], Iterator[Any]]  # in parallel, under a stage's name


@dataclass(frozen=True, slots=True)
class Plan:
    parts: dict[str, Part]  # by a name that stays the same from run to run
    usage: str  # the next step, in a line
    warnings: list[str] = field(default_factory=list)
    caches: tuple[str, ...] = ()  # patterns for the consumer's own files, which a change makes stale


def scene_parts(source: Source, files: Callable[[View], Files]) -> dict[str, Part]:
    return {
        f"{split}/{view.scene.scene_id}": partial(files, view)
        for split, views in source.views.items()
        for view in views
    }
