"""From a BOP dataset to what one trainer or tool needs beside it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain, islice
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.conditions import as_list
from bopkit.errors import BopkitError, require_known
from bopkit.exports import TARGETS
from bopkit.exports.contents import Original
from bopkit.exports.plan import Export, Part, Selection, Workspace, choose_stream, is_test
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import require_portable
from bopkit.storage.build import Job, Phase, Planner, RunningStep, build, due
from bopkit.storage.digest import digest
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, copy_file, link_or_copy, replacing, write_bytes, write_shared
from bopkit.storage.journal import Step
from bopkit.storage.output import claim_output
from bopkit.store.cameras import camera_of_each_scene
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneFolders

_SPOOLED_TOGETHER = 1024  # files


@dataclass(frozen=True, slots=True)
class ExportSummary:
    """What `export` wrote.

    Attributes:
        folder: The folder that holds the export.
        splits: The splits that were exported.
        files: The number of its files.
        written: How many of them were missing or out of date.
        usage: What is still to be done, with a step in each line.
        warnings: Sentences about anything that deserves a look.
    """

    folder: Path
    splits: list[str]
    files: int
    written: int
    usage: str
    warnings: list[str]


def export(
    dataset: StrPath,
    target: str,
    *,
    out: StrPath | None = None,
    splits: str | Sequence[str] = (),
    camera: str | None = None,
    sensor: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> ExportSummary:
    """Write what `target` needs into `out`, by default a folder beside the dataset's.

    `camera` is the suffix of the camera to export where scenes have several, and `sensor` is another name for it.
    A private split's ground truth is exported only if `splits` names it. A repeat writes only what has changed.
    """
    target = target.lower().replace("-", "_")
    require_known("export for", [target], TARGETS)
    if camera is not None and sensor not in (None, camera):
        raise BopkitError("camera and sensor name different cameras", "They mean the same: give only camera.")
    store = open_dataset(dataset if is_remote(dataset) else Path(dataset).resolve())
    exporter: Export = import_module(f"bopkit.exports.{target}").EXPORT
    folder = Path(store.root.parent / f"{store.root.name}-{target}" if out is None else out).resolve()
    with Executor(workers, progress) as executor:
        selection, warnings = _select(store, exporter, as_list(splits), sensor if camera is None else camera, executor)
        with claim_output(folder, f"export --for {target}", store.root) as output:
            plan = exporter.plan(selection, Workspace(folder, output.scratch / "plan", executor.map))
            jobs = list(executor.map("planning", partial(_plan_part, Planner.of(output)), list(plan.parts.items())))
            with build(output, executor, [Phase("exporting", jobs)]) as root:
                for cache in [path for pattern in plan.caches for path in root.glob(pattern) if output.is_staged]:
                    cache.unlink()
            files, written = sum(job.size for job in jobs), sum(output.journal.result(job.name) for job in due(jobs))
    warnings += [*plan.warnings, *output.warnings()]
    return ExportSummary(folder, list(selection.streams), files, written, plan.usage, warnings)


def _select(
    store: SceneFolders, exporter: Export, named: Sequence[str], camera: str | None, executor: Executor
) -> tuple[Selection, list[str]]:
    root, chosen_splits = store.root, store.some_splits(named)
    store.require_fit_to_pass_on(named)
    if exporter.only_tests and not named:
        chosen_splits = [stored for stored in chosen_splits if is_test(stored.name)] or chosen_splits
    withheld = frozenset(stored.name for stored in chosen_splits if not named and stored.is_private)
    streams, warnings = {}, []
    for stored in chosen_splits:
        if (split := stored.name) in withheld:
            warnings.append(f"left out the ground truth of {split}, which is private; --split {split} exports it")
            if not exporter.takes_unlabelled:
                continue
        if not exporter.takes_unlabelled and any(
            layout.onboarded_object(split, n) is not None for n in stored.scene_ids
        ):
            warnings.append(f"left out {split}, since this tool reads only numbered scenes with poses in every frame")
            continue
        require_portable(root, [f"{split}/{layout.scene_file('gt', '')}"])
        stored.require_distinct()
        sensors = camera_of_each_scene(stored, camera)
        tasks = [(scene, sensors[scene.scene_id], stored.made_cameras[scene.scene_id]) for scene in stored.folders]
        choose = partial(choose_stream, not exporter.takes_fisheyes, store.pinhole_maker)
        chosen = list(executor.map(f"listing {split}", choose, tasks))
        usable = [stream for stream in chosen if exporter.takes_unlabelled or "gt" in stream.tables]
        if len(usable) < len(chosen):
            warnings.append(f"left out the scenes of {split} that have no ground truth")
        if usable:
            streams[split] = [replace(stream, is_withheld=split in withheld) for stream in usable]
    if not streams:
        raise BopkitError(f"there is nothing to export: {'; '.join(warnings)}", path=root)
    return Selection(store, streams), warnings


def _plan_part(planner: Planner, task: tuple[str, Part]) -> Job:
    name, part = task
    files = part()
    # "copy" outdates the links to the dataset that earlier exports hold.
    recipes, items = {path: digest("copy", content) for path, content in files.items()}, iter(files.items())
    batches = iter(lambda: list(islice(items, _SPOOLED_TOGETHER)), [])
    write = partial(_write_part, planner.scratch / "twins")
    return planner.spooled(Step(digest(name), digest(recipes), recipes), write, len(files), batches)


def _write_part(twins: Path, running: RunningStep) -> int:
    """Write the files that are missing, and return how many that was.

    No file is linked to the dataset, which an edit would then change. What a sweep shares, its export shares too, and
    a picture that several folders hold is stored once.
    """
    twins.mkdir(parents=True, exist_ok=True)
    written, recipes = 0, running.step.recipes
    pictures: dict[str, str] = {}  # by recipe
    for path, content in chain.from_iterable(running.items):
        if os.path.exists(destination := f"{running.root}/{path}"):
            continue
        if isinstance(content, bytes):
            write_bytes(destination, content)
        elif path.endswith((".png", ".jpg")) and pictures.setdefault(recipes[path], destination) != destination:
            link_or_copy(pictures[recipes[path]], destination)
        elif isinstance(content, Original):
            if (stat := os.stat(content.path)).st_nlink > 1 and stat.st_ino:
                write_shared(destination, twins / f"{stat.st_dev}-{stat.st_ino}", partial(copy_file, content.path))
            else:
                copy_file(content.path, destination)
        else:
            with replacing(destination) as file:
                file.writelines(content())
        written += 1
    return written
