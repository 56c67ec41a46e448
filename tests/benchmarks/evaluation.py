"""``evaluate`` beside a PySODMetrics loop over the same files, for the same measures."""

import tempfile
from pathlib import Path

import numpy as np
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


def compare(name, predictions, masks, sheet):
    pairs = find_pairs(find_groups(masks), predictions)
    calls = [lambda: pysodmetrics(map(read, pairs))[0], lambda: evaluate(predictions, masks)]
    theirs, ours = (call() for call in calls)
    # PySODMetrics stretches the prediction for an empty mask, and can give NaN.
    known = [] if ours["empty_masks"] else [key for key in theirs if np.isfinite(theirs[key])]
    difference = max((abs(ours[key] - theirs[key]) for key in known), default=float("nan"))
    assert not difference > 1e-6, (ours, theirs)
    their_time, our_time = (1e3 * x / len(pairs) for x in median_seconds(calls, sheet.seconds))
    speed_up = their_time / our_time
    sheet.row(name, f"{their_time:.2f}", f"{our_time:.2f}", f"{speed_up:.1f}x", f"{difference:.0e}")
    sheet.at_least(f"evaluate, {name}", speed_up, TARGET)


def run(sheet):
    sheet.table("Masks", "PySODMetrics, ms each", "Ours, ms each", "Speed-up", "Difference")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            compare("drawn, {} x {}".format(*size), *draw_folders(Path(scratch), size, 96), sheet)
    for predictions, masks in sheet.scored:
        compare(masks.parent.name, predictions, masks, sheet)
