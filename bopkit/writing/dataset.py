"""The one writer: any `Capture` to a BOP dataset, doing only what an earlier run has not done."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

from bopkit.bop import layout, models
from bopkit.bop.description import split_manifest
from bopkit.errors import BopkitError, DataError, some
from bopkit.labels.accuracy import Accuracy
from bopkit.labels.derive import DEFAULT_DELTA_MM
from bopkit.labels.targets import scene_targets, write_targets
from bopkit.model import Capture, ObjectModel, Split
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, write_json
from bopkit.storage.executor import Executor
from bopkit.storage.files import can_link, write_bytes
from bopkit.storage.journal import Journal, Step
from bopkit.storage.output import Output
from bopkit.version import FORMAT_VERSION
from bopkit.writing import takes
from bopkit.writing.takes import BatchPlan, TakePlan, Workplace

_MODEL_INFOS = (f"models/{layout.MODELS_INFO}", f"models_eval/{layout.MODELS_INFO}")


@dataclass(frozen=True, slots=True)
class Written:
    manifests: Mapping[str, Document]  # by split
    frames_written: int  # the others were up to date
    warnings: list[str]


def write_dataset(capture: Capture, output: Output, executor: Executor, keep_steps: Iterable[str] = ()) -> Written:
    """Everything is read and planned before the output is touched, so bad input leaves it as it was."""
    shapes = {model.obj_id: digest(model.mesh.vertices_mm, model.mesh.faces) for model in capture.objects}
    place = Workplace(output.journal, output.scratch, capture.name, shapes, _labels(capture)["visibility_delta_mm"])
    plans = list(executor.map("Reading", partial(takes.plan_take, place), capture.takes))
    manifests = _manifests(capture, plans)
    documents = _root_documents(capture, plans, manifests)
    model_steps = [(_model_step(model), model) for model in capture.objects]
    key = digest(documents, [plan.step.key for plan in plans], [step.key for step, _ in model_steps])
    target_files = _target_files(manifests, plans)
    targets = [name for names in target_files.values() for name in names.values()]
    root_step = Step("root", key, dict.fromkeys([*documents, *_MODEL_INFOS, layout.LABEL_ACCURACY, *targets], key))

    due_models = [(step, model) for step, model in model_steps if not place.journal.is_current(step.name, step.key)]
    due_takes = [plan for plan in plans if plan.pending or not plan.is_current]
    batches = [batch for plan in plans for batch in plan.pending]
    if output.is_staged or due_models or due_takes or not place.journal.is_current(root_step.name, key):
        _require_room(output, batches)
        output.stage()
        place = replace(place, journal=output.journal)
        steps = [root_step, *(step for step, _ in model_steps), *(plan.step for plan in plans)]
        batch_names = (batch.name for plan in plans for batch in plan.batches)
        place.journal.drop_all_but([*keep_steps, *batch_names, *(step.name for step in steps)])
        place.journal.begin(root_step)
        _write_parts(place, due_models, due_takes, executor)
        infos = {str(model.obj_id): place.journal.result(step.name) for step, model in model_steps}
        documents |= {**dict.fromkeys(_MODEL_INFOS, infos), layout.LABEL_ACCURACY: _accuracy(place, plans).report()}
        _write_root(place.journal.root, documents, manifests, target_files, executor)
        place.journal.finish(root_step)
        output.commit(last=layout.DATASET_INFO)
    warnings = [*capture.warnings, *(warning for plan in plans for warning in plan.warnings)]
    return Written(manifests, sum(batch.frames for batch in batches), warnings + _accuracy(place, plans).warnings())


def _require_room(output: Output, batches: list[BatchPlan]) -> None:
    """Without hard links a sweep takes many times the room of its capture, which nobody expects."""
    distinct, repeated = sum(each.distinct_bytes for each in batches), sum(each.repeated_bytes for each in batches)
    free = shutil.disk_usage(output.folder).free
    if distinct + repeated > free and not can_link(output.scratch):
        raise BopkitError(
            f"this file system has no hard links, so the dataset needs about {(distinct + repeated) / 1e9:.3g} GB, "
            f"and {free / 1e9:.3g} GB are free",
            f"Make room, or choose a file system with hard links, where it takes {distinct / 1e9:.3g} GB.",
            output.folder,
        )


def _write_parts(
    place: Workplace, model_steps: list[tuple[Step, ObjectModel]], plans: list[TakePlan], executor: Executor
) -> None:
    batches = [batch for plan in plans for batch in plan.pending]
    heavy = len(batches) > 2
    for step, _ in model_steps:
        place.journal.begin(step)
    executor.run("Clearing", partial(takes.begin_take, place), plans)
    executor.run("Models", partial(_write_model, place.journal), model_steps, heavy=heavy)
    executor.run("Frames", partial(takes.write_batch, place), batches, size=lambda batch: batch.frames, heavy=heavy)
    unjoined = [plan for plan in plans if not plan.is_current]
    executor.run("Scene files", partial(takes.write_scene_files, place), unjoined)


def _accuracy(place: Workplace, plans: list[TakePlan]) -> Accuracy:
    return reduce(Accuracy.add_state, (place.journal.result(plan.step.name) for plan in plans), Accuracy())


def _model_step(model: ObjectModel) -> Step:
    key = digest(model)
    return Step(f"model.{model.obj_id}", key, dict.fromkeys(models.model_paths(model), key))


def _write_model(journal: Journal, task: tuple[Step, ObjectModel]) -> None:
    step, model = task
    for path, data in models.encode_model(model).items():
        write_bytes(journal.root / path, data)
    journal.finish(step, models.model_info(model.mesh, model.symmetries_discrete, model.symmetries_continuous))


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
        split: split_manifest(split, capture.splits.get(split, Split()), list(entries.values()))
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


def _target_files(manifests: Mapping[str, Document], plans: list[TakePlan]) -> dict[str, dict[str, str]]:
    """BOP19's targets come from the ground truth, so a split without any has only BOP24's."""
    labelled = {each.scene_path.partition("/")[0] for plan in plans for each in plan.file_sets if "gt" in each.kinds}
    return {
        split: {challenge: name for challenge, name in names.items() if challenge == "bop24" or split in labelled}
        for split, names in layout.targets_files(manifests).items()
    }


def _write_root(
    root: Path,
    documents: Mapping[str, Document],
    manifests: Mapping[str, Document],
    target_files: Mapping[str, Mapping[str, str]],
    executor: Executor,
) -> None:
    for name, document in documents.items():
        write_json(root / name, document)
    for split, names in target_files.items():
        scene_ids = [scene["scene_id"] for scene in manifests[split]["scenes"]]
        scenes = [layout.SceneFolder(split, each, root / layout.scene_path(split, each)) for each in scene_ids]
        paths = {challenge: root / name for challenge, name in names.items()}
        write_targets(paths, executor.map("Targets", scene_targets, scenes))
