"""The ``cosodkit`` command. Each subcommand is a thin call into a public function."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import cosodkit_models as models
from cosodkit_models.files import replacing

app = typer.Typer(
    help="Co-salient object detection: mask the object that a group of pictures shares.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RecipeArgument = Annotated[str, typer.Argument(help="A shipped recipe's name, or a TOML file.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key; may be repeated."),
]
RemoveOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY", help="Delete a recipe key; may be repeated.")
]
DeviceOption = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1. The default is CUDA if there is a card.")
]
BackboneOption = Annotated[
    Path | None, typer.Option(help="A local copy of the backbone's weights, for use offline.")
]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("cosodkit-demo"),
    backbone_weights: BackboneOption = None,
) -> None:
    """Run the default model on a bundled group of pictures."""
    typer.echo(f"Wrote {models.demo(out, backbone_weights=backbone_weights, progress=True)}")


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


@app.command()
def predict(
    images: Annotated[Path, typer.Argument(help="A folder of pictures, or a folder of groups.")],
    out: Annotated[Path, typer.Option(help="The folder for the masks.")],
    model: Annotated[
        str, typer.Option(help="A shipped model's name, or a model.safetensors.")
    ] = "default",
    cutouts: Annotated[Path | None, typer.Option(help="A folder for transparent cut-outs.")] = None,
    sheet: Annotated[Path | None, typer.Option(help="A PNG file for a contact sheet.")] = None,
    table: Annotated[
        Path | None,
        typer.Option(help="A CSV file: how sure is it that a picture holds the object?"),
    ] = None,
    alone: Annotated[
        bool, typer.Option("--alone", help="Make each picture its own group.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also replace files that predict did not write.")
    ] = False,
    device: DeviceOption = None,
    backbone_weights: BackboneOption = None,
) -> None:
    """Write a mask of the shared object for each picture."""
    written = models.predict(
        images,
        out,
        model,
        cutouts=cutouts,
        sheet=sheet,
        table=table,
        alone=alone,
        overwrite=overwrite,
        device=device,
        backbone_weights=backbone_weights,
        progress=True,
    )
    typer.echo(f"Wrote {len(written)} masks to {out}")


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


@app.command("list")
def list_names() -> None:
    """List the shipped models and recipes, and the registered blocks."""
    from cosodkit import list_modules

    lists = {"models": models.list_models(), "recipes": models.list_recipes()}
    for title, names in (lists | {"blocks": list_modules()}).items():
        typer.echo("\n  ".join([f"{title}:", *names]))


@app.command()
def show(recipe: RecipeArgument, overrides: SetOption = None, remove: RemoveOption = None) -> None:
    """Show a recipe's steps, shapes, weights, losses and training settings."""
    typer.echo(models.describe(recipe, overrides or (), remove or ()))


def main() -> None:
    """Run a command, and report bad input as a message rather than a traceback."""
    try:
        app(prog_name="cosodkit")
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")
