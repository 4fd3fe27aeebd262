"""From shards, here or on a server, back to BOP scene folders. Official archives are passed on to archives/."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import msgspec
import numpy as np
from msgspec import Struct

from bopkit.bop import layout
from bopkit.bop.conditions import as_list, matching, require_some
from bopkit.errors import BopkitError, DataError, some
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import CROISSANT, FIGURES_FOLDER, PREVIEW, STATISTICS, index_file
from bopkit.storage.build import Job, Phase, Planner, RunningStep, Write, build, due
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, parse_json, write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, list_names, remove, write_bytes
from bopkit.storage.journal import Step
from bopkit.storage.output import STATE, claim_output
from bopkit.store.opening import open_shards
from bopkit.store.shards import ShardFolder, ShardSplit
from bopkit.writing.pull.archives.catalogue import catalogue_of
from bopkit.writing.pull.archives.run import pull_archives
from bopkit.writing.pull.archives.sources import offer_of
from bopkit.writing.pull.plan import SplitPlan, require_safe_names
from bopkit.writing.pull.samples import KeptFolders
from bopkit.writing.pull.summary import PullSummary

_WORTH_WORKERS = 300  # samples
_SceneIds = Mapping[str, Collection[int]]  # by split


class _TargetScene(Struct):
    scene_id: int | float  # 2.0 is an id too


def pull(
    source: StrPath,
    out: StrPath,
    *,
    splits: str | Iterable[str] = (),
    where: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> PullSummary:
    """Write a BOP dataset in `out`, from shards or from the archives of an official dataset.

    `source` is a folder or an hf://datasets/ address, or for shards also an http(s) one.

    `splits` and `where`, which gives one value or several by condition, choose the scenes. They are added to
    those that earlier pulls put into `out`. A repeat writes only what is missing or has changed.

    Without `splits`, an official dataset on the Hub gives its models and the test images of its challenge, if those
    take at most 10 GB. It is validated, and the result is the summary's `report`.
    """
    if catalogue := catalogue_of(offer_of(source), Path(out).resolve().name):
        if where:
            raise BopkitError("official archives have no conditions", "Choose with --split.", catalogue.offer.location)
        return pull_archives(catalogue, Path(out), as_list(splits), workers, progress)
    store = open_shards(source if is_remote(source) else Path(source).absolute())
    chosen = _chosen_scenes(store, store.some_splits(splits), where)
    warnings = [f"no scene of {name} meets the conditions" for name, scene_ids in chosen.items() if not scene_ids]
    with claim_output(Path(out), "pull", _identity(store)) as output, Executor(workers, progress) as executor:
        note, planner = output.folder / STATE / "scenes.json", Planner.of(output)
        present, asked = _read_note(note), {name for name, scene_ids in chosen.items() if scene_ids}
        for name, earlier in present.items():
            if name in store.splits:
                chosen[name] = chosen.get(name, set()) | (_scene_ids(store.splits[name]) & set(earlier))
        pulled = {name: scene_ids for name, scene_ids in sorted(chosen.items()) if scene_ids}
        kept = KeptFolders(output.folder / STATE / "labels", output.folder / STATE / "twins")
        plans = [SplitPlan(store.splits[name], scene_ids, kept, planner) for name, scene_ids in pulled.items()]
        versions_note = note.with_name("versions.json")
        if others := _changed_splits(store, present.keys() - asked, plans, _read_note(versions_note)):
            warnings.append(_allow_change_of(others, store, Path(out)))
        phases, written = [Phase("copying", list(_root_jobs(store, pulled, planner)), "here")], 0
        for plan in plans:
            written += (count := sum(job.size for job in due(plan.batches)))
            runs: Literal["workers", "anywhere"] = "workers" if count >= _WORTH_WORKERS else "anywhere"
            phases.append(Phase(f"pulling {plan.split.name}", plan.batches, runs, plan.feed_batches))
            phases.append(Phase(f"scene files of {plan.split.name}", plan.scene_files, feed=plan.feed_scene_files))
        with build(output, executor, phases, layout.DATASET_INFO):
            for name in set(list_names(kept.labels)).difference(job.name for plan in plans for job in plan.batches):
                remove(kept.labels / name)
            shutil.rmtree(kept.twins, ignore_errors=True)
            write_json(note, {name: sorted(scene_ids) for name, scene_ids in pulled.items()})
            write_json(versions_note, {name: _version(store, name) for name in pulled})
    samples = {plan.split.name: sum(job.size for job in plan.batches) for plan in plans}
    return PullSummary(samples, sum(map(len, pulled.values())), written, warnings + output.warnings())


def _read_note(path: Path) -> Document:
    return parse_json(path.read_bytes(), path) if path.exists() else {}


def _version(store: ShardFolder, split: str) -> list[str]:
    files = store.manifest.files
    return [files[name].sha256 for name in (index_file(split), layout.manifest_file(split)) if name in files]


def _changed_splits(store: ShardFolder, names: Iterable[str], plans: list[SplitPlan], versions: Document) -> list[str]:
    """Return those of the output's splits that the source lacks or has in another version."""
    is_due = {plan.split.name: bool(due(plan.batches)) for plan in plans}  # for an output that notes no versions
    return sorted(
        name
        for name in names
        if name not in is_due or (versions[name] != _version(store, name) if name in versions else is_due[name])
    )


