import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import bopkit
from bopkit.labelling.segmenting import DEFAULT_MODEL
from tests.support.hub.server import HubServer
from tests.support.shard_data import write_scene
from tests.support.sweeps import write_sweep

# No test may reach the real Hub, or use a real login. The clients read these when they are imported.
_HUB = HubServer()
# The one exception is the fixture `sam_model`. Workers inherit this variable, as they do the changes below.
_DOWNLOADING = {name: value for name, value in os.environ.items() if name.startswith("HF_") and "TOKEN" not in name}
os.environ.setdefault("BOPKIT_TEST_DOWNLOADING", json.dumps(_DOWNLOADING))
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


@pytest.fixture(scope="session")
def sam_model():
    """The folder of the real model that `segment` uses by default. It is downloaded once, without a login."""
    if not os.environ.get("CI"):
        pytest.importorskip("transformers", "5")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= json.loads(os.environ["BOPKIT_TEST_DOWNLOADING"]) | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    call = f"snapshot_download({DEFAULT_MODEL!r}, allow_patterns=['config.json', 'model.safetensors'])"
    code = f"from huggingface_hub import snapshot_download; print({call})"
    return Path(subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip())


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
