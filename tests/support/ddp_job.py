"""One rank of a training job. Its arguments: FOLDER RANK WORLD_SIZE START_METHOD WORKERS [STEP_TO_DIE_AT]."""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch

import bopkit
from bopkit.torch import dataloader


def train(folder, rank, world_size, start_method, workers, fatal_step=None):
    address = (folder / f"meeting-{world_size}").as_uri()
    torch.distributed.init_process_group("gloo", address, timedelta(seconds=90), world_size, rank)
    data = bopkit.load(folder / "shards", "train", fields=["rgb"], shuffle=True)
    if (folder / "state.json").exists():
        data.load_state_dict(json.loads((folder / "state.json").read_text()))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
    for step, batch in enumerate(dataloader(data, 4, workers, multiprocessing_context=start_method), 1):
        model(batch["rgb"].float().mean((1, 2))).sum().backward()  # hangs unless every rank gets here
        with open(folder / f"seen-{world_size}-{rank}.txt", "a") as seen:
            print(*batch["key"], file=seen)
        if rank == 0:
            (folder / "state.json").write_text(json.dumps(data.state_dict()))
        torch.distributed.barrier()
        if step == fatal_step:
            for worker in torch.multiprocessing.active_children():
                worker.kill()
            os._exit(9)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    folder, rank, world_size, start_method, *numbers = sys.argv[1:]
    train(Path(folder), int(rank), int(world_size), start_method, *map(int, numbers))
