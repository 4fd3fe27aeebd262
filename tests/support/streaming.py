"""The repo that the streaming tests read, and what was fetched from it."""

import bopkit

REPO, HF = "lab/demo", "hf://datasets/lab/demo"


def tar_requests(hub, origin="files"):
    return [request for request in hub.requests if ".tar" in request.path and request.origin == origin]


def tar_bytes(hub):
    return sum(request.bytes_sent for request in tar_requests(hub))


def stored_bytes(shards, split="train"):
    return sum(path.stat().st_size for path in shards.glob(f"{split}/*.tar"))


def publish_another_release(hub, shards, tmp_path):
    bopkit.shard(shards.with_name("out"), tmp_path / "other", seed=1, workers=1)
    return hub.put_folder(REPO, tmp_path / "other")
