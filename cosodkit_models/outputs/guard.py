"""Refusing outputs that would destroy or spoil the user's files."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from cosodkit_models.outputs.obstacles import obstacles
from cosodkit_models.outputs.pictures import read_stamp
from cosodkit_models.problems import raise_problems
from cosodkit_models.threads import map_ahead, reading_threads

Document: TypeAlias = tuple[Path, Callable[[Path], bool]]
"""A file that is no picture, and a test of whether cosodkit wrote it."""


def check_outputs(
    folders: Iterable[Path],
    inputs: Sequence[Path],
    pngs: Sequence[Path],
    documents: Sequence[Document],
    overwrite: bool,
) -> dict[Path, str]:
    """Check the files to be written from the ``inputs`` in ``folders``, before any work.

    Returns the stamp of each of the ``pngs`` that is there already, as cosodkit wrote it.
    """
    roots = [folder.resolve() for folder in folders]
    sources = {path.resolve() for path in inputs}
    read = {path.parent for path in sources}
    read |= {parent.resolve() for parent in {path.parent for path in inputs}}
    places = {parent.resolve() for parent in {path.parent for path in pngs}}
    raise_problems(
        [
            f"{place} is among the pictures that are being read, so what is written there would "
            "replace them or be taken for them. Write it elsewhere."
            for place in sorted(places)
            if place in read or any(map(place.is_relative_to, roots))
        ]
    )
    outputs = [*pngs, *(path for path, _ in documents)]
    targets = Counter(path.resolve() for path in outputs)
    problems = [f"{path} would be written twice." for path, count in targets.items() if count > 1]
    problems += [f"{path} is one of the pictures." for path in targets.keys() & sources]
    there = [path for path in pngs if path.is_file()]
    found = zip(there, map_ahead(read_stamp, there, reading_threads()), strict=True)
    stamps = {path: stamp for path, stamp in found if stamp is not None}
    ours = {*stamps, *(path for path, is_ours in documents if path.is_file() and is_ours(path))}
    why = "was not written by cosodkit, or was edited since"
    raise_problems(problems + obstacles(outputs, overwrite, why, lambda path: path in ours))
    return stamps
