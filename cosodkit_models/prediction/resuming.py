"""What a mask is made from, so that a stopped ``predict`` can carry on."""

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
from cosodkit_models.model.pretrained import find_checkpoint, list_models
from cosodkit_models.threads import map_ahead, reading_threads


def identify_model(model: str | Path | Network, network: Network) -> tuple[str, bytes]:
    """Return a model's name for score files, and a hash of all that its masks depend on.

    The name holds its file's hash and no local path. The hash covers the weights, the recipe, and
    the code of its blocks, which may be a user's own.
    """
    digest = hashlib.sha256(checkpoint_bytes(network))
    if isinstance(model, Network):
        name, of_file = "a Network", digest.digest()
    else:
        path = find_checkpoint(model)
        name = str(model) if model in list_models() else "/".join(path.parts[-2:]).lstrip("/")
        of_file = file_digest(path)
    digest.update(version("cosodkit").encode())
    for block in dict.fromkeys(type(each) for each in network.steps.values()):
        try:
            for file in _code_files(block):
                digest.update(file.read_bytes())
        except (OSError, TypeError):  # typed at a prompt, so nothing shows that it is unchanged
            digest.update(uuid.uuid4().bytes)
    return f"{name} (sha256 {of_file.hex()[:12]})", digest.digest()


def file_digests(pictures: Sequence[Path]) -> dict[Path, bytes]:
    """Hash each file. One that cannot be opened has an empty digest."""
    digests = map_ahead(_digest_if_readable, pictures, reading_threads())
    return dict(zip(pictures, digests, strict=True))


def hash_inputs(digests: dict[Path, bytes], settings: bytes, together: bool) -> dict[Path, str]:
    """Hash each file with the ``settings`` and, if they go ``together``, with all the others."""
    others = sorted(digests.values()) if together else ()
    shared = hashlib.sha256(b"".join([settings, *others])).digest()
    return {path: hashlib.sha256(shared + each).hexdigest()[:32] for path, each in digests.items()}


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
