"""Reading a mask that a person mended, by one rule that looks at that file alone."""

from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cosodkit_models.data.bit_depth import is_deep
from cosodkit_models.data.decoding import UnreadableError, is_lossy, upright
from cosodkit_models.data.masks import (
    DIM_IF_LOSSY,
    FAINTEST_COLOR,
    MOST_CLASSES,
    coloured,
    coloured_part,
    flat_levels,
    read_mask,
    rgb_channels,
)
from cosodkit_models.stamps import stamp_of

IfUnclear: TypeAlias = Literal["skip", "as-shown", "as-mask"]

_BLACK = 8
_VISIBLE = 32


def read_correction(path: Path, if_unclear: IfUnclear = "skip") -> NDArray[np.bool_]:
    """Return the object (H, W): what is opaque, and either coloured or above half brightness.

    A cut-out or a layer of paint has no black background, and its object is all that is opaque.
    A file that could be a painted-over prediction or a true mask with another object, such as
    one of only 0 and 1, is an error, unless ``if_unclear`` says which it is.
    """
    image = upright(path)
    if is_deep(image) or (image.mode == "P" and not any(image.getpalette() or ())):
        return read_mask(path).numpy()  # written by a program, and no copy of a prediction
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    opaque = alpha > max(alpha.max() // 2, FAINTEST_COLOR // 2)
    channels = rgb_channels(image)
    if not opaque.any() or (not opaque.all() and _is_layer(channels, opaque)):
        return opaque
    channels *= opaque
    if coloured(channels).any():
        return coloured_part(channels, 127, path)
    levels = channels.max(0)
    reason = _other_reading(image, levels, opaque, is_lossy(path, image))
    if reason and if_unclear == "skip":
        raise UnreadableError(
            f"The correction {path} {reason}. Save the object as white and the rest as black, or "
            "pass --if-unclear as-shown (only white counts) or as-mask (read it as a true mask)."
        )
    return read_mask(path).numpy() if reason and if_unclear == "as-mask" else levels > 127


def _is_layer(channels: NDArray[np.uint8], opaque: NDArray[np.bool_]) -> bool:
    """Whether the opaque part is itself the object, and not what an eraser left of a mask."""
    levels, grey = channels.max(0), np.ptp(channels, axis=0) <= _BLACK
    background = opaque & grey & (levels < FAINTEST_COLOR)
    if (opaque & (levels < _BLACK)).mean() > 0.5 or _border(background).mean() > 0.5:
        return False
    if not grey[opaque].all():
        return True
    if not levels[opaque].any():  # a silhouette, unless the eraser left a drawing under it
        return not np.ptp(levels[~opaque])
    mid_grey = (levels >= FAINTEST_COLOR) & (levels <= 255 - FAINTEST_COLOR)
    return bool(mid_grey[opaque].mean() > 0.25)


def _other_reading(
    image: Image.Image, levels: NDArray[np.uint8], opaque: NDArray[np.bool_], lossy: bool
) -> str | None:
    """Say why the object of a grey file might be other than its bright part, if it might."""
    present = np.flatnonzero(np.bincount(levels.ravel()))
    if image.info.get("deep_colour") and not present.any():
        return "is in 16-bit colour and all but black"
    if stamp_of(image):  # a copy of a prediction
        return None
    if not present.any():
        if (opaque.mean() > 0.5) != (_border(opaque).mean() > 0.5):
            return "is black and partly transparent: a silhouette, or a mask that was erased"
        return None
    if lossy and present[-1] in DIM_IF_LOSSY:
        return f"is compressed, and no brighter than {present[-1]}"
    # Paint programs add an alpha channel; programs that save class numbers do not.
    faint = present[-1] < _VISIBLE
    if faint and (lossy or image.has_transparency_data):
        return None
    if len(present) == 2 and present[0] == 0 and present[1] <= 127:
        return f"holds only 0 and {present[1]}: a dim object, or the haze of a prediction"
    if len(present) <= MOST_CLASSES and not faint:
        dim = [x for x in flat_levels(levels, lossy) if max(present[0], _VISIBLE) < x <= 127]
        if dim:
            return f"has regions of flat grey ({dim[0]}), which may be a class of objects"
    return None


def _border(values: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
