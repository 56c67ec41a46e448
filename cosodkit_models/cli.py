"""The ``cosodkit`` command."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from cosodkit_models.commands import catalog, importing, labelling, predicting, scoring, training
from cosodkit_models.files import printable

app = typer.Typer(
    help="Co-salient object detection: mask the object that a group of pictures shares.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (predicting, labelling, training, scoring, importing, catalog):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"cosodkit {version('cosodkit')}")
        raise typer.Exit


@app.callback()
def _before_torch_loads(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    # Training on a CPU frees and refills maps of gigabytes, and so waits on page faults.
    if context.invoked_subcommand == "train":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def main() -> None:
    """Run a command, and report bad input as a message rather than a traceback."""
    atexit.register(gc.freeze)  # or Python spends most of a second collecting torch and timm
    try:
        app(prog_name="cosodkit")
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(printable(f"Error: {error}"))
