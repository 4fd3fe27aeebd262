"""A method's estimates, ranked by their error."""

from collections.abc import Sequence
from pathlib import Path

from bopkit.checks.findings import FrameId
from bopkit.geometry.arrays import Floats
from bopkit.scoring.evaluate import evaluate
from bopkit.scoring.objects import ModelFolder
from bopkit.scoring.results import read_results
from bopkit.storage.documents import Document
from bopkit.storage.executor import Progress
from bopkit.storage.files import StrPath
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneSplit
from bopkit.viewer.frames import Estimate, ShownFrame


class RankedEstimates:
    """Keeps shown instance's most confident estimate, so that a method's spare guesses do not bury its failures."""

    def __init__(
        self,
        root: StrPath,
        paths: Sequence[Path],
        split: str | None = None,
        camera: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        store = open_dataset(root)
        report = evaluate(root, paths, split=split, camera=camera, metrics="mssd", errors=True, progress=progress)
        self.warnings: list[str] = report["warnings"]
        self._split, self._sensor, self._recall = report["split"], report["camera"], report["overall"]["ar_mssd"]
        poses = _poses_by_origin(store.splits[self._split], paths)
        self._images: dict[tuple[int, int], dict[tuple[int, int | None], Estimate]] = {}
        for row in sorted(report["errors"], key=lambda row: -row["score"]):
            estimate = Estimate(row["obj_id"], poses[row["file"], row["line"]], row["score"], row["mssd"])
            image = self._images.setdefault((row["scene_id"], row["im_id"]), {})
            image.setdefault((row["obj_id"], row["gt_index"]), estimate)

    def describe(self) -> Document:
        """Rank rows of scene, image, object and error, worst first. Those without an error come last."""
        rows = [(*place, shown.obj_id, shown.mssd) for place, image in self._images.items() for shown in image.values()]
        rows.sort(key=lambda row: (row[3] is None, -(row[3] or 0), row[:3]))
        return {"split": self._split, "camera": self._sensor, "recall": self._recall, "ranking": rows}

    def add_to(self, shot: ShownFrame, place: FrameId) -> None:
        if (place.split, place.sensor) == (self._split, self._sensor):
            shot.compare(list(self._images.get((place.scene_id, place.im_id), {}).values()))


def _poses_by_origin(split: SceneSplit, paths: Sequence[Path]) -> dict[tuple[str, int], Floats]:
    scene_ids = {scene.scene_id for scene in split.folders}
    estimates = read_results(paths, split.name, scene_ids, ModelFolder.find(split.store.root).diameters_mm, [])
    origins = ((str(paths[file]), line) for file, line in estimates.origins.tolist())
    return dict(zip(origins, estimates.cam_T_model, strict=True))
