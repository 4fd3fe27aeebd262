"""A training job for torchrun that loads before it joins, and looks at its data. Its arguments: FOLDER [LAST_STEP]."""

import json
import sys
from pathlib import Path

import torch

import bopkit
from bopkit.torch import dataloader


def dataset(folder):
    sources = [
        bopkit.load(folder / "shards", split, fields=["rgb"], crop=8, shuffle=True) for split in ("train", "test")
    ]
    return bopkit.mix(sources, weights=[3, 1], samples=240)


def train(folder, last_step=None):
    data = dataset(folder)
    loader = dataloader(data, 8, 1)
    if (folder / "state.json").exists():
        data.load_state_dict(json.loads((folder / "state.json").read_text()))
    channels = next(iter(loader))["rgb"].shape[-1]
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(channels, 1))
    for step, batch in enumerate(loader, 1):
        model(batch["rgb"].float().mean((1, 2))).sum().backward()  # hangs unless every rank gets here
        with open(folder / f"seen-{data.world_size}-{data.rank}.txt", "a") as seen:
            print(*batch["key"], file=seen)
        next(iter(data))
        if step == last_step:
            break
    torch.distributed.barrier()
    if data.rank == 0:
        (folder / "state.json").write_text(json.dumps(data.state_dict()))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    train(Path(sys.argv[1]), *map(int, sys.argv[2:]))
