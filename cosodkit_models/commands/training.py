"""The command that trains."""

from pathlib import Path
from typing import Annotated

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import DeviceOption, RecipeArgument, RemoveOption, SetOption

app = typer.Typer()


@app.command()
def train(
    recipe: RecipeArgument,
    data: Annotated[Path, typer.Option(help="A folder with images/<group>/ and masks/<group>/.")],
    out: Annotated[Path, typer.Option(help="The folder for model.safetensors and log.csv.")],
    overrides: SetOption = None,
    remove: RemoveOption = None,
    device: DeviceOption = None,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Processes that read pictures.")
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(help="The folder for train.cached_views; OUT/cache by default.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run in --out.")] = False,
) -> None:
    """Train a recipe. The same command carries on a run that was stopped."""
    path = models.train(
        recipe,
        data,
        out,
        overrides or (),
        remove or (),
        device=device,
        workers=workers,
        cache=cache,
        overwrite=overwrite,
        progress=True,
    )
    typer.echo(f"Wrote {path}")
