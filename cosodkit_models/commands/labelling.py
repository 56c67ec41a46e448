"""The commands that turn a folder of masks into annotations."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import ImagesArgument, OverwriteOption, announce

app = typer.Typer()

_MasksArgument = Annotated[Path, typer.Argument(help="The masks that predict wrote for them.")]
_CorrectionsOption = Annotated[
    Path | None, typer.Option(help="A folder of true masks that replace some of the predicted.")
]
_UnclearOption = Annotated[
    Literal["skip", "as-shown", "as-mask"],
    typer.Option(help="What to do with a correction that can be read in two ways, such as 0/1."),
]


@app.command()
def review(
    images: ImagesArgument,
    masks: _MasksArgument,
    out: Annotated[Path, typer.Option(help="The folder for review.csv and the pages.")],
    corrections: _CorrectionsOption = None,
    if_unclear: _UnclearOption = "skip",
    overwrite: OverwriteOption = False,
) -> None:
    """Write a table and pages of overlays, the most doubtful mask first."""
    rows = models.review(
        images,
        masks,
        out,
        corrections=corrections,
        if_unclear=if_unclear,
        overwrite=overwrite,
        progress=True,
    )
    announce(f"Wrote review.csv and {rows[-1].page} pages to {out}")


@app.command()
def export(
    images: ImagesArgument,
    masks: _MasksArgument,
    coco: Annotated[Path | None, typer.Option(help="The COCO file to write.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for black and white masks.")] = None,
    corrections: _CorrectionsOption = None,
    if_unclear: _UnclearOption = "skip",
    threshold: Annotated[
        float, typer.Option(help="The object lies above this, from 0 to 1.")
    ] = 0.5,
    speck: Annotated[
        float, typer.Option(help="Remove parts under this share of the picture.")
    ] = 0.0005,
    overwrite: OverwriteOption = False,
) -> None:
    """Threshold masks, remove their specks, and write a COCO file or PNG files."""
    if not (coco or out):
        raise typer.BadParameter("Give --coco, --out or both.")
    content = models.export(
        images,
        masks,
        coco=coco,
        out=out,
        corrections=corrections,
        if_unclear=if_unclear,
        threshold=threshold,
        speck=speck,
        overwrite=overwrite,
        progress=True,
    )
    announce(
        f"Exported {len(content['images'])} pictures, {len(content['annotations'])} with the "
        f"object, to {' and '.join(str(each) for each in (coco, out) if each)}"
    )
