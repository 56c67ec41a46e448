"""The ``cosodkit`` command."""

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


def main() -> None:
    """Run a command, and report bad input as a message rather than a traceback."""
    try:
        app(prog_name="cosodkit")
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(printable(f"Error: {error}"))
