import os
import sys
from pathlib import Path

import pytest

import bopkit
from tests.support.hub.server import HubServer
from tests.support.shard_data import write_scene
from tests.support.sweeps import write_sweep

# No test may reach the real Hub, or use a real login. The clients read these when they are imported.
_HUB = HubServer()
for _name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
    del os.environ[_name]
os.environ.update(_HUB.environment())

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of real files. It is read-only: change a `writable_copy`."""
    if not SHARED_DATA.is_dir():
        reason = "the real data files are not in ../shared/data"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return SHARED_DATA


@pytest.fixture
def hub():
    """The Hub stand-in, empty. To log in: `monkeypatch.setenv("HF_TOKEN", hub.token)`."""
    _HUB.reset()
    yield _HUB
    _HUB.reset()
    if client := sys.modules.get("huggingface_hub.hf_file_system"):
        client.HfFileSystem.clear_instance_cache()  # it remembers listings


@pytest.fixture(scope="module")
def sweep_forms(tmp_path_factory):
    """A sweep in dataset/, and its shards in plain/, grouped/ and zstd/."""
    folder = tmp_path_factory.mktemp("sweep")
    write_sweep(folder / "raw")
    bopkit.convert(folder / "raw", folder / "dataset", settling_check=False, workers=1)
    for name, options in {
        "plain": {},
        "grouped": {"grouped": True},
        "zstd": {"grouped": True, "codec": "zstd"},
    }.items():
        bopkit.shard(folder / "dataset", folder / name, workers=1, **options)
    return folder


@pytest.fixture
def small_shards(tmp_path):
    """The shards of 40 images, whose dataset is in `tmp_path / "dataset"`."""
    write_scene(tmp_path / "dataset", "test", 1, [1] * 40)
    bopkit.shard(tmp_path / "dataset", tmp_path / "shards", workers=1)
    return tmp_path / "shards"


def pytest_unconfigure():
    _HUB.close()
