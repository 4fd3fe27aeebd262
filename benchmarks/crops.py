"""Samples a second in later epochs, from shards with a cache, beside a tar with OpenCV and the trainers' own way."""

import json
import pickle
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pycocotools.mask

import bopkit
from benchmarks import sets
from benchmarks.loader import SETS
from benchmarks.measure import parser, table

ROWS = ("crops", "augmented", "frames")
COLUMNS = "set | job | peer, one core | bopkit | with zstd | first epoch | peer, 2 workers | bopkit"


def write_for_peers(folder: Path) -> int:
    """Write the same images as a tar, with their labels and xyz. Return the object that is seen most often."""
    dataset, frames = folder / "dataset", []
    (folder / "xyz").mkdir()
    with tarfile.open(folder / "peer.tar", "w", dereference=True) as tar:
        for view in bopkit.open(dataset).split().views():
            frame = view.camera | {kind: str(Path(path).relative_to(dataset)) for kind, path in view.images.items()}
            for kind, path in view.images.items():
                tar.add(path, frame[kind])
            masks = list(view.read_masks("mask_visib"))
            frame["runs"] = [pycocotools.mask.encode(np.asfortranarray(mask.pixels())) for mask in masks]
            frame["boxes"] = [info["bbox_visib"] if info["visib_fract"] else None for info in view.gt_info]
            frame["xyz"] = [f"xyz/{view.im_id}_{index}.npy" for index in range(len(masks))]
            for name, mask in zip(frame["xyz"], masks, strict=True):  # only its size matters to the time
                np.save(folder / name, np.dstack([mask.crop.astype(np.float16)] * 3))
            frames.append(frame | {"gt": view.gt})
    (folder / "peer.pickle").write_bytes(pickle.dumps(frames))
    pairs = (pair for frame in frames for pair in zip(frame["gt"], frame["boxes"], strict=True))
    return Counter(entry["obj_id"] for entry, box in pairs if box).most_common(1)[0][0]


def write_set(name: str, data: Path, folder: Path, copies: int) -> int:
    """Repeat the set's scene, so that starting an epoch does not outweigh its samples."""
    SETS[name](data, folder / "dataset")
    bopkit.annotate(folder / "dataset")
    for copy in range(1, copies):
        shutil.copytree(folder / "dataset" / sets.SCENE, folder / f"dataset/test/{2 + copy:06d}")
    bopkit.shard(folder / "dataset", folder / "shards")
    return write_for_peers(folder)


def rates(python: str, *arguments: object) -> list[float]:
    return json.loads(subprocess.check_output([python, "-m", "benchmarks.crop_loaders", *map(str, arguments)]))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--imgaug-python", help="a Python with imgaug, torch and pycocotools; imgaug needs NumPy 1")
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=["lmo", "jpeg", "720p"])
    arguments.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    arguments.add_argument("--copies", type=int, default=2, help="how often each set's frames are repeated")
    options = arguments.parse_args()
    if "augmented" in options.rows and not options.imgaug_python:
        arguments.error("the row `augmented` needs --imgaug-python")
    with table(options.scratch, COLUMNS) as scratch:
        for name in options.sets:
            obj_id = write_set(name, options.data, scratch / name, options.copies)
            for row in options.rows:
                python = options.imgaug_python if row == "augmented" else sys.executable
                peer, peer_workers = rates(python, "peer", row, scratch / name, obj_id)
                ours, workers, first, zstd = rates(sys.executable, "bopkit", row, scratch / name, obj_id)
                alone = " | ".join(f"{rate:.0f} ({rate / peer:.1f}x)" for rate in (ours, zstd, first))
                together = f"{peer_workers:.0f} | {workers:.0f} ({workers / peer_workers:.1f}x)"
                print(f"| {name} | {row} | {peer:.0f} | {alone} | {together} |", flush=True)
            shutil.rmtree(scratch / name)


if __name__ == "__main__":
    main()
