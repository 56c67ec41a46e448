"""A table of how sure the model is that each picture holds the object."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cosodkit_models.files import replacing
from cosodkit_models.outputs.pictures import Mask

_SUREST_SHARE = 0.002
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Row(NamedTuple):
    """A picture's path within the folder, its presence, and the share of it that is masked."""

    picture: str
    presence: float
    area: float


def presence(mask: Mask) -> float:
    """Return the mean of a mask's surest 0.2% of pixels: near 1 if the object is there."""
    count = max(round(mask.size * _SUREST_SHARE), 1)
    return float(np.partition(mask, -count, axis=None)[-count:].mean())


def write_table(rows: Iterable[Row], path: Path) -> None:
    """Write a CSV file. The byte-order mark lets spreadsheets read accents."""
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(Row._fields)
        for picture, sureness, area in rows:
            # The same path, which a spreadsheet will not take for a formula.
            name = f"./{picture}" if picture.lstrip(" ").startswith(FORMULA_STARTS) else picture
            writer.writerow([name, f"{sureness:.4f}", f"{area:.4f}"])


def is_our_table(path: Path) -> bool:
    """Whether a file has the columns that :func:`write_table` gives, and no others."""
    with path.open("rb") as file:
        return file.readline(100).rstrip() == ",".join(Row._fields).encode("utf-8-sig")
