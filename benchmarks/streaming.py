"""Samples a second from a loopback Hub that adds 50 ms to each request, beside the local folder and `datasets`."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import bopkit
from benchmarks import sets
from benchmarks.loader import DATASETS, THROUGH_TORCH, rate
from benchmarks.measure import parser, table
from tests.support.hub.server import HubServer

REPO, DELAY_S = "lab/lmo", 0.05
WAYS = {"bare": (None, 0), "threads=1": (1, 0), "2 workers": (None, 2)}  # threads, and a DataLoader's workers
# Each pass opens the dataset anew, so the round trips before the first sample count. Those of `datasets` do not.
_OURS = """
import bopkit
def one_pass():
    data = bopkit.load(folder, split, shuffle=True, threads=THREADS)
    if not workers:
        return (1 for _ in data)
    from bopkit.torch import dataloader
    return (len(batch["key"]) for batch in dataloader(data, 8, workers))
"""


def serve(shards: Path | None, repo: str, parent: Connection) -> None:
    with HubServer() as hub:
        if shards:
            hub.put_folder(repo, shards)
            hub.delay_s = DELAY_S
        parent.send(hub.environment() | {"HF_TOKEN": hub.token})
        parent.recv()


@contextmanager
def served(shards: Path | None = None, repo: str = REPO) -> Iterator[dict[str, str]]:
    """The stand-in in a process of its own. Gives the environment that leads to it."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=serve, args=(shards, repo, theirs))
    server.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        ours.send("stop")
        server.join()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--toolkit", type=Path, required=True, help="a checkout of bop_toolkit, to decode masks")
    arguments.add_argument("--frames", type=int, default=2000)
    options = arguments.parse_args()
    toolkit = options.toolkit.resolve()
    with table(options.scratch, "how | local | streamed | of local | datasets | ratio") as scratch:
        sets.lmo(options.data, scratch / "dataset", options.frames)
        bopkit.annotate(scratch / "dataset")
        bopkit.shard(scratch / "dataset", scratch / "shards")
        with served(scratch / "shards") as hub:
            for how, (threads, workers) in WAYS.items():
                own = _OURS.replace("THREADS", str(threads))
                readers = ((own, scratch / "shards"), (own, f"hf://datasets/{REPO}"), (DATASETS + THROUGH_TORCH, REPO))
                local, ours, peer = (rate(code, source, "test", workers, toolkit, hub) for code, source in readers)
                cells = f"{local:.0f} | {ours:.0f} | {ours / local:.0%} | {peer:.0f} | {ours / peer:.1f}x"
                print(f"| {how} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
