"""`bopkit card`."""

from pathlib import Path
from typing import Annotated

import typer

from bopkit.cli.common import show_warnings


def card(shards: Annotated[Path, typer.Argument(metavar="SHARDS", help="A shard folder.")]) -> None:
    """Write a shard folder's dataset card again, keeping your own text."""
    from bopkit.cards.write import card as write_card
    from bopkit.shards.manifest import CARD

    warnings = write_card(shards)
    show_warnings(warnings)
    typer.echo(f"{shards / CARD}: {'partly ' if warnings else ''}up to date")
