"""Every recipe on its own backbone: inference through ``Predictor``, and a training step."""

from functools import partial

import torch

from cosodkit_models import Predictor, create_model, list_recipes
from cosodkit_models.devices import autocast
from cosodkit_models.training.optimization import create_optimizer
from tests.benchmarks.measure import DEVICE, ON_GPU, median_seconds, peak_bytes
from tests.benchmarks.photos import load_photos
from tests.benchmarks.sheet import milliseconds

SIZES = (2, 64) if ON_GPU else (2, 8)


def training_step(network, sizes):
    """Return a call that takes a step on groups of these sizes, with no feature cache."""
    images = torch.rand(sum(sizes), 3, *network.backbone.training_size, device=DEVICE)
    targets, labels = images[:, :1].round(), torch.arange(len(sizes), device=DEVICE)
    optimizer = create_optimizer(network)

    def step():
        with autocast(DEVICE, network.recipe.train.precision):
            losses = network.train().compute_losses(images, targets, labels, sizes)
        sum(losses.values()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def figures(call, images, sheet):
    memory = peak_bytes(call)  # which also warms up
    (taken,) = median_seconds([call], sheet.seconds / 4, least=1)
    return f"{milliseconds(taken / images)} ms, {memory / 1e6:,.0f} MB"


def run(sheet):
    sheet.table(
        "Recipe", *(f"{work}, {n} pictures" for work in ("Predict", "Train") for n in SIZES)
    )
    for name in filter(sheet.wants, list_recipes()):
        torch.manual_seed(0)
        predictor = Predictor(create_model(name), DEVICE)
        pictures = load_photos(sheet.photos, max(SIZES), predictor.network.recipe.image_size)
        cells = [figures(partial(predictor, pictures[:n]), n, sheet) for n in SIZES]
        cells += [figures(training_step(predictor.network, [n // 2] * 2), n, sheet) for n in SIZES]
        sheet.row(f"`{name}`", *cells)
