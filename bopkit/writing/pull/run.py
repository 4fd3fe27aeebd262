"""From shards, here or on a server, back to BOP scene folders."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from bopkit.bop import layout
from bopkit.bop.conditions import as_list
from bopkit.bop.description import read_manifest
from bopkit.errors import BopkitError, require_known
from bopkit.labels.scene_files import coco_header
from bopkit.loader.shard_source import ShardSource
from bopkit.shards.manifest import CROISSANT, PREVIEW
from bopkit.storage.digest import digest
from bopkit.storage.documents import parse_json, write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, list_names, remove, write_bytes
from bopkit.storage.journal import Journal
from bopkit.storage.output import STATE, Output, claim_output
from bopkit.store.folders import ShardFolder, open_shard_folder
from bopkit.writing.pull import subset
from bopkit.writing.pull.plan import SplitPlan, open_split, plan_split
from bopkit.writing.pull.samples import SceneJob, Workplace, named_step, write_batch, write_scene_files

_WORTH_WORKERS = 300  # samples
_Write = Callable[[Path], None]


@dataclass(frozen=True, slots=True)
class PullSummary:
    samples: dict[str, int]  # in the output, by split
    scenes: int
    written: int  # the samples that were missing or out of date
    warnings: list[str]


def pull(
    source: StrPath,
    out: StrPath,
    *,
    splits: str | Iterable[str] = (),
    where: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> PullSummary:
    """Rebuild a BOP dataset in `out` from a shard folder, an hf://datasets/ address or an http(s) one.

    `splits` and `where`, which gives one value or several by condition, choose the scenes. They are added to
    those that earlier pulls put into `out`. A repeat writes only what is missing or has changed.
    """
    with open_shard_folder(source) as folder, Executor(workers, progress) as executor:
        names = as_list(splits) or list(folder.manifest["splits"])
        require_known("split", names, folder.manifest["splits"], folder.location)
        if not names:
            raise BopkitError("there are no splits", "Give a folder that `bopkit shard` wrote.", folder.location)
        folder.fetch_descriptions(names)
        sources = {name: open_split(folder, name) for name in names}
        chosen = {name: _scene_ids(each) for name, each in sources.items()}
        if where:
            scenes = {
                name: {key: each.scenes[key] for key in chosen[name] if key in each.scenes}
                for name, each in sources.items()
            }
            chosen = subset.matching_scenes(scenes, where, folder.location)
        warnings = [f"no scene of {name} meets the conditions" for name, ids in chosen.items() if not ids]
        with claim_output(Path(out), "pull", _identity(folder)) as output:
            note = output.folder / STATE / "scenes.json"
            for name, earlier in (parse_json(note.read_bytes(), note) if note.exists() else {}).items():
                if name in folder.manifest["splits"]:
                    sources[name] = sources.get(name) or open_split(folder, name)
                    chosen[name] = chosen.get(name, set()) | (_scene_ids(sources[name]) & set(earlier))
            pulled = {name: ids for name, ids in sorted(chosen.items()) if ids}
            is_sweep = {name: "grid" in (read_manifest(folder.root, name) or {}) for name in pulled}
            plans = [plan_split(folder, name, sources[name], ids, is_sweep[name]) for name, ids in pulled.items()]
            whole = {name for name, ids in pulled.items() if ids == _scene_ids(sources[name])}
            written = _write(folder, plans, _root_files(folder, pulled, whole), output, executor)
            write_json(note, {name: sorted(ids) for name, ids in pulled.items()})
            if output.is_staged:
                output.commit(last=layout.DATASET_INFO)
    samples = {plan.name: sum(map(len, plan.batches.values())) for plan in plans}
    return PullSummary(samples, sum(map(len, pulled.values())), written, warnings + output.warnings())


def _scene_ids(source: ShardSource) -> set[int]:
    return set(np.unique(source.table["scene_id"]).tolist())


def _identity(folder: ShardFolder) -> Path:
    """What the output is tied to. Another revision of a repo may update it."""
    if folder.remote is None:
        return folder.root
    return Path(os.sep, quote(folder.remote.address.repo or folder.location, safe=""))


def _root_files(folder: ShardFolder, pulled: subset.SceneIds, whole: set[str]) -> dict[str, tuple[str, _Write]]:
    """Everything outside the scenes: a path and how to write it, by step name."""
    splits, is_ours = folder.manifest["splits"], "format_version" in folder.dataset_info()
    manifests = {name: manifest for name in pulled if (manifest := read_manifest(folder.root, name))}
    narrowed = subset.narrowed_manifests(manifests, pulled)
    described = {layout.manifest_file(name): name for name in splits}
    files: dict[str, tuple[str, _Write]] = {}
    for path, listed in folder.manifest["files"].items():
        owners = [described[path]] if path in described else subset.target_splits(path, splits, is_ours)
        if path.partition("/")[0] in (*splits, CROISSANT, PREVIEW) or (owners and pulled.keys().isdisjoint(owners)):
            continue
        change: Any = None
        write: _Write = partial(folder.copy, path)
        if path in described:
            if (change := narrowed[owners[0]]) != manifests[owners[0]]:
                write = partial(write_json, value=change)
        elif not whole.issuperset(owners):
            change = sorted({scene_id for name in owners for scene_id in pulled.get(name, ())})
            write = partial(_write_targets, folder, path, set(change))
        files[f"file.{digest(path, listed['sha256'], change)}"] = path, write
    return files


def _write_targets(folder: ShardFolder, name: str, scene_ids: set[int], path: Path) -> None:
    write_bytes(path, subset.narrowed_targets(folder.read(name), scene_ids, f"{folder.location}/{name}"))


def _write(
    folder: ShardFolder,
    plans: list[SplitPlan],
    files: Mapping[str, tuple[str, _Write]],
    output: Output,
    executor: Executor,
) -> int:
    """Stage the output and bring it up to date, if it is not. Returns how many samples that took."""
    spools, twins = output.folder / STATE / "labels", output.folder / STATE / "twins"
    batches = [name for plan in plans for name in plan.batches]
    headers = {plan.name: _coco_header(folder, plan) for plan in plans}
    keys = {plan.name: digest(list(plan.batches), headers[plan.name]) for plan in plans}
    scenes = [_scene_step(keys[plan.name], path, sensor) for plan in plans for path, sensor, _ in plan.scenes()]
    steps = {*batches, *scenes, *files}
    due = {name for name in steps if not output.journal.is_current(name, name)}
    due.update(name for name in batches if not (spools / name).exists())
    if not due and steps.issuperset(list_names(output.journal.folder)):
        return 0

    output.stage()
    place = Workplace(output.journal, spools, twins)
    place.journal.drop_all_but(steps)
    for name in set(list_names(spools)) - steps:
        remove(spools / name)
    twins.mkdir(exist_ok=True)
    for name in filter(due.__contains__, files):
        _write_file(place.journal, name, *files[name])
    written = 0
    for plan in plans:
        written += _write_samples(place, plan, [name for name in plan.batches if name in due], executor)
        jobs = list(_scene_jobs(place.journal, plan, keys[plan.name], headers[plan.name], due))
        executor.run(f"scene files of {plan.name}", partial(write_scene_files, place), jobs)
    shutil.rmtree(twins)
    return written


def _write_file(journal: Journal, name: str, path: str, write: _Write) -> None:
    step = named_step(name, [path])
    journal.begin(step)
    write(journal.root / path)
    journal.finish(step)


def _write_samples(place: Workplace, plan: SplitPlan, names: list[str], executor: Executor) -> int:
    total = sum(len(plan.batches[name]) for name in names)
    executor.run(
        f"pulling {plan.name}",
        partial(write_batch, place),
        plan.fetched(names),
        total=total,
        size=lambda batch: len(batch.addresses),
        heavy=total >= _WORTH_WORKERS,
    )
    return total


def _coco_header(folder: ShardFolder, plan: SplitPlan) -> Mapping[str, Any]:
    obj_ids = folder.model_ids().union(np.unique(plan.source.instances()[1]["obj_id"]).tolist())
    return coco_header(folder.dataset_info()["name"], plan.name, obj_ids)


def _scene_step(key: str, path: str, sensor: str) -> str:
    return f"scene.{digest(key, path, sensor)}"


def _scene_jobs(
    journal: Journal, plan: SplitPlan, key: str, header: Mapping[str, Any], due: set[str]
) -> Iterator[SceneJob]:
    names = list(plan.batches)
    sizes = (np.array(journal.result(name)) for name in names)
    records = np.concatenate(
        [np.stack([np.full(len(own), i), own.cumsum() - own, own], axis=1) for i, own in enumerate(sizes)]
    )
    for path, sensor, places in plan.scenes():
        if (name := _scene_step(key, path, sensor)) in due:
            own = records[places]
            used, own[:, 0] = np.unique(own[:, 0], return_inverse=True)
            yield SceneJob(name, path, sensor, [names[i] for i in used], own, header)
