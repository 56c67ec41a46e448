"""Reading a mask that a person mended, often by painting over a copy of the predicted one."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cosodkit_models.data.decoding import UnreadableError, eight_bit, is_lossy, upright
from cosodkit_models.data.masks import read_mask, read_prediction

_DARK = 8
_LOSSY_NOISE = 8


def read_correction(path: Path, predicted: Path | None) -> NDArray[np.bool_]:
    """Return the object (H, W): the bright part of a painted-over copy, or else a true mask's.

    As a true mask, a copy's faint haze would be taken for a 0/1 mask or for class numbers, and
    all that the eraser spared for the opaque object.
    """
    image = upright(path)
    pixels = np.asarray(eight_bit(image).convert("RGBA"))
    levels, opaque = pixels[..., :3].max(2), pixels[..., 3] > 127
    noise = _LOSSY_NOISE if is_lossy(path, image) else 0
    if _is_partly_erased(levels, opaque) or (
        predicted and _is_copy(levels, opaque, predicted, noise)
    ):
        return opaque & (levels > 127)
    return read_mask(path).numpy()


def _is_partly_erased(levels: NDArray[np.uint8], opaque: NDArray[np.bool_]) -> bool:
    """A dark background is no cut-out's object. This holds even once the prediction is redone."""
    background = opaque & (levels < _DARK)
    return bool(not opaque.all() and background.mean() > 0.5 and levels[opaque].any())


def _is_copy(
    levels: NDArray[np.uint8], opaque: NDArray[np.bool_], predicted: Path, noise: int
) -> bool:
    """Whether most of the grey pixels are as predicted, or most of the picture if none is grey."""
    height, width = levels.shape
    try:
        before = read_prediction(predicted, (height, width)).numpy()
    except UnreadableError:  # a correction does not need its prediction
        return False
    same = opaque & (abs(levels.astype(np.int16) - before) <= noise)
    grey = opaque & (levels > noise) & (levels < 255 - noise)
    return bool((same[grey] if grey.any() else same).mean() > 0.5)
