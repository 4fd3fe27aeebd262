"""The `bopkit` command."""

import errno
import gc
import io
import signal
import sys
from typing import Annotated, NoReturn

import typer

from bopkit.cli.capturing import sweep_capture
from bopkit.cli.compare import compare
from bopkit.cli.demo import demo
from bopkit.cli.eval import eval
from bopkit.cli.inspecting import info, validate, view
from bopkit.cli.label import label
from bopkit.cli.making import annotate, convert, init, merge, refine, undistort
from bopkit.cli.segment import segment
from bopkit.cli.sharing import card, diff, export, publish, pull, shard
from bopkit.cli.spot_check import spot_check
from bopkit.errors import BopkitError
from bopkit.version import VERSION

_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # at the usual 700, collecting takes a fifth of the start-up
_OS_HINTS = {
    errno.ENOSPC: "Free some space and repeat the command; it continues where it stopped.",
    errno.EACCES: "Check the permissions.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.ENOENT: "Check the path.",
}

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
_MAKING = (demo, init, sweep_capture, label, refine, segment, convert, merge, annotate, undistort)
for command in (*_MAKING, validate, info, view, spot_check, shard, card, diff, publish, pull, eval, compare, export):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"bopkit {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn raw 6D object pose captures into BOP datasets, check them and shard them.

    Exit status: 0 fine, 1 the data has errors, 2 could not run.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may hold letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that it cleans up
    sys.warnoptions.append("ignore:resource_tracker")  # for the process that tidies up after a kill
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="bopkit")
    except BopkitError as error:
        _fail(error)
    except OSError as error:
        _fail(BopkitError(error.strerror or str(error), _OS_HINTS.get(error.errno or 0, ""), error.filename))
    finally:
        gc.freeze()  # or Python would search all of Numba's objects for garbage as it exits


def _fail(error: BopkitError) -> NoReturn:
    typer.echo(f"error: {error}", err=True)
    sys.exit(error.exit_code)
