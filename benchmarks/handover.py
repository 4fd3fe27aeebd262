"""CPU time for a sample through a DataLoader with two workers, with and without the reuse of shared memory."""

import statistics
from pathlib import Path
from unittest.mock import patch

import psutil

import bopkit
from benchmarks.loader import SETS
from benchmarks.measure import parser, table
from bopkit.loader import handover
from bopkit.torch import Loader, dataloader


def cpu_s() -> float:
    """Return the CPU time of this process and its workers."""
    main = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (main, *main.children(recursive=True)))


def sample_ms(loader: Loader) -> float:
    """Time one pass that touches every page of the images, as a copy to the GPU would."""
    start_s, count = cpu_s(), 0
    for batch in loader:
        count += len(batch["key"])
        for kind in ("rgb", "depth"):
            batch[kind].numpy().ravel()[::1024].sum()
    return (cpu_s() - start_s) / count * 1e3


def started_loader(shards: Path, reuses_memory: bool) -> Loader:
    data = bopkit.load(shards, "test", shuffle=True)
    loader = dataloader(data, 8, 2, persistent_workers=True, multiprocessing_context="fork")
    with patch.object(handover, "_HAS_BLOCKS", reuses_memory):  # the workers keep what they are forked with
        sample_ms(loader)
    return loader


def main() -> None:
    options = parser(__doc__).parse_args()
    with table(options.scratch, "set | codec | fresh memory, ms | reused, ms | saved") as scratch:
        for name in ("lmo", "720p"):
            SETS[name](options.data, scratch / name)
            bopkit.annotate(scratch / name)
            for codec in (None, "zstd"):
                bopkit.shard(scratch / name, shards := scratch / f"{name}-{codec}", codec=codec)
                loaders = [started_loader(shards, reuses_memory) for reuses_memory in (False, True)]
                rounds = [[sample_ms(loader) for loader in loaders] for _ in range(5)]
                fresh, reused = map(statistics.median, zip(*rounds, strict=True))
                print(f"| {name} | {codec or 'PNG'} | {fresh:.1f} | {reused:.1f} | {1 - reused / fresh:.0%} |")


if __name__ == "__main__":
    main()
