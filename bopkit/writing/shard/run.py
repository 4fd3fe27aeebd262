"""From a BOP dataset to the shard folder that gets published."""

import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import structs

from bopkit.bop import layout
from bopkit.cards.info import figures_of, summarise
from bopkit.cards.metadata import croissant
from bopkit.cards.statistics.measuring import StreamMeasure
from bopkit.cards.write import card
from bopkit.checks.run import UNREAD
from bopkit.errors import BopkitError, DataError, some
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import (
    CROISSANT,
    FIGURES_FOLDER,
    MANIFEST,
    PREVIEW,
    STATISTICS,
    CheckResult,
    FileEntry,
    JsonType,
    ShardManifest,
    SplitEntry,
    TarEntry,
    index_file,
    merge_types,
    read_manifest,
    require_portable,
    shard_file,
)
from bopkit.shards.members import SCENES_MEMBER, SCENES_TYPE, Variant, group_variants
from bopkit.storage.build import Job, Phase, Planner, RunningStep, build, due
from bopkit.storage.digest import digest
from bopkit.storage.documents import write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, file_hash, write_bytes
from bopkit.storage.journal import Step
from bopkit.storage.output import claim_output
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneFolders, SceneSplit
from bopkit.store.shards import ShardFolder
from bopkit.version import FORMAT_VERSION
from bopkit.writing.last_check import check_again, codes_of
from bopkit.writing.shard import tars
from bopkit.writing.shard.plan import SHARD_BYTES, ShardPlan, plan_scene, plan_shards
from bopkit.writing.shard.side_files import SideFiles, choose_side_files

_WORTH_WORKERS = 150  # samples


@dataclass(frozen=True, slots=True)
class ShardSummary:
    """What `shard` wrote.

    Attributes:
        samples: The number of samples in each split.
        shards: The number of tars.
        written: How many of them were missing or out of date.
        size_bytes: Their size together.
        warnings: Sentences about anything that deserves a look.
        dataset_errors: The codes of the errors that the quick checks and a sample of the poses found in the dataset.
    """

    samples: dict[str, int]
    shards: int
    written: int
    size_bytes: int
    warnings: list[str]
    dataset_errors: list[str]


class _TarOptions(NamedTuple):
    seed: int
    shard_bytes: float
    codec: str | None


@dataclass(frozen=True, slots=True)
class _PlannedSplit:
    name: str
    sensors: list[str]
    fields: list[str]
    types: JsonType
    shards: list[ShardPlan]
    tars: list[Job]
    measures: list[StreamMeasure]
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
    store = open_dataset(dataset if is_remote(dataset) else Path(dataset).resolve())
    store.require_fit_to_pass_on()
    for split in store.splits.values():
        split.require_distinct()
    variants = {name: group_variants(split.manifest) if grouped else {} for name, split in store.splits.items()}
    if grouped and not any(variants.values()):
        raise BopkitError("only a sweep with several settings can be grouped", "Leave out --grouped.", store.root)
    with claim_output(Path(shards), "shard", store.root) as output, Executor(workers, progress, scheduler) as executor:
        options, planner = _TarOptions(seed, shard_bytes, codec), Planner.of(output)
        splits = [
            _plan_split(split, options, variants[name], planner, executor) for name, split in store.splits.items()
        ]
        validation, side = _validate(store, executor)
        phases = _phases(store, splits, side, seed, validation, planner, executor)
        listed = [job for phase in phases for job in phase.jobs]  # the manifest has their checksums
        with build(output, executor, phases, MANIFEST, exact=listed) as folder:
            listing, card_warnings = read_manifest(folder), card(folder)
    warnings = [
        *(warning for split in splits for warning in split.warnings),
        *card_warnings,
        *side.warnings,
        *output.warnings(),
    ]
    warnings += [f"left out {path}, which is no scene, mesh, texture or valid description" for path in side.left_out]
    warnings += [
        f"left out the ground truth of {name}, since a private split has the same poses"
        for name, split in store.splits.items()
        if split.is_private and not split.is_marked_private
    ]
    return ShardSummary(
        samples={name: split.samples for name, split in listing.splits.items()},
        shards=sum(len(split.shards) for split in splits),
        written=sum(len(due(split.tars)) for split in splits),
        size_bytes=sum(file.size for file in listing.files.values()),
        warnings=warnings,
        dataset_errors=validation.errors,
    )


def _plan_split(
    split: SceneSplit, options: _TarOptions, variants: Mapping[int, Variant], planner: Planner, executor: Executor
) -> _PlannedSplit:
    name, scenes = split.name, split.folders
    if variants and (unlisted := [scene.path for scene in scenes if scene.scene_id not in variants]):
        raise DataError("this scene is not in its split's manifest", "Run `bopkit validate`.", unlisted[0])
    tasks = [(scene, variants.get(scene.scene_id)) for scene in scenes]
    plans = list(
        executor.map(f"reading {name}", partial(plan_scene, planner.scratch, options.seed, split.is_private), tasks)
    )
    shards = plan_shards(name, plans, options.shard_bytes, options.codec, variants)
    if not shards:
        raise DataError("this split has no images", "Fill or remove it.", scenes[0].path.parent)
    strays = [path for plan in plans for path in plan.strays]
    return _PlannedSplit(
        name=name,
        sensors=sorted({shard.sensor for shard in shards}),
        fields=layout.in_field_order(field for plan in plans for field in plan.fields),
        types=reduce(merge_types, (plan.types for plan in plans)),
        shards=shards,
        tars=[tars.tar_job(planner, shard) for shard in shards],
        measures=[measure for plan in plans for measure in plan.measures],
        warnings=[warning for plan in plans for warning in plan.warnings]
        + [f"left out {some(strays, 20)}: a scene's shards hold only its images and labels"] * bool(strays),
    )


