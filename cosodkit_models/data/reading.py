"""The one reader of pictures, true masks and predicted masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

PictureSource: TypeAlias = str | Path | Image.Image

_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_FAINTEST_COLOR = 48  # PASCAL VOC's palette starts at 64
_VOC_VOID = np.array([224, 224, 192], np.uint8)[:, None, None]


def read_picture(source: PictureSource) -> Image.Image:
    """Return a picture as people see it: upright, 8-bit RGB, with white behind transparency."""
    image = _eight_bit(_upright(source))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_mask(path: Path) -> Tensor:
    """Return a true mask as booleans (H, W).

    The object is what is opaque, if some of the mask is not; else any colour but black, if it is
    coloured; else grey above 128, or the brighter level of a dim mask with two, such as 0/1.
    """
    image = _upright(path)
    if (alpha := _varying_alpha(image)) is not None:
        levels = np.asarray(alpha)
    elif Image.getmodebase(image.mode) == "L":
        levels = np.asarray(image if _is_integer(image) else _eight_bit(image).convert("L"))
    else:
        channels = np.stack([np.asarray(band) for band in image.convert("RGB").split()])
        levels = channels.max(0)
        if (levels - channels.min(0)).max() > _FAINTEST_COLOR:
            void = (channels == _VOC_VOID).all(0)
            return torch.from_numpy((levels > _FAINTEST_COLOR) & ~void)
    brightest = levels.max()
    if brightest > 128:
        return torch.from_numpy(levels > (128 if brightest <= 255 else brightest / 2))
    if ((levels > 0) & (levels < brightest)).any():
        raise ValueError(
            f"The mask {path} has several dim levels, up to {brightest}, so its object is unclear. "
            "Save the object as 255 and the rest as 0."
        )
    return torch.from_numpy(levels > 0)


def read_prediction(source: PictureSource, size: tuple[int, int]) -> Tensor:
    """Return a predicted mask as 8-bit grey levels, at a true mask's (height, width)."""
    image = _upright(source)
    grey = _varying_alpha(image) or _eight_bit(image).convert("L")
    return torch.from_numpy(np.array(grey.resize(size[::-1], Image.Resampling.BILINEAR)))


def upright_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) that reading would give, from the file's header."""
    with _opened(path) as image:
        # Asking a PNG for EXIF that its header does not hold would decode it.
        has_exif = image.format != "PNG" or "exif" in image.info
        turned = (
            has_exif and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
        )
        # Pillow reports a TIFF's size as it is once turned.
        return image.size[::-1] if turned and image.format != "TIFF" else image.size


def to_tensor(picture: Image.Image, size: tuple[int, int]) -> Tensor:
    """Resize a picture to (height, width), and return it as bytes (3, H, W)."""
    resized = picture.resize(size[::-1], Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the picture {path}: {error}") from None


def _upright(source: PictureSource) -> Image.Image:
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    if not isinstance(source, str | Path):
        raise TypeError(f"A picture is a {type(source).__name__}. Pass a path or a PIL image.")
    with _opened(source) as image:
        return ImageOps.exif_transpose(image)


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
