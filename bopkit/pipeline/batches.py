"""Cutting work into batches, and measuring inputs in batches that are remembered between runs."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from bopkit.pipeline.executor import Executor
from bopkit.storage.digest import digest
from bopkit.storage.journal import Journal, Step

Item = TypeVar("Item")
BATCH_FRAMES = 32


def stable_batches(
    items: Iterable[Item], name: Callable[[Item], str], size: Callable[[Item], int] = lambda item: 1
) -> Iterator[list[Item]]:
    """Batches that end where an item's name says so, so that adding one item leaves most batches alone."""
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


class JournalledSurvey:
    """The `Survey` that converters are given."""

    def __init__(self, executor: Executor, journal: Journal) -> None:
        self._executor, self._journal = executor, journal
        self.step_names: list[str] = []

    def __call__(self, stage: str, measure: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
        batches = [(f"survey-{digest(measure, batch)}", batch) for batch in stable_batches(items, digest)]
        self.step_names += [name for name, _ in batches]
        missing = {name: batch for name, batch in batches if not self._journal.is_current(name, name)}
        work = partial(_measure_batch, self._journal, measure)
        self._executor.run(stage, work, missing.items(), size=lambda task: len(task[1]))
        return [result for name, _ in batches for result in self._journal.result(name)]


def _measure_batch(journal: Journal, measure: Callable[[Item], Any], task: tuple[str, list[Item]]) -> None:
    name, items = task
    journal.finish(Step(name, name, {}), [measure(item) for item in items])
