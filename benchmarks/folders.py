"""Times `convert` of the same frames in each form of one's own folders, beside plain rgb/ and depth/."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import OpenEXR
import PIL.Image

from benchmarks.measure import BOPKIT, median_of, parser, python_call, table
from bopkit.demo.unlabelled import TableTake

WIDTH = 640
POSE = "0,0,600,0,0,0,1"
Writer = Callable[[Path, np.ndarray], object]


def png(path: Path, pixels: np.ndarray) -> None:
    PIL.Image.fromarray(pixels).save(path, compress_level=1)


def exr(path: Path, depth_mm: np.ndarray) -> None:
    OpenEXR.File({"type": OpenEXR.scanlineimage}, {"Z": depth_mm.astype(np.float32)}).write(str(path))


def time_name(start_s: float) -> Callable[[int], str]:
    return lambda number: f"{1_700_000_000 + start_s + number / 30:.6f}"


SECOND_CAMERA = "fx = 600\nfy = 600\ncx = 320\ncy = 240\ncamera_T_depth = [1,0,0,15, 0,1,0,0, 0,0,1,0, 0,0,0,1]"
# The paths of colour and depth, how depth is saved, its section of capture.toml, and the names of the frames.
FORMS: dict[str, tuple[str, str, Writer, str, Callable[[int], str], Callable[[int], str]]] = {
    "rgb/ and depth/": ("rgb/{}.png", "depth/{}.png", png, "", str, str),
    "Color/color_N": ("Color/color_{}.png", "Depth/depth_{}.png", png, "", str, str),
    "one folder": ("frame-{}.color.png", "frame-{}.depth.png", png, "", str, str),
    "own timestamps": ("rgb/{}.png", "depth/{}.png", png, "", time_name(0), time_name(0.004)),
    "smaller depth": ("rgb/{}.png", "depth/{}.png", lambda path, depth: png(path, depth[::4, ::4]), "", str, str),
    "along the ray": ("rgb/{}.png", "depth/{}.png", png, 'measures = "ray"', str, str),
    "a second camera's depth": ("rgb/{}.png", "depth/{}.png", png, SECOND_CAMERA, str, str),
    "EXR": ("rgb/{}.png", "depth/{}.exr", exr, "", str, str),
}


def write_capture(raw: Path, form: str, frames: int, colour: np.ndarray, depth: np.ndarray) -> None:
    import trimesh

    colour_path, depth_path, write_depth, section, colour_name, depth_name = FORMS[form]
    for pattern, name, write, pixels in (
        (colour_path, colour_name, png, colour),
        (depth_path, depth_name, write_depth, depth),
    ):
        first, *others = (raw / "a" / pattern.format(name(number)) for number in range(frames))
        first.parent.mkdir(parents=True, exist_ok=True)
        write(first, pixels)
        for path in others:
            shutil.copyfile(first, path)
    rows = (f"{colour_name(number)},ball,{POSE}\n" for number in range(frames))
    (raw / "a/poses.csv").write_text("frame,object,tx,ty,tz,qx,qy,qz,qw\n" + "".join(rows))
    trimesh.creation.icosphere(radius=50).export(raw / "ball.ply")
    (raw / "capture.toml").write_text(
        '[units]\nmodel = "mm"\npose = "mm"\ndepth = "mm"\n[objects.ball]\nid = 1\nmodel = "ball.ply"\n'
        f"[camera]\nfx = 600\nfy = 600\ncx = 320\ncy = 240\n[camera.depth]\n{section}\n"
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--frames", type=int, nargs="+", default=[60, 600])
    arguments.add_argument("--repeats", type=int, default=1)
    arguments.add_argument("--python", action="store_true", help="call bopkit.convert in place of the command")
    options = arguments.parse_args()
    colour, depth = TableTake.of(frames=2, width=WIDTH).measured(0)
    with table(options.scratch, "form | frames | time | beside plain folders") as folder:
        raw, out = folder / "raw", folder / "out"
        command = (
            python_call(f"bopkit.convert({str(raw)!r}, {str(out)!r})")
            if options.python
            else (*BOPKIT, "convert", raw, out)
        )
        for frames in options.frames:
            plain = None
            for form in FORMS:
                write_capture(raw, form, frames, colour, depth.astype(np.uint16))
                timing = median_of(options.repeats, lambda: shutil.rmtree(out, ignore_errors=True), command)
                plain = plain or timing
                print(f"| {form} | {frames} | {timing} | {timing.seconds / plain.seconds - 1:+.0%} |", flush=True)
                shutil.rmtree(raw)


if __name__ == "__main__":
    main()
