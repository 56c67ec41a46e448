"""The commands that score masks."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import OverwriteOption
from cosodkit_models.files import json_bytes, printable

app = typer.Typer()

_Protocol = Annotated[
    str, typer.Option(help="pysodmetrics, or eval-co-sod to compare with tables made by that tool.")
]
_Out = Annotated[
    Path | None, typer.Option(help="A folder for tables, scores by group and image, and figures.")
]


@app.command()
def evaluate(
    predictions: Annotated[Path, typer.Argument(help="The folder that predict wrote.")],
    masks: Annotated[Path, typer.Argument(help="The true masks, in the same layout.")],
    json_file: Annotated[Path | None, typer.Option("--json", help="Also save the scores.")] = None,
    protocol: _Protocol = "pysodmetrics",
    out: _Out = None,
    pictures: Annotated[
        Path | None, typer.Option(help="The pictures, for a figure of the best and worst.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score predictions against true masks."""
    from cosodkit_models.outputs.guard import Outputs

    outputs = Outputs("evaluate", overwrite)
    outputs.check([json_file] if json_file else [])
    scores = models.evaluate(
        predictions,
        masks,
        protocol=protocol,
        out=out,
        pictures=pictures,
        overwrite=overwrite,
        progress=True,
    )
    for name, value in scores.items():
        text = format(value, ".4f") if isinstance(value, float) else str(value)
        typer.echo(f"{name:<16}{printable(text)}")
    if json_file is not None:
        outputs.write(json_file, json_bytes(scores))


@app.command()
def compare(
    method: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=FOLDER",
            help="A method's predictions; with several data sets, in a folder for each. For "
            "several seeds, repeat the name or use a wildcard.",
        ),
    ],
    masks: Annotated[
        list[str],
        typer.Option(metavar="NAME=FOLDER", help="A data set's true masks; may be repeated."),
    ],
    pictures: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FOLDER",
            help="A data set's pictures, for a figure of the first method's wins and losses.",
        ),
    ] = None,
    measure: Annotated[
        list[str] | None,
        typer.Option(help="A column; may be repeated. The default: s_measure, mae, max_f, max_e."),
    ] = None,
    protocol: _Protocol = "pysodmetrics",
    out: _Out = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a table of methods by data sets, with the mean and spread over seeds."""
    from rich.console import Console

    from cosodkit_models.reports.comparison import USUAL_MEASURES
    from cosodkit_models.reports.tables import terminal_tables

    comparison = models.compare(
        _named_folders("--method", method),
        _one_folder_each("--masks", masks),
        out,
        pictures=_one_folder_each("--pictures", pictures or []),
        measures=measure or USUAL_MEASURES,
        protocol=protocol,
        overwrite=overwrite,
        progress=True,
    )
    Console().print(*terminal_tables(comparison))


def _named_folders(option: str, texts: Sequence[str]) -> dict[str, list[Path]]:
    named: dict[str, list[Path]] = {}
    for text in texts:
        # Names and paths may both hold "=", as in alpha=0.5=runs/seed=1.
        for at in (at for at, sign in enumerate(text[:-1]) if sign == "="):
            if folders := _matching_folders(text[at + 1 :]):
                named.setdefault(text[:at], []).extend(folders)
                break
        else:
            raise ValueError(f"{option} {text!r} is not NAME=FOLDER, or there is no such folder.")
    return named


def _one_folder_each(option: str, texts: Sequence[str]) -> dict[str, Path]:
    named = _named_folders(option, texts)
    for name, folders in named.items():
        if len(folders) > 1:
            raise ValueError(f"{option} gives {name!r} both {folders[0]} and {folders[1]}.")
    return {name: folders[0] for name, folders in named.items()}


def _matching_folders(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    # Path.glob refuses an absolute pattern.
    found = [path] if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    return sorted(each for each in found if each.is_dir())
