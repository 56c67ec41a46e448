"""The files of a report."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from cosodkit_models.files import json_bytes
from cosodkit_models.outputs.guard import Outputs
from cosodkit_models.reports import figures, spreadsheets, tables
from cosodkit_models.reports.comparison import Comparison

_FILES: dict[str, Callable[[Comparison], bytes]] = {
    "table.json": lambda comparison: json_bytes(comparison.to_dict()),
    "table.csv": spreadsheets.table_csv,
    "table.md": lambda comparison: tables.markdown_table(comparison).encode(),
    "table.tex": lambda comparison: tables.latex_table(comparison).encode(),
    "groups.csv": spreadsheets.groups_csv,
    "images.csv": spreadsheets.images_csv,
    "curves.pdf": lambda comparison: figures.render(figures.curves_figure(comparison), "pdf"),
}


def check_report(out: Path, illustrated: Iterable[str], outputs: Outputs) -> None:
    """Check, before any work, that a report can be written in ``out`` and destroys nothing."""
    outputs.check([out / name for name in (*_FILES, *map(_examples_name, illustrated))])


def write_report(
    comparison: Comparison, out: Path, pictures: Mapping[str, Mapping[Path, Path]], outputs: Outputs
) -> None:
    """Write the tables and figures. ``pictures[data]`` gives the picture of each true mask."""
    # All is made first, so that a failure cannot leave half a new report among an old one.
    contents = {name: make(comparison) for name, make in _FILES.items()}
    for data, of_mask in pictures.items():
        figure = figures.examples_figure(comparison, data, of_mask)
        contents[_examples_name(data)] = figures.render(figure, "pdf")
    for name, content in contents.items():
        outputs.write(out / name, content)
    outputs.remove(path for path in out.glob(_examples_name("*")) if path.name not in contents)


def _examples_name(data: str) -> str:
    return f"examples-{data}.pdf"
