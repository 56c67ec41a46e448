"""The one reader of pictures, true masks and predicted masks."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cosodkit_models.data.decoding import PictureSource, opened, turned_size, upright

_BILINEAR = Image.Resampling.BILINEAR
_FAINTEST_COLOR = 48  # PASCAL VOC's palette starts at 64
_VOC_VOID = np.array([224, 224, 192], np.uint8)[:, None, None]
_HIGHEST_CLASS_NUMBER = 32


def read_picture(source: PictureSource) -> Image.Image:
    """Return a picture as people see it: upright, 8-bit RGB, with white behind transparency."""
    decoded = upright(source)
    image = _eight_bit(decoded)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    # A profile for grey or CMYK would not fit the result.
    rgb = decoded.mode in ("RGB", "RGBA", "P")
    image.info = {"icc_profile": decoded.info.get("icc_profile") if rgb else None}
    return image


def read_reduced(source: PictureSource, size: tuple[int, int]) -> tuple[Tensor, tuple[int, int]]:
    """Return a picture as bytes (3, H, W) at ``size``, and its own (height, width).

    A large JPEG is decoded at no more than it takes to keep twice that size.
    """
    if isinstance(source, str | Path):
        with opened(source) as image:
            (width, height), stored = turned_size(image), image.size
            draft = (
                image.draft(None, (2 * max(size),) * 2) if image.format in ("JPEG", "MPO") else None
            )
            if draft and image.size != stored:
                # The box leaves out the padding of the last, partial blocks.
                side = max(size)
                small = image.resize((side, side), _BILINEAR, box=draft[1])
                return to_tensor(read_picture(small), size), (height, width)
    picture = read_picture(source)
    return to_tensor(picture, size), (picture.height, picture.width)


def read_mask(path: Path) -> Tensor:
    """Return a true mask as booleans (H, W).

    The object is what is opaque, if some of the mask is not; else any colour but black, if it is
    coloured; else grey above 128, or the brighter level of a dim mask with two, such as 0/1.
    """
    image = upright(path)
    if (alpha := _varying_alpha(image)) is not None:
        levels = np.asarray(alpha)
    elif Image.getmodebase(image.mode) == "L":
        levels = np.asarray(image if _is_integer(image) else _eight_bit(image).convert("L"))
    else:
        channels = np.stack([np.asarray(band) for band in image.convert("RGB").split()])
        levels = channels.max(0)
        if (levels - channels.min(0)).max() > _FAINTEST_COLOR:
            if levels.min() > _FAINTEST_COLOR and np.ptp(channels, axis=(1, 2)).any():
                raise _unclear(path, "has several colours and no black")
            void = (channels == _VOC_VOID).all(0)
            return torch.from_numpy((levels > _FAINTEST_COLOR) & ~void)
        if image.mode == "P" and not levels.any():  # a palette that was never filled in
            levels = np.asarray(image)
    brightest = levels.max()
    if brightest > 128:
        if brightest == 255 and image.format != "JPEG" and _has_class_numbers(levels):
            raise _unclear(path, "has both class numbers and 255")
        return torch.from_numpy(levels > (128 if brightest <= 255 else brightest / 2))
    if ((levels > 0) & (levels < brightest)).any():
        raise _unclear(path, f"has several dim levels, up to {brightest}")
    return torch.from_numpy(levels > 0)


def read_prediction(source: PictureSource, size: tuple[int, int]) -> Tensor:
    """Return a predicted mask as 8-bit grey levels, at a true mask's (height, width)."""
    image = upright(source)
    grey = _varying_alpha(image) or _eight_bit(image).convert("L")
    return torch.from_numpy(np.array(grey.resize(size[::-1], _BILINEAR)))


def to_tensor(picture: Image.Image, size: tuple[int, int]) -> Tensor:
    """Resize a picture to (height, width), and return it as bytes (3, H, W)."""
    resized = picture.resize(size[::-1], _BILINEAR)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


def _has_class_numbers(levels: NDArray[Any]) -> bool:
    """In label maps 255 is a void border. Soft edges and ringing would have mid-tones too."""
    marked, white = np.count_nonzero(levels), np.count_nonzero(levels == 255)
    return bool(marked > 2 * white and np.count_nonzero(levels > _HIGHEST_CLASS_NUMBER) == white)


def _unclear(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"The mask {path} {reason}, so its object is unclear. "
        "Save the object as 255 and the rest as 0."
    )


def _varying_alpha(image: Image.Image) -> Image.Image | None:
    if not image.has_transparency_data:
        return None
    alpha = image.convert("RGBA").getchannel("A")
    return alpha if np.ptp(np.asarray(alpha)) else None


def _is_integer(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit levels at 255, and floats in [0, 1] to black."""
    if not (_is_integer(image) or image.mode == "F"):
        return image
    levels = np.asarray(image, dtype=np.float32)
    whites = {"F": (1, 255), "I": (255,)}.get(image.mode, ())
    white = next((white for white in whites if levels.max() <= white), 65535)
    return Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
