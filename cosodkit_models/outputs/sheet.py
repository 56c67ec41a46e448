"""A contact sheet of pictures with their masks laid over them."""

import math

from PIL import Image, ImageDraw, ImageFilter, ImageOps

from cosodkit_models.outputs.pictures import Mask, to_grey

_SIDE, _MARGIN, _CAPTION = 256, 6, 18
_LEAST_COLUMNS = 6
_PAPER, _INK, _OUTLINE = (24, 24, 28), (225, 225, 225), (255, 214, 0)


def overlay_tile(picture: Image.Image, mask: Mask, caption: str) -> Image.Image:
    """Return a captioned thumbnail in which the object is outlined and the rest is dimmed."""
    scale = _SIDE / max(picture.size)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    small, alpha = picture.resize(size), to_grey(mask).resize(size, Image.Resampling.BILINEAR)
    dimmed = ImageOps.grayscale(small).point(lambda level: level * 0.45).convert("RGB")
    inside = alpha.point([0] * 128 + [255] * 128)
    dimmed.paste(_OUTLINE, mask=inside.filter(ImageFilter.MaxFilter(5)))
    dimmed.paste(small, mask=inside)
    tile = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), _PAPER)
    tile.paste(dimmed, ((_SIDE - size[0]) // 2, (_SIDE - size[1]) // 2))
    ImageDraw.Draw(tile).text((2, _SIDE + 3), caption, _INK, font_size=12)
    return tile


def contact_sheet(tiles: list[Image.Image]) -> Image.Image:
    """Lay tiles out in rows; a large sheet is about square."""
    rows = math.ceil(len(tiles) / max(_LEAST_COLUMNS, math.isqrt(len(tiles))))
    columns = math.ceil(len(tiles) / rows)
    width, height = _SIDE + _MARGIN, _SIDE + _CAPTION + _MARGIN
    sheet = Image.new("RGB", (columns * width + _MARGIN, rows * height + _MARGIN), _PAPER)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        sheet.paste(tile, (column * width + _MARGIN, row * height + _MARGIN))
    return sheet
