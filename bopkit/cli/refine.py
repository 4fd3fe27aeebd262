import json
import re
from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import ProgressBar, Workers, show_warnings
from bopkit.errors import counted


def refine(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="The capture. It is only read.")],
    workers: Workers = None,
) -> None:
    """Fit each object's board_T_model to the depth images, and print it for capture.toml."""
    with ProgressBar() as progress:
        results = bopkit.refine(raw, workers=workers, progress=progress)
    for name, result in results.items():
        show_warnings(f"{name}: {warning}" for warning in result.warnings)
        key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
        rows = ("    " + " ".join(f"{round(value, 6) + 0:11.6f}," for value in row) for row in result.board_T_model)
        lines = [
            f"[objects.{key}]",
            f"# Moved {result.moved_mm:.1f} mm and {result.turned_deg:.2f} degrees.",
            f"# Median depth residual in {counted(result.views, 'view')}:"
            f" {result.residual_before_mm:.2f} mm before, {result.residual_mm:.2f} mm after.",
            "board_T_model = [",
            *rows,
            "]\n",
        ]
        typer.echo("\n".join(lines))
    typer.echo("Replace each board_T_model in capture.toml with the one above.", err=True)
