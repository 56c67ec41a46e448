"""Refusing outputs that would destroy or spoil the user's files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cosodkit_models.data.folders import raise_problems
from cosodkit_models.outputs.pictures import is_our_png
from cosodkit_models.outputs.table import is_our_table


def check_outputs(
    folder: Path,
    pictures: Sequence[Path],
    pngs: Sequence[Path],
    table: Path | None,
    overwrite: bool,
) -> None:
    """Check the files to be written for the ``pictures`` in ``folder``, before any work."""
    read = {folder.resolve()}
    read |= {place for path in pictures for place in (path.parent.resolve(), path.resolve().parent)}
    places = {parent.resolve() for parent in {path.parent for path in pngs}}
    raise_problems(
        [
            f"{place} is among the pictures that are being read, so what is written there would "
            "replace them or be taken for them. Write it elsewhere."
            for place in sorted(places)
            if place in read or place.is_relative_to(folder.resolve())
        ]
    )
    checks = [(path, is_our_png) for path in pngs] + ([(table, is_our_table)] if table else [])
    targets = Counter(path.resolve() for path, _ in checks)
    inputs = {path.resolve() for path in pictures}
    problems = [f"{path} would be written twice." for path, count in targets.items() if count > 1]
    problems += [f"{path} is one of the pictures." for path in targets.keys() & inputs]
    for path, is_ours in checks:
        if path.is_dir():
            problems.append(f"{path} is a folder. Give the name of a file.")
        elif path.exists() and not (overwrite or is_ours(path)):
            problems.append(f"{path} was not written by predict. Move it, or pass --overwrite.")
    raise_problems(problems)
