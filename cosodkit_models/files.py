"""Files: written whole or not at all, hashed, and named in messages."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_SCRATCH_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")


def write_whole(path: Path, content: bytes, sync: bool = False) -> None:
    """Replace a file in one step, so that a killed program leaves the old one or the new."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with scratch.open("wb") as file:
                file.write(content)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            try:
                scratch.replace(path)
                return
            except FileNotFoundError:  # another program took it for a killed one's, so try again
                if scratch.exists():
                    raise
        finally:
            scratch.unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    """Replace a file so that even a power cut leaves the old one or the new."""
    remove_partial_files(path.parent)
    write_whole(path, content, sync=True)


def remove_partial_files(folder: Path) -> None:
    """Delete the scratch files that a killed program left in a folder."""
    for scratch in folder.glob(".*.partial"):
        if _SCRATCH_NAME.fullmatch(scratch.name):
            with suppress(OSError):  # gone already, in use on Windows, or another user's
                scratch.unlink()


@contextmanager
def locked(path: Path, if_in_use: str) -> Iterator[None]:
    """Hold a lock file, which the system frees if the program is killed, or raise at once."""
    from filelock import FileLock, Timeout  # `cosodkit --help` need not wait for it

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise FileExistsError(if_in_use) from None
    with lock:
        yield


def file_digest(path: Path) -> bytes:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def json_bytes(value: Any) -> bytes:
    """Return the content of a JSON file for people to read."""
    return json.dumps(value, indent=2).encode() + b"\n"


def printable(text: str) -> str:
    """Spell out the control characters that a file's name may hold, and a terminal would obey."""
    return re.sub(
        r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text
    )
