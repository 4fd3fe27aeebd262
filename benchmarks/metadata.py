"""Whatever opens a dataset or a shard folder without reading its images, at EgoXtreme's size."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import bopkit
from benchmarks import sets
from benchmarks.growth import FIRST_PAGE
from benchmarks.measure import BOPKIT, parser, python_call, run, table
from benchmarks.validate import write_linked
from bopkit.shards import index
from bopkit.shards.manifest import read_manifest

SCENES, FRAMES = 846, 1650
# A forked worker's resident memory counts the pages of torch that it shares with its parent.
_WORKER_MEMORY = """
import itertools, multiprocessing, psutil, sys, bopkit, bopkit.torch
data = bopkit.load(sys.argv[1], "test", shuffle=True)
batches = iter(bopkit.torch.dataloader(data, 8, 2, multiprocessing_context=sys.argv[2]))
sum(1 for _ in itertools.islice(batches, 125))
workers = [psutil.Process(each.pid).memory_full_info() for each in multiprocessing.active_children()]
print(f"{max(each.rss for each in workers) / 1e6:.0f} MB, {max(each.uss for each in workers) / 1e6:.0f} MB its own")
"""


def write_long_index(data: Path, dataset: Path, shards: Path, samples: int) -> None:
    """A real shard folder whose index is repeated."""
    sets.lmo(data, dataset, 16)
    bopkit.annotate(dataset)
    bopkit.shard(dataset, shards)
    manifest = json.loads((shards / "manifest.json").read_text())
    path, entry = shards / "test/index.zst", read_manifest(shards).splits["test"]
    rows = np.resize(next(index.read_index(path.read_bytes(), entry, path)), samples)
    instances = np.zeros(rows["instances"].sum(), index.INSTANCE)
    encoded = b"".join(index.encode_index((table.dtype, len(table), [table]) for table in (rows, instances)))
    path.write_bytes(encoded)
    manifest["files"]["test/index.zst"] = {"size": len(encoded), "sha256": hashlib.sha256(encoded).hexdigest()}
    manifest["splits"]["test"]["samples"] = manifest["splits"]["test"]["shards"][0]["samples"] = samples
    (shards / "manifest.json").write_text(json.dumps(manifest))


def main() -> None:
    options = parser(__doc__).parse_args()
    with table(options.scratch, "job | time and memory") as scratch:
        dataset, shards, results = scratch / "dataset", scratch / "shards", scratch / "results.csv"
        write_linked(options.data, dataset, SCENES, FRAMES)
        shutil.copytree(first := dataset / "test/000000", scratch / "first")  # the viewer follows no link outside
        shutil.rmtree(first)
        (scratch / "first").rename(first)
        results.write_text("0,0,1,1,1 0 0 0 1 0 0 0 1,0 0 700,-1\n")
        write_long_index(options.data, scratch / "lmo", shards, SCENES * FRAMES)
        samples = "list(zip(map(len, bopkit.load({!r}, {!r}, shuffle=True)), range({})))"
        jobs = {
            "dataset: validate --quick": (*BOPKIT, "validate", dataset, "--quick"),
            "dataset: info": (*BOPKIT, "info", dataset),
            "dataset: view, to the first picture": python_call(FIRST_PAGE.format(str(dataset)).strip()),
            "dataset: eval of one estimate": (*BOPKIT, "eval", dataset, results, "--split", "test"),
            "dataset: load, to the first sample": python_call(samples.format(str(dataset), "train", 1)),
            "shards: info": (*BOPKIT, "info", shards),
            "shards: card": (*BOPKIT, "card", shards),
            "shards: load, to the first sample": python_call(samples.format(str(shards), "test", 1)),
            "shards: load, 1,000 samples": python_call(samples.format(str(shards), "test", 1000)),
        }
        for job, command in jobs.items():
            print(f"| {job} | {run(command)} |", flush=True)
        for start in ("fork", "spawn"):
            memory = subprocess.check_output([sys.executable, "-c", _WORKER_MEMORY, shards, start], text=True)
            print(f"| shards: a DataLoader's worker ({start}), after 1,000 samples | {memory.strip()} |")


if __name__ == "__main__":
    main()
