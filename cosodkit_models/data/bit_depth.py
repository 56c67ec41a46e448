"""Bringing 16-bit and float images to 8 bits. Pillow's own conversion clips them at 255."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cosodkit_models.data.decoding import (
    PictureSource,
    UnreadableError,
    name_of,
    opened,
    to_bytes,
    upright,
)

# Cameras and scanners put 8 to 14 bits into 16 without scaling them, and seldom say so.
_WHITES = (255, 1023, 4095, 16383, 65535)
_PIXELS_FOR_EACH_HOT_ONE, _LEAST_HOT_VALUES = 100_000, 3
_OVERSHOOT = 0.2  # resizing and sharpening take floats a little past black and white
_BRIGHTEST_UNIT_FLOAT, _DIMMEST_BYTE_FLOAT = 2, 16


def is_deep(image: Image.Image) -> bool:
    """Whether an image is grey with more than 8 bits."""
    return image.mode.startswith("I") or image.mode == "F"


def eight_bit(image: Image.Image, source: PictureSource) -> Image.Image:
    """Return what :func:`upright` gave for ``source`` with 8 bits in each channel."""
    if is_deep(image):
        levels = np.asarray(image)
    elif image.info.get("deep_colour") and isinstance(source, str | Path) and _is_dark(image):
        levels = _deep_colour(image, source)
    else:
        return image
    if image.mode == "F":
        white = _float_white(levels, source)
    else:
        white = image.info.get("white") or _integer_white(levels)
    scaled = to_bytes(levels, white)
    result = Image.fromarray(255 - scaled if image.info.get("white_is_zero") else scaled)
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result


def _integer_white(levels: NDArray[Any]) -> int:
    """Return the top of the fewest bits that hold the data."""
    if not (levels.astype(np.int32) % 257).any():  # bytes that were scaled to 16 bits
        return _WHITES[-1]
    brightest = _brightest(levels, _WHITES[-1])
    return next((white for white in _WHITES if brightest <= white), brightest)


def _brightest(levels: NDArray[Any], saturated: int) -> int:
    """Return the brightest level, but for saturated pixels and a sensor's few hot ones."""
    values = levels[levels != saturated]
    at = values.size - 1 - max(values.size // _PIXELS_FOR_EACH_HOT_ONE, _LEAST_HOT_VALUES)
    return int(np.partition(values, at)[at]) if at >= 0 else int(values.max(initial=0))


def _float_white(levels: NDArray[Any], source: PictureSource) -> int:
    """Return the range that holds the bulk of the values, so that a few strays decide nothing."""
    values = levels[np.isfinite(levels) & (levels != 0)]
    low, high = np.percentile(values, [1, 99]) if values.size else (0, 0)
    white = next((white for white in _WHITES if high <= white * (1 + _OVERSHOOT)), 0)
    if high < _DIMMEST_BYTE_FLOAT:
        white = 1 if high <= _BRIGHTEST_UNIT_FLOAT else 0
    if not white or low < -_OVERSHOOT * white:
        raise UnreadableError(
            f"The floats in {name_of(source)} run from {low:g} to {high:g}, so black and white "
            "are unclear. Scale them to run from 0 to 1."
        )
    return white


def _is_dark(image: Image.Image) -> bool:
    """Whether the high bytes of 16-bit colours leave room for the data to have fewer bits."""
    return _brightest(np.asarray(image)[..., :3], 255) <= _WHITES[-2] // 256


def _deep_colour(image: Image.Image, path: str | Path) -> NDArray[np.uint16]:
    """Return 16-bit colours (H, W, 3). Pillow keeps only their high bytes, so it reads twice."""
    high = np.asarray(image)[..., :3].astype(np.uint16)
    with opened(path) as again:
        if again.tile[0].args == "LA;16B":  # as RGBA, its second byte is the grey's low one
            again.tile = [tile._replace(args="RGBA") for tile in again.tile]
            return high * 256 + np.asarray(upright(again))[..., 1:2]
        again.tile = [tile._replace(args=_swap_bytes(tile.args)) for tile in again.tile]
        return high * 256 + np.asarray(upright(again))[..., :3]


def _swap_bytes(arguments: Any) -> Any:
    """Change the byte order in a decoder's arguments, which start with its raw mode."""
    if not isinstance(arguments, str):
        return (_swap_bytes(arguments[0]), *arguments[1:])
    order = sys.byteorder[0].upper() if arguments[-1] == "N" else arguments[-1]
    return arguments[:-1] + ("L" if order == "B" else "B")
