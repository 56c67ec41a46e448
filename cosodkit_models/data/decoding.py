"""Opening a picture, whatever holds it, as an upright Pillow image."""

import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile
from pillow_heif import register_heif_opener
from torch import Tensor

PictureSource: TypeAlias = str | Path | Image.Image | NDArray[Any] | Tensor

MOST_PIXELS = 250_000_000
JPEG_FORMATS = ("JPEG", "MPO")
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LOCK = threading.Lock()
_limits_set_aside: list[int | None] = []

register_heif_opener()


class UnreadableError(ValueError):
    """A file is damaged, is no picture, is too large, or could mean several things."""


def upright(source: PictureSource) -> Image.Image:
    """Decode a picture in its own mode, turned as its EXIF or XMP says."""
    if isinstance(source, str | Path):
        with opened(source) as image:
            depth = _depth(image)
            image.load()
            turned = turn(image, orientation(image))
            # Other readers load again at each use, and fail once their metadata is dropped.
            if turned is image and image.format not in (*JPEG_FORMATS, "PNG"):
                turned = image.copy()
            turned.format = image.format
            turned.info.update(depth)
            return turned
    if isinstance(source, Image.Image):
        with _LOCK:  # one unread image may be in a group twice
            depth = _depth(source)
            source.load()
        turned = turn(source.copy(), orientation(source))
        turned.info.update(depth)
        return turned
    if isinstance(source, np.ndarray | Tensor):
        return _from_array(source)
    raise TypeError(
        f"A picture is a {type(source).__name__}. Pass a path, a PIL image, an array or a tensor."
    )


def check_several(pictures: object, name: str) -> None:
    """Refuse one picture where a list of them is wanted."""
    lone_array = isinstance(pictures, np.ndarray | Tensor) and 1 < pictures.ndim < 4
    if lone_array or isinstance(pictures, str | Path | Image.Image):
        raise TypeError(
            f"{name} is one {type(pictures).__name__}. Pass a list of paths, PIL images, arrays "
            "or tensors."
        )


def name_of(source: PictureSource) -> str:
    """Return what a message should call a picture."""
    return str(source) if isinstance(source, str | Path) else f"given as {type(source).__name__}"


def upright_size(path: str | Path) -> tuple[int, int]:
    """Return the (width, height) that reading would give, from the file's header."""
    with opened(path) as image:
        return turned_size(image)


def turned_size(image: Image.Image) -> tuple[int, int]:
    """Return the (width, height) of an opened file, once it is upright."""
    width, height = image.size
    if tags := getattr(image, "tag_v2", None):  # Pillow reports some TIFF files' sizes as turned
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return (height, width) if orientation(image) in SIDEWAYS_ORIENTATIONS else (width, height)


def orientation(image: Image.Image) -> Any:
    """Return the value of the EXIF or XMP tag that says how to turn a picture."""
    if image.format == "PNG" and getattr(image, "tile", None):
        if not _has_late_metadata(image):  # PNG's own getexif would decode the pixels to find out
            return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        image.load()
    return image.getexif().get(ExifTags.Base.Orientation)


def turn(image: Image.Image, tag: Any) -> Image.Image:
    """``ImageOps.exif_transpose`` also rewrites the EXIF, and fails on any mistyped tag in it."""
    return image.transpose(_TURNS[tag]) if tag in _TURNS else image


def is_lossy(source: PictureSource, decoded: Image.Image) -> bool:
    """Whether what :func:`upright` gave for a file holds the noise of compression."""
    if decoded.format == "WEBP" and isinstance(source, str | Path):
        return b"VP8 " in Path(source).read_bytes()  # the lossless chunk is "VP8L"
    return decoded.format in (*JPEG_FORMATS, "AVIF", "HEIF")


def to_bytes(levels: NDArray[Any], white: float) -> NDArray[np.uint8]:
    """Scale levels from 0 to ``white`` to bytes. The rest is clipped, and NaN is black."""
    clipped = np.nan_to_num(levels.astype(np.float32), copy=False).clip(0, white)
    return (clipped * (255 / white)).round().astype(np.uint8)


@contextmanager
def opened(path: str | Path) -> Iterator[ImageFile.ImageFile]:
    """Open a file, and name it in any error that decoding it raises."""
    try:
        with _without_pillows_limit(), Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(
                    f"it is {image.width}x{image.height}, over the limit of "
                    f"{MOST_PIXELS // 10**6} megapixels. Shrink it."
                )
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        raise UnreadableError(f"Cannot read the picture {path}: {str(error).strip()}") from None


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Pillow's limit is below phones' photos. It is the whole program's, so it is put back."""
    with _LOCK:
        _limits_set_aside.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _LOCK:
            Image.MAX_IMAGE_PIXELS = _limits_set_aside.pop()


def _has_late_metadata(png: Any) -> bool:
    """Whether text or EXIF follows the pixels of an opened PNG, where ImageMagick puts them."""
    png.fp.seek(png.tile[0].offset - 8)
    while len(head := png.fp.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        if kind in (b"eXIf", b"iTXt", b"tEXt", b"zTXt"):
            return True
        png.fp.seek(length + 4, os.SEEK_CUR)
    return False


def _depth(image: Image.Image) -> dict[Any, Any]:
    """Return what a file's header says of levels beyond 8 bits, which Pillow does not apply."""
    if image.mode in ("RGB", "RGBA"):
        deep = re.search("(RGB[AX]?|LA);16[BLN]", str(getattr(image, "tile", "")))
        return {"deep_colour": True} if deep else {}
    tags = getattr(image, "tag_v2", {})
    return {
        "white": 4095 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else None,
        "white_is_zero": tags.get(ExifTags.Base.PhotometricInterpretation) == 0,
    }


def _from_array(source: NDArray[Any] | Tensor) -> Image.Image:
    """Arrays are channels last, as Pillow gives them; tensors channels first, as torchvision."""
    if isinstance(source, Tensor):
        layout, pixels = "(C, H, W)", source.detach().cpu()
        pixels = pixels.movedim(0, 2) if pixels.ndim == 3 else pixels
        levels = (pixels.float() if pixels.dtype == torch.bfloat16 else pixels).numpy()
    else:
        layout, levels = "(H, W, C)", source
    if (
        levels.ndim not in (2, 3)
        or levels.shape[2:] not in ((), (1,), (3,), (4,))
        or not levels.size
    ):
        raise ValueError(
            f"A picture has the shape {tuple(source.shape)}. Pass a {type(source).__name__} as "
            f"(H, W), or as {layout} with 1, 3 or 4 channels."
        )
    if levels.dtype != np.uint8:
        white = 65535 if levels.dtype == np.uint16 else 1 if levels.dtype.kind in "fb" else 255
        low, high = float(levels.min()), float(levels.max())
        if not -0.2 * white <= low <= high <= 1.2 * white:  # bicubic resizing overshoots
            raise ValueError(
                f"A picture of {levels.dtype} runs from {low:g} to {high:g}. Pass RGB from 0 to "
                f"{white}, not normalised."
            )
        levels = to_bytes(levels, white)
    return Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)
