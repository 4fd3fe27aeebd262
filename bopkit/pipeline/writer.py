"""The one writer: any `Capture` to a BOP dataset, doing only what an earlier run has not done."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bopkit.annotation.labels import DEFAULT_DELTA_MM
from bopkit.annotation.targets import scene_targets, write_targets
from bopkit.bop import layout, models
from bopkit.bop.description import split_manifest
from bopkit.errors import DataError
from bopkit.model import Capture, ObjectModel, Split
from bopkit.pipeline import takes
from bopkit.pipeline.executor import Executor
from bopkit.pipeline.takes import TakePlan, Workplace
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, write_json
from bopkit.storage.files import write_bytes
from bopkit.storage.journal import Journal, Step
from bopkit.storage.output import Output
from bopkit.version import FORMAT_VERSION

_MODEL_INFOS = (f"models/{layout.MODELS_INFO}", f"models_eval/{layout.MODELS_INFO}")


@dataclass(frozen=True, slots=True)
class Written:
    manifests: Mapping[str, Document]  # by split
    frames_written: int  # the others were up to date
    warnings: list[str]


def write_dataset(capture: Capture, output: Output, executor: Executor, keep_steps: Iterable[str] = ()) -> Written:
    """Everything is read and planned before the output is touched, so bad input leaves it as it was."""
    shapes = {model.obj_id: digest(model.mesh.vertices_mm, model.mesh.faces) for model in capture.objects}
    place = Workplace(output.journal, output.scratch, capture.name, shapes)
    plans = list(executor.map("Reading", partial(takes.plan_take, place), capture.takes))
    manifests = _manifests(capture, plans)
    documents = _root_documents(capture, plans, manifests)
    targets = layout.targets_files(manifests)

    model_steps = [(_model_step(model), model) for model in capture.objects]
    key = digest(documents, [plan.step.key for plan in plans], [step.key for step, _ in model_steps])
    root_files = [*documents, *_MODEL_INFOS, *(name for names in targets.values() for name in names.values())]
    root_step = Step("root", key, dict.fromkeys(root_files, key))
    changed_models = [(step, model) for step, model in model_steps if not place.journal.is_current(step.name, step.key)]
    changed_takes = [plan for plan in plans if plan.pending or not plan.is_current]
    batches = [batch for plan in plans for batch in plan.pending]
    warnings = [*capture.warnings, *(warning for plan in plans for warning in plan.warnings)]
    written = Written(manifests, sum(batch.frames for batch in batches), warnings)
    if not (output.is_staged or changed_models or changed_takes) and place.journal.is_current("root", key):
        return written

    output.stage()
    journal = output.journal
    place = replace(place, journal=journal)
    steps = [root_step, *(step for step, _ in model_steps), *(plan.step for plan in plans)]
    journal.drop_all_but(
        [
            *keep_steps,
            *(step.name for step in steps),
            *(batch.name for plan in plans for batch in plan.batches),
        ]
    )
    for step in (root_step, *(step for step, _ in changed_models)):
        journal.begin(step)
    executor.run("Clearing", partial(takes.begin_take, place), changed_takes)

    executor.run("Models", partial(_write_model, journal), changed_models, heavy=len(batches) > 2)
    write_batch = partial(takes.write_batch, place)
    executor.run("Frames", write_batch, batches, size=lambda batch: batch.frames, heavy=len(batches) > 2)
    unjoined = [plan for plan in plans if not plan.is_current]
    executor.run("Scene files", partial(takes.write_scene_files, place), unjoined)

    infos = {model.obj_id: journal.result(step.name) for step, model in model_steps}
    for name, document in {**documents, **dict.fromkeys(_MODEL_INFOS, infos)}.items():
        write_json(journal.root / name, document)
    for split, names in targets.items():
        _write_split_targets(journal.root, manifests[split], names, executor)
    journal.finish(root_step)
    output.commit(last=layout.DATASET_INFO)
    return written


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
    return {
        split: split_manifest(split, capture.splits.get(split, Split()).title, list(entries.values()))
        for split, entries in sorted(scenes.items())
    }


def _root_documents(capture: Capture, plans: list[TakePlan], manifests: Mapping[str, Document]) -> dict[str, Document]:
    info = {
        "format_version": FORMAT_VERSION,
        "name": capture.name,
        **capture.about,
        "labels": {**capture.about.get("labels", {}), "visibility_delta_mm": DEFAULT_DELTA_MM},
        "objects": [{"id": model.obj_id, "name": model.name, "shift_mm": model.shift_mm} for model in capture.objects],
    }
    cameras = {layout.camera_file(sensor): camera for plan in plans[::-1] for sensor, camera in plan.cameras.items()}
    return {
        layout.DATASET_INFO: info,
        **cameras,
        **{layout.manifest_file(split): manifest for split, manifest in manifests.items()},
    }


def _write_split_targets(root: Path, manifest: Document, names: Mapping[str, str], executor: Executor) -> None:
    split = manifest["name"]
    scenes = [
        layout.SceneFolder(split, scene["scene_id"], root / layout.scene_path(split, scene["scene_id"]))
        for scene in manifest["scenes"]
    ]
    paths = {challenge: root / name for challenge, name in names.items()}
    write_targets(paths, executor.map("Targets", scene_targets, scenes))
