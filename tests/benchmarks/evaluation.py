"""Time ``evaluate`` beside a PySODMetrics loop over the same files, for the same measures.

Run ``python -m tests.benchmarks.evaluation [PREDICTIONS MASKS]``. Without folders it draws its own.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter

from cosodkit_models import evaluate
from cosodkit_models.data.folders import find_groups
from cosodkit_models.reports.reading import find_pairs
from tests.benchmarks.measure import median_seconds
from tests.pictures import draw
from tests.reference.metrics import pysodmetrics

TARGET = 5
SIZES = [(336, 252), (500, 375), (1024, 768)]


def draw_folders(folder, size, count):
    """Write masks, and predictions that are near them, with soft edges and a faint haze."""
    random = np.random.default_rng(0)
    for kind in ("predictions", "masks"):
        (folder / kind).mkdir(parents=True)
    for index in range(count):
        mask = draw((0, 0, 0), random)[1]
        blurred = np.asarray(mask.rotate(10).filter(ImageFilter.GaussianBlur(1)))
        logits = (blurred / 16 - 7 + random.normal(0, 1, blurred.shape)).astype(np.float32)
        logits = np.asarray(Image.fromarray(logits).resize(size))
        levels = (255 / (1 + np.exp(-logits))).round().astype(np.uint8)
        Image.fromarray(levels).save(folder / "predictions" / f"{index}.png")
        mask.resize(size).point([0] * 128 + [255] * 128).save(folder / "masks" / f"{index}.png")
    return folder / "predictions", folder / "masks"


def read(pair):
    with Image.open(pair.prediction) as prediction, Image.open(pair.mask) as mask:
        resized = prediction.convert("L").resize(mask.size, Image.Resampling.BILINEAR)
        return np.asarray(resized), np.asarray(mask.convert("L"))


def compare(name, predictions, masks, budget):
    """Print a row of the table, and return the speed-up."""
    pairs = find_pairs(find_groups(masks), predictions)
    calls = [lambda: pysodmetrics(map(read, pairs))[0], lambda: evaluate(predictions, masks)]
    theirs, ours = (call() for call in calls)
    # PySODMetrics stretches the prediction for an empty mask, and can give NaN.
    known = [] if ours["empty_masks"] else [key for key in theirs if np.isfinite(theirs[key])]
    difference = max((abs(ours[key] - theirs[key]) for key in known), default=float("nan"))
    assert not difference > 1e-6, (ours, theirs)
    their_time, our_time = (1e3 * each / len(pairs) for each in median_seconds(calls, budget))
    print(
        f"| {name} | {len(pairs)} | {their_time:.2f} | {our_time:.2f} "
        f"| {their_time / our_time:.1f}x | {difference:.0e} |",
        flush=True,
    )
    return their_time / our_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="predictions, then true masks")
    parser.add_argument("--images", type=int, default=96, help="pairs to draw at each size")
    parser.add_argument("--seconds", type=float, default=3, help="time to spend on each row")
    options = parser.parse_args()
    if len(options.folders) not in (0, 2):
        parser.error("give both PREDICTIONS and MASKS, or neither")
    print(f"torch {torch.__version__}, CPU, {torch.get_num_threads()} threads\n")
    print("| Masks | Images | PySODMetrics, ms each | Ours, ms each | Speed-up | Difference |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        if options.folders:
            cases = {str(options.folders[1]): options.folders}
        else:
            cases = {
                f"{w} x {h}": draw_folders(Path(scratch, str(w)), (w, h), options.images)
                for w, h in SIZES
            }
        speed_ups = [compare(name, *folders, options.seconds) for name, folders in cases.items()]
    if min(speed_ups) < TARGET:
        raise SystemExit(f"\nMissed: {min(speed_ups):.2f}x, where the target is {TARGET}x")


if __name__ == "__main__":
    main()
