"""The one reader of true and predicted masks."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cosodkit_models.data.bit_depth import eight_bit, is_deep
from cosodkit_models.data.decoding import (
    PictureSource,
    UnreadableError,
    is_lossy,
    name_of,
    to_bytes,
    upright,
    upright_size,
)
from cosodkit_models.stamps import Stamp, stamp_of

FAINTEST_COLOR = 48  # PASCAL VOC's palette starts at 64
DIM_IF_LOSSY = range(FAINTEST_COLOR, 224)
MOST_CLASSES = 24  # a soft edge has more levels than one label map
_VOC_VOID = np.array([224, 224, 192], np.uint8)[:, None, None]
_VOC_VOID_AS_GREY = 220
_HAZE = 8  # below this level, a soft mask too has large flat regions
_LEAST_FLAT_PIXELS, _LEAST_FLAT_PIXELS_IF_LOSSY = 16, 256  # compression flattens whole blocks
_FLAT_SIDE = 9  # wider than the pixels of a soft edge that was enlarged without smoothing
_ALL_BUT_OPAQUE = 250
_ASPECT_SLACK = 0.05  # a mask may be a resized copy of its picture, whose sides were rounded


def read_mask(source: PictureSource) -> Tensor:
    """Return a true mask as booleans (H, W).

    The object is what is opaque, if some of the mask is not; else any colour but black, if it is
    coloured; else grey above 128, or the brighter level of a dim mask with two, such as 0/1.
    """
    decoded = upright(source)
    image = _without_alpha(decoded, source)
    if Image.getmodebase(image.mode) == "L":
        levels = _grey_levels(image, source)
        if levels.dtype.kind == "f":
            levels = np.asarray(eight_bit(image, source))
    else:
        channels = rgb_channels(image)
        is_grey = (channels[1:] == channels[0]).all()
        if not is_grey and coloured(channels).any():
            return torch.from_numpy(coloured_part(channels, FAINTEST_COLOR, source))
        levels = _unless_black(channels[0] if is_grey else channels.max(0), image, source)
    return torch.from_numpy(_bright_part(levels, source, is_lossy(source, decoded)))


class Predictions:
    """Reads one method's predicted masks as 8-bit grey levels.

    A method saves all its masks on one scale. So a file of 0 and one dim level, such as 1, is a
    hard mask, unless cosodkit wrote it or some of ``files`` are brighter soft masks: then it is a
    faint one.
    """

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._files = list(files)
        self._exceeded: dict[int, bool] = {}

    def read(self, source: PictureSource, size: tuple[int, int]) -> tuple[Tensor, Stamp | None]:
        """Return a prediction at a (height, width), and its stamp if cosodkit wrote it."""
        decoded = upright(source)
        if is_turned(decoded.size, size[::-1]):
            raise UnreadableError(
                f"{name_of(source)} is {decoded.width}x{decoded.height}, and should be "
                f"{size[1]}x{size[0]}, so it looks turned by 90 degrees. Turn it or, if it is only "
                "stretched, resize it."
            )
        levels, stamp = _predicted_levels(decoded, source), stamp_of(decoded)
        return resized(levels, size, None if stamp else self._white(levels, decoded, source)), stamp

    def _white(self, levels: NDArray[Any], image: Image.Image, source: PictureSource) -> int | None:
        """Return the level that stands for the object, if that is not the top of the range."""
        brightest, is_bytes = int(levels.max()), levels.dtype == np.uint8
        if not brightest or (is_bytes and brightest > 127):
            return None
        if brightest == 1 or (levels.min() == 0 and not _has_between(levels)):
            return None if self._soft_beyond(brightest) else brightest
        if not is_bytes:
            return 255 if brightest <= 255 and not self._soft_beyond(255) else None
        crushed = brightest <= 3 and is_lossy(source, image)
        if (crushed or _has_sharp_steps(levels)) and not self._soft_beyond(127):
            raise unclear(source, f"has several dim levels, up to {brightest}")
        return None

    def _soft_beyond(self, white: int) -> bool:
        """Whether any file has a level above ``white``, and another between that and 0."""

        def is_soft(path: Path) -> bool:
            try:
                levels = _predicted_levels(upright(path), path)
            except UnreadableError:  # reported in its own turn
                return False
            return bool(levels.max() > white) and _has_between(levels)

        if white not in self._exceeded:
            self._exceeded[white] = any(map(is_soft, self._files))
        return self._exceeded[white]


def read_prediction(source: PictureSource, size: tuple[int, int]) -> Tensor:
    """Return a mask's grey levels as they are, at a (height, width). See :class:`Predictions`."""
    return resized(_predicted_levels(upright(source), source), size)


