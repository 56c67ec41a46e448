"""The files of a report, none of which replaces another file unasked."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from cosodkit_models.files import write_durably
from cosodkit_models.outputs.obstacles import obstacles
from cosodkit_models.problems import raise_problems
from cosodkit_models.reports import figures, spreadsheets, tables
from cosodkit_models.reports.comparison import Comparison
from cosodkit_models.reports.json_files import json_bytes

_FILES: dict[str, Callable[[Comparison], bytes]] = {
    "table.json": lambda comparison: json_bytes(comparison.to_dict()),
    "table.csv": spreadsheets.table_csv,
    "table.md": lambda comparison: tables.markdown_table(comparison).encode(),
    "table.tex": lambda comparison: tables.latex_table(comparison).encode(),
    "groups.csv": spreadsheets.groups_csv,
    "images.csv": spreadsheets.images_csv,
    "curves.pdf": lambda comparison: figures.render(figures.curves_figure(comparison), "pdf"),
}


def check_report(out: Path, illustrated: Iterable[str], overwrite: bool) -> None:
    """Check, before any work, that a report can be written in ``out`` and destroys nothing."""
    paths = [out / name for name in (*_FILES, *map(_examples_name, illustrated))]
    raise_problems(obstacles(paths, overwrite, "exists"))


def write_report(
    comparison: Comparison, out: Path, pictures: Mapping[str, Mapping[Path, Path]]
) -> None:
    """Write the tables and figures. ``pictures[data]`` gives the picture of each true mask."""
    # All is made first, so that a failure cannot leave half a new report among an old one.
    contents = {name: make(comparison) for name, make in _FILES.items()}
    for data, of_mask in pictures.items():
        figure = figures.examples_figure(comparison, data, of_mask)
        contents[_examples_name(data)] = figures.render(figure, "pdf")
    for name, content in contents.items():
        write_durably(out / name, content)


def _examples_name(data: str) -> str:
    return f"examples-{data}.pdf"
