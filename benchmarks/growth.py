"""How each command's time and memory grow with the number of frames. The images are tiny, so bookkeeping shows."""

import json
import shutil
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import trimesh

import bopkit
from benchmarks.measure import BOPKIT, Command, parser, python_call, run, table
from benchmarks.streaming import served
from bopkit.demo.scenery import BRACKET
from tests.support import turntable

SHORT_SCENE_FRAMES, LONG_SCENES = 20, 2
FISHEYE = {
    "image_width": 32,
    "image_height": 24,
    "projection_model_type": "CameraModelType.FISHEYE624",
    "projection_params": [30, 16, 12, 0.4, *[0] * 11],
}
FIRST_PAGE = """
from bopkit.viewer.server import Viewer
viewer, place = Viewer(__import__("pathlib").Path({!r})), dict(split="test", scene="0", image="0", size="640")
for name in ("dataset", "split", "counts", "overview", "thumbnails", "images", "frame"):
    viewer.answer(f"/api/{{name}}", place)
viewer.answer("/picture", place)
"""
CONFIG = """
license = "cc0-1.0"
[units]
model = "mm"
pose = "mm"
depth = "mm"
[camera]
fx = 30
fy = 30
cx = 16
cy = 12
[objects.box]
id = 1
model = "box.ply"
"""


def write_capture(raw: Path, scenes: int, frames_each: int) -> Path:
    """With a results file, whose path it returns."""
    raw.mkdir(parents=True)
    (raw / "capture.toml").write_text(CONFIG)
    (raw / "sequences.csv").write_text("sequence,split\n" + "".join(f"{n:06d},test\n" for n in range(scenes)))
    trimesh.creation.box((200, 100, 2)).export(raw / "box.ply")
    pixels = {"rgb": np.full((24, 32, 3), 99, np.uint8), "depth": np.full((24, 32), 500, np.uint16)}
    poses = "".join(f"{frame},box,{frame % 50},0,500,0,0,0,1\n" for frame in range(frames_each))
    for scene in range(scenes):
        for kind, image in pixels.items():
            (folder := raw / f"{scene:06d}" / kind).mkdir(parents=True)
            encoded = cv2.imencode(".png", image)[1].tobytes()
            for frame in range(frames_each):
                (folder / f"{frame}.png").write_bytes(encoded)
        (folder.parent / "poses.csv").write_text(f"frame,object,tx,ty,tz,qx,qy,qz,qw\n{poses}")
    rows = (f"{n},{frame},1,1,1 0 0 0 1 0 0 0 1,9 0 500,-1\n" for n in range(scenes) for frame in range(frames_each))
    (results := raw.with_name("results.csv")).write_text("".join(rows))
    return results


def write_board_capture(raw: Path, scenes: int, frames_each: int) -> None:
    """Links to a few frames of the usual size, in which a board can be found."""
    turntable.write_capture(raw, BRACKET, turntable.upright(60, 180))
    take = (raw / "take").rename(raw.with_name("take"))
    for scene, kind in product(range(scenes), ("rgb", "depth")):
        (folder := raw / f"{scene:06d}" / kind).mkdir(parents=True)
        for frame in range(frames_each):
            (folder / f"{frame}.png").hardlink_to(take / kind / f"{frame % len(turntable.ANGLES)}.png")


def strip_labels(dataset: Path) -> None:
    for path in [*dataset.glob("test/*/mask*"), *dataset.glob("test/*/scene_gt_*")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def make_fisheye(dataset: Path) -> None:
    strip_labels(dataset)
    for path in dataset.glob("test/*/scene_camera.json"):
        shutil.rmtree(path.with_name("depth"))
        path.write_text(json.dumps({key: {"cam_model": FISHEYE} for key in json.loads(path.read_text())}))


def jobs(folder: Path, scenes: int, frames_each: int, in_python: bool) -> Iterator[tuple[str, Command]]:
    """In an order in which each finds its input."""
    raw, dataset, shards, pulled, merged = (str(folder / name) for name in ("raw", "bop", "shards", "pulled", "merged"))

    def job(name: str, call: str, *words: object) -> tuple[str, Command]:
        return name, python_call(f"bopkit.{call}") if in_python else (*BOPKIT, *name.split(), *words)

    results = write_capture(Path(raw), scenes, frames_each)
    yield job("convert", f"convert({raw!r}, {dataset!r})", raw, dataset)
    for name in ("capture.toml", "sequences.csv"):
        Path(raw, name).unlink()
    yield job("init", f"init({raw!r})", raw)
    yield job("validate", f"validate({dataset!r})", dataset)
    yield job("info", f"info({dataset!r})", dataset)
    yield "view", python_call(FIRST_PAGE.format(dataset).strip())
    yield job("eval", f"evaluate({dataset!r}, {str(results)!r})", dataset, results)
    yield job("export --for yolo", f"export({dataset!r}, 'yolo')", dataset)
    yield job("shard", f"shard({dataset!r}, {shards!r})", dataset, shards)
    yield job("card", f"card({shards!r})", shards)
    yield job("publish", f"publish({shards!r}, 'lab/new')", shards, "lab/new")
    yield "load", python_call(f"sum(1 for _ in bopkit.load({shards!r}, 'test', shuffle=True))")
    yield job("pull", f"pull({shards!r}, {pulled!r})", shards, pulled)
    write_capture(folder / "more/raw", 1, 2)
    bopkit.convert(folder / "more/raw", more := str(folder / "more/bop"))
    yield job("merge", f"merge([{pulled!r}, {more!r}], {merged!r})", pulled, more, merged)
    strip_labels(Path(pulled))
    yield job("annotate", f"annotate({pulled!r})", pulled)
    make_fisheye(Path(merged))
    yield job("undistort", f"undistort({merged!r})", merged)
    write_board_capture(board := folder / "board", scenes, frames_each)
    yield job("refine", f"refine({str(board)!r})", board)


def time_size(folder: Path, scenes: int, frames_each: int, in_python: bool) -> None:
    with served() as hub:
        for name, command in jobs(folder, scenes, frames_each, in_python):
            size, interface = f"{scenes:,} x {frames_each:,}", "Python" if in_python else "command"
            print(f"| {size} | {name} | {interface} | {run(command, env=hub)} |", flush=True)
    shutil.rmtree(folder)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--frames", type=int, nargs="+", default=[1000, 10_000, 100_000])
    arguments.add_argument("--scenes", nargs="+", choices=["long", "short"], default=["long", "short"])
    arguments.add_argument("--python", action="store_true", help="call the functions, and not the commands")
    options = arguments.parse_args()
    with table(options.scratch, "scenes x frames | job | through | time and memory") as scratch:
        for frames in options.frames:
            for kind in options.scenes:
                scenes = LONG_SCENES if kind == "long" else frames // SHORT_SCENE_FRAMES
                time_size(scratch / kind, scenes, frames // scenes, options.python)


if __name__ == "__main__":
    main()
