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


def read_picture(source: PictureSource) -> Image.Image:
    """Return a picture as people see it: upright, 8-bit RGB, with white behind transparency."""
    image = _eight_bit(_upright(source))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_mask(path: Path) -> Tensor:
    """Return a true mask as booleans (H, W).

    Grey levels above 128 are the object. In a mask that never gets that bright, such as a 0/1 mask,
    those above half its brightest are. Colours count by their brightest channel.
    """
    image = _upright(path)
    if _is_sixteen_bit(image):
        levels = np.asarray(image)
    else:
        levels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
        levels = levels.max(2) if levels.ndim == 3 else levels
        if image.has_transparency_data:
            alpha = np.asarray(image.convert("RGBA").getchannel("A"))
            # A shape painted in any one colour on a clear layer is told by its alpha alone.
            painted = alpha.min() < alpha.max() and np.ptp(levels[alpha == alpha.max()]) == 0
            levels = alpha if painted and image.mode != "P" else np.minimum(levels, alpha)
    brightest = levels.max()
    return torch.from_numpy(levels > (128 if 128 < brightest <= 255 else brightest / 2))


def read_prediction(path: Path, size: tuple[int, int]) -> Tensor:
    """Return a predicted mask as 8-bit grey levels, at a true mask's (height, width)."""
    grey = _eight_bit(_upright(path)).convert("L")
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


def _is_sixteen_bit(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit levels at 255, and floats in [0, 1] to black."""
    if not (_is_sixteen_bit(image) or image.mode == "F"):
        return image
    levels = np.asarray(image, dtype=np.float32)
    white = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else 255
    return Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
