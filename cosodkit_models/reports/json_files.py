"""Scores as JSON: a report's, and the file of ``evaluate --json``."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cosodkit_models.files import replacing


def json_bytes(value: Mapping[str, Any]) -> bytes:
    """Return the content of a JSON file."""
    return json.dumps(value, indent=2).encode() + b"\n"


def check_scores_file(path: Path, overwrite: bool) -> None:
    """Check, before any work, that :func:`write_scores` would replace only earlier scores."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give --json the name of a file.")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            if file.read(100).split()[:2] != [b"{", b'"s_measure":']:
                raise FileExistsError(
                    f"{path} was not written by evaluate. Move it, or pass --overwrite."
                )


def write_scores(path: Path, scores: Mapping[str, Any]) -> None:
    """Save what ``evaluate`` returned."""
    with replacing(path) as scratch:
        scratch.write_bytes(json_bytes(scores))
