"""From the archives of an official dataset, on the Hub or in a folder, to a checked BOP dataset."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from bopkit.bop import layout
from bopkit.errors import BopkitError, DataError, some
from bopkit.storage.build import Job, Phase, Planner, RunningStep, build, due
from bopkit.storage.documents import write_json
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import list_names
from bopkit.storage.journal import Step
from bopkit.storage.output import STATE, Output, claim_output
from bopkit.store.scenes import SceneFolders
from bopkit.writing.pull.archives.catalogue import ALWAYS, Catalogue, precedence
from bopkit.writing.pull.archives.plan import ArchivePlan
from bopkit.writing.pull.archives.sources import BORROWED, BORROWER
from bopkit.writing.pull.summary import PullSummary

_NOTE = "archives.json"


class _Unpacked(Struct):
    """An archive that a pull has finished."""

    part: str
    steps: dict[str, str]  # their keys, by name
    commit: str | None = None


def pull_archives(
    catalogue: Catalogue, out: Path, splits: Collection[str], workers: int | None, progress: Progress | None
) -> PullSummary:
    """Add some splits to `out`, and validate it."""
    asked, offer = catalogue.chosen(splits), catalogue.offer
    # Files are known by their checksums, so the output is tied to the dataset and not to where its archives are.
    identity = Path(os.sep, f"official-bop-dataset-{catalogue.dataset}")
    with claim_output(out, "pull", identity) as output, Executor(workers, progress) as executor:
        earlier = _read_note(output.folder / STATE / _NOTE)
        parts = catalogue.without_subsets(asked | {archive.part for archive in earlier.values()})
        earlier = {name: archive for name, archive in earlier.items() if archive.part in parts}
        _require_no_other_pull(catalogue, parts, output)
        planner = Planner.of(output)
        plan = ArchivePlan(catalogue, planner)
        unpacked = _plan_archives(plan, catalogue, asked & parts, earlier, output)
        _require_one_revision(catalogue, asked, earlier, unpacked)
        plan.require_room(output.folder)
        jobs = [job for of_archive in plan.jobs.values() for job in of_archive]
        info = [] if layout.DATASET_INFO in plan.taken else [_info_job(catalogue.dataset, planner)]
        phases = [Phase("unpacking (MB)", jobs), Phase("describing", info, "here")]
        steps = [step for archive in unpacked.values() for step in archive.steps]
        with build(output, executor, phases, layout.DATASET_INFO, steps):
            write_json(output.folder / STATE / _NOTE, msgspec.to_builtins(unpacked))
        written = sum(bool(due(of_archive)) for of_archive in plan.jobs.values())
    borrows = catalogue.dataset == BORROWER and BORROWED in unpacked
    warnings = _warnings(catalogue, unpacked, borrows) + output.warnings()
    store, samples, report = SceneFolders(out), {}, None
    if store.splits:
        from bopkit.checks.run import validate

        report = validate(out, ignore=["unknown-object"] * borrows, workers=workers, progress=progress)
    for name, split in store.splits.items():
        with suppress(DataError):  # the report names a broken file
            samples[name] = split.size
    others = {part: size for part, size in catalogue.sizes.items() if catalogue.adds_to(parts, part)}
    return PullSummary(samples, len(store.folders), written, warnings, sorted(parts), others, offer.commit, report)


def _read_note(path: Path) -> dict[str, _Unpacked]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, _Unpacked]) if path.exists() else {}
    except msgspec.DecodeError:
        hint = "Delete it, and repeat with a --split for every split that is to stay."
        raise DataError("this note of what was pulled is damaged", hint, path) from None


def _plan_archives(
    plan: ArchivePlan, catalogue: Catalogue, asked: set[str], earlier: Mapping[str, _Unpacked], output: Output
) -> dict[str, _Unpacked]:
    """Plan what is asked for and what is there, and return what the output will then hold."""
    offered = {one.name: one for one in catalogue.archives if one.part in asked or one.name in earlier}
    parts = {name: archive.part for name, archive in earlier.items()} | {n: one.part for n, one in offered.items()}
    order = sorted(parts, key=lambda name: (precedence(parts[name]), name))
    last_of_folder = {catalogue.folder(parts[name]): name for name in order}
    has_zips = {catalogue.folder(one.part) for one in offered.values() if one.scene_id is None}
    unpacked = {}
    for name in order:
        folder = catalogue.folder(parts[name])
        if name in offered:
            plan.add(offered[name], may_overlap=last_of_folder[folder] != name)
            unpacked[name] = _Unpacked(
                parts[name], {job.name: job.key for job in plan.jobs[name]}, catalogue.offer.commit
            )
            continue
        unpacked[name] = earlier[name]  # users delete an archive once it is unpacked
        if output.is_staged and not all(output.journal.is_current(*step) for step in earlier[name].steps.items()):
            cause = f"{name} is missing, and the pull that was interrupted needs it"
            raise BopkitError(cause, "Put it back, and repeat.", catalogue.offer.location)
        if folder in has_zips or folder in ALWAYS:
            plan.keep(name, earlier[name].steps)
    return unpacked


def _require_no_other_pull(catalogue: Catalogue, parts: set[str], output: Output) -> None:
    """Half a split cannot be shown, and is not thrown away either, since it may have taken hours to download."""
    begun = {step.partition(".")[0] for step in list_names(output.journal.folder)}
    for part in sorted({archive.part for archive in catalogue.archives if archive.name in begun}):
        folder = catalogue.folder(part)
        if catalogue.adds_to(parts, part) and (output.staging / folder).exists():
            is_alone = folder not in map(catalogue.folder, parts)
            other_way = f", or delete {output.staging / folder} to give it up" if is_alone else ""
            cause = f"a pull of {part} was interrupted"
            raise BopkitError(cause, f"Add --split {part} to finish it{other_way}.", output.folder)


def _require_one_revision(
    catalogue: Catalogue, asked: set[str], earlier: Mapping[str, _Unpacked], unpacked: Mapping[str, _Unpacked]
) -> None:
    """Splits share their models and targets, so all have to be of one revision. None is downloaded again unasked."""
    folders = set(map(catalogue.folder, asked))
    changed = [old for name, old in earlier.items() if old.steps != unpacked[name].steps]
    if changed := [old for old in changed if catalogue.folder(old.part) not in folders]:
        parts = sorted({old.part for old in changed})
        pinned = f", or add @{changed[0].commit} to the address" if changed[0].commit and catalogue.offer.commit else ""
        hint = f"Add {' '.join(f'--split {part}' for part in parts)} to update that too{pinned}."
        raise BopkitError(f"{some(parts)} has changed since it was pulled", hint, catalogue.offer.location)


def _info_job(dataset: str, planner: Planner) -> Job:
    return planner.job(Step.of("info", dataset, [layout.DATASET_INFO]), partial(_write_info, dataset))


def _write_info(dataset: str, running: RunningStep) -> None:
    write_json(running.root / layout.DATASET_INFO, {"name": dataset, "official": dataset})


def _warnings(catalogue: Catalogue, unpacked: Mapping[str, _Unpacked], borrows: bool) -> list[str]:
    parts = {archive.part for archive in unpacked.values()}
    warnings = [
        f"there is no {catalogue.dataset}_{part}.zip; add it and repeat" for part in ALWAYS if part not in parts
    ]
    if catalogue.unused:
        warnings.append(f"not used: {some(catalogue.unused, 20)}")
    if any(one.name in unpacked and one.scene_id is not None and not one.is_converted for one in catalogue.archives):
        warnings.append("the clips' hand annotations are left out, since BOP has no place for them")
    if borrows:
        warnings.append("train_pbr is LM's, and also labels objects that LM-O has no models for")
    return warnings
