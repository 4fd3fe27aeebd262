import json

import numpy as np
import pytest
import webdataset

import bopkit
from bopkit.demo.frames import write_capture
from tests.support import run_cli
from tests.support.sweeps import save, write_sweep
from tests.support.truth import HEIGHT, WIDTH

GRID = ((9, 39, 156), (16, 48), (0, 1, 2), (16, 48))


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The demo's capture in raw/, its dataset in out/, and its shards."""
    folder = tmp_path_factory.mktemp("epochs")
    write_capture(folder / "raw", frames=41)
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    bopkit.shard(folder / "out", folder / "shards", workers=1)
    return folder


@pytest.fixture
def shards(folder):
    return folder / "shards"


@pytest.fixture
def foreign(folder, tmp_path, monkeypatch):
    """Written again by webdataset itself, with one mask inverted as bop_toolkit would have it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "tars").mkdir()
    with webdataset.ShardWriter(str(tmp_path / "tars/shard-%06d.tar"), maxcount=20, encoder=False, verbose=0) as writer:
        for sample in webdataset.WebDataset(sorted(map(str, folder.glob("shards/test/*.tar"))), shardshuffle=False):
            masks = json.loads(sample["mask.json"])
            masks["1"]["counts"].insert(0, 0)
            writer.write(sample | {"mask.json": json.dumps(masks).encode()})
    return tmp_path / "tars"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """A sweep's dataset in out/, and its shards in plain/ and grouped/."""
    folder, rng = tmp_path_factory.mktemp("grouped"), np.random.default_rng(16)
    write_sweep(folder / "raw", {"train": GRID, "test": GRID}, config="")
    for path in (folder / "raw").glob("*/*/rgb/*/*.png"):
        save(path, rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8))
    bopkit.convert(folder / "raw", folder / "out", settling_check=False, workers=1)
    bopkit.shard(folder / "out", folder / "plain", workers=1)
    run_cli("shard", folder / "out", folder / "grouped", "--grouped", "--shard-size-mb", 0.4, check=True)
    return folder
