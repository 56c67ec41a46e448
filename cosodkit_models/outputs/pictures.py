"""Masks and cut-outs as PNG files that say who wrote them."""

import zlib
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cosodkit_models.data.decoding import UnreadableError, opened
from cosodkit_models.files import replacing

Mask: TypeAlias = NDArray[np.float32]
"""(H, W), in [0, 1]."""

_MAKER = ("Software", "cosodkit")
_STAMP_KEY = "cosodkit"
_ROWS_AT_ONCE = 64


def to_grey(mask: Mask) -> Image.Image:
    """Return a mask as 8-bit grey, not stretched."""
    levels = np.empty(mask.shape, np.uint8)
    for start in range(0, len(mask), _ROWS_AT_ONCE):  # no second copy of a large mask
        rows = slice(start, start + _ROWS_AT_ONCE)
        levels[rows] = (mask[rows] * 255).round()
    return Image.fromarray(levels)


def cut_out(picture: Image.Image, alpha: Image.Image) -> Image.Image:
    """Return the picture with a grey mask as its alpha. What is fully clear is also erased."""
    visible = alpha.point([0] + [255] * 255)
    kept = Image.composite(picture, Image.new("RGB", picture.size), visible)
    kept.putalpha(alpha)
    kept.info = picture.info
    return kept


def write_png(image: Image.Image, path: Path, stamp: str = "") -> None:
    """Write a PNG whole or not at all, with none of its source's metadata but its colours."""
    info = PngInfo()
    info.add_text(*_MAKER)
    info.add_text(_STAMP_KEY, f"{_checksum(image)} {stamp}")
    # A mask is runs of one level, which this strategy packs smaller in the same time.
    strategy = zlib.Z_RLE if image.mode == "L" else zlib.Z_DEFAULT_STRATEGY
    with replacing(path) as scratch:
        image.save(scratch, "PNG", compress_level=1, compress_type=strategy, pnginfo=info)


def read_stamp(path: Path) -> str | None:
    """Return the stamp that :func:`write_png` was given, or ``None`` if the file is another's.

    So is one whose pixels were edited, since some editors keep text that marks it as ours.
    """
    ours = False
    try:
        with opened(path) as image:
            ours = image.info.get(_MAKER[0]) == _MAKER[1]
            checksum, _, stamp = image.info.get(_STAMP_KEY, "").partition(" ")
            return stamp if ours and checksum == _checksum(image) else None
    except UnreadableError:
        return "" if ours else None  # cut off, and so worth nothing


def _checksum(image: Image.Image) -> str:
    return f"{zlib.crc32(image.tobytes()):08x}"
