import shutil

import pytest

from bopkit.demo import frames
from bopkit.exports import cnos, gigapose
from tests.support import edit_json
from tests.support.exports import ODD_NAMES, converted


@pytest.fixture(scope="package")
def made(tmp_path_factory):
    root = converted(frames, tmp_path_factory.mktemp("export"))
    edit_json(
        root / "dataset_info.json",
        lambda info: [each.update(name=name) for each, name in zip(info["objects"], ODD_NAMES, strict=True)],
    )
    return root


@pytest.fixture
def dataset(made, tmp_path):
    return shutil.copytree(made, tmp_path / "set {0}")


@pytest.fixture
def few_templates(monkeypatch):
    """All of them take seconds to render."""
    monkeypatch.setattr(gigapose, "_VIEW_ORDER", [0, 80])
    monkeypatch.setattr(cnos, "_SUBDIVISIONS", 0)
