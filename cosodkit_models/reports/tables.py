"""The table of methods by data sets, for a terminal, Markdown and LaTeX."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from cosodkit.metrics import LOWER_IS_BETTER
from cosodkit_models.reports.comparison import HEADINGS, Comparison
from cosodkit_models.reports.reading import NO_MODEL

_DIGITS = 3
# Braces keep [ and * at the start of a row from being read as arguments of the \\ before it.
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
)


class _Cell(NamedTuple):
    figures: list[str]
    """The mean, and the spread if there is one."""
    best: bool


def terminal_tables(comparison: Comparison) -> Iterator[Table | Text]:
    """Yield a table for each data set, since side by side they would not fit, and then a note."""
    for data in comparison.runs:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        table.add_column(Text(data), overflow="fold")
        for measure in comparison.measures:
            table.add_column(_heading(measure, "↑", "↓"), overflow="fold")
        for method in comparison.methods:
            cells = _cells(comparison, data, method)
            texts = (Text(" ± ".join(figures), "bold" if best else "") for figures, best in cells)
            table.add_row(Text(method), *texts)
        yield table
    yield Text(_note(comparison))


def markdown_table(comparison: Comparison) -> str:
    """Return a pipe table, with each column's best in bold."""
    header = ["Method"] + [
        f"{_markdown(data)} {_heading(measure, '↑', '↓')}"
        for data in comparison.runs
        for measure in comparison.measures
    ]
    rule = ["---"] + ["---:"] * (len(header) - 1)
    rows = [[_markdown(name), *row] for name, row in _rows(comparison, " ± ", "**%s**").items()]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    models = [f"\n{_markdown(text)}" for text in _models(comparison)]
    return "\n".join([*lines, "", _markdown(_note(comparison)), *models, ""])


def latex_table(comparison: Comparison) -> str:
    """Return a ``table*`` that needs the booktabs package, with each column's best in bold."""
    width, sets = len(comparison.measures), range(len(comparison.runs))
    spans = [rf"\multicolumn{{{width}}}{{c}}{{{_latex(data)}}}" for data in comparison.runs]
    headings = [_heading(key, r"$\uparrow$", r"$\downarrow$") for key in comparison.measures]
    rows = _rows(comparison, r"\,$\pm$\,", r"\textbf{%s}")
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex(_note(comparison))}}}",
        rf"\begin{{tabular}}{{l{'c' * width * len(sets)}}}",
        r"\toprule",
        _latex_row("", *spans),
        " ".join(rf"\cmidrule(lr){{{at * width + 2}-{(at + 1) * width + 1}}}" for at in sets),
        _latex_row("Method", *headings * len(sets)),
        r"\midrule",
        *(_latex_row(_latex(method), *row) for method, row in rows.items()),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
        *(f"% {text}" for text in _models(comparison)),
    ]
    return "\n".join(lines) + "\n"


def _rows(comparison: Comparison, plus_minus: str, bold: str) -> dict[str, list[str]]:
    return {
        method: [
            (bold if best else "%s") % plus_minus.join(figures)
            for data in comparison.runs
            for figures, best in _cells(comparison, data, method)
        ]
        for method in comparison.methods
    }


def _cells(comparison: Comparison, data: str, method: str) -> Iterator[_Cell]:
    for measure in comparison.measures:
        # Means that are printed alike share the first place.
        means = {
            name: round(comparison.mean(data, name, measure), _DIGITS)
            for name in comparison.methods
        }
        best = (min if measure in LOWER_IS_BETTER else max)(means.values())
        figures = means[method], comparison.spread(data, method, measure)
        texts = [f"{figure:.{_DIGITS}f}" for figure in figures if figure is not None]
        yield _Cell(texts, len(means) > 1 and means[method] == best)


def _heading(measure: str, up: str, down: str) -> str:
    return f"{HEADINGS[measure]} {down if measure in LOWER_IS_BETTER else up}"


def _note(comparison: Comparison) -> str:
    sizes = [
        "{0} {images} ({empty_masks} with an empty mask)".format(data, **comparison.counts(data))
        for data in comparison.runs
    ]
    note = f"Protocol: {comparison.protocol}. Images: {', '.join(sizes)}."
    seeds = {name: len(runs) for name, runs in next(iter(comparison.runs.values())).items()}
    if several := [f"{name} {count}" for name, count in seeds.items() if count > 1]:
        note += f" Mean and sample standard deviation over seeds: {', '.join(several)}."
    return note


def _models(comparison: Comparison) -> list[str]:
    """Return a sentence for each method whose predictions record their model."""
    sentences = (
        f"Model of {method}: {model}."
        for method in comparison.methods
        for data in comparison.runs
        if (model := comparison.model(data, method)) != NO_MODEL
    )
    return list(dict.fromkeys(sentences))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_row(*cells: str) -> str:
    return " & ".join(cells) + r" \\"