def _allow_change_of(splits: list[str], store: ShardFolder, out: Path) -> str:
    """An output holds one release. Other splits may follow the latest one, but not a revision that may be older."""
    if store.remote and store.remote.address.revision not in (None, "main"):
        cause = f"revision {store.remote.address.revision} would also change or remove {some(splits)}"
        raise BopkitError(cause, "Pull it into another folder, or without --split and --where if it has them.", out)
    return f"the folder holds one release, so this one also changed or removed {some(splits)}"


def _chosen_scenes(
    store: ShardFolder, splits: list[ShardSplit], where: Mapping[str, Any] | None
) -> dict[str, set[int]]:
    """A condition or a value has to occur in one of the splits, not in each."""
    if not splits:
        raise BopkitError("there are no splits", "Give a folder that `bopkit shard` wrote.", store.location)
    store.fetch_descriptions(splits)
    chosen = {split.name: _scene_ids(split) for split in splits}
    if not where:
        return chosen
    every = {
        (split.name, scene_id): split.conditions_of(scene_id)
        for split in splits
        for scene_id in chosen[split.name] & split.scenes.keys()
    }
    met = require_some(matching(every, where, store.location), store.location)
    return {name: {scene_id for scene_id in scene_ids if (name, scene_id) in met} for name, scene_ids in chosen.items()}


def _scene_ids(split: ShardSplit) -> set[int]:
    require_safe_names(split)
    return set(np.unique(split.index["scene_id"]).tolist())


def _identity(store: ShardFolder) -> Path:
    """Return what the output is tied to. Another revision of a repo may update it."""
    if not store.remote:
        return store.root
    return Path(os.sep, quote(store.remote.address.repo or store.location, safe=""))


def _root_jobs(store: ShardFolder, pulled: _SceneIds, planner: Planner) -> Iterator[Job]:
    """Plan everything outside the scenes, with the manifests and targets cut down to what is pulled."""
    described = {layout.manifest_file(name): name for name in store.splits}
    whole = {name for name, scene_ids in pulled.items() if scene_ids == _scene_ids(store.splits[name])}
    for path, listed in store.manifest.files.items():
        owners = [described[path]] if path in described else store.splits_of_targets(path)
        if path.partition("/")[0] in (*store.splits, CROISSANT, PREVIEW, STATISTICS, FIGURES_FOLDER) or (
            owners and pulled.keys().isdisjoint(owners)
        ):
            continue
        change: Any = None
        write: Write = partial(_copy, store, path, None)
        if path in described:
            if (change := _narrowed_manifest(store, owners[0], pulled)) != store.splits[owners[0]].manifest.document:
                write = partial(_write_manifest, path, change)
        elif not whole.issuperset(owners):
            change = sorted({scene_id for name in owners for scene_id in pulled.get(name, ())})
            write = partial(_copy, store, path, set(change))
        name = f"file.{digest(path, listed.sha256, change)}"
        yield planner.job(Step.of(name, name, [path]), write)


def _narrowed_manifest(store: ShardFolder, split: str, pulled: _SceneIds) -> Document:
    manifest = store.splits[split].manifest
    scenes = [scene for scene in manifest.document["scenes"] if scene["scene_id"] in pulled[split]]
    narrowed = {**manifest.document, "samples": sum(scene["samples"] for scene in scenes), "scenes": scenes}
    if manifest.grid:
        kept = {
            name: [scene for scene in store.splits[name].manifest.scenes if scene.scene_id in scene_ids]
            for name, scene_ids in pulled.items()
        }
        narrowed["grid"] = manifest.grid.narrowed(split, kept)
    return {key: value for key, value in narrowed.items() if key != "grid" or value}


def _write_manifest(path: str, manifest: Document, running: RunningStep) -> None:
    write_json(running.root / path, manifest)


def _copy(store: ShardFolder, path: str, scene_ids: set[int] | None, running: RunningStep) -> None:
    """With `scene_ids`, these are targets. Their entries stay as they are, since official ones cannot be derived."""
    data = store.read(path)
    if scene_ids is not None:
        try:
            entries, decode = (
                msgspec.json.decode(data, type=list[msgspec.Raw]),
                msgspec.json.Decoder(_TargetScene).decode,
            )
            data = b"[\n  %b\n]\n" % b",\n  ".join(entry for entry in entries if decode(entry).scene_id in scene_ids)
        except ValueError as error:
            cause = f"cannot read these targets: {error}"
            raise DataError(cause, "Pull without --where.", f"{store.location}/{path}") from None
    write_bytes(running.root / path, data)
