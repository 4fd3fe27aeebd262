"""Writing any `Capture` as a BOP dataset. Converters only read, and this owns the output."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Literal

from bopkit.bop import layout, models
from bopkit.bop.description import manifest_document
from bopkit.bop.layout import DEFAULT_DELTA_MM
from bopkit.converters.capture.identities import IDS_FILE
from bopkit.errors import BopkitError, DataError, some
from bopkit.labels.accuracy import Accuracy
from bopkit.model import Capture, ObjectModel, Split
from bopkit.storage.build import Job, Phase, Planner, RunningStep, build, due
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, write_json
from bopkit.storage.executor import Executor
from bopkit.storage.files import can_link, read_bytes, write_bytes
from bopkit.storage.journal import Step
from bopkit.storage.output import STATE, Output
from bopkit.store.shared_files import require_no_spread_edit
from bopkit.version import FORMAT_VERSION
from bopkit.writing import takes
from bopkit.writing.added_pinhole import remove_added
from bopkit.writing.takes import TakePlan, TakeSettings
from bopkit.writing.targets import plan_targets

_MODEL_INFOS = (f"models/{layout.MODELS_INFO}", f"models_eval/{layout.MODELS_INFO}")
_PINHOLE_DROPPED = (
    "removed the stored pinhole version, which bopkit makes when it is read; "
    "for other tools, repeat with --undistort or run `bopkit undistort`"
)


@dataclass(frozen=True, slots=True)
class Written:
    manifests: Mapping[str, Document]  # by split
    frames_written: int  # the others were up to date
    warnings: list[str]


def write_dataset(
    capture: Capture, output: Output, executor: Executor, keep_steps: Iterable[str] = (), sources: Iterable[Path] = ()
) -> Written:
    """Plan every take, and then write what is missing or has changed. The `sources` pass on their LICENSE."""
    shapes = {model.obj_id: digest(model.mesh.vertices_mm, model.mesh.faces) for model in capture.objects}
    settings = TakeSettings(capture.name, shapes, _labels(capture)["visibility_delta_mm"], output.scratch)
    planner = Planner.of(output)
    plans = list(executor.map("Reading", partial(takes.plan_take, planner, settings), capture.takes))
    manifests = _manifests(capture, plans)
    targets = plan_targets(capture, manifests, {split for plan in plans for split in plan.labelled_splits}, output)
    for planned in targets:
        manifests[planned.split] = {**manifests[planned.split], "targets": planned.record}
    documents = _root_documents(capture, plans, manifests)
    meshes = [_model_job(planner, model) for model in capture.objects]
    batches, scene_files = [job for plan in plans for job in plan.batches], [plan.scene_files for plan in plans]

    def write_root(running: RunningStep) -> None:
        infos = {
            str(model.obj_id): running.result(job.name) for model, job in zip(capture.objects, meshes, strict=True)
        }
        accuracy = _accuracy(running.result, scene_files).report()
        for name, document in {
            **documents,
            **dict.fromkeys(_MODEL_INFOS, infos),
            layout.LABEL_ACCURACY: accuracy,
        }.items():
            write_json(running.root / name, document)
        for planned in targets:
            planned.write(running.root, executor)

    key = digest(
        documents,
        [job.key for job in scene_files],
        [job.key for job in meshes],
        [planned.scenes for planned in targets],
    )
    paths = [
        *documents,
        *_MODEL_INFOS,
        layout.LABEL_ACCURACY,
        *(path for planned in targets for path in planned.paths),
    ]
    root = planner.job(Step.of("root", key, paths), write_root, force=bool(due(meshes + batches + scene_files)))
    terms, notices = _license_jobs(planner, sources)
    runs: Literal["workers", "anywhere"] = "workers" if len(due(batches)) > 2 else "anywhere"
    phases = [
        Phase("Models", meshes, runs),
        Phase("Frames", batches, runs),
        Phase("Scene files", scene_files),
        Phase("Root files", [*terms, root], "here"),
    ]
    _require_room(output, plans)
    if capture.identities:  # first, because a run that is killed may leave no manifests to tell them
        write_json(output.folder / STATE / IDS_FILE, capture.identities)
    cameras = {sensor for plan in plans for sensor in plan.cameras}
    earlier = set(output.journal.declared(root.name))
    dropped = {
        name for name in map(layout.undistorted_sensor, cameras) if layout.camera_file(name) in earlier
    } - cameras
    remove_added(output, executor, taken_over=cameras | dropped)
    rendered = meshes if due(batches + scene_files) else []
    with build(output, executor, phases, layout.DATASET_INFO, keep_steps, exact=rendered):
        warnings = [*capture.warnings, *notices, *(warning for plan in plans for warning in plan.warnings)]
        warnings += _accuracy(output.journal.result, scene_files).warnings()
        warnings += remove_added(output, executor) if output.is_staged else []
        warnings += [_PINHOLE_DROPPED] if dropped else []
    if output.edited:
        require_no_spread_edit(output.folder)
    return Written(manifests, sum(job.size for job in due(batches)), warnings)


def _license_jobs(planner: Planner, sources: Iterable[Path]) -> tuple[list[Job], list[str]]:
    """Plan the copy of the LICENSE that all sources have, or else return a warning if any has one."""
    paths = list(map(layout.find_license, sources))
    if not any(paths):
        return [], []
    data, *others = {read_bytes(path) if path else b"" for path in paths}
    if others:
        return [], [f"left out {some(filter(None, paths))}, since the datasets do not all have the same terms"]
    step = Step.of("license", digest(data), [layout.LICENSE])
    return [planner.job(step, lambda running: write_bytes(running.root / layout.LICENSE, data))], []


def _require_room(output: Output, plans: list[TakePlan]) -> None:
    """Without hard links a sweep takes many times the room of its capture, which nobody expects."""
    distinct, repeated = sum(plan.distinct_bytes for plan in plans), sum(plan.repeated_bytes for plan in plans)
    free = shutil.disk_usage(output.folder).free
    if distinct + repeated > free and not can_link(output.scratch):
        raise BopkitError(
            f"this file system has no hard links, so the dataset needs about {(distinct + repeated) / 1e9:.3g} GB, "
            f"and {free / 1e9:.3g} GB are free",
            f"Make room, or choose a file system with hard links, where it takes {distinct / 1e9:.3g} GB.",
            output.folder,
        )


def _accuracy(result_of: Callable[[str], Document], scene_files: list[Job]) -> Accuracy:
    return reduce(Accuracy.add_state, (result_of(job.name) for job in scene_files), Accuracy())


def _model_job(planner: Planner, model: ObjectModel) -> Job:
    step = Step.of(f"model.{model.obj_id}", digest(model), models.model_paths(model))
    return planner.job(step, partial(_write_model, model))


def _write_model(model: ObjectModel, running: RunningStep) -> Document:
    for path, data in models.encode_model(model).items():
        write_bytes(running.root / path, data)
    info = models.model_info(model.mesh, model.symmetries_discrete, model.symmetries_continuous)
    return info | {"transparent": True} if model.is_transparent else info


def _manifests(capture: Capture, plans: list[TakePlan]) -> dict[str, Document]:
    scenes: dict[str, dict[int, Document]] = defaultdict(dict)
    for split, entry in (scene for plan in plans for scene in plan.scenes):
        if (first := scenes[split].setdefault(entry["scene_id"], entry)) is not entry:
            raise DataError(
                f"{first['sequence']} and {entry['sequence']} would both be scene {entry['scene_id']} of {split}",
                "Rename one of them.",
            )
    if unknown := sorted(capture.required_splits - scenes.keys()):
        raise BopkitError(
            f"capture.toml names the split {some(unknown)}", f"The capture has {some(sorted(scenes), 20)}."
        )
    return {
        split: manifest_document(split, capture.splits.get(split, Split()), list(entries.values()))
        for split, entries in sorted(scenes.items())
    }


def _labels(capture: Capture) -> Document:
    return {"visibility_delta_mm": DEFAULT_DELTA_MM, **capture.about.get("labels", {})}


def _root_documents(capture: Capture, plans: list[TakePlan], manifests: Mapping[str, Document]) -> dict[str, Document]:
    info = {
        "format_version": FORMAT_VERSION,
        "name": capture.name,
        **capture.about,
        "labels": _labels(capture),
        "private_splits": [split for split, manifest in manifests.items() if manifest.get("private_ground_truth")],
        "objects": [{"id": model.obj_id, "name": model.name, "shift_mm": model.shift_mm} for model in capture.objects],
    }
    cameras = {layout.camera_file(sensor): camera for plan in plans[::-1] for sensor, camera in plan.cameras.items()}
    return {
        layout.DATASET_INFO: info,
        **cameras,
        **{layout.manifest_file(split): manifest for split, manifest in manifests.items()},
    }
