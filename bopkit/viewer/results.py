"""A method's estimates ranked by their error, and the targets that it missed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from bopkit.checks.findings import FrameId
from bopkit.scoring.benchmark import Benchmark
from bopkit.scoring.methods import Methods
from bopkit.scoring.metrics import parse_metrics
from bopkit.scoring.outcome import Groupings, Outcome
from bopkit.scoring.results import Estimates
from bopkit.storage.documents import Document
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.opening import open_dataset
from bopkit.viewer.frames import Estimate, ShownFrame
from bopkit.viewer.watch import Watch

_Image = tuple[int, int]  # its scene and its id


class RankedEstimates:
    """Keeps each instance's most confident estimate, so that a method's spare guesses do not bury its failures."""

    def __init__(
        self,
        root: StrPath,
        paths: Sequence[Path],
        split: str | None = None,
        camera: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._root, self._paths, self.watch = root, paths, Watch(paths)
        self.stamp = self.watch.stamp()
        self.warnings: list[str] = []
        benchmark = Benchmark(open_dataset(root), split, camera, self.warnings, paths)
        stored, rules = benchmark.split, benchmark.rules(parse_metrics(["mssd"]), with_errors=True)
        self._split, self._camera, self._sensors = stored.name, camera, benchmark.sensors
        self._shown_camera = benchmark.camera
        (method,) = Methods(benchmark, [paths]).score(rules, Executor(None, progress))
        estimates, outcome, groupings = cast(Estimates, method.results), method.outcome, Groupings(stored)
        self.warnings += method.warnings
        self._recalls = [
            (*scene_and_object, len(rows), math.fsum(outcome.recalls[rows, 0]))
            for scene_and_object, rows in groupings.groups(["scene", "object"], outcome.targets[:, [0, 2]]).items()
        ]
        self._images = _most_confident(outcome, estimates)
        self._missed: dict[_Image, dict[int, int]] = defaultdict(dict)  # object ids by instance
        for scene_id, im_id, obj_id, index in outcome.targets.tolist():
            if (obj_id, index) not in self._images.get((scene_id, im_id), ()):
                self._missed[scene_id, im_id][index] = obj_id

    def rescored(self) -> "RankedEstimates":
        return RankedEstimates(self._root, self._paths, self._split, self._camera)

    def describe(self) -> Document:
        """List rows of scene, image, object, error, and the place among the image's estimates or labels.

        The ranking has the worst first, and those without an error last. `recalls` has rows of scene, object, number
        of targets and the sum of their recalls.
        """
        ranking = [
            (*place, shown.obj_id, shown.mssd, index)
            for place, image in self._images.items()
            for index, shown in enumerate(image.values())
        ]
        ranking.sort(key=lambda row: (row[3] is None, -(row[3] or 0), row[:3]))
        missed = [(*place, obj_id, None, index) for place, ids in self._missed.items() for index, obj_id in ids.items()]
        scores = {"recalls": self._recalls, "ranking": ranking, "missed": missed}
        cameras = {str(scene_id): sensor for scene_id, sensor in self._sensors.items()}
        return {"split": self._split, "camera": self._shown_camera, "cameras": cameras, **scores}

    def add_to(self, shot: ShownFrame, place: FrameId) -> None:
        if (place.split, place.sensor) == (self._split, self._sensors.get(place.scene_id)):
            image = place.scene_id, place.im_id
            shot.compare(list(self._images.get(image, {}).values()), self._missed.get(image, ()))


def _most_confident(outcome: Outcome, estimates: Estimates) -> dict[_Image, dict[tuple[int, int], Estimate]]:
    """Find each image's estimates by object and nearest instance. They are listed from the highest score."""
    images: dict[_Image, dict[tuple[int, int], Estimate]] = {}
    for (row, index), (error, *_) in zip(outcome.estimates.tolist(), outcome.errors.tolist(), strict=True):
        scene_id, im_id, obj_id = estimates.ids[row].tolist()
        mssd = error if math.isfinite(error) else None
        estimate = Estimate(obj_id, estimates.cam_T_model[row], float(estimates.scores[row]), mssd)
        images.setdefault((scene_id, im_id), {}).setdefault((obj_id, index), estimate)
    return images
