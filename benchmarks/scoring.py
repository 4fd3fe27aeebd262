"""eval and compare on LM-O and on ten copies of it, beside bop_toolkit's scripts, and on SenseShift6D's Test-Var.

The toolkit's 2D figures need the fork of pycocotools that it names in its pyproject.toml.
"""

import csv
import json
import shutil
import time
import timeit
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import bopkit
from benchmarks import sets, sweep
from benchmarks.measure import BOPKIT, Timing, median_of, parser, python_call, run, show, table
from benchmarks.toolkit import Toolkit
from tests.support import detections, read_json
from tests.support.handmade import write_json

SUBMISSION = "megapose_lmo-test.csv"
PAPERS_METRICS = ("auc_add_10cm", "auc_add-s_10cm", "5deg5cm")
GUESSES = 12  # for each instance, which makes about 90 detections an image; BOP scores up to 100 of each object
_ID_STEP = 10_000  # between an image and its copy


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


def time_eval(job: str, root: Path, results: Path, metrics: str, peer: Timing | None = None) -> dict[str, float]:
    """Time the command, a new Python, and a call in a Python that has made one before."""
    overall = bopkit.evaluate(root, results, metrics=metrics)["overall"]  # which also compiles the loops
    call = python_call(f"bopkit.evaluate({str(root)!r}, {str(results)!r}, metrics={metrics!r})")
    show(f"{job}: {metrics}", median_of(3, lambda: None, (*BOPKIT, "eval", root, results, "--metrics", metrics)), peer)
    show(f"{job}: {metrics}, Python", median_of(3, lambda: None, call), peer)
    start = time.perf_counter()
    bopkit.evaluate(root, results, metrics=metrics)
    show(f"{job}: {metrics}, a later call", Timing(time.perf_counter() - start), peer)
    return overall


def time_lmo(data: Path, folder: Path, toolkit: Toolkit) -> str:
    root, results = folder / "lmo", shutil.copyfile(data / "bop/lmo-all-annotations" / SUBMISSION, folder / SUBMISSION)
    write_lmo(data, root)
    peer, theirs = run_script(toolkit, "eval_bop19_pose", results, "--renderer_type", "vispy", "--num_workers", 2)
    ours = time_eval("lmo", root, results, "bop19", peer)
    pairs = ((kind, ours[f"ar_{kind}"], theirs[f"bop19_average_recall_{kind}"]) for kind in ("vsd", "mssd", "mspd"))
    return "; ".join(f"{kind} {own:.5f}, peer {other:.5f}" for kind, own, other in pairs)


def copied(entries: list[dict], key: str, copies: int) -> list[dict]:
    return [entry | {key: entry[key] + copy * _ID_STEP} for copy in range(copies) for entry in entries]


def write_copies(source: Path, root: Path, copies: int) -> Path:
    """Repeat LM-O's labels, targets and submission under new image ids, without images. Returns the submission."""
    sets.copy_files(source / "models_eval", root / "models_eval")
    for kind in ("camera", "gt", "gt_info"):
        entries = read_json(source / sets.SCENE / f"scene_{kind}.json").items()
        repeated = {int(im_id) + copy * _ID_STEP: entry for copy in range(copies) for im_id, entry in entries}
        write_json(root / sets.SCENE / f"scene_{kind}.json", repeated)
    targets = copied(read_json(source / "test_targets_bop19.json"), "im_id", copies)
    write_json(root / "test_targets_bop19.json", targets)
    images = dict.fromkeys(target["im_id"] for target in targets)
    write_json(root / "test_targets_bop24.json", [{"scene_id": 2, "im_id": im_id} for im_id in images])
    header, *rows = (line.split(",", 2) for line in (source / SUBMISSION).read_text().splitlines())
    rows = [(scene, str(int(im_id) + copy * _ID_STEP), rest) for copy in range(copies) for scene, im_id, rest in rows]
    (root.parent / SUBMISSION).write_text("".join(",".join(row) + "\n" for row in (header, *rows)))
    return root.parent / SUBMISSION


