"""The commands that score masks."""

import json
from pathlib import Path
from typing import Annotated

import typer

import cosodkit_models as models
from cosodkit_models.files import replacing

app = typer.Typer()


@app.command()
def evaluate(
    predictions: Annotated[Path, typer.Argument(help="The folder that predict wrote.")],
    masks: Annotated[Path, typer.Argument(help="The true masks, in the same layout.")],
    json_file: Annotated[Path | None, typer.Option("--json", help="Also save the scores.")] = None,
) -> None:
    """Score predictions against true masks."""
    scores = models.evaluate(predictions, masks, progress=True)
    for name, value in scores.items():
        typer.echo(f"{name:<16}{value if isinstance(value, int) else format(value, '.4f')}")
    if json_file is not None:
        with replacing(json_file) as scratch:
            scratch.write_text(json.dumps(scores, indent=2) + "\n")
