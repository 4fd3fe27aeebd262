"""Samples a second with every field decoded, beside webdataset with bop_toolkit's decode_sample and `datasets`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2

import bopkit
from benchmarks import sets
from benchmarks.measure import parser, table

# Each prints its rate over whole passes for three seconds, after a short one, so that imports do not count.
_TIMED = """
import itertools, sys, time
folder, split, workers = sys.argv[1], sys.argv[2], int(sys.argv[3])
{setup}
list(itertools.islice(one_pass(), 8))
start, count = time.perf_counter(), 0
while time.perf_counter() - start < 3:
    count += sum(one_pass())
print(count / (time.perf_counter() - start))
"""
_OURS = """
import bopkit
data = bopkit.load(folder, split, shuffle=True)
one_pass = lambda: (1 for _ in data)
if workers:
    from bopkit.torch import dataloader
    loader = dataloader(data, 8, workers, persistent_workers=True)
    one_pass = lambda: (len(batch["key"]) for batch in loader)
"""
THROUGH_TORCH = """
one_pass = lambda: (1 for _ in data)
if workers:
    import torch
    loader = torch.utils.data.DataLoader(data, None, num_workers=workers, persistent_workers=True)
    one_pass = lambda: (1 for _ in loader)
"""
_WEBDATASET = """
import glob, json, webdataset
from bop_toolkit_lib.dataset.bop_webdataset import decode_sample
shards = json.load(open(f"{folder}/manifest.json"))["splits"][split]["shards"]
def decode(sample):
    suffix = ".jpg" if "rgb.jpg" in sample else ".png"
    return decode_sample(sample, True, True, False, "depth.png" in sample, True, True, True, True, rgb_suffix=suffix)
data = webdataset.WebDataset([f"{folder}/{each['path']}" for each in shards], shardshuffle=False).map(decode)
"""
DATASETS = """
import datasets, numpy as np
from bop_toolkit_lib.pycoco_utils import rle_to_binary_mask
class Decoded(__import__("torch").utils.data.IterableDataset):
    rows = datasets.load_dataset(folder, split=split, streaming=True)
    def __iter__(self):
        for row in self.rows:
            row |= {name: np.array(value) for name, value in row.items() if name.endswith((".png", ".jpg"))}
            masks = {name: row[name].values() for name in ("mask.json", "mask_visib.json")}
            yield row | {name: np.stack([rle_to_binary_mask(each) for each in own]) for name, own in masks.items()}
data = Decoded()
"""


def rate(
    setup: str, folder: Path | str, split: str, workers: int, toolkit: Path, hub: dict[str, str] | None = None
) -> float:
    """`hub` is the environment that leads to a Hub stand-in. Without it the clients are offline."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    env |= {"PYTHONPATH": f"{Path.cwd()}{os.pathsep}{toolkit}"} | (hub or {"HF_HUB_OFFLINE": "1"})
    command = [sys.executable, "-c", _TIMED.format(setup=setup), folder, split, str(workers)]
    return float(subprocess.check_output(command, env=env).split()[-1])


def jpeg_scenes(data: Path, root: Path) -> None:
    """As BOP's PBR sets: JPEG colour, and 15 objects in a frame."""
    sets.lmo(data, root, 128)
    gt = json.loads((root / sets.SCENE / "scene_gt.json").read_text())
    everything = [entry for entries in gt.values() for entry in entries]
    (root / sets.SCENE / "scene_gt.json").write_text(json.dumps({key: everything[7 * int(key) :][:15] for key in gt}))
    for path in list((root / sets.SCENE / "rgb").iterdir()):
        cv2.imwrite(str(path.with_suffix(".jpg")), cv2.imread(str(path)))
        path.unlink()


def hd720(data: Path, root: Path) -> None:
    """One object in 1280x720 RGB-D, as in SenseShift6D."""
    sets.lmo(data, root, 128)
    for path in root.glob(f"{sets.SCENE}/*/*.png"):
        how = cv2.INTER_NEAREST if path.parent.name == "depth" else cv2.INTER_CUBIC
        cv2.imwrite(str(path), cv2.resize(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), (1280, 720), interpolation=how))
    gt = json.loads((root / sets.SCENE / "scene_gt.json").read_text())
    (root / sets.SCENE / "scene_gt.json").write_text(json.dumps({key: entries[:1] for key, entries in gt.items()}))
    cameras = json.loads((root / sets.SCENE / "scene_camera.json").read_text())
    for camera in cameras.values():
        camera["cam_K"] = [value * (2, 1.5, 1)[place // 3] for place, value in enumerate(camera["cam_K"])]
    (root / sets.SCENE / "scene_camera.json").write_text(json.dumps(cameras))


def fisheye(data: Path, root: Path) -> None:
    sets.write_ego_capture(data, root.with_name("raw"), 64)
    bopkit.convert(root.with_name("raw"), root)


SETS = {"lmo": sets.lmo, "jpeg": jpeg_scenes, "720p": hd720, "fisheye": fisheye}


def time_set(name: str, data: Path, folder: Path, toolkit: Path) -> None:
    SETS[name](data, folder / "dataset")
    bopkit.annotate(folder / "dataset")
    sizes = [bopkit.shard(folder / "dataset", folder / str(codec), codec=codec) for codec in (None, "zstd")]
    (split,) = sizes[0].samples
    for workers in (0, 2):
        peers = [
            rate(each + THROUGH_TORCH, folder / "None", split, workers, toolkit) for each in (_WEBDATASET, DATASETS)
        ]
        rows = {f"{workers} workers": _OURS}
        if not workers:
            rows = {"bare": _OURS, "threads=1": _OURS.replace("shuffle=True", "shuffle=True, threads=1")}
        for how, setup in rows.items():
            ours = [rate(setup, folder / str(codec), split, workers, toolkit) for codec in (None, "zstd")]
            cells = [*(f"{each:.0f}" for each in peers), *(f"{each:.0f} ({each / max(peers):.1f}x)" for each in ours)]
            growth = sizes[1].size_bytes / sizes[0].size_bytes
            print(f"| {name} | {how} | {' | '.join(cells)} | {growth:.2f} |", flush=True)
    shutil.rmtree(folder)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--toolkit", type=Path, required=True, help="a checkout of bop_toolkit")
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    options = arguments.parse_args()
    toolkit = options.toolkit.resolve()
    with table(options.scratch, "set | how | webdataset | datasets | bopkit | with zstd | zstd's bytes") as scratch:
        for name in options.sets:
            time_set(name, options.data, scratch / name, toolkit)


if __name__ == "__main__":
    main()
