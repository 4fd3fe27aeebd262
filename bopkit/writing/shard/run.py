"""From a BOP dataset to the shard folder that gets published."""

import hashlib
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.description import is_private, read_dataset_info, read_manifest, scene_entries
from bopkit.bop.layout import SceneFolder
from bopkit.cards import croissant
from bopkit.cards.facts import read_about
from bopkit.cards.write import card
from bopkit.checks.run import check_dataset
from bopkit.errors import BopkitError, DataError, some
from bopkit.shards import groups, manifest, views
from bopkit.shards.groups import Variant
from bopkit.shards.json_types import JsonType, merge_types
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, list_names, read_bytes, write_bytes
from bopkit.storage.journal import Journal, Step
from bopkit.storage.output import Output, claim_output
from bopkit.writing.shard import tars as writer
from bopkit.writing.shard.plan import SHARD_BYTES, ShardPlan, plan_scene, plan_shards
from bopkit.writing.shard.tars import Job

_WORTH_WORKERS = 150  # samples


@dataclass(frozen=True, slots=True)
class ShardSummary:
    samples: dict[str, int]  # by split
    shards: int
    written: int  # the shards that were missing or out of date
    size_bytes: int
    warnings: list[str]
    dataset_errors: list[str]  # the codes that `validate --quick` gives the dataset


class _Form(NamedTuple):
    seed: int
    shard_bytes: float
    codec: str | None


@dataclass(frozen=True, slots=True)
class _Split:
    name: str
    sensors: list[str]
    fields: list[str]
    types: JsonType
    shards: list[ShardPlan]
    tars: list[Job]
    warnings: list[str]


