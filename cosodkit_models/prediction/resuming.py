"""Stamps that say what a mask was made from, so that a stopped ``predict`` can carry on."""

import hashlib
import inspect
import sys
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from cosodkit_models.files import file_digest
from cosodkit_models.model.checkpoint import checkpoint_bytes
from cosodkit_models.model.network import Network
from cosodkit_models.threads import map_ahead, reading_threads


def model_digest(network: Network) -> bytes:
    """Hash the weights, the recipe, and the code of its blocks, which may be a user's own."""
    digest = hashlib.sha256(checkpoint_bytes(network))
    digest.update(version("cosodkit").encode())
    for block in dict.fromkeys(type(each) for each in network.steps.values()):
        try:
            for file in _code_files(block):
                digest.update(file.read_bytes())
        except (OSError, TypeError):  # typed at a prompt, so nothing shows that it is unchanged
            digest.update(uuid.uuid4().bytes)
    return digest.digest()


def stamp_pictures(pictures: Sequence[Path], settings: bytes, together: bool) -> dict[Path, str]:
    """Hash each file with the ``settings`` and, if they go ``together``, with all the others."""
    digests = list(map_ahead(_digest_if_readable, pictures, reading_threads()))
    shared = hashlib.sha256(b"".join([settings, *(sorted(digests) if together else ())])).digest()
    return {
        path: hashlib.sha256(shared + digest).hexdigest()[:32]
        for path, digest in zip(pictures, digests, strict=True)
    }


def _code_files(block: type) -> list[Path]:
    """Return a block's file and, for a user's own, the modules imported from beside it."""
    file = Path(inspect.getfile(block))
    if block.__module__.partition(".")[0] == "cosodkit":
        return [file]
    # Not getattr, which would make a lazy module load.
    loaded = (
        inspect.getattr_static(module, "__file__", None)
        for module in list(sys.modules.values())
        if module is not sys.modules.get("__main__")
    )
    paths = {Path(each) for each in loaded if isinstance(each, str)}
    return sorted({file, *(path for path in paths if path.parent == file.parent)})


def _digest_if_readable(path: Path) -> bytes:
    try:
        return file_digest(path)
    except OSError:  # reading it as a picture will say why
        return b""
