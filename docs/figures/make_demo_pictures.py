"""Make the group that ``cosodkit demo`` runs on: one cup in four scenes, and a scene without it.

The photos come with scikit-image; ``CREDITS.txt`` beside the results names their makers.
"""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageOps
from skimage import data

FOLDER = Path(__file__).parents[2] / "cosodkit_models" / "demo_pictures"
# The scene, then the cup's width and top left corner as shares of it, its tilt, and if mirrored.
PLACES = {
    "chelsea": (0.30, (0.68, 0.52), -8, True),
    "camera": (0.33, (0.64, 0.62), 6, False),
    "rocket": (0.28, (0.14, 0.54), 10, True),
}


def cup() -> Image.Image:
    """Cut out the cup, saucer and spoon by two ellipses and a polygon."""
    photo = Image.fromarray(data.coffee())
    outline = Image.new("L", photo.size)
    pen = ImageDraw.Draw(outline)
    pen.ellipse((79, 64, 479, 388), fill=255)
    pen.ellipse((173, 18, 409, 207), fill=255)
    pen.polygon([(402, 71), (419, 68), (424, 80), (412, 118), (398, 110)], fill=255)
    photo.putalpha(outline.filter(ImageFilter.GaussianBlur(1)))
    return photo.crop(outline.getbbox())


def main() -> None:
    scenes = {name: Image.fromarray(getattr(data, name)()).convert("RGB") for name in PLACES}
    for name, (width, (left, top), tilt, mirrored) in PLACES.items():
        scene, pasted = scenes[name], ImageOps.mirror(cup()) if mirrored else cup()
        pasted = pasted.rotate(tilt, Image.Resampling.BICUBIC, expand=True)
        pasted = ImageOps.scale(pasted, width * scene.width / pasted.width)
        scene.paste(pasted, (round(left * scene.width), round(top * scene.height)), pasted)
    scenes["coffee"] = Image.fromarray(data.coffee())
    scenes["without_cup"] = ImageOps.mirror(Image.fromarray(data.chelsea()))
    for name, scene in scenes.items():
        scene.save(FOLDER / f"{name}.jpg", quality=88)


if __name__ == "__main__":
    main()
