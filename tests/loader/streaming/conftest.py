import pytest

from tests.support.streaming import REPO


@pytest.fixture
def shards(folder, hub):
    """The local truth, which is also on the Hub."""
    hub.put_folder(REPO, folder / "shards")
    return folder / "shards"
