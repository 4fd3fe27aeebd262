"""Turn raw 6D object pose captures into BOP datasets, check them, shard them and load them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bopkit.errors import BopkitError, DataError
from bopkit.version import VERSION as __version__

if TYPE_CHECKING:
    from bopkit.loader.dataset import load
    from bopkit.pipeline.annotate import annotate
    from bopkit.pipeline.card import card
    from bopkit.pipeline.convert import convert
    from bopkit.pipeline.evaluate import evaluate
    from bopkit.pipeline.export import export
    from bopkit.pipeline.info import info
    from bopkit.pipeline.init import init
    from bopkit.pipeline.merge import merge
    from bopkit.pipeline.publish import publish
    from bopkit.pipeline.pull import pull
    from bopkit.pipeline.refine import refine
    from bopkit.pipeline.shard import shard
    from bopkit.pipeline.undistort import undistort
    from bopkit.pipeline.validate import validate

__all__ = [
    "BopkitError",
    "DataError",
    "__version__",
    "annotate",
    "card",
    "convert",
    "evaluate",
    "export",
    "info",
    "init",
    "load",
    "merge",
    "publish",
    "pull",
    "refine",
    "shard",
    "undistort",
    "validate",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a training job never pays for the renderer.
    if name not in __all__:
        raise AttributeError(f"module 'bopkit' has no attribute {name!r}")
    return getattr(import_module("bopkit.loader.dataset" if name == "load" else f"bopkit.pipeline.{name}"), name)