def resized(levels: NDArray[Any], size: tuple[int, int], white: int | None = None) -> Tensor:
    """Return levels as bytes at a (height, width). ``white`` is 255 or 65535 by default."""
    as_they_are = levels.dtype == np.uint8 and white is None
    grey = levels if as_they_are else to_bytes(levels, white or 65535)
    if grey.shape != size:
        grey = np.asarray(Image.fromarray(grey).resize(size[::-1], Image.Resampling.BILINEAR))
    return torch.from_numpy(grey.copy())


def pair_fault(picture: Path, mask: Path) -> str | None:
    """Say what the two files' headers show to be wrong, if anything."""
    try:
        fault = shapes_differ(upright_size(picture), upright_size(mask))
    except ValueError as error:
        return str(error)
    return fault and f"{mask} {fault}"


def shapes_differ(picture: tuple[int, int], mask: tuple[int, int]) -> str | None:
    """Say how a mask's (width, height) does not fit its picture's, if it does not."""
    if not _same_aspect(picture, mask) or is_turned(picture, mask):
        return f"is {mask[0]}x{mask[1]}, but its picture is {picture[0]}x{picture[1]}."
    return None


def is_turned(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether two sizes fit only once one of them is turned by 90 degrees."""
    swapped = one == other[::-1] != other
    square = one[0] == one[1] or other[0] == other[1]
    return swapped or (_same_aspect(one, other[::-1]) and not (square or _same_aspect(one, other)))


def rgb_channels(image: Image.Image) -> NDArray[np.uint8]:
    """Return an image's colours as (3, H, W)."""
    return np.stack([np.asarray(band) for band in image.convert("RGB").split()])


def has_blank_palette(image: Image.Image) -> bool:
    """Whether an image's palette was never filled in, so that only its indices mean anything."""
    return image.mode == "P" and not any(image.getpalette() or ())


def coloured(channels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return where colours (3, ...) are clearly not grey."""
    return channels.max(0) - channels.min(0) > FAINTEST_COLOR


def coloured_part(
    channels: NDArray[np.uint8], grey_above: int, source: PictureSource
) -> NDArray[np.bool_]:
    """Return the object of a coloured mask: all colours, and the greys above a level."""
    levels = channels.max(0)
    if levels.min() > FAINTEST_COLOR and np.ptp(channels, axis=(1, 2)).any():
        raise unclear(source, "has several colours and no black")
    return (coloured(channels) | (levels > grey_above)) & ~(channels == _VOC_VOID).all(0)


def flat_levels(levels: NDArray[np.uint8], lossy: bool) -> list[int]:
    """Return the greys that fill regions of their own, as classes do and soft edges do not."""
    counts = np.bincount(levels.ravel(), minlength=256)
    flat = np.bincount(_flat_pixels(levels, _FLAT_SIDE), minlength=256)
    nearby = np.convolve(counts, np.ones(9), "same")
    least = _LEAST_FLAT_PIXELS_IF_LOSSY if lossy else _LEAST_FLAT_PIXELS
    return np.flatnonzero((6 * flat > nearby) & (flat >= least)).tolist()


def unclear(source: PictureSource, reason: str) -> UnreadableError:
    """Return the error for a mask that could be read in more than one way."""
    return UnreadableError(
        f"The mask {name_of(source)} {reason}, so its object is unclear. "
        "Save the object as 255 and the rest as 0."
    )


def _has_between(levels: NDArray[Any]) -> bool:
    """Whether any level lies between 0 and the brightest."""
    return bool(((levels > 0) & (levels < levels.max())).any())


def _has_sharp_steps(levels: NDArray[np.uint8]) -> bool:
    """Whether levels are flat regions that rise straight from 0, as numbered objects do."""
    low, high = np.minimum(levels[:, :-1], levels[:, 1:]), np.maximum(levels[:, :-1], levels[:, 1:])
    beside = low[(high > 1) & (low <= 1)]  # haze passes through 1 on its way up
    sharp = 2 * np.count_nonzero(beside) < len(beside)
    flat = np.count_nonzero(_flat_pixels(levels, 3))
    return bool(sharp and 2 * flat > np.count_nonzero(levels))


def _same_aspect(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) <= _ASPECT_SLACK


def _grey_levels(image: Image.Image, source: PictureSource) -> NDArray[Any]:
    """Return a grey mask's levels: as integers if they are whole numbers, and else as floats."""
    if not is_deep(image):
        return np.asarray(image if image.mode == "L" else image.convert("L"))
    levels = np.asarray(image)
    if not np.isfinite(levels).all():
        raise unclear(source, "holds NaN or infinity")
    if image.info.get("white_is_zero") or image.info.get("white"):
        return np.asarray(eight_bit(image, source))
    return levels.astype(np.int64) if image.mode == "F" and not (levels % 1).any() else levels


def _predicted_levels(decoded: Image.Image, source: PictureSource) -> NDArray[Any]:
    """Return a prediction's levels: bytes, or wider integers if its file has those."""
    image = _without_alpha(decoded, source)
    if Image.getmodebase(image.mode) == "L":
        levels = _grey_levels(image, source)
        return np.asarray(eight_bit(image, source)) if image.mode == "F" else levels
    channels = rgb_channels(image)
    if not coloured(channels).any():
        return _unless_black(np.asarray(image.convert("L")), image, source)
    if is_lossy(source, decoded) or image.convert("RGB").getcolors(MOST_CLASSES):
        return coloured_part(channels, FAINTEST_COLOR, source) * np.uint8(255)
    levels = channels.max(0)
    hue = channels.max((1, 2), keepdims=True) / np.float32(levels.max())
    if np.abs(channels - hue * levels).max() > _HAZE:
        raise unclear(source, "has many colours, as a heat map or an overlay does")
    return levels


def _unless_black(levels: NDArray[Any], image: Image.Image, source: PictureSource) -> NDArray[Any]:
    """Return a grey mask's levels, unless it only looks black."""
    if not levels.any():
        if has_blank_palette(image):
            return np.asarray(image)
        if image.info.get("deep_colour"):
            raise unclear(source, "is in 16-bit colour and all but black")
    return levels


def _bright_part(levels: NDArray[Any], source: PictureSource, lossy: bool) -> NDArray[np.bool_]:
    brightest = int(levels.max())
    if brightest <= 128 and not (lossy and brightest in DIM_IF_LOSSY):
        if _has_between(levels):
            raise unclear(source, f"has several dim levels, up to {brightest}")
        return levels > 0
    halved = brightest > 255 or (lossy and brightest in DIM_IF_LOSSY)
    bright = levels > (brightest // 2 if halved else 128)
    if np.count_nonzero(levels) > np.count_nonzero(bright) or brightest == _VOC_VOID_AS_GREY:
        _refuse_classes(levels, (levels > max(levels.min(), 0)) & ~bright, source, lossy)
    return bright


def _refuse_classes(
    levels: NDArray[Any], dim: NDArray[np.bool_], source: PictureSource, lossy: bool
) -> None:
    """Refuse a grey mask of several classes, of which a threshold would keep only some."""
    brightest = int(levels.max())
    # Rounded up, so that the small numbers of a 16-bit mask stay apart from its background.
    greys = np.ceil(levels.clip(0) * (255 / max(brightest, 255))).clip(0, 255).astype(np.uint8)
    present = np.flatnonzero(np.bincount(greys[dim], minlength=1))
    if not lossy and len(present) <= MOST_CLASSES and levels.min() <= 0:
        flat = _flat_pixels(np.where(dim, greys, 0), 3)
        if 4 * np.count_nonzero(flat) > dim.sum():
            raise unclear(source, f"has both class numbers and {brightest}")
    found = flat_levels(greys, lossy)
    background = found[0] if lossy and found else int(greys.min())  # ringing goes below it
    classes = [level for level in found if level >= background + _HAZE]
    has_void = (
        brightest == _VOC_VOID_AS_GREY and not lossy and 2 < len(np.unique(greys)) <= MOST_CLASSES
    )
    if np.isin(classes, present).any() or has_void:
        raise unclear(source, "has several flat levels of grey, as a mask of several classes does")


def _flat_pixels(levels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Return the level of each square of ``side`` pixels that is all alike."""
    low = high = levels
    for _ in "hw":
        for _ in range(side - 1):
            low, high = np.minimum(low[:-1], low[1:]), np.maximum(high[:-1], high[1:])
        low, high = low.T, high.T
    return low[low == high]


def _without_alpha(image: Image.Image, source: PictureSource) -> Image.Image:
    """Return the alpha channel if that is the mask, and else the colours over black."""
    if not image.has_transparency_data or is_deep(image):
        return image
    colours = image.convert("RGBA")
    alpha = colours.getchannel("A")
    opacity = np.asarray(alpha)
    if not opacity.any():
        if np.ptp(rgb_channels(colours), axis=(1, 2)).any():
            raise unclear(source, "is wholly transparent, but holds a drawing")
        return alpha
    if not np.ptp(opacity) or opacity.min() >= _ALL_BUT_OPAQUE:
        return image
    # Black and white in the opaque part is a mask with stray transparency, as an editor leaves.
    shown = np.asarray(colours)[opacity > 128, :3]
    black, white = (shown.max(1, initial=0) < 8).sum(), (shown.min(1, initial=255) > 247).sum()
    if black and white and black + white > 0.95 * len(shown):
        return Image.composite(colours.convert("L"), Image.new("L", image.size), alpha)
    return alpha
