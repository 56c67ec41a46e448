"""The one reader of pictures."""

import hashlib
import re
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cosodkit_models.data.bit_depth import eight_bit
from cosodkit_models.data.decoding import (
    JPEG_FORMATS,
    PictureSource,
    opened,
    turned_size,
    upright,
    upright_size,
)
from cosodkit_models.files import file_digest

_BILINEAR = Image.Resampling.BILINEAR


def read_picture(source: PictureSource) -> Image.Image:
    """Return a picture as people see it: upright, 8-bit RGB, with white behind transparency."""
    decoded = upright(source)
    image = eight_bit(decoded, source)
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
                image.draft(None, (2 * max(size),) * 2) if image.format in JPEG_FORMATS else None
            )
            if draft and image.size != stored:
                # The box leaves out the padding of the last, partial blocks.
                side = max(size)
                small = image.resize((side, side), _BILINEAR, box=draft[1])
                return to_tensor(read_picture(small), size), (height, width)
    picture = read_picture(source)
    return to_tensor(picture, size), (picture.height, picture.width)


def pixel_digest(*pictures: Tensor) -> bytes:
    """Return the SHA-256 of pictures (C, H, W), whatever their layout in memory."""
    return hashlib.sha256(
        b"".join(each.permute(1, 2, 0).numpy().tobytes() for each in pictures)
    ).digest()


def fingerprint(file: bytes, pixels: bytes, size: tuple[int, int]) -> str:
    """Name an image by the digests of its ``file``, and of its ``pixels`` when read at ``size``."""
    return f"{file.hex()[:32]}-{size[0]}-{size[1]}-{pixels.hex()[:32]}"


def has_fingerprint(path: Path, recorded: str) -> bool:
    """Whether a file shows the image that was recorded. New keywords or a rating change nothing."""
    found = re.fullmatch(r"(\w*)-([1-9]\d{0,3})-([1-9]\d{0,3})-(\w+)", recorded)
    if not found:
        return False
    file, height, width, pixels = found.groups()
    if file_digest(path).hex()[:32] == file:
        return True
    return pixel_digest(read_reduced(path, (int(height), int(width)))[0]).hex()[:32] == pixels


def read_thumbnail(path: Path, side: int) -> Image.Image:
    """Return a picture in its own proportions, with ``side`` pixels along its longer side."""
    pixels, _ = read_reduced(path, thumbnail_size(upright_size(path), side)[::-1])
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def thumbnail_size(size: tuple[int, int], side: int) -> tuple[int, int]:
    """Scale a (width, height) so that the longer is ``side``."""
    scale = side / max(size)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def to_tensor(picture: Image.Image, size: tuple[int, int]) -> Tensor:
    """Resize a picture to (height, width), and return it as bytes (3, H, W)."""
    resized = picture.resize(size[::-1], _BILINEAR)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)
