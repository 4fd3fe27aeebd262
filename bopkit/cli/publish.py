"""`bopkit publish`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from bopkit.cli.common import ProgressBar, Workers, show_warnings
from bopkit.errors import counted, some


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
    workers: Workers = None,
) -> None:
    """Upload a shard folder to the Hugging Face Hub, all or nothing."""
    from tqdm import tqdm

    from bopkit.hub.publish import publish as upload

    with ProgressBar() as bar:
        summary = upload(
            shards,
            repo,
            public=public,
            dry_run=dry_run,
            gated=gated.value if gated else None,
            tag=tag,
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