def run_script(toolkit: Toolkit, name: str, results: Path, *options: object) -> tuple[Timing, dict[str, float]]:
    """Run a scoring script on the dataset beside `results`, and read its scores."""
    out = results.parent / "eval"
    shutil.rmtree(out, ignore_errors=True)
    places = ("--result_filenames", results.name, "--results_path", results.parent, "--eval_path", out)
    timing = toolkit.run((toolkit.checkout / f"scripts/{name}.py", *places, *options), datasets=results.parent)
    return timing, read_json(next(out.glob("*/scores_bop*.json")))


def time_2d(source: Path, folder: Path, toolkit: Toolkit, sizes: list[int]) -> Iterator[str]:
    toolkit.run((toolkit.checkout / "scripts/calc_gt_coco.py", "--dataset", "lmo"), datasets=source.parent)
    coco = read_json(source / sets.SCENE / "scene_gt_coco.json")
    found = detections.perturbed(source / sets.SCENE, [category["id"] for category in coco["categories"]], GUESSES)
    for copies in sizes:
        write_copies(source, root := folder / f"2d-{copies}/lmo", copies)
        annotations = [entry | {"id": n} for n, entry in enumerate(copied(coco["annotations"], "image_id", copies), 1)]
        repeated = {"images": copied(coco["images"], "id", copies), "annotations": annotations}
        (root / sets.SCENE / "scene_gt_coco.json").write_text(json.dumps(coco | repeated))
        for kind, results in detections.write_variants(root.parent, copied(found, "image_id", copies)).items():
            task, job = "bbox" if kind == "boxes" else "segm", f"{len(found) * copies:,} {kind}"
            peer, theirs = run_script(toolkit, "eval_bop22_coco", results, "--ann_type", task)
            yield f"{job}: {task} {time_eval(job, root, results, task, peer)[task]:.6f}, peer {theirs['AP']:.6f}"


def time_bop25(source: Path, folder: Path, toolkit: Toolkit, sizes: list[int]) -> Iterator[str]:
    for copies in sizes:
        results = write_copies(source, root := folder / f"bop25-{copies}/lmo", copies)
        peer, theirs = run_script(toolkit, "eval_bop24_pose", results, "--num_workers", 2)
        ours = time_eval(f"lmo x{copies}", root, results, "bop24,bop25", peer)  # the script gives both
        yield f"lmo x{copies}: bop25_mm {ours['bop25_mm']:.6f}, peer {theirs['bop25_mAP_mm']:.6f}"


def time_papers(source: Path, folder: Path, sizes: list[int]) -> None:
    """The toolkit has no script for these."""
    for copies in sizes:
        results = write_copies(source, root := folder / f"papers-{copies}/lmo", copies)
        for metric in PAPERS_METRICS:
            time_eval(f"lmo x{copies}", root, results, metric)
        methods = [str(shutil.copyfile(results, results.with_name(f"{name}.csv"))) for name in "abc"]
        command = (*BOPKIT, "compare", root, *methods, "--by", "object")
        call = python_call(f"bopkit.compare({str(root)!r}, {methods!r}, by='object')")
        show(f"lmo x{copies}: compare, 3 methods", median_of(1, lambda: None, command))
        show(f"lmo x{copies}: compare, 3 methods, Python", median_of(1, lambda: None, call))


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
    arguments.add_argument(
        "--sets", nargs="+", choices=("lmo", "2d", "bop25", "papers", "test_var", "loop"), default=["lmo"]
    )
    arguments.add_argument("--copies", nargs="+", type=int, default=[1, 10], help="of LM-O, in 2d, bop25 and papers")
    options = arguments.parse_args()
    toolkit, notes = Toolkit(options.toolkit.resolve(), options.toolkit_python), []
    with table(options.scratch) as scratch:
        if "lmo" in options.sets:
            notes.append(time_lmo(options.data, scratch, toolkit))
        if {"2d", "bop25", "papers"} & set(options.sets):
            source = detections.write_lmo_with_ovals(options.data, scratch / "ovals/lmo", 200)
        if "2d" in options.sets:
            notes += time_2d(source, scratch, toolkit, options.copies)
        if "bop25" in options.sets:
            notes += time_bop25(source, scratch, toolkit, options.copies)
        if "papers" in options.sets:
            time_papers(source, scratch, options.copies)
        if "test_var" in options.sets:
            notes.append(time_test_var(options.data, scratch))
        if "loop" in options.sets:
            notes.append(time_loop(options.data, scratch))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
