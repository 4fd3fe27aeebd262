"""The checks that `convert` and `annotate` run on a dataset first, for the faults that they would hide or build on."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bopkit.bop import layout
from bopkit.checks.findings import Finding, merged
from bopkit.checks.meshes import MeshFile, info_describes_the_mesh, size_is_likely
from bopkit.checks.run import check_stream
from bopkit.checks.subjects import CameraStream, DatasetFiles
from bopkit.errors import DataError, counted
from bopkit.storage.executor import Executor
from bopkit.store.scenes import SceneFolders

_AMBIGUOUS = ("duplicate-key", "duplicate-id")  # a reader would keep one of the two, and lose the other
_UNRENDERABLE = ("scaled-rotation", "mirrored-rotation", "bad-rotation", "bad-intrinsics")
_IMPLAUSIBLE = ("translation-units", "behind-camera", "mesh-units")
# What `convert` does about the faults that its output no longer shows.
_OUTCOMES = {
    "orphan-file": "it is left out",
    "extra-mask": "it is left out",
    "missing-mask": "missing masks are rendered",
    "model-info-mismatch": "the output states the measured sizes, and the diameter sets the thresholds of `eval`",
}


def check_before_converting(root: Path, scene_paths: Collection[Path], executor: Executor) -> list[str]:
    """Refuse what a copy of these scenes would lose. Returns a warning for each fault that it would hide."""
    wanted, splits = set(scene_paths), layout.find_scenes(root)
    scenes = {split: [scene for scene in folders if scene.path in wanted] for split, folders in splits.items()}
    dataset = DatasetFiles(SceneFolders(root, scenes))
    findings = _scene_findings(dataset, dataset.streams, ("gt_coco", "gt_coco_modal"), executor)
    _refuse(root, findings, _AMBIGUOUS)
    findings = merged(findings, lambda found: found.code)
    entries = {int(key): (key, info) for key, info in (dataset.models_info.get(dataset.main_models) or {}).items()}
    meshes = [MeshFile(path, *entries[obj_id]) for obj_id, path in dataset.models.items() if obj_id in entries]
    findings += (found for part in executor.map("checking meshes", _misdescribed, meshes) for found in part)
    return [
        f"{root / found.path}: {found.message}{_how_many(found)}; {_OUTCOMES[found.code]}"
        for found in findings
        if found.code in _OUTCOMES
    ]


def check_before_rendering(store: SceneFolders, ignored: Collection[str], executor: Executor) -> None:
    """Refuse poses, cameras and meshes that could only give wrong labels, unless their code is `ignored`."""
    dataset = DatasetFiles(store)
    streams = [stream for stream in dataset.streams if "gt" in stream.files]
    findings = _scene_findings(dataset, streams, ("gt_info", "gt_coco", "gt_coco_modal"), executor)
    meshes = [MeshFile(path, "", {}) for path in dataset.models.values()]
    findings += (found for part in executor.map("checking meshes", _missized, meshes) for found in part)
    findings = [found for found in findings if found.code not in ignored and "cam_R_w2c" not in found.pointer]
    _refuse(store.root, findings, (*_AMBIGUOUS, *_UNRENDERABLE))
    _refuse(store.root, findings, _IMPLAUSIBLE, " If it is right as it is, add --ignore {}.")


def _scene_findings(
    dataset: DatasetFiles, streams: Iterable[CameraStream], remade: Collection[str], executor: Executor
) -> list[Finding]:
    """Check the top-level files and each stream, without the kinds of scene file that are made again."""
    tasks = [replace(stream, files=stream.files.difference(remade)) for stream in streams]
    findings = [found for found in dataset.findings if found.path != layout.LABEL_ACCURACY]
    return findings + [found for _, part in executor.map("checking scenes", check_stream, tasks) for found in part]


def _misdescribed(mesh: MeshFile) -> list[Finding]:
    return list(info_describes_the_mesh(mesh))


def _missized(mesh: MeshFile) -> list[Finding]:
    with suppress(DataError):  # a broken mesh matters only if a pose needs it, and rendering says so
        return list(size_is_likely(mesh))
    return []


def _how_many(found: Finding) -> str:
    return f" ({counted(found.count, 'place')})" if found.count > 1 else ""


def _refuse(root: Path, findings: Iterable[Finding], codes: Collection[str], way_out: str = "") -> None:
    if found := next((found for found in findings if found.code in codes), None):
        hint = f"{found.hint} `bopkit validate` lists every problem.{way_out.format(found.code)}"
        raise DataError(found.message, hint, root / found.path, found.pointer and f"at {found.pointer}")
