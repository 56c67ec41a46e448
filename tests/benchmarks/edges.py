"""Score edges with and without ``predict.snap_edges``, on a model's held-out classes.

Run ``python -m tests.benchmarks.edges MODEL TRAINING_SET``. Training pictures are small, so large
ones with exact masks are made as mosaics of one class.
"""

import argparse

import numpy as np
import torch
from PIL import Image, ImageFilter

from cosodkit.resize import resize_pixels
from cosodkit_models import GroupDataset, Predictor
from cosodkit_models.prediction.finishing import finish
from tests.benchmarks.reach import read_groups

TILE = (336, 252)
BAND, SIDE, COUNT = 5, 3, 2


def mosaic(pairs, side):
    picture, mask = (Image.new(mode, (side * TILE[0], side * TILE[1])) for mode in ("RGB", "L"))
    for at, (tile, truth) in enumerate(pairs):
        corner = at % side * TILE[0], at // side * TILE[1]
        picture.paste(tile.resize(TILE), corner)
        mask.paste(Image.fromarray(truth.numpy()).convert("L").resize(TILE), corner)
    return picture, mask.point(lambda level: 255 * (level > 127))


def figures(found, mask):
    truth, near = np.asarray(mask) > 0, np.asarray(mask.filter(ImageFilter.BoxBlur(BAND)))
    band = (near > 0) & (near < 255)
    return (found & truth).sum() / (found | truth).sum(), (found != truth)[band].mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    options = parser.parse_args()
    predictor = Predictor(options.model)
    _, held_out = GroupDataset(options.data).split(predictor.network.recipe.train.held_out)
    rows = []
    for group in read_groups(held_out).values():
        tiles = [group[at % len(group)] for at in range(COUNT * SIDE**2)]
        pairs = [mosaic(tiles[at::COUNT], SIDE) for at in range(COUNT)]
        for estimate in predictor.estimates([[picture for picture, _ in pairs]]):
            with torch.inference_mode():
                plain = resize_pixels(estimate.logits[None, None], estimate.size)[0, 0]
            both = plain.numpy() > 0, finish(estimate) > 0.5
            rows.append([figures(found, pairs[estimate.place][1]) for found in both])
    for name, (jaccard, wrong) in zip(("plain", "snapped"), np.mean(rows, 0), strict=True):
        print(f"{name}: Jaccard {jaccard:.3f}, wrong near edges {wrong:.1%}")
