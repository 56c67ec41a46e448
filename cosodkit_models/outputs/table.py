"""CSV tables with a row for each picture."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cosodkit_models.files import replacing
from cosodkit_models.outputs.guard import Document

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ENCODING = "utf-8-sig"  # the byte-order mark lets spreadsheets read accents


def write_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], path: Path) -> None:
    """Write rows that each start with a picture's path within its folder."""
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding=ENCODING, errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        for picture, *cells in rows:
            # The same path, which a spreadsheet will not take for a formula.
            name = f"./{picture}" if picture.lstrip(" ").startswith(FORMULA_STARTS) else picture
            writer.writerow([name, *(f"{x:.4f}" if isinstance(x, float) else x for x in cells)])


def table_document(path: Path, columns: Sequence[str]) -> Document:
    """A table is ours if it has these columns, and no others."""

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            return file.readline(100).rstrip() == ",".join(columns).encode(ENCODING)

    return path, is_ours
