"""How each command's time and memory grow with the number of frames. The images are tiny, so bookkeeping shows."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import trimesh

from benchmarks.measure import BOPKIT, parser, python_call, run, table

SHORT_SCENE_FRAMES, LONG_SCENES = 20, 2
CONFIG = """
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


def time_size(folder: Path, scenes: int, frames_each: int) -> None:
    raw, dataset, shards = folder / "raw", folder / "dataset", folder / "shards"
    results = write_capture(raw, scenes, frames_each)
    commands = [
        (*BOPKIT, "convert", raw, dataset),
        (*BOPKIT, "validate", dataset),
        (*BOPKIT, "shard", dataset, shards),
        python_call(f"sum(1 for _ in bopkit.load({str(shards)!r}, 'test', shuffle=True))"),
        (*BOPKIT, "pull", shards, folder / "pulled"),
        (*BOPKIT, "eval", dataset, results),
    ]
    print(f"| {scenes:,} x {frames_each:,} | {' | '.join(str(run(command)) for command in commands)} |", flush=True)
    shutil.rmtree(folder)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--frames", type=int, nargs="+", default=[1000, 10_000, 100_000])
    options = arguments.parse_args()
    with table(options.scratch, "scenes x frames | convert | validate | shard | load | pull | eval") as scratch:
        for frames in options.frames:
            time_size(scratch / "long", LONG_SCENES, frames // LONG_SCENES)
            time_size(scratch / "short", frames // SHORT_SCENE_FRAMES, SHORT_SCENE_FRAMES)


if __name__ == "__main__":
    main()
