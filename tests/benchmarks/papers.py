"""TopicNet and DeepACG on VGG-16, beside their literal networks and their convolutions alone."""

import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch import nn

from cosodkit_models import GroupDataset, create_model, group_loader
from cosodkit_models.devices import autocast
from tests.benchmarks.measure import DEVICE, ON_GPU, median_seconds, peak_bytes, seconds
from tests.benchmarks.photos import load_photos, make_data
from tests.benchmarks.recipes import training_step
from tests.benchmarks.sheet import milliseconds
from tests.reference.networks import literal_deepacg, literal_topicnet

IMAGES = 20
LITERAL = {"topicnet": literal_topicnet, "deepacg": literal_deepacg}
MOST_OVER_CONVOLUTIONS = 1.2
GPU_IMAGES_A_SECOND, MOST_TRAINING_BYTES = 2000, 4.5e9


def convolutions_alone(network, images):
    """Return the seconds of torch's convolutions of one pass, each in its best batch size."""
    shapes = {}

    def note(layer, inputs):
        shapes[layer] = inputs[0].shape[1:]

    layers = [each for each in network.modules() if isinstance(each, nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    network.run(network.graph.inference_steps, images[:2], None, {})
    for hook in hooks:
        hook.remove()
    total = 0
    for layer, shape in shapes.items():
        times = []
        for count in (len(images),) if ON_GPU else (2, 10):
            given = images.new_ones(count, *shape).contiguous(memory_format=torch.channels_last)
            times.append(min(seconds(partial(layer, given)) for _ in range(2)) / count)
        total += min(times) * len(images)
    return total


@torch.no_grad()
def inference(name, sheet):
    torch.manual_seed(0)
    network = create_model(name).eval().to(DEVICE)
    images, literal = load_photos(sheet.photos, IMAGES, 224).to(DEVICE), LITERAL[name](network)
    calls = [partial(network, images), partial(literal, images)]
    ours, theirs = (call() for call in calls)
    difference = float((ours.sigmoid() - theirs.sigmoid()).abs().max())
    sheet.at_most(f"{name}, difference", difference, 1e-2 if ON_GPU else 1 / 255)
    our_time, their_time = median_seconds(calls, sheet.seconds, least=2)
    over = our_time / convolutions_alone(network, images)
    sheet.row(
        name,
        *(milliseconds(each / IMAGES) for each in (their_time, our_time)),
        f"{their_time / our_time:.1f}x",
        f"{over:.2f}",
        *(f"{peak_bytes(call) / 1e6:,.0f}" for call in reversed(calls)),
        f"{difference:.0e}",
    )
    if ON_GPU or over > MOST_OVER_CONVOLUTIONS:
        sheet.at_least(f"{name}, speed-up", their_time / our_time, 2)
    if ON_GPU and name == "topicnet":
        with autocast(DEVICE, "bfloat16"):
            half = median_seconds(calls[:1], sheet.seconds)[0]
        sheet.row(f"{name}, bfloat16", "", milliseconds(half / IMAGES), *[""] * 5)
        sheet.at_least(
            "topicnet, images a second", IMAGES / min(half, our_time), GPU_IMAGES_A_SECOND
        )


def training(name, sheet):
    network = create_model(name).to(DEVICE)
    settings = network.recipe.train
    step = training_step(network, [settings.group_size] * settings.groups)
    held = sum(each.nbytes * (3 if each.requires_grad else 1) for each in network.parameters())
    memory = peak_bytes(step) + held  # with Adam's two moments
    step_time = median_seconds([step], sheet.seconds, least=1)[0]
    with tempfile.TemporaryDirectory() as scratch:
        data = make_data(sheet.photos, Path(scratch), settings.groups, settings.group_size)
        batches, count = group_loader(GroupDataset(data), network.recipe, device=DEVICE), 8
        list(islice(batches, 8 * count if ON_GPU else 1))  # past what the workers read ahead
        count *= 16 if ON_GPU else 1
        loading = seconds(lambda: sum(1 for _ in islice(batches, count))) / count
    sheet.row(name, f"{step_time:.3g}", f"{memory / 1e9:.2f}", f"{loading:.3g}")
    sheet.at_most(f"{name}, loading over a step", loading / step_time, 1)
    if name == "topicnet":
        sheet.at_most("topicnet, GB of a training step", memory / 1e9, MOST_TRAINING_BYTES / 1e9)


def run(sheet):
    times = "Literal, ms each", "Ours, ms each", "Speed-up", "Over its convolutions"
    sheet.table("Inference", *times, "Literal, MB", "Ours, MB", "Difference")
    for name in LITERAL:
        if sheet.wants(f"{name} inference"):
            inference(name, sheet)
    sheet.table("Training step", "Seconds", "GB", "Seconds to load its batch")
    for name in LITERAL:
        if sheet.wants(f"{name} training"):
            training(name, sheet)
