"""Masks and cut-outs as PNG files that say who wrote them."""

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


def write_png(image: Image.Image, path: Path) -> None:
    """Write a PNG whole or not at all, with none of its source's metadata but its colours."""
    info = PngInfo()
    info.add_text(*_MAKER)
    with replacing(path) as scratch:
        image.save(scratch, "PNG", compress_level=1, pnginfo=info)


def is_our_png(path: Path) -> bool:
    """Whether :func:`write_png` wrote this file. An editor that saves it again drops the mark."""
    try:
        with opened(path) as image:
            return image.info.get(_MAKER[0]) == _MAKER[1]
    except UnreadableError:
        return False
