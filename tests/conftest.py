import os
import sys
from pathlib import Path

import pytest

from tests.support.hub_server import HubServer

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


def pytest_unconfigure():
    _HUB.close()
