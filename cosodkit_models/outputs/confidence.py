"""What a soft mask says of itself. A mask is floats from 0 to 1, or bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SUREST_SHARE = 0.002
_SMALL_OBJECT = 0.002


def presence(mask: NDArray[Any]) -> float:
    """Return the mean of a mask's surest 0.2% of pixels: near 1 if the object is there."""
    count = max(round(mask.size * _SUREST_SHARE), 1)
    return float(np.partition(mask, -count, axis=None)[-count:].mean()) / _white(mask)


def area(mask: NDArray[Any]) -> float:
    """Return the share of a mask's pixels that are above one half."""
    return np.count_nonzero(mask > _white(mask) / 2) / mask.size


def doubt(mask: NDArray[Any]) -> float:
    """Return 1 less the IoU that the mask at 0.5 would have, if its levels were true chances.

    A small object's area is added to both sides of the ratio, so a surely blank mask has no doubt.
    """
    white = _white(mask)
    inside = mask[mask > white / 2]
    found, everywhere = (float(each.sum(dtype=np.float64)) / white for each in (inside, mask))
    small = _SMALL_OBJECT * mask.size
    return 1 - (found + small) / (len(inside) + everywhere - found + small)


def _white(mask: NDArray[Any]) -> int:
    return 255 if mask.dtype == np.uint8 else 1
