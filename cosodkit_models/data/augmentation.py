"""Random views of a picture and its mask."""

import numpy as np
from PIL import Image, ImageEnhance

from cosodkit_models.recipe.schema import AugmentationSettings

_BILINEAR = Image.Resampling.BILINEAR


def augment(
    picture: Image.Image,
    mask: Image.Image,
    size: tuple[int, int],
    settings: AugmentationSettings,
    random: np.random.Generator,
) -> tuple[Image.Image, Image.Image]:
    """Crop, resize to (width, height), mirror and rotate both alike; then jitter the colours."""
    extent = random.uniform(settings.crop, 1, 2)
    corner = random.uniform(0, 1 - extent)
    mirrored = random.random() < settings.flip
    angle = random.uniform(-settings.rotation, settings.rotation)

    def move(image: Image.Image) -> Image.Image:
        left, top = corner * image.size
        right, bottom = np.minimum(corner + extent, 1) * image.size
        image = image.resize(size, _BILINEAR, box=(left, top, right, bottom))
        if mirrored:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return image.rotate(angle, _BILINEAR) if angle else image

    picture, mask = move(picture), move(mask)
    if settings.color:
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            picture = enhancer(picture).enhance(1 + random.uniform(-settings.color, settings.color))
    return picture, mask
