"""The stamp in each PNG that cosodkit writes: which command wrote it, and from what."""

import io
import json
import zlib
from typing import NamedTuple

from PIL import Image
from PIL.PngImagePlugin import PngInfo

_KEY = "cosodkit"
_OWN_METADATA = {"Software", _KEY, "icc_profile"}


class Stamp(NamedTuple):
    """What a PNG says of itself. A field that was not recorded is empty."""

    command: str = ""
    inputs: str = ""
    """A hash of all that the pixels depend on, by which ``predict`` carries on."""
    source: str = ""
    """The fingerprint of the image that a mask is for."""
    model: str = ""
    corrected: bool = False
    """Whether an exported mask is a person's correction."""


def png_bytes(image: Image.Image, stamp: Stamp) -> bytes:
    """Return a stamped PNG file, with none of its source's metadata but its colour profile."""
    recorded = {key: value for key, value in stamp._asdict().items() if value}
    info, file = PngInfo(), io.BytesIO()
    info.add_text("Software", "cosodkit")
    info.add_text(_KEY, f"{_checksum(image)} {json.dumps(recorded)}")
    # A mask is runs of one level, which this strategy packs smaller in the same time.
    strategy = zlib.Z_RLE if image.mode == "L" else zlib.Z_DEFAULT_STRATEGY
    image.save(file, "PNG", compress_level=1, compress_type=strategy, pnginfo=info)
    return file.getvalue()


def stamp_of(image: Image.Image) -> Stamp | None:
    """Return an opened file's stamp, if it has one. Some editors keep it in what they save."""
    if _KEY not in image.info:
        return None
    _, _, text = str(image.info[_KEY]).partition(" ")
    if not text.startswith("{"):  # the first format: only predict's files hold their inputs
        return Stamp("predict" if text else "", text)
    try:
        recorded = json.loads(text)
    except (ValueError, RecursionError):
        return Stamp()
    empty = Stamp._field_defaults
    return Stamp(**{key: type(empty[key])(recorded[key]) for key in recorded.keys() & empty})


def is_unedited(image: Image.Image) -> bool:
    """Whether a stamped file has the pixels that it was written with, and no added metadata."""
    same_pixels = str(image.info[_KEY]).startswith(f"{_checksum(image)} ")
    return same_pixels and image.info.keys() <= _OWN_METADATA


def _checksum(image: Image.Image) -> str:
    return f"{zlib.crc32(image.tobytes()):08x}"
