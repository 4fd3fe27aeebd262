"""Labelling from clicks: a real video of a moving object, and a rendered table with five resting ones."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import bopkit
from benchmarks.measure import BOPKIT, parser, run, table
from bopkit.demo.unlabelled import SEQUENCE, TableTake, write_capture
from bopkit.labelling.session import LabelSession

Clicks = list[tuple[object, ...]]


def play_to_and_fro(source: Path, folder: Path, frames: int) -> None:
    """Make a take of any length, without a jump, from links to a short one's files."""
    for kind in ("rgb", "depth", "camera_poses"):
        files = sorted((source / kind).glob("*"), key=lambda file: int(file.stem))
        loop = files + files[-2:0:-1]
        for frame in range(frames if files else 0):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            file = loop[frame % len(loop)]
            os.symlink(file.resolve(), folder / kind / f"{frame}{file.suffix}")


def mustard(data: Path, scratch: Path) -> tuple[Path, Clicks]:
    take = LabelSession(data / "raw/mustard").take("take")
    x, y = take.footage.lens.camera.project(take.supplied()[1, 0][take.stems[0]][:3, 3])
    return data / "raw/mustard/take", [("take", 0, "mustard", x, y)]


def tabletop(has_path: bool) -> Callable[[Path, Path], tuple[Path, Clicks]]:
    def write(data: Path, scratch: Path) -> tuple[Path, Clicks]:
        raw = scratch / f"table-{has_path}"
        take = write_capture(raw, TableTake.of(frames=30, arc_deg=60), has_path)
        placed = zip(take.instances, take.clicks(0), strict=True)
        return raw / SEQUENCE, [(SEQUENCE, 0, prop.name, *pixel) for (prop, _), pixel in placed]

    return write


TAKES = {"mustard": mustard, "table": tabletop(has_path=True), "table-no-path": tabletop(has_path=False)}


def fresh_capture(source: Path, raw: Path, frames: int) -> Path:
    shutil.rmtree(raw, ignore_errors=True)
    play_to_and_fro(source, raw / source.name, frames)
    shutil.copyfile(source.parent / "capture.toml", raw / "capture.toml")
    os.symlink((source.parent / "models").resolve(), raw / "models")
    return raw


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--frames", type=int, nargs="+", default=[100, 1000])
    arguments.add_argument("--takes", nargs="+", choices=TAKES, default=["mustard", "table"])
    options = arguments.parse_args()
    with table(options.scratch, "take | frames | labelled | command | Python | frames a second in Python") as scratch:
        for name in options.takes:
            source, clicks = TAKES[name](options.data, scratch)
            rows = [("sequence", "frame", "object", "x", "y"), *clicks]
            (file := scratch / "clicks.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
            bopkit.label(
                fresh_capture(source, scratch / "raw", 30), clicks=file
            )  # compiles, once for each installation
            for frames in options.frames:
                command = run((*BOPKIT, "label", fresh_capture(source, scratch / "raw", frames), "--clicks", file))
                raw, start_s = fresh_capture(source, scratch / "raw", frames), time.perf_counter()
                (sequence,) = bopkit.label(raw, clicks=file).sequences.values()
                seconds, labelled = time.perf_counter() - start_s, frames - len(sequence.left_out)
                print(
                    f"| {name} | {frames} | {labelled} | {command} | {seconds:.2f} s | {frames / seconds:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
