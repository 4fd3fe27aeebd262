"""`bopkit shard`."""

from pathlib import Path
from typing import Annotated

import typer

from bopkit.cli.common import ProgressBar, Scheduler, Workers, show_warnings
from bopkit.errors import counted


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

    from bopkit.writing.shard.run import shard as write_shards

    with ProgressBar() as progress:
        summary = write_shards(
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
