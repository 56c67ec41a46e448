"""The one reader of true and predicted masks."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cosodkit_models.data.decoding import (
    PictureSource,
    eight_bit,
    is_lossy,
    name_of,
    opened,
    upright,
    upright_size,
)

_FAINTEST_COLOR = 48  # PASCAL VOC's palette starts at 64
_VOC_VOID = np.array([224, 224, 192], np.uint8)[:, None, None]
_MOST_CLASSES = 24  # a soft edge has more levels than one label map
_DIM_IF_LOSSY = range(_FAINTEST_COLOR, 224)
_ALL_BUT_OPAQUE = 250
_ASPECT_SLACK = 0.05  # a mask may be a resized copy of its picture, whose sides were rounded


def read_mask(source: PictureSource) -> Tensor:
    """Return a true mask as booleans (H, W).

    The object is what is opaque, if some of the mask is not; else any colour but black, if it is
    coloured; else grey above 128, or the brighter level of a dim mask with two, such as 0/1.
    """
    decoded = upright(source)
    image = _without_alpha(decoded)
    if Image.getmodebase(image.mode) == "L":
        levels = np.asarray(image if image.mode.startswith("I") else eight_bit(image).convert("L"))
    else:
        channels = np.stack([np.asarray(band) for band in image.convert("RGB").split()])
        levels = channels.max(0)
        if (levels - channels.min(0)).max() > _FAINTEST_COLOR:
            if levels.min() > _FAINTEST_COLOR and np.ptp(channels, axis=(1, 2)).any():
                raise _unclear(source, "has several colours and no black")
            void = (channels == _VOC_VOID).all(0)
            return torch.from_numpy((levels > _FAINTEST_COLOR) & ~void)
        if not levels.any():
            if image.mode == "P":  # a palette that was never filled in
                levels = np.asarray(image)
            elif isinstance(source, str | Path) and _lost_its_low_bytes(source):
                raise _unclear(source, "is in 16-bit colour and all but black")
    return torch.from_numpy(_bright_part(levels, source, is_lossy(source, decoded)))


def read_prediction(source: PictureSource, size: tuple[int, int]) -> Tensor:
    """Return a predicted mask as 8-bit grey levels, at a true mask's (height, width)."""
    grey = eight_bit(_without_alpha(upright(source))).convert("L")
    return torch.from_numpy(np.array(grey.resize(size[::-1], Image.Resampling.BILINEAR)))


def pair_fault(picture: Path, mask: Path) -> str | None:
    """Say what the two files' headers show to be wrong, if anything."""
    try:
        fault = shapes_differ(upright_size(picture), upright_size(mask))
    except ValueError as error:
        return str(error)
    return fault and f"{mask} {fault}"


def shapes_differ(picture: tuple[int, int], mask: tuple[int, int]) -> str | None:
    """Say how a mask's (width, height) does not fit its picture's, if it does not."""
    if abs(picture[0] * mask[1] / (picture[1] * mask[0]) - 1) > _ASPECT_SLACK:
        return f"is {mask[0]}x{mask[1]}, but its picture is {picture[0]}x{picture[1]}."
    return None


def _bright_part(levels: NDArray[Any], source: PictureSource, lossy: bool) -> NDArray[np.bool_]:
    brightest = int(levels.max()) if levels.dtype.kind in "iu" else levels.max()
    if brightest > 255 or (lossy and brightest in _DIM_IF_LOSSY):
        return levels > brightest / 2
    if brightest > 128:
        if brightest == 255 and not lossy and _is_label_map(levels):
            raise _unclear(source, "has both class numbers and 255")
        return levels > 128
    if ((levels > 0) & (levels < brightest)).any():
        raise _unclear(source, f"has several dim levels, up to {brightest}")
    return levels > 0


def _is_label_map(levels: NDArray[Any]) -> bool:
    """There 255 is a void border, and the objects are solid regions of a few dim levels."""
    dim = (levels > 0) & (levels < 128)
    if not dim.any() or levels.min() > 0 or len(np.unique(levels[dim])) > _MOST_CLASSES:
        return False
    height, width = (max(side - 2, 0) for side in levels.shape)
    solid = dim[:height, :width].copy()
    for row, column in np.ndindex(3, 3):
        solid &= levels[row:, column:][:height, :width] == levels[:height, :width]
    return bool(4 * solid.sum() > dim.sum())


def _without_alpha(image: Image.Image) -> Image.Image:
    """Return the alpha channel if that is the mask, and else the colours over black."""
    if not image.has_transparency_data:
        return image
    colours = image.convert("RGBA")
    alpha = colours.getchannel("A")
    opacity = np.asarray(alpha)
    if not np.ptp(opacity) or opacity.min() >= _ALL_BUT_OPAQUE:
        return image
    # Black and white in the opaque part is a mask with stray transparency, as an editor leaves.
    shown = np.asarray(colours)[opacity > 128, :3]
    black, white = (shown.max(1, initial=0) < 8).sum(), (shown.min(1, initial=255) > 247).sum()
    if black and white and black + white > 0.95 * len(shown):
        return Image.composite(colours.convert("L"), Image.new("L", image.size), alpha)
    return alpha


def _lost_its_low_bytes(path: str | Path) -> bool:
    """Pillow keeps only the high byte of 16-bit colour."""
    with opened(path) as image:
        return ";16" in str(getattr(image, "tile", ""))


def _unclear(source: PictureSource, reason: str) -> ValueError:
    return ValueError(
        f"The mask {name_of(source)} {reason}, so its object is unclear. "
        "Save the object as 255 and the rest as 0."
    )
