"""The lists of what a method is scored on: test_targets_bop19.json and test_targets_bop24.json."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.storage.files import replacing


def scene_targets(scene: SceneFolder, only: Collection[int] | None = None) -> dict[str, bytes]:
    """Return a scene's lines in the file of each challenge, for its first camera. `only` limits the images."""
    bop19, bop24 = [], []
    for record in SensorReader(scene, scene.sensors()[0], with_files=False):
        if only is not None and record.im_id not in only:
            continue
        ids = (record.im_id, scene.scene_id)
        bop24.append(b'  {"im_id": %d, "scene_id": %d}' % ids)
        pairs = zip(record.gt or [], record.gt_info or [], strict=False)
        visible = Counter(gt["obj_id"] for gt, info in pairs if info["visib_fract"] >= layout.MIN_VISIB_FRACT)
        for obj_id, count in sorted(visible.items()):
            line = b'  {"im_id": %d, "inst_count": %d, "obj_id": %d, "scene_id": %d}'
            bop19.append(line % (ids[0], count, obj_id, ids[1]))
    return {"bop19": b",\n".join(bop19), "bop24": b",\n".join(bop24)}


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
