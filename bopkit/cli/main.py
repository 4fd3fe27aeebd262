"""The `bopkit` command."""

import errno
import gc
import io
import signal
import sys
from typing import Annotated, NoReturn

import typer

from bopkit.cli.commands import STAGES
from bopkit.cli.help import CommandWithExamples, StagedGroup, examples_epilog
from bopkit.errors import BopkitError
from bopkit.version import VERSION

_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # at the usual 700, collecting takes a fifth of the start-up
_OS_HINTS = {
    errno.ENOSPC: "Free some space and repeat the command; it continues where it stopped.",
    errno.EACCES: "Check the permissions.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.ENOENT: "Check the path.",
}

app = typer.Typer(cls=StagedGroup, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for stage, commands in STAGES.items():
    for function, summary, examples in commands:
        name = function.__name__.replace("_", "-")
        epilog = examples_epilog(name, examples)
        app.command(name, cls=CommandWithExamples, rich_help_panel=stage, short_help=summary, epilog=epilog)(function)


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
    """Make, check and share 6D object pose datasets in the BOP format, and score methods on them.

    `bopkit COMMAND --help` shows a command's options, with examples.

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
