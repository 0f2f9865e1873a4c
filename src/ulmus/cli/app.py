"""The Typer application, and the entry point that turns exceptions into exit statuses."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ulmus.cli import commands
from ulmus.cli.messages import print_error, print_logged_notes
from ulmus.version import __version__

# An ImportError means that an optional dependency is not installed.
_USER_ERRORS = (ValueError, OSError, MemoryError, OverflowError, ImportError)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = "demo fit forecast backtest anomalies predict update inspect export"
for name in _COMMANDS.split():
    app.command(name)(getattr(commands, f"run_{name}"))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, or else in `sys.argv`.

    It always raises SystemExit: with status 0, or 2 after a user error.
    """
    if arguments is None:  # run as a program, so process-wide settings are safe
        # Full collections traverse every imported object and free none, at start-up and at exit.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
    # SystemExit, unlike the default action of SIGTERM, removes temporary output files.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with print_logged_notes():
            app(arguments, prog_name="ulmus")
    except _USER_ERRORS as error:
        print_error(error)
        sys.exit(2)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _print_version(is_requested: bool) -> None:  # noqa: FBT001
    if is_requested:
        print(f"ulmus {__version__}")
        raise typer.Exit


_VERSION_OPTION = typer.Option("--version", callback=_print_version, help="Show the version.")


@app.callback()
def _parse_global_options(*, version: Annotated[bool, _VERSION_OPTION] = False) -> None:
    """Fit models to tables and time series in closed form: fixed features, then a ridge solve."""
