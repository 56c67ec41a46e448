"""The commands that make masks."""

from pathlib import Path
from typing import Annotated

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import (
    BackboneOption,
    BlocksOption,
    DeviceOption,
    ImagesArgument,
    OverwriteOption,
    announce,
)

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("cosodkit-demo"),
    backbone_weights: BackboneOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Run the default model on a bundled group of pictures."""
    sheet = models.demo(out, backbone_weights=backbone_weights, overwrite=overwrite, progress=True)
    announce(f"Wrote {sheet}")


@app.command()
def predict(
    images: ImagesArgument,
    out: Annotated[Path, typer.Option(help="The folder for the masks.")],
    model: Annotated[
        str, typer.Option(help="A shipped model's name, or a model.safetensors.")
    ] = "default",
    reference: Annotated[
        Path | None,
        typer.Option(help="A few pictures of the object, or a folder with images/ and masks/."),
    ] = None,
    cutouts: Annotated[Path | None, typer.Option(help="A folder for transparent cut-outs.")] = None,
    sheet: Annotated[Path | None, typer.Option(help="A PNG file for a contact sheet.")] = None,
    table: Annotated[
        Path | None,
        typer.Option(help="A CSV file: how sure is it that a picture holds the object?"),
    ] = None,
    alone: Annotated[
        bool, typer.Option("--alone", help="Make each picture its own group.")
    ] = False,
    overwrite: OverwriteOption = False,
    max_group: Annotated[
        int | None,
        typer.Option(help="Split larger groups; 0 keeps all whole. The model gives the default."),
    ] = None,
    blocks: BlocksOption = None,
    device: DeviceOption = None,
    backbone_weights: BackboneOption = None,
) -> None:
    """Write a mask of the shared object for each picture. A stopped run carries on."""
    written = models.predict(
        images,
        out,
        model,
        reference=reference,
        cutouts=cutouts,
        sheet=sheet,
        table=table,
        alone=alone,
        overwrite=overwrite,
        max_group=max_group,
        device=device,
        backbone_weights=backbone_weights,
        progress=True,
    )
    others = ", ".join(str(each) for each in (cutouts, sheet, table) if each)
    announce(f"{len(written)} masks are in {out}" + (others and f". See also {others}"))
