"""What stands where a file is to be written."""

from collections.abc import Callable, Sequence
from pathlib import Path


def obstacles(
    paths: Sequence[Path],
    overwrite: bool,
    why: str,
    is_ours: Callable[[Path], bool] = lambda _: False,
) -> list[str]:
    """Describe what is in the way of these files. ``why`` says why a file may not be replaced."""
    files = {path.absolute() for path in paths}
    parents, problems = {file.parent for file in files}, []
    for place in sorted(parents.union(*(parent.parents for parent in parents))):
        if place in files or place.is_file():
            problems.append(f"{place} is a file, where a folder is needed.")
        elif place.is_symlink() and not place.exists():
            problems.append(f"{place} is a link to nothing, where a folder is needed.")
    for path in paths:
        if path.is_dir():
            problems.append(f"{path} is a folder, where a file is to be written.")
        elif path.exists() and not (overwrite or is_ours(path)):
            problems.append(f"{path} {why}. Move it, or pass --overwrite.")
    return problems
