"""Cutting work into batches, and measuring inputs in batches that are remembered between runs."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from bopkit.codecs.derived_images import AsJpeg
from bopkit.model import Image
from bopkit.storage.digest import digest
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import write_bytes
from bopkit.storage.journal import Journal, Step

Item = TypeVar("Item")
BATCH_FRAMES = 32


def stable_batches(
    items: Iterable[Item], name: Callable[[Item], str], size: Callable[[Item], int] = lambda item: 1
) -> Iterator[list[Item]]:
    """Cut items into batches where their names say so, so that adding one item leaves most batches alone."""
    batch: list[Item] = []
    filled = 0
    for item in items:
        batch.append(item)
        filled += size(item)
        if filled >= BATCH_FRAMES or zlib.crc32(name(item).encode()) % BATCH_FRAMES == 0:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch


@dataclass(frozen=True, slots=True)
class ImageCache:
    """A folder in which a survey leaves the images that it made cheaply, named by recipe, for the writer to move."""

    folder: Path = field(compare=False)
    jpeg: bool = field(default=False, compare=False)  # whether colour will be written as JPEG

    @classmethod
    def within(cls, scratch: Path, jpeg: bool = False) -> "ImageCache":
        return cls(scratch / "images", jpeg)

    def __call__(self, colour: Image) -> None:
        image = AsJpeg(colour) if self.jpeg and colour.suffix != ".jpg" else colour
        if image.copied_bytes is None:
            write_bytes(self.folder / digest(image), image.encoded())


@dataclass(frozen=True, slots=True)
class DirectSurvey:
    """A `Survey` that remembers nothing, for the commands that have no output folder."""

    progress: Progress | None = None
    workers: int | None = None

    def __call__(
        self, stage: str, measure: Callable[[Item], Any], items: Sequence[Item], frames_each: int = 1
    ) -> list[Any]:
        with Executor(self.workers, self.progress) as executor:
            return list(executor.map(stage, measure, items))

    @staticmethod
    def keep(image: Image) -> None:
        """There is no writer to keep an image for."""


class JournalledSurvey:
    """The `Survey` that converters are given."""

    def __init__(self, executor: Executor, journal: Journal, scratch: Path, jpeg: bool = False) -> None:
        self._executor, self._journal = executor, journal
        self.keep = ImageCache.within(scratch, jpeg)
        self.step_names: list[str] = []

    def __call__(
        self, stage: str, measure: Callable[[Item], Any], items: Sequence[Item], frames_each: int = 1
    ) -> list[Any]:
        named = stable_batches(((digest(item), item) for item in items), itemgetter(0), lambda _: frames_each)
        batches = [
            (f"survey-{digest(measure, [name for name, _ in batch])}", [item for _, item in batch]) for batch in named
        ]
        self.step_names += [name for name, _ in batches]
        missing = {name: batch for name, batch in batches if not self._journal.is_current(name, name)}
        work = partial(_measure_batch, self._journal, measure)
        self._executor.run(stage, work, missing.items(), size=lambda task: len(task[1]), heavy=len(missing) > 2)
        return [result for name, _ in batches for result in self._journal.result(name)]


def _measure_batch(journal: Journal, measure: Callable[[Item], Any], task: tuple[str, list[Item]]) -> None:
    name, items = task
    journal.finish(Step(name, name, {}), [measure(item) for item in items])
