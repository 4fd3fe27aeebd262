"""Turn raw 6D object pose captures into BOP datasets, check them, shard them and load them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bopkit.errors import BopkitError, DataError
from bopkit.version import VERSION as __version__

if TYPE_CHECKING:
    from bopkit.cards.info import info
    from bopkit.cards.write import card
    from bopkit.checks.run import validate
    from bopkit.converters.rigs.board.refine import refine
    from bopkit.converters.starter import init
    from bopkit.exports.run import export
    from bopkit.hub.publish import publish
    from bopkit.loader.dataset import load
    from bopkit.scoring.evaluate import evaluate
    from bopkit.writing.annotate import annotate
    from bopkit.writing.convert import convert, merge
    from bopkit.writing.pull.run import pull
    from bopkit.writing.shard.run import shard
    from bopkit.writing.undistort import undistort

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


_MODULES = {
    "info": "cards.info",
    "card": "cards.write",
    "validate": "checks.run",
    "refine": "converters.rigs.board.refine",
    "init": "converters.starter",
    "export": "exports.run",
    "publish": "hub.publish",
    "load": "loader.dataset",
    "evaluate": "scoring.evaluate",
    "annotate": "writing.annotate",
    "convert": "writing.convert",
    "merge": "writing.convert",
    "pull": "writing.pull.run",
    "shard": "writing.shard.run",
    "undistort": "writing.undistort",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a training job never pays for the renderer.
    if name not in __all__:
        raise AttributeError(f"module 'bopkit' has no attribute {name!r}")
    return getattr(import_module(f"bopkit.{_MODULES[name]}"), name)
