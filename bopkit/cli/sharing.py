"""The commands that pass a dataset on: shard, card, diff, publish, pull and export."""

import json
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import AsJson, ProgressBar, Scheduler, Splits, Where, Workers, parse_where, show_warnings
from bopkit.cli.inspecting import show_report
from bopkit.errors import counted, some
from bopkit.exports import TARGETS

_NO_CHANGE = "the same splits, scenes, sample ids and objects"


def shard(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A BOP dataset.")],
    shards: Annotated[Path, typer.Argument(metavar="SHARDS", help="The folder to write.")],
    codec: Annotated[
        str | None, typer.Option(metavar="zstd", help="Store lossless images as TIFF with zstd, which decodes faster.")
    ] = None,
    grouped: Annotated[bool, typer.Option("--grouped", help="Store each of a sweep's images once.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides how the samples are shuffled.")] = 0,
    shard_size_mb: Annotated[
        float | None, typer.Option(metavar="MB", help="About the largest size of a tar.", show_default="500")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Write a BOP dataset as WebDataset tars, ready to publish."""
    from tqdm import tqdm

    with ProgressBar() as progress:
        summary = bopkit.shard(
            dataset,
            shards,
            codec=codec,
            grouped=grouped,
            seed=seed,
            shard_size_mb=shard_size_mb,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    show_warnings(summary.warnings)
    if summary.dataset_errors:
        codes = ", ".join(summary.dataset_errors)
        show_warnings([f"the dataset has errors ({codes}); `bopkit validate {dataset}` explains them"])
    contents = f"{counted(sum(summary.samples.values()), 'sample')} in {counted(summary.shards, 'shard')}"
    kept = summary.shards - summary.written
    note = f" ({kept:,} already up to date)" if kept else ""
    typer.echo(f"{shards}: {contents}, {tqdm.format_sizeof(summary.size_bytes, 'B')}{note}")


def card(shards: Annotated[Path, typer.Argument(metavar="SHARDS", help="A shard folder.")]) -> None:
    """Write a shard folder's dataset card again, keeping your own text."""
    from bopkit.shards.manifest import CARD

    warnings = bopkit.card(shards)
    show_warnings(warnings)
    typer.echo(f"{shards / CARD}: {'partly ' if warnings else ''}up to date")


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A dataset, a shard folder or hf://datasets/OWNER/NAME.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its later version, of any of these kinds.")],
    as_json: AsJson = False,
) -> None:
    """Show which splits, scenes, samples and objects were added, vanished or moved."""
    changes = bopkit.diff(old, new)
    typer.echo(json.dumps(asdict(changes)) if as_json else "\n".join(changes.lines()) or _NO_CHANGE)


class Gating(str, Enum):
    AUTO = "auto"
    MANUAL = "manual"


def publish(
    shards: Annotated[Path, typer.Argument(metavar="SHARDS", help="A shard folder.")],
    repo: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The dataset repo; it is made if need be.")],
    public: Annotated[bool, typer.Option("--public", help="Let everyone see the repo and its history.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and say what would be sent.")] = False,
    gated: Annotated[Gating | None, typer.Option(help="Make readers ask for access.")] = None,
    tag: Annotated[str | None, typer.Option(metavar="NAME", help="Name this release for good, such as v1.0.")] = None,
    allow_breaking: Annotated[
        bool, typer.Option("--allow-breaking", help="Let published samples vanish, move or get other ids.")
    ] = False,
    workers: Workers = None,
) -> None:
    """Upload a shard folder to the Hugging Face Hub, all or nothing."""
    from tqdm import tqdm

    def show_plan(plan: "bopkit.PublishSummary") -> None:
        if plan.diff is not None:
            typer.echo("\n  ".join(["compared with the release on the Hub:", *(plan.diff.lines() or [_NO_CHANGE])]))
        if plan.conditions:
            lines = (f"{name}: {some(values, len(values))}" for name, values in plan.conditions.items())
            typer.echo("\n  ".join(["conditions that go out:", *lines]))
        if plan.sequences:
            typer.echo(f"sequence names that go out: {', '.join(plan.sequences)}")
        if plan.empty_sections:
            typer.echo(f"still empty on the card: {', '.join(plan.empty_sections)} (docs/card.md says where they go)")

    with ProgressBar() as bar:
        summary = bopkit.publish(
            shards,
            repo,
            public=public,
            dry_run=dry_run,
            gated=gated.value if gated else None,
            tag=tag,
            allow_breaking=allow_breaking,
            on_plan=show_plan,
            workers=workers,
            progress=lambda stage, done, total: bar(f"{stage} (MB)", -(-done // 10**6), -(-total // 10**6)),
        )
    show_warnings(summary.warnings)
    sent, removed = ("would send", "would remove") if dry_run else ("published", "removed")
    size = tqdm.format_sizeof(summary.sent_bytes, "B")
    outcome = f"{sent} {counted(len(summary.sent), 'file')} ({size}), {summary.unchanged:,} unchanged"
    visibility = "public" if public else "private"
    typer.echo(f"{summary.url} ({visibility}): {outcome if summary.sent or summary.removed else 'already up to date'}")
    if summary.removed:
        typer.echo(f"{removed} {some(summary.removed)}")
    if summary.commit:
        typer.echo(f'load it with bopkit.load("hf://datasets/{repo}@{tag or summary.commit}", split=...)')


def pull(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="hf://datasets/OWNER/NAME, a folder of shards or official archives, or a web folder of shards.",
        ),
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write.")],
    split: Splits = None,
    where: Where = None,
    workers: Workers = None,
) -> None:
    """Fetch an official BOP dataset, or rebuild scene folders from shards.

    Without --split, hf://datasets/bop-benchmark/NAME gives the models and the challenge's test images, up to 10 GB.
    """
    conditions = parse_where(where)
    with ProgressBar() as progress:
        summary = bopkit.pull(source, out, splits=split or (), where=conditions, workers=workers, progress=progress)
    show_warnings(summary.warnings)
    if summary.parts:
        _show_official(out, summary)
        return
    total = sum(summary.samples.values())
    note = f" ({total - summary.written:,} already up to date)" if summary.written < total else ""
    typer.echo(f"{out}: {counted(total, 'sample')} in {counted(summary.scenes, 'scene')}{note}")


def _show_official(out: Path, summary: "bopkit.PullSummary") -> None:
    from bopkit.writing.pull.archives.catalogue import size_text

    origin = f" of revision {summary.commit}" if summary.commit else ""
    typer.echo(f"{out}: {', '.join(summary.parts)}{origin}{'' if summary.written else ' (already up to date)'}")
    for split, samples in summary.samples.items():
        typer.echo(f"  {split}: {counted(samples, 'sample')}")
    if others := [f"{part} ({size_text(size)})" for part, size in summary.other_parts.items()]:
        typer.echo(f"--split adds more: {', '.join(others)}")
    if summary.report:
        show_report(summary.report)
        if not summary.report.ok:
            raise typer.Exit(1)


def export(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A BOP dataset.")],
    target: Annotated[
        str, typer.Option("--for", metavar="NAME", help=f"One of {', '.join(TARGETS)}.", autocompletion=lambda: TARGETS)
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The folder to write.", show_default="DATASET-NAME")
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Export this split, with its ground truth even if private. Repeatable."),
    ] = None,
    camera: Annotated[
        str | None,
        typer.Option("--camera", "--sensor", metavar="NAME", help="The camera to export, where scenes have several."),
    ] = None,
    workers: Workers = None,
) -> None:
    """Write what one trainer or tool needs beside a BOP dataset."""

    with ProgressBar() as progress:
        summary = bopkit.export(
            dataset, target, out=out, splits=split or (), camera=camera, workers=workers, progress=progress
        )
    show_warnings(summary.warnings)
    kept = summary.files - summary.written
    note = f" ({kept:,} already up to date)" if kept else ""
    typer.echo(f"{summary.folder}: {counted(summary.files, 'file')} for {', '.join(summary.splits)}{note}")
    typer.echo(summary.usage)
