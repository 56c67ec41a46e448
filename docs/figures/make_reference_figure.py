"""Make references.jpg: pictures of a cat and a cup, judged against references of each in turn.

The photos are the demo's; see ``CREDITS.txt`` beside those.
"""

from pathlib import Path

from make_demo_pictures import FOLDER, cup
from PIL import Image, ImageOps
from skimage import data

from cosodkit_models import Predictor
from cosodkit_models.outputs.pictures import to_grey
from cosodkit_models.outputs.sheet import overlay_tile

SIDE = 256
# The cat's tilt, then the cup's width and top left corner as shares of the picture.
PLACES = [(0, 0.3, (0.68, 0.52)), (8, 0.34, (0.02, 0.5)), (-10, 0.26, (0.72, 0.05))]


def both(tilt: int, width: float, corner: tuple[float, float]) -> Image.Image:
    scene = Image.fromarray(data.chelsea()).rotate(tilt, Image.Resampling.BICUBIC)
    scene = ImageOps.crop(scene, 4 * abs(tilt))
    pasted = ImageOps.scale(cup(), width * scene.width / cup().width)
    scene.paste(pasted, (round(corner[0] * scene.width), round(corner[1] * scene.height)), pasted)
    return scene


def main() -> None:
    pictures, predictor = [both(*place) for place in PLACES], Predictor()
    cat = Image.open(FOLDER / "without_cup.jpg")
    references = {
        "cup": [Image.open(FOLDER / f"{stem}.jpg") for stem in ("coffee", "camera", "rocket")],
        "cat": [cat, cat.rotate(20), ImageOps.grayscale(cat)],
    }
    figure = Image.new("RGB", (4 * SIDE, 2 * (SIDE + 18)))
    for row, (name, shown) in enumerate(references.items()):
        whole = Image.new("L", shown[0].size, 255)
        tiles = [overlay_tile(shown[0], whole, f"a reference of the {name}", SIDE)]
        for picture, mask in zip(pictures, predictor.with_reference(shown)(pictures), strict=True):
            tiles.append(overlay_tile(picture, to_grey(mask), "", SIDE))
        for column, tile in enumerate(tiles):
            figure.paste(tile, (column * SIDE, row * tile.height))
    figure.save(Path(__file__).with_name("references.jpg"), quality=85)


if __name__ == "__main__":
    main()
