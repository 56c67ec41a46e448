"""CSV tables with a row for each picture."""

from collections.abc import Iterable, Sequence
from typing import Any

from cosodkit_models.outputs.csv_text import csv_bytes, is_formula


def table_bytes(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return a file of rows that each start with a picture's path within its folder."""
    return csv_bytes([columns, *(_cells(*row) for row in rows)])


def _cells(picture: str, *figures: Any) -> list[Any]:
    name = f"./{picture}" if is_formula(picture) else picture  # the same path, as plain text
    return [name, *(f"{each:.4f}" if isinstance(each, float) else each for each in figures)]
