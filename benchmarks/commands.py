"""The commands and functions that have no peer, on the real mustard video and on ten copies of it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import bopkit
from benchmarks import sets
from benchmarks.measure import BOPKIT, Command, parser, python_call, run, table

EXPORTS = ("bop_toolkit", "detections", "foundationpose", "gdrnpp", "gigapose", "zebrapose")
_TRACK = """
def coarse(crop): return {**crop, "score": 1.0}
estimates = bopkit.track(bopkit.load(SHARDS, "test", crop=256), coarse, lambda crop, start: crop, strategy="fusion")
bopkit.write_results(OUT + ".csv", estimates)
"""
_SPOT_CHECK = """
check = bopkit.SpotCheck(DATASET, frames=20)
check.set_keypoints("mustard", {"corner": bopkit.open(DATASET).objects[1].keypoints(8)[0]})
for question in check.questions:
    check.picture(question.frame), check.answer({question: (320, 240)})
check.report()
"""
_FUNCTIONS = {
    "`open`, to the first drawn sample": "bopkit.open(SHARDS).draw(next(iter(bopkit.load(SHARDS, 'test'))))",
    "`mix`, one epoch": "sum(1 for _ in bopkit.mix({at: bopkit.load(at, 'test') for at in (DATASET, SHARDS)}))",
    "`track` and `write_results`": _TRACK,
    "`SpotCheck`, 20 frames": _SPOT_CHECK,
}


def write_inputs(data: Path, folder: Path, copies: int) -> None:
    """Write a dataset, its shards, and two methods' results."""
    raw, source = folder / "raw", data / "raw/mustard"
    sets.copy_files(source / "models", raw / "models")
    shutil.copyfile(source / "capture.toml", raw / "capture.toml")
    for copy in range(copies):
        (raw / f"take{copy}").symlink_to((source / "take").resolve())
    (raw / "sequences.csv").write_text("sequence,split\n" + "".join(f"take{copy},test\n" for copy in range(copies)))
    bopkit.convert(raw, folder / "dataset")
    bopkit.shard(folder / "dataset", folder / "shards")
    truth = [
        {"scene_id": view.scene_id, "im_id": view.im_id, "score": 1.0, **view.gt[0]}
        for view in bopkit.open(folder / "dataset").split("test").views()
    ]
    for name, error_mm in (("a", 5), ("b", 20)):
        moved = [row | {"cam_t_m2c": [value + error_mm for value in row["cam_t_m2c"]]} for row in truth]
        bopkit.write_results(folder / f"{name}.csv", moved)


def jobs(folder: Path) -> Iterator[tuple[str, Command | None, Command]]:
    """Yield each job's name, its command if it has one, and its call from Python."""
    names = {name.upper(): str(folder / name) for name in ("dataset", "shards", "out")}
    names |= {name.upper(): str(folder / f"{name}.csv") for name in "ab"}

    def job(name: str, line: str, code: str) -> tuple[str, Command | None, Command]:
        command = (*BOPKIT, *(names.get(word, word) for word in line.split())) if line else None
        return name, command, python_call(f"globals().update({names!r})\n{code}")

    yield job("`diff`", "diff DATASET SHARDS", "bopkit.diff(DATASET, SHARDS)")
    yield job("`compare` of two methods", "compare DATASET A B", "bopkit.compare(DATASET, {'a': A, 'b': B})")
    yield job("`info --figures`", "info DATASET --figures OUT", "bopkit.info(DATASET, figures=OUT)")
    yield job("`convert --stride 2` of it", "convert DATASET OUT --stride 2", "bopkit.convert(DATASET, OUT, stride=2)")
    for target in EXPORTS:
        line, code = f"export DATASET --for {target} --out OUT", f"bopkit.export(DATASET, {target!r}, out=OUT)"
        yield job(f"`export --for {target}`", line, code)
    yield from (job(name, "", code) for name, code in _FUNCTIONS.items())


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    options = arguments.parse_args()
    with table(options.scratch, "job | copies | command | in Python") as scratch:
        for copies in options.copies:
            write_inputs(options.data, folder := scratch / str(copies), copies)
            for name, *commands in jobs(folder):
                timings = []
                for command in commands:
                    shutil.rmtree(folder / "out", ignore_errors=True)
                    timings.append(str(run(command)) if command else "")
                print(f"| {name} | {copies} | {' | '.join(timings)} |", flush=True)


if __name__ == "__main__":
    main()
