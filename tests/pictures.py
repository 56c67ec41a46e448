"""Small drawn data sets, and the recipe settings that train on them in seconds."""

import struct
import zlib

import numpy as np
from PIL import Image, ImageDraw

GROUPS = {"blue": (4, (40, 60, 230)), "green": (3, (40, 210, 60)), "red": (5, (230, 40, 40))}
TINY = {
    "backbone.name": "test_resnet",
    "backbone.pretrained": False,
    "image_size": 48,
    "train.group_size": 3,
    "train.steps": 4,
}


def draw(color, random):
    """Return a picture of a coloured ellipse on grey noise, and its mask."""
    width, height = (int(side) for side in random.integers(40, 70, 2))
    left, top = (int(side) for side in random.integers(2, 14, 2))
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).ellipse((left, top, left + width // 2, top + height // 2), fill=255)
    picture = Image.fromarray(random.integers(90, 130, (height, width, 3), dtype=np.uint8))
    picture.paste(color, mask=mask)
    return picture, mask


def make_data_folder(folder, seed=0):
    random = np.random.default_rng(seed)
    for group, (count, color) in GROUPS.items():
        for index in range(count):
            for kind, image in zip(("images", "masks"), draw(color, random), strict=True):
                (folder / kind / group).mkdir(parents=True, exist_ok=True)
                image.save(folder / kind / group / f"{index}.png")
    return folder


def raw_png(width, height, bits=8, pixels=b"", colour_type=2):
    """Return a PNG that Pillow could not write. ``pixels`` is its compressed data."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
