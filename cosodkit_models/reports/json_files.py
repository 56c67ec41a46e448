"""Scores as JSON: a report's, and the file of ``evaluate --json``."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cosodkit_models.files import write_durably
from cosodkit_models.outputs.obstacles import obstacles
from cosodkit_models.problems import raise_problems


def json_bytes(value: Mapping[str, Any]) -> bytes:
    """Return the content of a JSON file."""
    return json.dumps(value, indent=2).encode() + b"\n"


def check_scores_file(path: Path, overwrite: bool) -> None:
    """Check, before any work, that :func:`write_scores` would replace only earlier scores."""
    raise_problems(obstacles([path], overwrite, "was not written by evaluate", _holds_scores))


def write_scores(path: Path, scores: Mapping[str, Any]) -> None:
    """Save what ``evaluate`` returned."""
    write_durably(path, json_bytes(scores))


def _holds_scores(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(100).split()[:2] == [b"{", b'"s_measure":']
