"""Masks and cut-outs as Pillow images."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Mask: TypeAlias = NDArray[np.float32]
"""(H, W), in [0, 1]."""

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