def _validate(store: SceneFolders, executor: Executor) -> tuple[CheckResult, SideFiles]:
    """Only the codes get published: a finding's message could quote private ground truth."""
    report, earlier_warnings = check_again(store, executor)
    findings = report.findings
    side = choose_side_files(store, {found.path for found in findings if found.code in UNREAD})
    # A stray file that is only named like a camera's is no fault of the release.
    cameras = {layout.camera_file(sensor) for split in store.splits.values() for sensor in split.cameras}
    strays = set(filter(layout.CAMERA_FILE.fullmatch, side.left_out)) - cameras
    report = replace(report, findings=[found for found in findings if found.path not in strays])
    warnings = sorted({*codes_of(report, "warning"), *earlier_warnings})
    return CheckResult(codes_of(report, "error"), warnings, report.poses), side


def _phases(
    store: SceneFolders,
    splits: list[_PlannedSplit],
    side: SideFiles,
    seed: int,
    validation: CheckResult,
    planner: Planner,
    executor: Executor,
) -> list[Phase]:
    require_portable(store.root, [*(index_file(split.name) for split in splits), *side.copied, *side.textures])
    packing = [job for split in splits for job in split.tars]
    others = [tars.index_job(planner, split.name, split.sensors, split.tars) for split in splits]
    others += tars.license_jobs(planner, store)
    others += tars.side_jobs(planner, store.root, side)

    def describe(running: RunningStep) -> None:
        listed = {path: file for job in packing + others for path, file in running.result(job.name)["files"].items()}
        files = {path: FileEntry(**file) for path, file in listed.items()}
        entries = {split.name: _describe(split, running) for split in splits}
        draft = ShardManifest(
            format_version=FORMAT_VERSION, seed=seed, validation=validation, splits=entries, files=files
        )
        measures = [measure for split in splits for measure in split.measures]
        files = dict(sorted((files | _write_extras(running, draft, measures, executor)).items()))
        write_json(running.root / MANIFEST, msgspec.to_builtins(structs.replace(draft, files=files)))

    jobs = packing + others
    recipe = digest(
        seed,
        structs.asdict(validation),
        [(job.name, job.key) for job in jobs],
        [split.fields for split in splits],
        STATISTICS,
    )
    last = planner.job(Step.of("manifest", recipe, [MANIFEST]), describe, force=bool(due(jobs)))
    is_heavy = sum(job.size for job in due(packing)) >= _WORTH_WORKERS
    return [
        Phase("sharding", packing, "workers" if is_heavy else "threads"),
        Phase("indexing", others, "threads"),
        Phase("describing", [last], "here"),
    ]


def _write_extras(
    running: RunningStep, draft: ShardManifest, measures: list[StreamMeasure], executor: Executor
) -> dict[str, FileEntry]:
    """Write the files that describe the others, and return their entries for the manifest."""
    from bopkit.cards.preview import draw_preview  # a run with nothing to do needs no OpenCV

    store = ShardFolder(running.root, str(running.root))
    store.manifest = draft
    summary = summarise(store, False, executor, measures)
    documents = {CROISSANT: croissant(store), STATISTICS: summary["statistics"]}
    pictures = {f"{FIGURES_FOLDER}/{name}": data for name, data in figures_of(summary).items()}
    pictures |= {PREVIEW: preview} if (preview := draw_preview(store, executor)) else {}
    running.declare(names := [*documents, *pictures])
    for name, document in documents.items():
        write_json(running.root / name, document)
    for name, data in pictures.items():
        write_bytes(running.root / name, data)
    return {name: FileEntry(os.path.getsize(running.root / name), file_hash(running.root / name)) for name in names}


def _describe(split: _PlannedSplit, running: RunningStep) -> SplitEntry:
    members = sorted({member for job in split.tars for member in running.result(job.name)["members"]})
    types = {**split.types, SCENES_MEMBER: SCENES_TYPE}
    is_grouped = bool(split.shards[0].variants)
    return SplitEntry(
        samples=sum(len(shard.rows) for shard in split.shards),
        grouped=is_grouped,
        sensors=split.sensors,
        fields=split.fields,
        members={
            name: types.get(f"{name.partition('.')[0]}.json", "json") if name.endswith(".json") else "image"
            for name in members
        },
        shards=[
            TarEntry(
                shard_file(split.name, shard.number),
                len(shard.rows),
                shard.sensor,
                len(np.unique(shard.rows["order"])) if is_grouped else None,
            )
            for shard in split.shards
        ],
    )
