"""Turn raw 6D object pose captures into BOP datasets, check them, shard them and load them."""

import typing as _typing

from bopkit.errors import BopkitError as BopkitError
from bopkit.errors import DataError as DataError
from bopkit.version import VERSION as __version__

if _typing.TYPE_CHECKING:
    from bopkit.bop.view import View as View
    from bopkit.capturing.run import CapturedSweep as CapturedSweep
    from bopkit.capturing.run import sweep_capture as sweep_capture
    from bopkit.cards.info import DatasetSummary as DatasetSummary
    from bopkit.cards.info import info as info
    from bopkit.cards.write import card as card
    from bopkit.checks.findings import Finding as Finding
    from bopkit.checks.findings import Report as Report
    from bopkit.checks.run import validate as validate
    from bopkit.checks.spot.session import SpotCheck as SpotCheck
    from bopkit.checks.spot.session import SpotQuestion as SpotQuestion
    from bopkit.converters.starter import init as init
    from bopkit.exports.run import ExportSummary as ExportSummary
    from bopkit.exports.run import export as export
    from bopkit.geometry.render import Rendering as Rendering
    from bopkit.hub.publish import PublishSummary as PublishSummary
    from bopkit.hub.publish import publish as publish
    from bopkit.labelling.clicks import ClickResult as ClickResult
    from bopkit.labelling.clicks import LabelledSequence as LabelledSequence
    from bopkit.labelling.clicks import Labelling as Labelling
    from bopkit.labelling.clicks import label as label
    from bopkit.labelling.refining.run import Refinement as Refinement
    from bopkit.labelling.refining.run import refine as refine
    from bopkit.labelling.segmenting.run import SegmentSummary as SegmentSummary
    from bopkit.labelling.segmenting.run import segment as segment
    from bopkit.loader.dataset import Dataset as Dataset
    from bopkit.loader.loading import load as load
    from bopkit.loader.mixing import mix as mix
    from bopkit.loader.sample import Sample as Sample
    from bopkit.loader.tracking import track as track
    from bopkit.loader.webdataset import decode as decode
    from bopkit.scoring.comparison.run import MethodComparison as MethodComparison
    from bopkit.scoring.comparison.run import compare as compare
    from bopkit.scoring.evaluate import Evaluation as Evaluation
    from bopkit.scoring.evaluate import evaluate as evaluate
    from bopkit.scoring.results import write_results as write_results
    from bopkit.store.base import Store as Store
    from bopkit.store.diff import Diff as Diff
    from bopkit.store.diff import ObjectChange as ObjectChange
    from bopkit.store.diff import SceneChange as SceneChange
    from bopkit.store.diff import diff as diff
    from bopkit.store.objects import StoredObject as StoredObject
    from bopkit.store.opening import open as open
    from bopkit.store.split import StoredSplit as StoredSplit
    from bopkit.writing.annotate import Annotation as Annotation
    from bopkit.writing.annotate import annotate as annotate
    from bopkit.writing.convert import Conversion as Conversion
    from bopkit.writing.convert import convert as convert
    from bopkit.writing.convert import merge as merge
    from bopkit.writing.pull.run import pull as pull
    from bopkit.writing.pull.summary import PullSummary as PullSummary
    from bopkit.writing.shard.run import ShardSummary as ShardSummary
    from bopkit.writing.shard.run import shard as shard
    from bopkit.writing.undistort import Undistortion as Undistortion
    from bopkit.writing.undistort import undistort as undistort
    from bopkit.writing.writer.run import Writer as Writer
else:
    # The same names, imported on first use, so that a training job never pays for the renderer. A type checker does
    # not see this, or it would take any misspelt name.
    _MODULES = {
        "bop.view": "View",
        "capturing.run": "CapturedSweep sweep_capture",
        "cards.info": "DatasetSummary info",
        "cards.write": "card",
        "checks.findings": "Finding Report",
        "checks.run": "validate",
        "checks.spot.session": "SpotCheck SpotQuestion",
        "converters.starter": "init",
        "exports.run": "ExportSummary export",
        "geometry.render": "Rendering",
        "hub.publish": "PublishSummary publish",
        "labelling.clicks": "ClickResult LabelledSequence Labelling label",
        "labelling.refining.run": "Refinement refine",
        "labelling.segmenting.run": "SegmentSummary segment",
        "loader.dataset": "Dataset",
        "loader.loading": "load",
        "loader.mixing": "mix",
        "loader.sample": "Sample",
        "loader.tracking": "track",
        "loader.webdataset": "decode",
        "scoring.comparison.run": "MethodComparison compare",
        "scoring.evaluate": "Evaluation evaluate",
        "scoring.results": "write_results",
        "store.base": "Store",
        "store.diff": "Diff ObjectChange SceneChange diff",
        "store.objects": "StoredObject",
        "store.opening": "open",
        "store.split": "StoredSplit",
        "writing.annotate": "Annotation annotate",
        "writing.convert": "Conversion convert merge",
        "writing.pull.run": "pull",
        "writing.pull.summary": "PullSummary",
        "writing.shard.run": "ShardSummary shard",
        "writing.undistort": "Undistortion undistort",
        "writing.writer.run": "Writer",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
    __all__ = ["BopkitError", "DataError", "__version__", *_HOMES]

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'bopkit' has no attribute {name!r}")
        return getattr(import_module(f"bopkit.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
