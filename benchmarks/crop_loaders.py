"""The loaders that benchmarks/crops.py times. Only bopkit's own imports it, so the peers can run in another Python.

python -m benchmarks.crop_loaders LOADER ROW FOLDER OBJ_ID
"""

import json
import os
import pickle
import shutil
import sys
import tarfile
import time
from pathlib import Path

import cv2
import numpy as np
import pycocotools.mask
import torch

SIZE_PX, MARGIN, JITTER, BATCH = 256, 1.5, 0.25, 16
OPTIONS = {
    "crops": {"fields": ["rgb", "mask_visib"], "crop": SIZE_PX},
    "augmented": {"fields": ["rgb", "mask_visib", "xyz"], "crop": SIZE_PX, "jitter": JITTER, "augment": "senseshift6d"},
    "frames": {"fields": ["rgb", "depth", "mask_visib"]},
}


def crop_matrix(box: list[float], rng: np.random.Generator | None = None) -> np.ndarray:
    left, top, width, height = box
    dx, dy, growth = (0, 0, 0) if rng is None else rng.uniform(-JITTER, JITTER, 3)
    scale, middle = SIZE_PX / (MARGIN * (max(width, height) + 1) * (1 + growth)), (SIZE_PX - 1) / 2
    x, y = left + width * (0.5 + dx), top + height * (0.5 + dy)
    return np.array([[scale, 0, middle - scale * x], [0, scale, middle - scale * y], [0, 0, 1]])


def warp(pixels: np.ndarray, matrix: np.ndarray, flags: int = cv2.INTER_NEAREST) -> np.ndarray:
    return cv2.warpAffine(pixels, matrix[:2], (SIZE_PX, SIZE_PX), flags=flags)


def pose(frame: dict, index: int, matrix: np.ndarray) -> dict:
    labels = {key: np.array(value) for key, value in frame["gt"][index].items()}
    return labels | {"cam_K": matrix @ np.reshape(frame["cam_K"], (3, 3))}


def instances(frames: list[dict], obj_id: int) -> list[tuple[dict, int]]:
    return [
        (frame, index)
        for frame in frames
        for index, entry in enumerate(frame["gt"])
        if entry["obj_id"] == obj_id and frame["boxes"][index]
    ]


class FromTar(torch.utils.data.Dataset):
    """A tar with an index, as LitData reads its chunks. Labels and compressed run lengths are already in memory."""

    def __init__(self, row: str, folder: Path, obj_id: int) -> None:
        self.frames = pickle.loads((folder / "peer.pickle").read_bytes())
        self.instances = instances(self.frames, obj_id) if row == "crops" else None
        with tarfile.open(folder / "peer.tar") as tar:
            self.places = {member.name: (member.size, member.offset_data) for member in tar}
        self.file = os.open(folder / "peer.tar", os.O_RDONLY)

    def __len__(self) -> int:
        return len(self.instances or self.frames)

    def image(self, name: str) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(os.pread(self.file, *self.places[name]), np.uint8), cv2.IMREAD_UNCHANGED)

    def __getitem__(self, number: int) -> dict:
        if self.instances:
            frame, index = self.instances[number]
            matrix = crop_matrix(frame["boxes"][index])
            rgb = cv2.cvtColor(warp(self.image(frame["rgb"]), matrix, cv2.INTER_LINEAR), cv2.COLOR_BGR2RGB)
            transposed = pycocotools.mask.decode(frame["runs"][index]).T  # which OpenCV takes without a copy
            return {"rgb": rgb, "mask_visib": warp(transposed, matrix[:, [1, 0, 2]])} | pose(frame, index, matrix)
        frame = self.frames[number]
        return {
            "rgb": cv2.cvtColor(self.image(frame["rgb"]), cv2.COLOR_BGR2RGB),
            "depth": np.multiply(self.image(frame["depth"]), frame["depth_scale"], dtype=np.float32),
            "mask_visib": pycocotools.mask.decode(frame["runs"]).T,
            "cam_K": np.reshape(frame["cam_K"], (3, 3)),
            "poses": np.array([entry["cam_R_m2c"] + entry["cam_t_m2c"] for entry in frame["gt"]]),
        }


