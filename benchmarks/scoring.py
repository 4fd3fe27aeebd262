"""eval on the LM-O benchmark set beside bop_toolkit's eval_bop19_pose, and on all of SenseShift6D's Test-Var."""

import csv
import json
import shutil
import timeit
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import bopkit
from benchmarks import sets, sweep
from benchmarks.measure import BOPKIT, median_of, parser, python_call, run, show, table
from benchmarks.toolkit import Toolkit

SUBMISSION = "megapose_lmo-test.csv"


def write_lmo(data: Path, root: Path) -> None:
    """`sets.lmo`, under the official image ids and with the official targets."""
    official = data / "bop/lmo-all-annotations"
    sets.lmo(data, root)
    im_ids = list(map(int, json.loads((official / sets.SCENE / "scene_gt.json").read_text())))
    for kind in ("rgb", "depth"):
        numbered = (root / sets.SCENE / kind).rename(root / sets.SCENE / "numbered")
        (root / sets.SCENE / kind).mkdir()
        for path, im_id in zip(sorted(numbered.iterdir()), im_ids, strict=True):
            path.rename(root / sets.SCENE / kind / f"{im_id:06d}.png")
        numbered.rmdir()
    sets.copy_files(official / sets.SCENE, root / sets.SCENE)
    sets.copy_files(data / "bop/lmo/models_eval", root / "models_eval")
    shutil.copyfile(official / "test_targets_bop19.json", root / "test_targets_bop19.json")


def time_lmo(data: Path, folder: Path, toolkit: Toolkit) -> str:
    root, results = folder / "lmo", (data / "bop/lmo-all-annotations" / SUBMISSION).resolve()
    write_lmo(data, root)
    ours = bopkit.evaluate(root, results)["overall"]  # which also compiles the loops
    options = ("--result_filenames", SUBMISSION, "--results_path", results.parent, "--eval_path", folder / "eval")
    script = toolkit.checkout / "scripts/eval_bop19_pose.py"
    peer = toolkit.run((script, *options, "--renderer_type", "vispy", "--num_workers", 2), datasets=folder)
    show("lmo: eval", median_of(3, lambda: None, (*BOPKIT, "eval", root, results)), peer)
    call = python_call(f"bopkit.evaluate({str(root)!r}, {str(results)!r})")
    show("lmo: eval, Python", median_of(3, lambda: None, call), peer)
    theirs = json.loads(next((folder / "eval").rglob("scores_bop19.json")).read_text())
    pairs = ((kind, ours[f"ar_{kind}"], theirs[f"bop19_average_recall_{kind}"]) for kind in ("vsd", "mssd", "mspd"))
    return "; ".join(f"{kind} {own:.5f}, peer {other:.5f}" for kind, own, other in pairs)


def time_test_var(data: Path, folder: Path) -> str:
    raw, root, results, rng = folder / "raw", folder / "out", folder / "results.csv", np.random.default_rng(0)
    sweep.write_capture(data, raw, {"test": sweep.FULL_SIZE["test"]}, (32, 24), has_ae=True)
    run((*BOPKIT, "convert", raw, root, "--no-settling-check"))
    rows = ["scene_id,im_id,obj_id,score,R,t,time"]
    for path in sorted(root.glob("test_var/*/scene_gt.json")):
        for im_id, (gt,) in json.loads(path.read_text()).items():
            rotation, position = (
                " ".join(map(str, each)) for each in (gt["cam_R_m2c"], rng.normal(gt["cam_t_m2c"], 6))
            )
            rows.append(f"{int(path.parent.name)},{im_id},{gt['obj_id']},1,{rotation},{position},-1")
    results.write_text("\n".join(rows))
    show("test_var: eval", median_of(1, lambda: None, (*BOPKIT, "eval", root, results)))
    return f"test_var: {len(rows) - 1:,} estimates"


def time_loop(data: Path, folder: Path) -> str:
    """Time `evaluate` as a training loop calls it: again and again in one process, with the estimates in memory."""
    write_lmo(data, root := folder / "loop")
    bopkit.shard(root, shards := folder / "loop-shards")
    with (data / "bop/lmo-all-annotations" / SUBMISSION).open() as file:
        estimates = [
            {name: float(row[name]) for name in ("scene_id", "im_id", "obj_id", "score")}
            | {f"cam_{name}_m2c": np.array(row[name].split(), float) for name in ("R", "t")}
            for row in csv.DictReader(file)
        ]
    notes = []
    for source, metrics, count in product((root, shards), ("mssd,mspd", "bop19"), (8, len(estimates))):
        call = partial(bopkit.evaluate, source, estimates[:count], metrics=metrics)
        first, *later = timeit.repeat(call, number=1, repeat=3)
        notes.append(f"{source.name}, {metrics}, {count:,} estimates: {first:.2f} s, then {min(later):.2f} s")
    return "\n".join(notes)


def main() -> None:
    arguments = parser(__doc__)
    Toolkit.add_arguments(arguments)
    arguments.add_argument("--sets", nargs="+", choices=("lmo", "test_var", "loop"), default=("lmo", "test_var"))
    options = arguments.parse_args()
    toolkit, notes = Toolkit(options.toolkit.resolve(), options.toolkit_python), []
    with table(options.scratch) as scratch:
        if "lmo" in options.sets:
            notes.append(time_lmo(options.data, scratch, toolkit))
        if "test_var" in options.sets:
            notes.append(time_test_var(options.data, scratch))
        if "loop" in options.sets:
            notes.append(time_loop(options.data, scratch))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