def shard(
    dataset: StrPath,
    shards: StrPath,
    *,
    codec: str | None = None,
    grouped: bool = False,
    seed: int = 0,
    shard_size_mb: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> ShardSummary:
    """Write `dataset` as BOP-webdataset tars, with a manifest, an index and a card, into `shards`.

    codec="zstd" stores lossless images as TIFF, and `grouped` stores each of a sweep's images once.
    The same dataset and seed give the same bytes. A repeat writes only what is missing or has changed.
    """
    if codec not in (None, "zstd"):
        raise BopkitError(f"there is no codec {codec!r}", 'Give "zstd", or none to keep the files as they are.')
    seed = operator.index(seed)
    if not 0 <= seed < 2**63:
        raise BopkitError(f"the seed is {seed}", "Give a whole number from 0 to 2^63 - 1.")
    if shard_size_mb is not None and not shard_size_mb > 0:
        raise BopkitError(f"the shard size is {shard_size_mb} MB", "Give more than 0.")
    shard_bytes = SHARD_BYTES if shard_size_mb is None else max(1.0, shard_size_mb * 1e6)
    root = Path(dataset).resolve()
    scenes = _find_scenes(root)
    variants = {name: groups.variants(read_manifest(root, name)) if grouped else {} for name in scenes}
    if grouped and not any(variants.values()):
        raise BopkitError("only a sweep with several settings can be grouped", "Leave out --grouped.", root)
    with claim_output(Path(shards), "shard", root) as output, Executor(workers, progress, scheduler) as executor:
        form = _Form(seed, shard_bytes, codec)
        splits = [
            _plan_split(folders, form, variants[name], output.scratch, executor) for name, folders in scenes.items()
        ]
        validation = _validate(root, executor)
        written = _write(root, splits, seed, validation, output, executor)
        listing = manifest.read_manifest(output.journal.root)
        card_warnings = card(output.journal.root)
        if output.is_staged:
            output.commit(last=manifest.MANIFEST)
    warnings = [*(warning for split in splits for warning in split.warnings), *card_warnings, *output.warnings()]
    return ShardSummary(
        samples={name: split["samples"] for name, split in listing["splits"].items()},
        shards=sum(len(split.shards) for split in splits),
        written=written,
        size_bytes=sum(file["size"] for file in listing["files"].values()),
        warnings=warnings,
        dataset_errors=validation["errors"],
    )


def _find_scenes(root: Path) -> dict[str, list[SceneFolder]]:
    """Also reads what the card and the loader will need, to fail before the long part."""
    if manifest.is_shard_folder(root):
        raise BopkitError("this is a shard folder already", "Give the BOP dataset first.", root)
    splits = layout.require_dataset(root)
    require_known_privacy(root, splits.keys())
    for name, scenes in splits.items():
        scene_entries(root, name)
        views.require_distinct(scenes)
    return splits


def require_known_privacy(root: Path, splits: Collection[str]) -> None:
    """A private split that has lost its folder may be the folder that has no manifest."""
    described = [name.removesuffix(".json") for name in list_names(root / layout.SPLITS) if name.endswith(".json")]
    private = {
        *read_dataset_info(root).get("private_splits", ()),
        *(each for each in described if is_private(root, each)),
    }
    if (unknown := [split for split in splits if split not in described]) and private - set(splits):
        cause = f"{some(unknown)} has no manifest, so its ground truth may be private"
        raise DataError(cause, f"Restore or rename its file in {layout.SPLITS}/, or convert again.", root)


def _plan_split(
    scenes: list[SceneFolder], form: _Form, variants: Mapping[int, Variant], spools: Path, executor: Executor
) -> _Split:
    root, name = scenes[0].path.parents[1], scenes[0].split
    if variants and (unlisted := [scene.path for scene in scenes if scene.scene_id not in variants]):
        raise DataError("this scene is not in its split's manifest", "Run `bopkit validate`.", unlisted[0])
    tasks = [(scene, variants.get(scene.scene_id)) for scene in scenes]
    plans = list(executor.map(f"reading {name}", partial(plan_scene, spools, form.seed, is_private(root, name)), tasks))
    shards = plan_shards(name, plans, form.shard_bytes, form.codec, variants)
    if not shards:
        raise DataError("this split has no images", "Fill or remove it.", scenes[0].path.parent)
    return _Split(
        name=name,
        sensors=sorted({shard.sensor for shard in shards}),
        fields=views.in_field_order(field for plan in plans for field in plan.fields),
        types=reduce(merge_types, (plan.types for plan in plans)),
        shards=shards,
        tars=[writer.tar_job(shard, spools) for shard in shards],
        warnings=[warning for plan in plans for warning in plan.warnings],
    )


def _validate(root: Path, executor: Executor) -> Document:
    """Only the codes get published: a finding's message could quote private ground truth."""
    findings = check_dataset(root, executor, quick=True).findings
    return {
        f"{severity}s": sorted({found.code for found in findings if found.severity == severity})
        for severity in ("error", "warning")
    }


def _write(
    root: Path, splits: list[_Split], seed: int, validation: Document, output: Output, executor: Executor
) -> int:
    """Stage the folder and bring it up to date, if it is not. Returns how many tars that took."""
    jobs = [job for split in splits for job in split.tars]
    jobs += [writer.index_job(s.name, s.sensors, [job.step for job in s.tars]) for s in splits]
    jobs += writer.copy_jobs(root)
    require_portable(root, [path for job in jobs for path in job.step.recipes])
    recipe = digest(seed, validation, [job.step for job in jobs], [split.fields for split in splits])
    last = Step("manifest", recipe, dict.fromkeys((manifest.MANIFEST, manifest.CROISSANT, manifest.PREVIEW), recipe))
    due = [job for job in jobs if not output.journal.is_current(job.step.name, job.step.key)]
    if not due and output.journal.is_current(last.name, last.key):
        return 0

    output.stage()
    journal = output.journal
    journal.drop_all_but([last.name, *(job.step.name for job in jobs)])
    for step in (last, *(job.step for job in due)):
        journal.begin(step)
    tars = [job for job in due if job.samples]
    heavy = sum(job.samples for job in tars) >= _WORTH_WORKERS
    run_job = partial(writer.run_job, journal)
    executor.run("sharding", run_job, tars, size=lambda job: job.samples, heavy=heavy, brief=not heavy)
    list(executor.in_threads(run_job, [job for job in due if not job.samples]))
    files = {path: file for job in jobs for path, file in journal.result(job.step.name)["files"].items()}
    entries = {split.name: _describe(split, journal) for split in splits}
    extras = _write_extras(journal.root, manifest.new_manifest(seed, validation, entries, files), executor)
    write_json(journal.root / manifest.MANIFEST, manifest.new_manifest(seed, validation, entries, files | extras))
    journal.finish(Step(last.name, last.key, dict.fromkeys((manifest.MANIFEST, *extras), recipe)))
    return len(tars)


def _write_extras(folder: Path, draft: Document, executor: Executor) -> dict[str, Document]:
    """Write the files that describe the others, and return their entries for the manifest."""
    from bopkit.cards.preview import draw_preview  # a run with nothing to do needs no OpenCV

    write_json(folder / manifest.CROISSANT, croissant.describe(read_about(folder), draft))
    contents = {manifest.CROISSANT: read_bytes(folder / manifest.CROISSANT)}
    if preview := draw_preview(folder, draft, executor):
        write_bytes(folder / manifest.PREVIEW, preview)
        contents[manifest.PREVIEW] = preview
    return {name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in contents.items()}


def require_portable(root: Path, paths: list[str]) -> None:
    draft = {"format_version": 1, "splits": {}, "files": {path: {"size": 0, "sha256": "0" * 64} for path in paths}}
    schemas.require("shard_manifest", draft, root, "Rename it without a colon or a backslash.")


def _describe(split: _Split, journal: Journal) -> Document:
    members = sorted({member for job in split.tars for member in journal.result(job.step.name)["members"]})
    types = {**split.types, groups.SCENES_MEMBER: groups.SCENES_TYPE}
    is_grouped = bool(split.shards[0].variants)
    return {
        "samples": sum(len(shard.rows) for shard in split.shards),
        **({"grouped": True} if is_grouped else {}),
        "sensors": split.sensors,
        "fields": split.fields,
        "members": {
            name: types.get(f"{name.partition('.')[0]}.json", "json") if name.endswith(".json") else "image"
            for name in members
        },
        "shards": [
            {"path": manifest.shard_file(split.name, shard.number), "samples": len(shard.rows), "sensor": shard.sensor}
            | ({"groups": len(set(shard.rows["order"].tolist()))} if is_grouped else {})
            for shard in split.shards
        ],
    }
