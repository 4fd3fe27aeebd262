"""The lists of what a method is scored on: test_targets_bop19.json and test_targets_bop24.json."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.official import OfficialDataset
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.model import ListedTargets
from bopkit.storage.files import replacing


class TargetedScene(NamedTuple):
    """A scene whose targets are to be listed."""

    folder: SceneFolder
    official: OfficialDataset | None
    listed: ListedTargets | None = None  # without them, every image counts

    @property
    def sensor(self) -> str:
        """The camera that an official dataset is scored on, or else the first."""
        sensors, usual = self.folder.sensors(), self.official and self.official.camera_of(self.folder.scene_id)
        return usual if usual and usual in sensors else sensors[0]


def scene_targets(scene: TargetedScene) -> dict[str, bytes]:
    """Return a scene's lines in the file of each challenge."""
    bop19, bop24, listed = [], [], scene.listed
    chosen = None if listed is None else set(listed.im_ids)
    for view in SensorReader(scene.folder, scene.sensor, with_files=False):
        ids, is_chosen = (view.im_id, view.scene_id), chosen is None or view.im_id in chosen
        if is_chosen:
            bop24.append(b'  {"im_id": %d, "scene_id": %d}' % ids)
        if listed and listed.counts is not None:
            counts = _still_there(view, listed.counts.get(view.im_id, {}))
        else:
            counts = _visible(view) if is_chosen else {}
        for obj_id, count in sorted(counts.items()):
            line = b'  {"im_id": %d, "inst_count": %d, "obj_id": %d, "scene_id": %d}'
            bop19.append(line % (ids[0], count, obj_id, ids[1]))
    return {"bop19": b",\n".join(bop19), "bop24": b",\n".join(bop24)}


def _visible(view: View) -> Mapping[int, int]:
    pairs = zip(view.gt or [], view.gt_info or [], strict=False)
    return Counter(gt["obj_id"] for gt, info in pairs if info["visib_fract"] >= layout.MIN_VISIB_FRACT)


def _still_there(view: View, counts: Mapping[int, int]) -> Mapping[int, int]:
    """Another author's counts stay, except where their instances have been dropped."""
    return counts if view.gt is None else Counter(counts) & Counter(gt["obj_id"] for gt in view.gt)


def write_targets(paths: Mapping[str, Path], scenes: Iterable[Mapping[str, bytes]]) -> None:
    """Join `scene_targets` into the files that `paths` names, by challenge."""
    with ExitStack() as stack:
        files = {challenge: stack.enter_context(replacing(path)) for challenge, path in paths.items()}
        for lines in scenes:
            for challenge, file in files.items():
                if lines[challenge]:
                    file.write((b",\n" if file.tell() else b"[\n") + lines[challenge])
        for file in files.values():
            file.write(b"\n]\n" if file.tell() else b"[]\n")
