"""Pictures to run benchmarks on, made from a folder of photos or else from the demo's."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

import cosodkit_models
from cosodkit_models.data.folders import find_groups
from cosodkit_models.data.reading import read_picture

DEMO = Path(cosodkit_models.__file__).with_name("demo_pictures")


def made_photos(folder, count, size):
    """Each gets a sensor's noise, which makes it distinct, and no easier to decode if enlarged."""
    sources = [path for group in find_groups(folder or DEMO).values() for path in group.values()]
    noise = np.random.default_rng(0).integers(-6, 7, (*size[::-1], 3), np.int16)
    for index in range(count):
        picture = read_picture(sources[index % len(sources)]).resize(size)
        shifted = np.roll(noise, (index // size[0], index), (0, 1))
        yield Image.fromarray((shifted + picture).clip(0, 255).astype(np.uint8))


def load_photos(folder, count, side):
    """Return RGB images (count, 3, side, side) in [0, 1]."""
    pixels = np.stack(list(made_photos(folder, count, (side, side))))
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def make_group(folder, out, count, size):
    out.mkdir(parents=True)
    for index, picture in enumerate(made_photos(folder, count, size)):
        picture.save(out / f"{index}.jpg", quality=90)
    return out


def make_data(folder, out, groups, count, size=(400, 300)):
    """Write a data folder of JPEG pictures, whose masks are ellipses."""
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).ellipse((size[0] / 4, size[1] / 4, size[0] * 0.8, size[1] * 0.8), 255)
    for group in map(str, range(groups)):
        (out / "masks" / group).mkdir(parents=True)
        for path in make_group(folder, out / "images" / group, count, size).iterdir():
            mask.save(out / "masks" / group / f"{path.stem}.png")
    return out
