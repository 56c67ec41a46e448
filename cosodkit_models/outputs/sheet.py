"""A contact sheet of pictures with their masks laid over them."""

import math
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from cosodkit_models.data.reading import thumbnail_size
from cosodkit_models.files import printable

_SIDE, _MARGIN, _CAPTION = 256, 6, 18
_MOST_FULL_TILES = 400
_LEAST_COLUMNS = 6
_PAPER, _INK, _OUTLINE = (24, 24, 28), (225, 225, 225), (255, 214, 0)


def tile_side(count: int) -> int:
    """Return the thumbnails' size. They shrink in a large sheet, which keeps its memory bounded."""
    return max(round(_SIDE * min(math.sqrt(_MOST_FULL_TILES / count), 1)), 1)


def overlay_tile(picture: Image.Image, grey: Image.Image, caption: str, side: int) -> Image.Image:
    """Return a captioned thumbnail in which the object is outlined and the rest is dimmed."""
    size = thumbnail_size(picture.size, side)
    small = picture.resize(size, reducing_gap=3)
    alpha = grey.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    dimmed = ImageOps.grayscale(small).point(lambda level: level * 0.45).convert("RGB")
    inside = alpha.point([0] * 128 + [255] * 128)
    dimmed.paste(_OUTLINE, mask=inside.filter(ImageFilter.MaxFilter(5)))
    dimmed.paste(small, mask=inside)
    tile = Image.new("RGB", (side, side + _CAPTION), _PAPER)
    tile.paste(dimmed, ((side - size[0]) // 2, (side - size[1]) // 2))
    ImageDraw.Draw(tile).text((2, side + 3), printable(caption), _INK, _font())
    return tile


def contact_sheet(tiles: list[Image.Image]) -> Image.Image:
    """Lay tiles out in rows; a large sheet is about square."""
    rows = math.ceil(len(tiles) / max(_LEAST_COLUMNS, math.isqrt(len(tiles))))
    columns = math.ceil(len(tiles) / rows)
    width, height = (side + _MARGIN for side in tiles[0].size)
    sheet = Image.new("RGB", (columns * width + _MARGIN, rows * height + _MARGIN), _PAPER)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        sheet.paste(tile, (column * width + _MARGIN, row * height + _MARGIN))
    return sheet


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font has no accents."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 11)
