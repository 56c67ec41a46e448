"""The command that turns other formats into a data folder."""

from pathlib import Path
from typing import Annotated

import typer

import cosodkit_models as models

app = typer.Typer()


@app.command()
def import_coco(
    instances: Annotated[Path, typer.Argument(help="A COCO file, such as instances_val2017.json.")],
    pictures: Annotated[Path, typer.Argument(help="The folder of its pictures.")],
    out: Annotated[Path, typer.Option(help="A new folder for images/ and masks/.")],
    min_area: Annotated[
        float, typer.Option(help="The least share of a picture that a category must cover.")
    ] = 0.02,
    min_pictures: Annotated[int, typer.Option(help="Drop groups with fewer pictures.")] = 2,
    link: Annotated[bool, typer.Option("--link", help="Link to the pictures; copy none.")] = False,
) -> None:
    """Build training groups from a COCO instances file, one for each category."""
    sizes = models.import_coco(
        instances,
        pictures,
        out,
        min_area=min_area,
        min_pictures=min_pictures,
        link=link,
        progress=True,
    )
    typer.echo(f"Wrote {len(sizes)} groups with {sum(sizes.values())} masks to {out}.")
