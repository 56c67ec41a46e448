"""The one rule for every file of every command.

A command replaces or deletes only what that same command wrote, and nobody has changed since.
A PNG shows this by its stamp. Any other file has a hidden record of its hash beside it.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from cosodkit_models.data.decoding import UnreadableError, opened
from cosodkit_models.files import file_digest, remove_partial_files, write_durably, write_whole
from cosodkit_models.problems import raise_problems
from cosodkit_models.stamps import Stamp, is_unedited, png_bytes, stamp_of
from cosodkit_models.threads import map_ahead, reading_threads

_PNG_END = b"IEND\xaeB`\x82"


class Outputs:
    """Checks, writes and deletes the files of one ``command``. ``overwrite`` lifts the rule."""

    def __init__(self, command: str, overwrite: bool = False) -> None:
        self.command, self.overwrite = command, overwrite
        self.stamps: dict[Path, Stamp] = {}
        """The stamp of each checked PNG that is there already, as this command wrote it."""
        self._cleared: dict[Path, tuple[int, int] | None] = {}

    def check(self, paths: Sequence[Path]) -> None:
        """Refuse, before any work, all that is in the way of writing these files."""
        targets = Counter(path.resolve() for path in paths)
        problems = [f"{path} would be written twice." for path, n in targets.items() if n > 1]
        files = {path.absolute() for path in paths}
        folders = {file.parent for file in files}
        for place in sorted(folders.union(*(folder.parents for folder in folders))):
            if place in files or place.is_file():
                problems.append(f"{place} is a file, where a folder is needed.")
            elif place.is_symlink() and not place.exists():
                problems.append(f"{place} is a link to nothing, where a folder is needed.")
        problems += filter(None, map_ahead(self._obstacle, paths, reading_threads()))
        raise_problems(problems)
        for folder in folders:
            remove_partial_files(folder)

    def write(self, path: Path, content: bytes) -> None:
        """Write a file that is no PNG, whole or not at all, and record that it is ours."""
        self._check_again(path)
        # The record goes first and still lists the old content, so a kill in between is harmless.
        lines = {self._recorded(path), self._record_line(hashlib.sha256(content).digest())}
        write_durably(_record(path), b"".join(sorted(lines)))
        write_durably(path, content)
        self._cleared[path] = _signature(path)

    def write_png(self, path: Path, image: Image.Image, stamp: Stamp | None = None) -> None:
        """Write a stamped PNG, whole or not at all."""
        content = png_bytes(image, (stamp or Stamp())._replace(command=self.command))
        self._check_again(path)
        write_whole(path, content)

    def remove(self, paths: Iterable[Path]) -> None:
        """Delete those of the files that are ours, or that ``overwrite`` cleared in the check."""
        for path in paths:
            if path.is_file() and (self._is_cleared(path) or self._is_ours(path)):
                path.unlink()
                _record(path).unlink(missing_ok=True)

    def own_stamp(self, path: Path) -> Stamp | None:
        """Return the stamp of a PNG that this command wrote and nobody has changed."""
        stamp = None
        try:
            with opened(path) as image:
                if (found := stamp_of(image)) and found.command == self.command:
                    stamp = found
                return stamp if stamp and is_unedited(image) else None
        except UnreadableError:  # a power cut may have left it unfinished, with nothing to keep
            return Stamp(self.command) if stamp and _is_cut_off(path) else None

    def _check_again(self, path: Path) -> None:
        """A person may edit a file while a long run is under way."""
        if not self._is_cleared(path) and (problem := self._obstacle(path)):
            raise FileExistsError(problem)

    def _is_cleared(self, path: Path) -> bool:
        return path in self._cleared and self._cleared[path] == _signature(path)

    def _obstacle(self, path: Path) -> str | None:
        signature = _signature(path)
        if signature and path.is_dir():
            return f"{path} is a folder, where a file is to be written."
        # Once it was checked, overwrite no longer covers a file: the change is newer than it.
        forced = self.overwrite and path not in self._cleared
        if signature and not (self._is_ours(path) or forced):
            return (
                f"{path} was not written by this command, or was edited since. "
                "Move it, or pass --overwrite."
            )
        self._cleared[path] = signature
        return None

    def _is_ours(self, path: Path) -> bool:
        if self._recorded(path):
            return True
        if stamp := self.own_stamp(path):
            self.stamps[path] = stamp
        return bool(stamp)

    def _recorded(self, path: Path) -> bytes:
        """Return the line for a file's present content if its record has that, and else nothing."""
        if not (path.is_file() and _record(path).is_file()):
            return b""
        line = self._record_line(file_digest(path))
        return line if line in _record(path).read_bytes().splitlines(keepends=True) else b""

    def _record_line(self, digest: bytes) -> bytes:
        return f"{self.command} {digest.hex()}\n".encode()


def check_apart(
    pngs: Sequence[Path], others: Sequence[Path], given: Sequence[Path], inputs: Sequence[Path]
) -> None:
    """Refuse outputs that are ``inputs``, and PNG files within the folders that were ``given``."""
    roots, sources = [path.resolve() for path in given], {x: x.resolve() for x in inputs}
    # Links lead out of a folder, to images that are read just the same.
    listed = sources.keys() - given
    read = {sources[path].parent for path in listed}
    read |= {parent.resolve() for parent in {path.parent for path in listed}}
    raise_problems(
        [
            f"{place} is among the pictures that are being read, so what is written there would "
            "replace them or be taken for them. Write it elsewhere."
            for place in sorted({parent.resolve() for parent in {path.parent for path in pngs}})
            if place in read or any(map(place.is_relative_to, roots))
        ]
    )
    clashes = {path.resolve() for path in (*pngs, *others)}.intersection(sources.values())
    raise_problems([f"{x} is one of the pictures. Write it elsewhere." for x in sorted(clashes)])
    # Beside its own picture, a mask would leave that folder with two pictures of one stem.
    beside = {(path.parent.resolve(), path.stem) for path in sources.keys() & given}
    twins = [path for path in pngs if beside and (path.parent.resolve(), path.stem) in beside]
    raise_problems([f"{x} would be taken for its own picture. Write it elsewhere." for x in twins])


def _record(path: Path) -> Path:
    return path.with_name(f".{path.name}.cosodkit")


def _signature(path: Path) -> tuple[int, int] | None:
    """Return what changes when a file is saved, or ``None`` if there is no file."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_mtime_ns, status.st_size


def _is_cut_off(path: Path) -> bool:
    return not path.read_bytes().endswith(_PNG_END)
