"""Reading a mask that a person mended, by one rule that looks at that file alone."""

from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cosodkit_models.data.bit_depth import is_deep
from cosodkit_models.data.decoding import UnreadableError, is_lossy, to_bytes, upright
from cosodkit_models.data.masks import (
    DIM_IF_LOSSY,
    FAINTEST_COLOR,
    MOST_CLASSES,
    coloured,
    coloured_part,
    flat_levels,
    has_blank_palette,
    read_mask,
    rgb_channels,
)
from cosodkit_models.stamps import stamp_of

IfUnclear: TypeAlias = Literal["skip", "as-shown", "as-mask"]

_BLACK = 8
_VISIBLE = 32
_LEAST_COLOURS_IN_A_PHOTO = 500


def read_correction(path: Path, if_unclear: IfUnclear = "skip") -> NDArray[np.bool_]:
    """Return the object (H, W): what is opaque, and either coloured or above half brightness.

    A cut-out or a layer of paint has no black background, and its object is all that is opaque.
    A file that could be a painted-over prediction or a true mask with another object, such as
    one of only 0 and 1, is an error, unless ``if_unclear`` says which it is.
    """
    shown, doubt = _as_shown(upright(path), path)
    if doubt and if_unclear == "skip":
        raise UnreadableError(
            f"The correction {path} {doubt}. Save the object as white and the rest as black, or "
            "say how to read it with --if-unclear."
        )
    return read_mask(path).numpy() if doubt and if_unclear == "as-mask" else shown


def _as_shown(image: Image.Image, path: Path) -> tuple[NDArray[np.bool_], str | None]:
    """Return the object that the rule gives, and why another might be meant, if it might."""
    if _holds_numbers(image):
        return read_mask(path).numpy(), None
    if is_deep(image):
        image = Image.fromarray(to_bytes(np.asarray(image), 1 if image.mode == "F" else 65535))
    alpha, channels = np.asarray(image.convert("RGBA").getchannel("A")), rgb_channels(image)
    opaque, lossy = alpha > 127, is_lossy(path, image)
    if not opaque.any():
        is_painted = alpha.min() == 0 and max(flat_levels(alpha, lossy), default=0) > _VISIBLE
        return alpha > alpha.max() // 2 if is_painted else opaque, None
    if not opaque.all():
        if not channels[:, opaque].any():
            return _black_on_clear(channels, opaque)
        if _is_layer(channels, opaque):
            return opaque, None
    channels *= opaque
    levels = channels.max(0)
    if _is_photo(channels[:, opaque]):
        return levels > 127, "has many colours, as a photo does"
    if coloured(channels).any():
        return coloured_part(channels, 127, path), None
    return levels > 127, _doubt_of_grey(image, levels, lossy)


def _holds_numbers(image: Image.Image) -> bool:
    """Whether a file holds class numbers in a form that no copy of a prediction takes."""
    if not is_deep(image):
        return has_blank_palette(image)
    # A paint program makes 16 bits of a byte by multiplying it by 257.
    levels = np.unique(np.asarray(image))
    whole = image.mode != "F" or not (levels % 1).any()
    return bool(whole and (len(levels) <= 2 or levels[-1] < 257) and (levels % 257).any())


def _black_on_clear(
    channels: NDArray[np.uint8], opaque: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], str | None]:
    """Tell a silhouette from the black that is left of a mask whose object was erased."""
    nothing, corners = np.zeros_like(opaque), opaque[[0, -1]][:, [0, -1]]
    in_area, on_border = opaque.mean() > 0.5, _border(opaque).mean() > 0.5
    if (in_area and on_border) or np.ptp(channels[:, ~opaque], axis=1).any():
        return nothing, None
    if in_area or on_border or corners.any():
        return nothing, "is black and partly transparent: a silhouette, or a mask that was erased"
    return opaque, None


def _is_layer(channels: NDArray[np.uint8], opaque: NDArray[np.bool_]) -> bool:
    """Whether the opaque part is itself the object, and not what an eraser left of a mask."""
    levels, grey = channels.max(0), np.ptp(channels, axis=0) == 0
    background = opaque & grey & (levels < FAINTEST_COLOR)
    if background.mean() > 0.5 or _border(background).mean() > 0.5:
        return False
    mid_grey = grey & (levels >= FAINTEST_COLOR) & (levels <= 255 - FAINTEST_COLOR)
    is_grey_photo = mid_grey[opaque].mean() > 0.25
    return bool(background[opaque].mean() < 0.02 or is_grey_photo or _is_photo(channels[:, opaque]))


def _is_photo(colours: NDArray[np.uint8]) -> bool:
    """Whether colours (3, N) are many, with no few that fill most of their area as paint does."""
    tinted = colours[:, np.ptp(colours, axis=0) > _BLACK].astype(np.int32)
    counts = np.sort(np.unique(tinted[0] << 16 | tinted[1] << 8 | tinted[2], return_counts=True)[1])
    return (
        len(counts) > _LEAST_COLOURS_IN_A_PHOTO and 2 * counts[-MOST_CLASSES:].sum() < counts.sum()
    )


def _doubt_of_grey(image: Image.Image, levels: NDArray[np.uint8], lossy: bool) -> str | None:
    """Say why the object of a grey file might be other than its bright part, if it might."""
    present = np.flatnonzero(np.bincount(levels.ravel()))
    if image.info.get("deep_colour") and not present.any():
        return "is in 16-bit colour and all but black"
    if stamp_of(image):  # a copy of a prediction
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
