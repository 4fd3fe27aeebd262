"""What a second worker gains, for each command that takes a cluster."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import sets
from benchmarks.measure import BOPKIT, Command, parser, run, table


def write_results(dataset: Path, results: Path) -> None:
    """Every true pose, 5 mm off."""
    rows = []
    for scene in dataset.glob("*/000*"):
        for im_id, entries in json.loads((scene / "scene_gt.json").read_text()).items():
            for gt in entries:
                rotation, position = " ".join(map(str, gt["cam_R_m2c"])), [str(each + 3) for each in gt["cam_t_m2c"]]
                rows.append(f"{int(scene.name)},{im_id},{gt['obj_id']},1,{rotation},{' '.join(position)},-1\n")
    results.write_text("".join(rows))


def compare(job: str, words: Command, out: Path | None = None, original: Path | None = None, **env: str) -> None:
    """`out` is removed before each run, or made a fresh copy of `original`."""
    timings = []
    for workers in (1, 2):
        if out:
            shutil.rmtree(out, ignore_errors=True)
        if out and original:
            shutil.copytree(original, out)
        timings.append(run((*BOPKIT, *job.split(), *words, "--workers", workers), env=env))
    name, (one, two) = " ".join([*map("=".join, env.items()), job]), timings
    print(f"| {name} | {one} | {two} | {one.seconds / two.seconds:.2f}x |", flush=True)


def machines_limit(command: Command) -> None:
    """Two runs that share nothing, side by side, against the two in turn."""
    alone = run(command)
    with ThreadPoolExecutor(2) as threads:
        together = max(timing.seconds for timing in threads.map(run, [command] * 2))
    print(f"| two runs of eval | {2 * alone.seconds:.2f} s | {together:.2f} s | {2 * alone.seconds / together:.2f}x |")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--frames", type=int, default=6000, help="of LM-O; there are a tenth as many fisheye frames")
    options = arguments.parse_args()
    with table(options.scratch, "job | 1 worker | 2 workers | ratio") as scratch:
        plain, raw, dataset, out, results = map(partial(Path, scratch), ("plain", "raw", "bop", "out", "results.csv"))
        sets.lmo(options.data, plain, options.frames)
        sets.as_raw(plain, raw)
        compare("annotate", [out], out, plain)
        compare("convert", [raw, dataset], dataset)
        compare("validate --full", [dataset])
        compare("shard", [dataset, out], out)
        write_results(dataset, results)
        compare("eval", [dataset, results])
        machines_limit((*BOPKIT, "eval", dataset, results, "--workers", 1))
        sets.write_ego_capture(options.data, scratch / "ego", options.frames // 10)
        run((*BOPKIT, "convert", scratch / "ego", scratch / "fisheye"))
        compare("undistort", [out], out, scratch / "fisheye")
        # A lone worker is the command's own process, where OpenCV takes the second core.
        compare("undistort", [out], out, scratch / "fisheye", OPENCV_FOR_THREADS_NUM="1")


if __name__ == "__main__":
    main()
