"""CSV tables with a row for each picture."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cosodkit_models.files import write_durably
from cosodkit_models.outputs.csv_text import csv_bytes, is_formula
from cosodkit_models.outputs.guard import Document


def write_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], path: Path) -> None:
    """Write rows that each start with a picture's path within its folder."""
    write_durably(path, csv_bytes([columns, *(_cells(*row) for row in rows)]))


def table_document(path: Path, columns: Sequence[str]) -> Document:
    """A table is ours if it has these columns, and no others."""

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            return file.readline(100).rstrip() == csv_bytes([columns]).rstrip()

    return path, is_ours


def _cells(picture: str, *figures: Any) -> list[Any]:
    name = f"./{picture}" if is_formula(picture) else picture  # the same path, as plain text
    return [name, *(f"{each:.4f}" if isinstance(each, float) else each for each in figures)]
