"""What several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from cosodkit_models.files import printable
from cosodkit_models.launcher import is_first

ImagesArgument = Annotated[
    list[Path], typer.Argument(help="Pictures, a folder of pictures, or a folder of groups.")
]
OverwriteOption = Annotated[
    bool,
    typer.Option(
        "--overwrite",
        help="Also replace files that this command did not write, or that were edited.",
    ),
]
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


def _run_files(paths: list[Path] | None) -> list[Path] | None:
    for path in paths or ():
        from cosodkit import load_blocks

        load_blocks(path)
    return paths


# A command only has to declare this option: parsing it runs the files.
BlocksOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--blocks",
        metavar="FILE",
        callback=_run_files,
        help="Run a Python file that registers blocks; may be repeated.",
    ),
]


def announce(text: str) -> None:
    """Print a command's last line once, however many processes shared its work."""
    if is_first():
        typer.echo(printable(text))
