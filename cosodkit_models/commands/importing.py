"""The command that turns other formats into a data folder."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import announce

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
    drawn_on: Annotated[
        Literal["upright", "stored"] | None,
        typer.Option(help="How a photo that its EXIF turns was shown when it was annotated."),
    ] = None,
) -> None:
    """Build training groups from a COCO instances file, one for each category."""
    sizes = models.import_coco(
        instances,
        pictures,
        out,
        min_area=min_area,
        min_pictures=min_pictures,
        link=link,
        drawn_on=drawn_on,
        progress=True,
    )
    announce(f"Wrote {len(sizes)} groups with {sum(sizes.values())} masks to {out}.")
