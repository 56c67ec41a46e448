"""The ``cosodkit`` command."""

import atexit
import gc
import os
import sys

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


@app.callback()
def _before_torch_loads(context: typer.Context) -> None:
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
