"""Raw sweeps of two boxes, whose depth is known in closed form."""

import numpy as np
import PIL.Image
import trimesh

from tests.support import read_json
from tests.support.truth import BOXES, CONFIG, HEIGHT, WIDTH, box_depth, random_poses, write_poses

LIGHTS = (5, 25, 50, 75, 100)
# Exposures, gains, depth modes and auto-exposure shots, as the paper gives them.
SENSESHIFT6D = {
    "train": ((2, 4, 19, 78, 312, 1250, 5000, 10000), (0, 32, 64, 96, 128), (0,), (0, 32, 64, 96, 128)),
    "test": ((9, 39, 156, 625, 2500), (16, 48, 80, 112), (0, 1, 2, 3), (16, 48, 80, 112)),
}
SMALL = {"train": ((78, 312), (0,), (0,), (0, 32, 64)), "test": ((39,), (16, 48), (0, 1), (16, 48))}
GRIDS = """
[grids.train]
sequences = "train"
brightness = [25, 50]
rgb = ["AE"]
exposure = [78, 312]
gain = [0]
depth_mode = [0]
[grids.test_def]
sequences = "test"
brightness = [50]
rgb = ["ae"]
depth_mode = [0]
within = "test_var"
[grids.test_var]
sequences = "test"
brightness = [25, 50]
rgb = ["AE"]
exposure = [39]
gain = [16, 48]
depth_mode = [0, 1]
"""
BIAS_MM = {0: 4, 1: -2, 2: 7, 3: 9}


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, compress_level=1)


def write_pose(folders, stem, cam_T_model, grid, rng):
    """Every colour image is flat and marked in one pixel, and every depth mode has its own bias."""
    exposures, gains, modes, starts = grid
    depth_mm = box_depth(BOXES["brick"], cam_T_model)
    for brightness, folder in folders.items():
        levels = {f"E{e}G{g}": 8 * np.log2(e * brightness * 2 ** (g / 32)) for e in exposures for g in gains}
        for setting, level in (levels | {f"AEG{gain}": 100 + gain / 3 for gain in starts}).items():
            colour = np.full((HEIGHT, WIDTH, 3), level, np.uint8)
            colour[0, 0] = rng.integers(0, 256, 3)
            save(folder / "rgb" / setting / f"{stem}.png", colour)
        for mode in modes:
            steps = np.rint(np.where(depth_mm > 0, depth_mm + BIAS_MM[mode], 900) * 10).astype(np.uint16)
            steps[0, 0] = brightness
            save(folder / "depth" / str(mode) / f"{stem}.png", steps)


def write_sweep(raw, grids=SMALL, lights=(25, 50), stems=("0", "1", "5"), config=GRIDS):
    rng = np.random.default_rng(7)
    (raw / "models").mkdir(parents=True)
    for name, bounds in BOXES.items():
        trimesh.creation.box(bounds=bounds).export(raw / "models" / f"{name}.ply")
    text = CONFIG.replace('"frames"', '"sweep"').replace('depth = "mm"', "depth = 0.1")
    (raw / "capture.toml").write_text(config + text if config.startswith("protocol") else text + config)
    (raw / "sequences.csv").write_text("sequence,split,room\na,train,lab\nb,test,hall\n")
    truth = {}
    for sequence, mark in (("a", "train"), ("b", "test")):
        truth[mark] = {stem: random_poses(rng)["brick"] for stem in stems}
        for stem, cam_T_model in truth[mark].items():
            write_pose({b: raw / sequence / f"B{b}" for b in lights}, stem, cam_T_model, grids[mark], rng)
        write_poses(raw / sequence / "poses.csv", [(stem, "brick", pose) for stem, pose in truth[mark].items()])
    return truth


def scenes(out, split):
    return [
        (out / split / f"{each['scene_id']:06d}", each) for each in read_json(out / f"splits/{split}.json")["scenes"]
    ]
