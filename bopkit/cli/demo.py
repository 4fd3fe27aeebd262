from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import Workers
from bopkit.cli.inspecting import info, validate
from bopkit.cli.making import convert
from bopkit.cli.sharing import shard
from bopkit.errors import BopkitError

_SWEEP_NOTE = """
The demo darkens one frame of pose 2 on purpose, to show the warning about settling.
Its capture.toml declares small grids, in place of protocol = "senseshift6d" and its 625 combinations.
To score by that protocol, give `bopkit eval` --metrics senseshift6d."""


class Rig(str, Enum):
    frames = "frames"
    sweep = "sweep"
    ego = "ego"


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Gets raw/, dataset/ and shards/.")] = Path(
        "bopkit-demo"
    ),
    rig: Annotated[Rig, typer.Option(help="The kind of capture.")] = Rig.frames,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Only leave a take with no poses in raw/, to try `bopkit label` on.")
    ] = False,
    workers: Workers = None,
) -> None:
    """Make a small raw capture, offline, and run the whole pipeline on it."""
    from bopkit.demo.capture import prepare_capture

    if unlabelled and rig is not Rig.frames:
        raise BopkitError(f"there is no unlabelled {rig.value} demo", "Leave out --rig or --unlabelled.")
    typer.echo(f"Rendering a capture into {folder / 'raw'} (the first run also compiles the renderer).")
    raw = prepare_capture(folder, "unlabelled" if unlabelled else rig.value)
    dataset, shards = folder / "dataset", folder / "shards"
    if unlabelled:
        typer.echo("It shows a bracket, a can, an arrow and two wedges. Click on each, and then make the dataset:")
        _announce(f"$ bopkit label {raw}\n$ bopkit convert {raw} {dataset}")
        return
    _announce(f"$ bopkit convert {raw} {dataset}")
    convert(raw, dataset, workers=workers)
    if rig is Rig.sweep:
        typer.echo(_SWEEP_NOTE)
    _announce(f"$ bopkit validate {dataset}")
    validate(str(dataset), workers=workers)
    _announce(f"$ bopkit shard {dataset} {shards}")
    shard(dataset, shards, workers=workers)
    _announce(f"$ bopkit info {shards}")
    info(str(shards), workers=workers)
    split = min(path.stem for path in (shards / "splits").iterdir())
    _announce(f">>> next(iter(bopkit.load({str(shards)!r}, {split!r})))")
    for name, value in next(iter(bopkit.load(shards, split))).items():
        shape = getattr(value, "shape", None)
        typer.echo(f"{name:12} {value if shape is None else shape}")


def _announce(command: str) -> None:
    typer.secho(f"\n{command}", bold=True)