class AsTrainers(torch.utils.data.Dataset):
    """As GDRNPP and ZebraPose load: the whole frame goes through imgaug, and xyz was stored for each instance."""

    def __init__(self, row: str, folder: Path, obj_id: int) -> None:
        from imgaug import augmenters as step

        self.folder, self.rng = folder, np.random.default_rng(0)
        self.instances = instances(pickle.loads((folder / "peer.pickle").read_bytes()), obj_id)
        steps = [
            (0.4, step.GaussianBlur((0.0, 3.0))),
            (0.3, step.pillike.EnhanceSharpness((0.0, 50.0))),
            (0.3, step.pillike.EnhanceContrast((0.2, 50.0))),
            (0.5, step.pillike.EnhanceBrightness((0.1, 6.0))),
            (0.3, step.pillike.EnhanceColor((0.0, 20.0))),
            (0.5, step.Add((-25, 25), per_channel=0.3)),
            (0.3, step.Invert(0.2, per_channel=True)),
            (0.5, step.Multiply((0.6, 1.4), per_channel=0.5)),
            (0.5, step.Multiply((0.6, 1.4))),
            (0.1, step.AdditiveGaussianNoise(scale=10, per_channel=True)),
            (0.5, step.LinearContrast((0.5, 2.2), per_channel=0.3)),
            (0.5, step.Grayscale((0.0, 1.0))),
        ]
        self.augmenter = step.Sequential([step.Sometimes(*pair) for pair in steps], random_order=True)

    def __len__(self) -> int:
        return len(self.instances)

    def __getitem__(self, number: int) -> dict:
        frame, index = self.instances[number]
        image = cv2.imread(str(self.folder / "dataset" / frame["rgb"]))
        if self.rng.random() < 0.8:
            image = self.augmenter.augment_image(image)
        matrix, (left, top, *_) = crop_matrix(frame["boxes"][index], self.rng), frame["boxes"][index]
        xyz = np.load(self.folder / frame["xyz"][index]).astype(np.float32)
        return {
            "rgb": warp(image, matrix, cv2.INTER_LINEAR),
            "mask_visib": warp(pycocotools.mask.decode(frame["runs"][index]).T, matrix[:, [1, 0, 2]]),
            "xyz": warp(xyz, matrix @ [[1, 0, left], [0, 1, top], [0, 0, 1]]),
        } | pose(frame, index, matrix)


def batch_of(samples: list[dict]) -> dict:
    """Stack what can be stacked. Masks and poses of whole frames differ in number, so they are joined."""
    joined = {"mask_visib", "poses"} if "poses" in samples[0] else ()
    return {
        key: torch.cat([torch.from_numpy(sample[key]) for sample in samples])
        if key in joined
        else torch.utils.data.default_collate([sample[key] for sample in samples])
        for key in samples[0]
    }


def rate(sizes) -> float:
    """Count samples a second over the sizes of the batches that follow the first few, so that starting is left out."""
    for _ in range(6):
        next(sizes)
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 1 or (count < 300 and seconds < 4):
        count += next(sizes)
    return count / seconds


def rates(samples, loader, new_epoch=lambda epoch: None) -> list[float]:
    """Time a plain loop on one core, and a DataLoader's two workers on all."""

    def passes(source, size):
        for epoch in range(10**9):
            new_epoch(epoch)
            yield from map(size, source())

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    alone = rate(passes(samples, lambda sample: 1))
    os.sched_setaffinity(0, cores)
    return [alone, rate(passes(lambda: loader, lambda batch: len(batch["rgb"])))]


def time_peer(row: str, folder: Path, obj_id: int) -> list[float]:
    data = (AsTrainers if row == "augmented" else FromTar)(row, folder, obj_id)
    loader = torch.utils.data.DataLoader(data, BATCH, True, num_workers=2, collate_fn=batch_of, persistent_workers=True)
    return rates(lambda: map(data.__getitem__, np.random.permutation(len(data))), loader)


def time_bopkit(row: str, folder: Path, obj_id: int) -> list[float]:
    """Return the rates with a roomy cache, then on one core that of the first epoch and that with compression."""
    import bopkit
    from bopkit.loader.cache import views
    from bopkit.torch import dataloader

    def filled(name: str):
        options = OPTIONS[row] | ({} if row == "frames" else {"objects": obj_id})
        data = bopkit.load(folder / "shards", shuffle=True, threads=1, cache=folder / "cache" / name, **options)
        next(samples := iter(data))
        start = time.perf_counter()
        return data, sum(1 for _ in samples) / (time.perf_counter() - start)

    data, first = filled("plain")
    later = rates(lambda: data, dataloader(data, BATCH, 2, persistent_workers=True), data.set_epoch)
    views.PLAIN_SHARE = 0  # as for a dataset that is large beside its cache
    data, _ = filled("compressed")
    compressed = rate(1 for _ in range(10**9) for _ in data)
    shutil.rmtree(folder / "cache")
    return [*later, first, compressed]


if __name__ == "__main__":
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    which, row, folder, obj_id = sys.argv[1:]
    print(json.dumps({"peer": time_peer, "bopkit": time_bopkit}[which](row, Path(folder), int(obj_id))))
