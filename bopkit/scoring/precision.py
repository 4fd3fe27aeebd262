"""COCO's average precision of one object's detections, also where scenes count several times or not at all."""

from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats, Ints

RECALL_LEVELS = np.linspace(0, 1, 101)


class Ranking(NamedTuple):
    """One object's detections from the highest score, under several draws of the scenes."""

    verdicts: Ints  # for each detection and threshold: 1 right, 0 wrong, -1 left out
    scenes: Ints  # each detection's row in `draws`
    draws: Ints  # how often each scene (row) counts in each draw (column)
    sought: Ints  # how many instances each draw has; at least 1

    def reach(self) -> Floats:
        """Return each draw's final recall, as the mean over the thresholds."""
        found = np.bincount(self.scenes, (self.verdicts > 0).mean(axis=1), len(self.draws))
        recalls: Floats = found @ self.draws / self.sought
        return recalls

    def average_precision(self) -> Floats:
        """Return each draw's AP, as the mean over the thresholds."""
        total = np.zeros(len(self.sought))
        for verdicts in self.verdicts.T:
            precisions, levels = self._steps(verdicts)
            total += (precisions * np.diff(levels, axis=0, prepend=0)).sum(axis=0)
        return total / (len(RECALL_LEVELS) * int(self.verdicts.shape[1]))

    def curve(self) -> Floats:
        """Return the first draw's precision at each recall level, as the mean over the thresholds."""
        total, places = np.zeros(len(RECALL_LEVELS)), np.arange(len(RECALL_LEVELS))
        for precisions, levels in map(self._steps, self.verdicts.T):
            total += np.append(precisions[:, 0], 0)[np.searchsorted(levels[:, 0], places, "right")]
        return total / int(self.verdicts.shape[1])

    def _steps(self, verdicts: Ints) -> tuple[Floats, Ints]:
        """For each right detection and draw, find the best precision from there on, and the recall levels reached."""
        is_counted = verdicts >= 0
        scenes, rights = self.scenes[is_counted], np.flatnonzero(verdicts[is_counted])
        counted = self.draws[scenes[: rights.max(initial=0) + 1]].cumsum(axis=0, dtype=np.int32)[rights]
        right = self.draws[scenes[rights]].cumsum(axis=0, dtype=np.int32)
        precisions = np.maximum.accumulate((right / np.maximum(counted, 1))[::-1])[::-1]
        return precisions, np.searchsorted(RECALL_LEVELS, right / self.sought, "right")
