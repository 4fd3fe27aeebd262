"""The sweep rig: SenseShift6D's full size with tiny images, and 1280x720 images beside `cp -r`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.measure import BOPKIT, median_of, parser, python_call, show, table
from benchmarks.sets import SCENE

LIGHTS = (5, 25, 50, 75, 100)
# Exposures, gains and depth modes. The auto-exposure shots start from the same gains.
GRIDS = {
    "train": ((2, 4, 19, 78, 312, 1250, 5000, 10000), (0, 32, 64, 96, 128), (0,)),
    "test": ((9, 39, 156, 625, 2500), (16, 48, 80, 112), (0, 1, 2, 3)),
}
FULL_SIZE = {"train": (125,) * 6, "test": (42,) * 5 + (41,)}
FULL_SAMPLES = {"train_def": 750, "train_var": 153_750, "test_def": 251, "test_var": 105_420}


def write_capture(
    data: Path, raw: Path, poses: dict[str, tuple[int, ...]], size: tuple[int, int], has_ae: bool
) -> None:
    """A real frame, scaled and exposed for each setting. `poses` counts them for each sequence."""
    lmo, rng = data / "bop/lmo", np.random.default_rng(0)
    photo = cv2.resize(cv2.imread(str(lmo / SCENE / "rgb/000003.png")), size, interpolation=cv2.INTER_AREA)
    depth = cv2.imread(str(lmo / SCENE / "depth/000003.png"), cv2.IMREAD_UNCHANGED)
    depth = cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST)
    raw.mkdir(parents=True)
    shutil.copyfile(lmo / "models/obj_000005.ply", raw / "can.ply")
    (raw / "capture.toml").write_text(
        'rig = "sweep"\nprotocol = "senseshift6d"\n[units]\nmodel = "mm"\npose = "mm"\ndepth = "mm"\n'
        f"[camera]\nfx = {size[0] * 0.9}\nfy = {size[0] * 0.9}\ncx = {size[0] / 2}\ncy = {size[1] / 2}\n"
        '[objects.can]\nid = 1\nmodel = "can.ply"\n'
    )
    listed = ["sequence,split"]
    for mark, counts in poses.items():
        exposures, gains, modes = GRIDS[mark]
        files = {}
        for light in LIGHTS:
            levels = {f"E{e}G{g}": (light * e * 2 ** (g / 64) / 30000) ** 0.25 for e in exposures for g in gains}
            levels |= {"AE": 1.0} if has_ae else {f"AEG{gain}": 0.9 + gain / 600 for gain in gains}
            images = {f"rgb/{name}": cv2.convertScaleAbs(photo, alpha=level) for name, level in levels.items()}
            images |= {f"depth/{mode}": depth + mode for mode in modes}
            files |= {f"B{light}/{name}": cv2.imencode(".png", image)[1].tobytes() for name, image in images.items()}
        for number, count in enumerate(counts):
            folder = raw / f"{mark}{number}"
            listed.append(f"{folder.name},{mark}")
            for name, encoded in files.items():
                (folder / name).mkdir(parents=True)
                for pose in range(count):
                    (folder / name / f"{pose:06d}.png").write_bytes(encoded)
            rows = (
                f"{pose},can,0,0,900,{','.join(map(str, Rotation.random(None, rng).as_quat()))}"
                for pose in range(count)
            )
            (folder / "poses.csv").write_text("\n".join(["frame,object,tx,ty,tz,qx,qy,qz,qw", *rows]))
    (raw / "sequences.csv").write_text("\n".join(listed))


def image_bytes(root: Path) -> int:
    return sum({stat.st_ino: stat.st_size for stat in map(Path.stat, root.rglob("*.png"))}.values())


def time_full_size(data: Path, folder: Path) -> str:
    raw, out = folder / "raw", folder / "out"
    write_capture(data, raw, FULL_SIZE, (32, 24), has_ae=False)
    for job in ("convert", "convert again"):
        show(f"full size: {job}", median_of(1, lambda: None, (*BOPKIT, "convert", raw, out)))
    samples = {path.stem: json.loads(path.read_text())["samples"] for path in (out / "splits").iterdir()}
    assert samples == FULL_SAMPLES, samples
    return f"full size: {samples}"


def time_hd(data: Path, folder: Path, has_ae: bool) -> str:
    raw, out = folder / "raw", folder / "out"
    write_capture(data, raw, {"train": (24,), "test": (16,)}, (1280, 720), has_ae)
    name = f"720p, {'AE captured' if has_ae else 'AE from shots'}"

    def clear() -> None:
        shutil.rmtree(out, ignore_errors=True)

    peer = median_of(3, clear, ("cp", "-r", raw, out))
    show(f"{name}: no settling check", median_of(3, clear, (*BOPKIT, "convert", raw, out, "--no-settling-check")), peer)
    call = python_call(f"bopkit.convert({str(raw)!r}, {str(out)!r}, settling_check=False)")
    show(f"{name}: no settling check, Python", median_of(3, clear, call), peer)
    show(f"{name}: with the check", median_of(1, clear, (*BOPKIT, "convert", raw, out)), peer)
    sizes = f"{name}: {image_bytes(raw) / 1e9:.2f} GB of images in, {image_bytes(out) / 1e9:.2f} GB out"
    shutil.rmtree(folder)
    return sizes


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", choices=("720p", "full"), default=("720p", "full"))
    options = arguments.parse_args()
    with table(options.scratch) as scratch:
        notes = [time_hd(options.data, scratch / "hd", has_ae) for has_ae in (True, False) if "720p" in options.sets]
        notes += [time_full_size(options.data, scratch / "full")] if "full" in options.sets else []
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
