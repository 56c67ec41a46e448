"""The command that trains."""

from pathlib import Path
from typing import Annotated

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import (
    BlocksOption,
    DeviceOption,
    RecipeArgument,
    RemoveOption,
    SetOption,
    announce,
)

app = typer.Typer()


@app.command()
def train(
    recipe: RecipeArgument,
    out: Annotated[Path, typer.Option(help="The folder for model.safetensors and the logs.")],
    data: Annotated[
        list[Path] | None,
        typer.Option(help="A folder with images/<group>/ and masks/<group>/; may be repeated."),
    ] = None,
    images: Annotated[
        list[Path] | None, typer.Option(help="A folder of groups of pictures; may be repeated.")
    ] = None,
    masks: Annotated[list[Path] | None, typer.Option(help="The masks of each --images.")] = None,
    init: Annotated[
        str | None, typer.Option(help="A checkpoint, or a shipped model's name, to fine-tune.")
    ] = None,
    overrides: SetOption = None,
    remove: RemoveOption = None,
    blocks: BlocksOption = None,
    device: DeviceOption = None,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Processes that read pictures.")
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(help="The folder for train.cached_views; OUT/cache by default.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run in --out.")] = False,
    accept_changed_data: Annotated[
        bool,
        typer.Option(
            "--accept-changed-data", help="Carry on a stopped run whose data has changed."
        ),
    ] = False,
) -> None:
    """Train a recipe. The same command carries on a run that was stopped."""
    data, images, masks = data or [], images or [], masks or []
    if len(images) != len(masks) or not (data or images):
        raise typer.BadParameter("Give --data, or one --masks for each --images.")
    path = models.train(
        recipe,
        models.GroupDataset(*data, *zip(images, masks, strict=True)),
        out,
        overrides or (),
        remove or (),
        init=init,
        device=device,
        workers=workers,
        cache=cache,
        overwrite=overwrite,
        accept_changed_data=accept_changed_data,
        progress=True,
    )
    announce(f"Wrote {path}")
