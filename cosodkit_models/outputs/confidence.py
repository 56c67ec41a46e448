"""What a soft mask says of itself. A mask is floats from 0 to 1, or bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cosodkit_models.outputs.pictures import to_grey

_SUREST_SHARE = 0.002
_SMALL_OBJECT = 0.002
_ROOTS = np.sqrt(np.arange(256))
_CHANCES = _ROOTS / (_ROOTS + _ROOTS[::-1])


def presence(mask: NDArray[Any]) -> float:
    """Return the mean of a mask's surest 0.2% of pixels: near 1 if the object is there."""
    count = max(round(mask.size * _SUREST_SHARE), 1)
    return float(np.partition(mask, -count, axis=None)[-count:].mean()) / _white(mask)


def area(mask: NDArray[Any]) -> float:
    """Return the share of a mask's pixels that are above one half."""
    return np.count_nonzero(mask > _white(mask) / 2) / mask.size


def doubt(mask: NDArray[Any]) -> float:
    """Return 1 less the IoU that the mask at 0.5 is expected to have.

    Each level, in 8 bits, is taken for a chance once its logit is halved: a network is surer than
    it should be. A small object's area is added to both sides, so a surely blank mask has no doubt.
    """
    grey = Image.fromarray(mask) if mask.dtype == np.uint8 else to_grey(mask)
    counts = np.array(grey.histogram())
    missed, found = (counts * _CHANCES).reshape(2, -1).sum(1)
    small = _SMALL_OBJECT * mask.size
    return float(1 - (found + small) / (counts[128:].sum() + missed + small))


def _white(mask: NDArray[Any]) -> int:
    return 255 if mask.dtype == np.uint8 else 1
