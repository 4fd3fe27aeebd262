"""validate --quick beside json.load with jsonschema and at EgoXtreme's size, and --full beside annotate."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import PIL.Image
from scipy.spatial.transform import Rotation

import bopkit
from benchmarks import sets
from benchmarks.measure import BOPKIT, median_of, parser, run, show, table

OBJ_IDS = sets.OBJ_IDS[:3]
PLAIN = """
import json, sys, pathlib, jsonschema
root, schemas = map(pathlib.Path, sys.argv[1:])
for name in ("scene_camera", "scene_gt", "scene_gt_info", "models_info", "targets_bop19"):
    validator = jsonschema.Draft202012Validator(json.loads((schemas / f"{name}.schema.json").read_text()))
    for path in [*root.glob(f"*/*/{name}.json"), *root.glob(f"models/{name}.json"), *root.glob(f"test_{name}.json")]:
        with open(path) as file:
            validator.validate(json.load(file))
"""


def _write_scene(scene: Path, frames: int) -> None:
    rng = np.random.default_rng(0)
    (scene / "rgb").mkdir(parents=True)
    PIL.Image.new("RGB", (16, 16)).save(scene / "rgb/000000.jpg")
    for im_id in range(1, frames):
        shutil.copyfile(scene / "rgb/000000.jpg", scene / f"rgb/{im_id:06d}.jpg")
    rotations = iter(Rotation.random(frames * len(OBJ_IDS), rng).as_matrix().reshape(-1, 9).tolist())
    box = [600, 500, 120, 90]
    counts = {"px_count_all": 8000, "px_count_valid": 8000, "px_count_visib": 7000, "visib_fract": 0.875}
    entries = {
        "camera": lambda: {"cam_K": [610.9, 0, 703.5, 0, 610.9, 703.5, 0, 0, 1]},
        "gt": lambda: [
            {"obj_id": obj_id, "cam_R_m2c": next(rotations), "cam_t_m2c": rng.normal((0, 0, 700), 90).tolist()}
            for obj_id in OBJ_IDS
        ],
        "gt_info": lambda: [{"bbox_obj": box, "bbox_visib": box, **counts}] * len(OBJ_IDS),
    }
    for kind, entry in entries.items():
        (scene / f"scene_{kind}.json").write_text(json.dumps({im_id: entry() for im_id in range(frames)}))


def write_linked(data: Path, root: Path, scenes: int, frames: int) -> None:
    """Scenes that are links to one, with three objects. A fifth are for testing, with a target for every pose."""
    sets.copy_files(data / "bop/lmo/models", root / "models")
    _write_scene(original := root.with_name(f"{root.name}-scene"), frames)
    tested = range(max(1, scenes // 5))
    for scene_id in range(scenes):
        (scene := root / ("test" if scene_id in tested else "train") / f"{scene_id:06d}").mkdir(parents=True)
        for path in original.iterdir():
            os.symlink(path.resolve(), scene / path.name, path.is_dir())
    targets = [
        {"im_id": im_id, "inst_count": 1, "obj_id": obj_id, "scene_id": scene_id}
        for scene_id in tested
        for im_id in range(frames)
        for obj_id in OBJ_IDS
    ]
    (root / "test_targets_bop19.json").write_text(json.dumps(targets))


def time_quick(data: Path, root: Path, scenes: int, frames: int, with_peer: bool) -> None:
    write_linked(data, root, scenes, frames)
    peer = run((sys.executable, "-c", PLAIN, root, Path(__file__).parents[1] / "schemas")) if with_peer else None
    ours = median_of(3 if with_peer else 1, lambda: None, (*BOPKIT, "validate", root, "--quick"))
    show(f"{scenes} scenes of {frames:,} frames: validate --quick{' (peer: jsonschema)' * with_peer}", ours, peer)


def write_lmo(data: Path, root: Path, frames: int) -> None:
    sets.lmo(data, root, frames)
    (root / "test_targets_bop19.json").unlink()  # it has one object of each image, which validate rejects


def write_mustard(data: Path, root: Path, scenes: int, with_depth: bool) -> None:
    """Real frames whose poses are right, without masks."""
    bopkit.convert(data / "raw/mustard", converted := root.with_name("converted"))
    shutil.copytree(converted / "models", root / "models")
    left_out = shutil.ignore_patterns(".*", "mask*", "scene_gt_*", *["depth"] * (not with_depth))
    for scene_id in range(scenes):
        shutil.copytree(converted / "train/000000", root / f"train/{scene_id:06d}", ignore=left_out)


def time_full(name: str, plain: Path) -> None:
    annotated = plain.with_name("annotated")

    def fresh_copy() -> None:
        shutil.rmtree(annotated, ignore_errors=True)
        shutil.copytree(plain, annotated)

    # The functions, since the command `annotate` ends with a check of its own.
    call = "import bopkit, sys; bopkit.{}".format
    annotate = median_of(3, fresh_copy, (sys.executable, "-c", call("annotate(sys.argv[1])"), annotated))
    full = median_of(3, lambda: None, (sys.executable, "-c", call("validate(sys.argv[1], full=True)"), annotated))
    show(f"{name}: validate --full (peer: bopkit annotate)", full, annotate)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", type=int, default=846, help="in the large set")
    arguments.add_argument("--peer-scenes", type=int, default=20, help="in the set that jsonschema reads too")
    arguments.add_argument("--frames", type=int, default=1650, help="in each of their scenes")
    arguments.add_argument("--lmo-frames", type=int, default=200)
    arguments.add_argument("--jobs", nargs="+", choices=("quick", "full"), default=("quick", "full"))
    options = arguments.parse_args()
    with table(options.scratch) as scratch:
        if "quick" in options.jobs:
            time_quick(options.data, scratch / "small", options.peer_scenes, options.frames, with_peer=True)
            time_quick(options.data, scratch / "large", options.scenes, options.frames, with_peer=False)
        if "full" in options.jobs:
            write_lmo(options.data, scratch / "lmo", options.lmo_frames)
            time_full("lmo", scratch / "lmo")
            for scenes, with_depth in ((1, True), (10, True), (10, False)):
                write_mustard(options.data, root := scratch / f"mustard-{scenes}-{with_depth}", scenes, with_depth)
                time_full(f"mustard, {scenes} times{'' if with_depth else ', colour only'}", root)


if __name__ == "__main__":
    main()
