"""Masks and cut-outs as PNG files that say who wrote them."""

from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cosodkit_models.files import replacing

Mask: TypeAlias = NDArray[np.float32]
"""(H, W), in [0, 1]."""

_MAKER = ("Software", "cosodkit")


def to_grey(mask: Mask) -> Image.Image:
    """Return a mask as 8-bit grey, not stretched."""
    return Image.fromarray((mask * 255).round().astype(np.uint8))


def cut_out(picture: Image.Image, mask: Mask) -> Image.Image:
    """Return the picture with the mask as its alpha. What is fully clear is also erased."""
    alpha = to_grey(mask)
    visible = alpha.point([0] + [255] * 255)
    kept = Image.composite(picture, Image.new("RGB", picture.size), visible)
    return Image.merge("RGBA", (*kept.split(), alpha))


def write_png(image: Image.Image, path: Path) -> None:
    """Write a PNG whole or not at all, with none of its source's metadata."""
    info = PngInfo()
    info.add_text(*_MAKER)
    with replacing(path) as scratch:
        image.save(scratch, "PNG", compress_level=1, pnginfo=info)


def is_our_png(path: Path) -> bool:
    """Whether :func:`write_png` wrote this file. An editor that saves it again drops the mark."""
    try:
        with Image.open(path) as image:
            return image.info.get(_MAKER[0]) == _MAKER[1]
    except OSError:
        return False
