"""``cosodkit predict`` on one large group, with the process's peak memory."""

import tempfile
from itertools import product
from pathlib import Path

from cosodkit_models import create_model, list_models, save_checkpoint
from tests.benchmarks.commands import command
from tests.benchmarks.measure import ON_GPU
from tests.benchmarks.photos import make_group

CASES = (200, (500, 375)), (2000, (500, 375)), (50, (4000, 3000))
MODELS = "default", "deepacg", "topicnet"
MOST_GB = 2


def run(sheet):
    sheet.table("Model and pictures", "Seconds", "Each", "GB")
    for model, (count, size) in product(MODELS, CASES):
        if not sheet.wants(name := "{}, {} of {} x {}".format(model, count, *size)):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            make_group(sheet.photos, Path(scratch, "pictures"), count, size)
            if model not in list_models():  # an untrained head costs the same
                save_checkpoint(create_model(model), model := Path(scratch, "model.safetensors"))
            words = "predict", "pictures", "--out", "masks", "--model", model
            seconds, peak = command(*words, folder=scratch)
        sheet.row(name, f"{seconds:.0f}", f"{seconds / count:.3f}", f"{peak / 1e9:.2f}")
        if not ON_GPU:
            sheet.at_most(f"{name}, GB", peak / 1e9, MOST_GB)
