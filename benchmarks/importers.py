"""convert on each imported layout, beside the same LM-O frames through the `frames` rig."""

import json
import shutil
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import trimesh

from benchmarks import sets
from benchmarks.measure import BOPKIT, Timing, median_of, parser, table
from tests.support import layouts
from tests.support.truth import gt_pose, read_image

_OF_SEVERAL_OBJECTS = (
    layouts.sixd,
    layouts.linemod_preprocessed,
    layouts.ycb_video,
    layouts.ndds,
    layouts.dope,
    layouts.isaac,
)


def read_scene(lmo: Path, obj_ids: tuple[int, ...]) -> tuple[dict, np.ndarray, list]:
    """The meshes, K and shots, with the objects numbered from 1."""
    scene, numbers = lmo / sets.SCENE, {obj_id: number for number, obj_id in enumerate(obj_ids, 1)}
    meshes = {numbers[obj_id]: trimesh.load(lmo / f"models/obj_{obj_id:06d}.ply") for obj_id in obj_ids}
    camera = json.loads((scene / "scene_camera.json").read_text())["0"]
    shots = []
    for im_id, entries in json.loads((scene / "scene_gt.json").read_text()).items():
        poses = {numbers[gt["obj_id"]]: gt_pose(gt) for gt in entries if gt["obj_id"] in numbers}
        colour, depth = (read_image(next(scene.glob(f"{kind}/{int(im_id):06d}.*"))) for kind in ("rgb", "depth"))
        shots += [(colour, depth, poses)] * bool(poses)
    return meshes, np.reshape(camera["cam_K"], (3, 3)), shots


def time_convert(layout: Callable, scene: tuple, has_depth: bool, scratch: Path, repeats: int) -> Timing:
    raw, out = scratch / "raw", scratch / "out"
    layout(raw, *scene)
    if not has_depth:
        shutil.rmtree(raw / "a/depth", ignore_errors=True)
    timing = median_of(repeats, lambda: shutil.rmtree(out, ignore_errors=True), (*BOPKIT, "convert", raw, out))
    shutil.rmtree(raw)
    return timing


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--frames", type=int, default=1000)
    arguments.add_argument("--repeats", type=int, default=3)
    names = [layout.__name__ for layout in layouts.IMPORTED]
    arguments.add_argument("--layouts", nargs="+", choices=names, default=names)
    options = arguments.parse_args()
    with table(options.scratch, "layout | imported | frames rig | added") as scratch:
        sets.lmo(options.data, scratch / "lmo", 10)
        baselines: dict[tuple, Timing] = {}  # layouts with the same frames share one
        for layout in (getattr(layouts, name) for name in options.layouts):
            obj_ids = sets.OBJ_IDS if layout in _OF_SEVERAL_OBJECTS else sets.OBJ_IDS[:1]
            meshes, matrix, shots = read_scene(scratch / "lmo", obj_ids)
            scene, has_depth = (
                (meshes, matrix, list(islice(cycle(shots), options.frames))),
                layout not in layouts.WITHOUT_DEPTH,
            )
            if (obj_ids, has_depth) not in baselines:
                baselines[obj_ids, has_depth] = time_convert(layouts.frames, scene, has_depth, scratch, options.repeats)
            imported = time_convert(layout, scene, has_depth, scratch, options.repeats)
            plain = baselines[obj_ids, has_depth]
            added = imported.seconds / plain.seconds - 1
            print(f"| {layout.__name__} | {imported} | {plain} | {added:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
