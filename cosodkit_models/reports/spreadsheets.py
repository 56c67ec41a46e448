"""Every measure as CSV: for each method and data set, each group, and each image."""

from collections.abc import Iterator, Sequence
from typing import Any

from cosodkit_models.outputs.csv_text import csv_bytes, is_formula
from cosodkit_models.reports.comparison import HEADINGS, Comparison, Run


def table_csv(comparison: Comparison) -> bytes:
    """Return a row for each method and data set, with means and spreads over the seeds."""
    rows = []
    for method in comparison.methods:
        for data, runs in comparison.runs.items():
            figures: dict[str, float | None] = {"seeds": len(runs[method])}
            for key in HEADINGS:
                figures[key] = comparison.mean(data, method, key)
                figures[f"{key}_std"] = comparison.spread(data, method, key)
            row = {**_label(comparison, method, data), **figures, **comparison.counts(data)}
            rows.append(row | {"model": comparison.model(data, method)})
    return _csv(rows)


def groups_csv(comparison: Comparison) -> bytes:
    """Return a row for each group of each run."""
    return _csv(
        [
            {**label, "group": group, **scores, "model": run.model}
            for label, run in _labelled_runs(comparison)
            for group, scores in run.groups.items()
        ]
    )


def images_csv(comparison: Comparison) -> bytes:
    """Return a row for each image of each run."""
    return _csv(
        [
            {**label, "image": pair.name, **scores, "model": run.model}
            for label, run in _labelled_runs(comparison)
            for pair, scores in zip(run.pairs, run.images, strict=True)
        ]
    )


def _label(comparison: Comparison, method: str, data: str) -> dict[str, str]:
    return {"method": method, "data": data, "protocol": comparison.protocol}


def _labelled_runs(comparison: Comparison) -> Iterator[tuple[dict[str, str], Run]]:
    for method in comparison.methods:
        for data, runs in comparison.runs.items():
            label = _label(comparison, method, data)
            yield from ((label | {"folder": run.folder}, run) for run in runs[method])


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    return csv_bytes([rows[0], *(map(_inert, row.values()) for row in rows)])


def _inert(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if is_formula(cell) else cell
