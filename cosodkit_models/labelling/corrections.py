"""Reading a mask that a person mended, often by painting over a copy of the predicted one."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cosodkit_models.data.decoding import UnreadableError, eight_bit, upright
from cosodkit_models.data.masks import read_mask, read_prediction

_DARK = 8


def read_correction(path: Path, predicted: Path | None) -> NDArray[np.bool_]:
    """Return the object (H, W): the bright part of a painted-over copy, or else a true mask's.

    As a true mask, a copy's faint haze would be taken for a 0/1 mask or for class numbers, and
    all that the eraser spared for the opaque object.
    """
    pixels = np.asarray(eight_bit(upright(path)).convert("RGBA"))
    levels, opaque = pixels[..., :3].max(2), pixels[..., 3] > 127
    if _is_partly_erased(levels, opaque) or (predicted and _is_copy(levels, opaque, predicted)):
        return opaque & (levels > 127)
    return read_mask(path).numpy()


def _is_partly_erased(levels: NDArray[np.uint8], opaque: NDArray[np.bool_]) -> bool:
    """A dark background is no cut-out's object. This holds even once the prediction is redone."""
    background = opaque & (levels < _DARK)
    return bool(not opaque.all() and background.mean() > 0.5 and levels[opaque].any())


def _is_copy(levels: NDArray[np.uint8], opaque: NDArray[np.bool_], predicted: Path) -> bool:
    """Whether most of the grey pixels are as predicted, or most of the picture if none is grey."""
    height, width = levels.shape
    try:
        same = opaque & (levels == read_prediction(predicted, (height, width)).numpy())
    except UnreadableError:  # a correction does not need its prediction
        return False
    grey = opaque & (levels > 0) & (levels < 255)
    return bool((same[grey] if grey.any() else same).mean() > 0.5)
