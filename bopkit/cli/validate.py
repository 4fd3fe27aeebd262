"""`bopkit validate`."""

import json
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bopkit.cli.common import AsJson, ProgressBar, Scheduler, Workers
from bopkit.errors import counted
from bopkit.remote.address import is_remote, parse_address

if TYPE_CHECKING:
    from bopkit.checks.findings import Finding, Report

_EXAMPLES = 3
_SEVERAL = "Repeat it, or separate codes with commas."
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def validate(
    path: Annotated[
        str, typer.Argument(help="A BOP dataset, a shard folder or its address, or BOP-webdataset tars.")
    ] = ".",
    quick: Annotated[bool, typer.Option("--quick", help="Read annotations and listings only.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Decode and render every image.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    select: Annotated[list[str] | None, typer.Option(metavar="CODE", help=f"Report only this code. {_SEVERAL}")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="CODE", help=f"Leave out this code. {_SEVERAL}")] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also write the findings, with pictures, as one page."),
    ] = None,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Check a BOP dataset or a shard folder."""
    from bopkit.checks.run import validate

    with ProgressBar() as progress:
        report = validate(
            path,
            quick=quick,
            full=full,
            strict=strict,
            select=select or (),
            ignore=ignore or (),
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    if as_json:
        typer.echo(json.dumps(report.as_json(), indent=2))
    else:
        show_report(report)
    if html:
        from bopkit.viewer.report import write_html

        write_html(html, Path(parse_address(path).shown if is_remote(path) else path), report)
    if not report.ok:
        raise typer.Exit(1)


def show_report(report: "Report") -> None:
    """Print each code with a few examples, then what was checked and the verdict."""
    totals: Counter[str] = Counter()
    for _, group in groupby(report.findings, key=lambda found: found.code):
        findings = list(group)
        totals[findings[0].severity] += sum(found.count for found in findings)
        _show_group(findings)
    typer.echo(f"Checked: {'; '.join(report.checked)}.")
    if report.not_checked:
        typer.echo(f"Not checked: {'; '.join(report.not_checked)}.")
    if report.left_out:
        hidden = (f"{code} ({counted(count, 'place')})" for code, count in report.left_out.items())
        typer.echo(f"Found but left out: {', '.join(hidden)}.")
    tally = ", ".join(counted(count, severity) for severity, count in totals.items()) or "no findings"
    typer.secho(f"{'Valid' if report.ok else 'Not valid'}: {tally}.", fg="green" if report.ok else "red")


def _show_group(findings: list["Finding"]) -> None:
    first = findings[0]
    total = counted(sum(found.count for found in findings), "place")
    typer.secho(f"{first.severity} {first.code} ({total})", fg=_COLOURS[first.severity], bold=True)
    for hint, examples in groupby(findings[:_EXAMPLES], key=lambda found: found.hint):
        for found in examples:
            more = f" (and {found.count - 1:,} more)" if found.count > 1 else ""
            typer.echo(_printable(f"  {found.place}: {found.message}{more}"))
        typer.echo(_printable(f"  hint: {hint}"))
    if rest := findings[_EXAMPLES:]:
        typer.echo(f"  ... and {counted(len(rest), 'more finding')}; --json lists them all")
    typer.echo()


def _printable(text: str) -> str:
    """Names come from the dataset, and must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
