"""CSV as spreadsheets read it."""

import csv
import io
from collections.abc import Iterable
from typing import Any


def csv_bytes(rows: Iterable[Iterable[Any]], encoding: str = "utf-8-sig") -> bytes:
    """Return a file's content. The byte-order mark lets spreadsheets read accents."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(encoding, "backslashreplace")


def is_formula(cell: Any) -> bool:
    """Whether a spreadsheet would run this cell."""
    return isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
