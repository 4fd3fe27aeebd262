import pytest

import bopkit
from tests.support.truth import write_raw


@pytest.fixture(scope="package")
def boxes(tmp_path_factory):
    """Two boxes before noise, as a dataset in out/ and as shards."""
    folder = tmp_path_factory.mktemp("training")
    write_raw(folder / "raw", stems="0123")
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    bopkit.shard(folder / "out", folder / "shards", workers=1)
    return folder
