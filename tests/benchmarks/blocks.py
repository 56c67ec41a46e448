"""Every block, forward and with backward, beside its literal form if it has one."""

import inspect
from functools import partial

import ot
import torch
from torch.utils._pytree import tree_map

from cosodkit import create_module, list_modules
from cosodkit.registry import registration
from cosodkit.testing.nested import flatten
from tests.benchmarks.features import clustered
from tests.benchmarks.measure import DEVICE, ON_GPU, flops, median_seconds, peak_bytes, peak_rate
from tests.benchmarks.sheet import milliseconds
from tests.reference import dcfm, deepacg, icnet, topicnet

SMALL, USUAL, LARGE = 4, 16, 32
LEVELS = {56: 128, 28: 256, 14: 512}
TARGETS = {"igp": 4}
# Below this share of the peak, a block that is not twice its literal form has room to gain.
NEAR_PEAK = 0.6
OPTIONS = {"emd_matching": {"steps": 100, "tolerance": 0}}
# The side and width of the first input, where that is not the coarsest level.
FINE = dict.fromkeys(("eem", "mask_head", "side_head", "confidence_enhancement"), (56, 64))
FINE |= {"residual_head": (112, 16), "subpixel": (24, 128), "detail_stem": (224, 3)}


def pot_plan(target, source):
    a, b = (ot.unif(len(each), type_as=each) for each in (target, source))
    return ot.sinkhorn(a, b, ot.dist(target, source), 0.05, numItermax=100, stopThr=0, warn=False)


def literal_igp(block):
    theta, phi = torch.randn(2, 512, 512, device=DEVICE) / 512**0.5
    return lambda x: topicnet.igp(x, block.embed.weight, theta, phi, block.output.weight)


# gw_matching has its peers in the transport section.
LITERAL = {
    "igp": literal_igp,
    "gam": lambda block: lambda x: topicnet.gam(x, block.query, block.key, block.output),
    "gpp": topicnet.gpp,
    "scam": lambda block: partial(deepacg.scam, block=block),
    "emd_matching": lambda _: partial(deepacg.match, solve=pot_plan),
    "nonlocal_matching": lambda block: partial(deepacg.nonlocal_matching, block=block),
    "democratic_prototype": lambda block: partial(dcfm.prototype, block=block, training=False),
    "democratic_enhancement": lambda block: partial(dcfm.enhancement, block=block),
    "correlation_fusion": lambda _: icnet.fusion,
    "co_representation": lambda block: partial(icnet.co_representation, count=block.count),
    "rearranged_self_correlation": lambda _: icnet.self_correlation,
    "masked_average_pooling": lambda _: icnet.pooled,
}


def example(name, images):
    """Return a block, its inputs, and its group sizes if it contrasts two groups."""
    kind, block = registration(name).kind, registration(name).block
    groups = 2 if kind == "loss" else 1
    side, width = FINE.get(name, (14, 512))

    def maps(width, side):
        found = (
            clustered(images, side, width) if side == 14 else torch.randn(images, width, side, side)
        )
        return found.to(DEVICE, memory_format=torch.channels_last).requires_grad_()

    def vectors(width=512):
        return torch.rand(groups, width, device=DEVICE).requires_grad_()

    def masks(side):
        return torch.rand(images, 1, side, side, device=DEVICE)

    makers = {
        "levels": lambda: [maps(width, side) for side, width in LEVELS.items()],
        "logits": lambda: maps(1, 224 if kind == "loss" else 14),
        "target": lambda: masks(224).round(),
        "masks": lambda: masks(14).requires_grad_(name == "complement"),
        "attention": lambda: masks(14),
        "maps": lambda: maps(19, 14),
        "coarse": lambda: maps(width, side // 2),
        "like": lambda: masks(28),
        "labels": lambda: torch.arange(groups, device=DEVICE),
        **dict.fromkeys(("consensus", "embedding", "prototype"), vectors),
    }
    makers |= {
        "class_bce_loss": {"logits": partial(vectors, 78)},
        "class_ce_loss": {"logits": partial(vectors, 78)},
        "contrastive_loss": {"consensus": lambda: [*map(vectors, LEVELS.values())]},
        "self_contrastive_loss": {"foreground": vectors, "background": vectors},
    }.get(name, {})
    _, *names = inspect.signature(block.forward).parameters
    first = partial(maps, width, side)
    inputs = [makers.get(each, first)() for each in names if each != "group_sizes"]
    known = {"channels": [*LEVELS.values()] if "levels" in names else width}
    known |= {"num_classes": 78, "embedding_channels": 512}
    options = {key: known[key] for key in inspect.signature(block).parameters if key in known}
    module = create_module(name, **options | OPTIONS.get(name, {})).eval()
    sizes = {"group_sizes": [images // groups] * groups} if "group_sizes" in names else {}
    return module.to(DEVICE, memory_format=torch.channels_last), inputs, sizes


def passes(function, inputs):
    """Return a call of the forward pass alone, and one with the backward pass."""

    @torch.no_grad()
    def forward():
        return flatten(function(*inputs))

    def both():
        outputs = [each for each in flatten(function(*inputs)) if each.requires_grad]
        torch.autograd.backward(outputs, [each.detach() for each in outputs])

    return forward, both


def time_block(name, sheet):
    cells = {}
    for images in (SMALL, USUAL, LARGE):
        torch.manual_seed(0)
        block, inputs, sizes = example(name, images)
        calls = passes(partial(block, **sizes), inputs)[: 1 if images == LARGE else 2]
        memory = [peak_bytes(call) for call in calls]
        if images == USUAL and name in LITERAL:
            given = [
                each.detach().contiguous().requires_grad_(each.requires_grad) for each in inputs
            ]
            calls += passes(LITERAL[name](block), given)
            for ours, theirs in zip(calls[0](), calls[2](), strict=True):
                difference = float((ours - theirs).norm() / theirs.norm())
                sheet.at_most(f"{name}, difference", difference, 1e-2 if ON_GPU else 1e-3)
        times = median_seconds(calls, sheet.seconds * len(calls) / 10, least=2)
        cells[images] = [
            " / ".join(map(milliseconds, times[:2])),
            " / ".join(f"{each / 1e6:,.0f}" for each in memory),
        ]
        if images == USUAL:
            plain = tree_map(torch.Tensor.detach, inputs)
            share = flops(passes(partial(block, **sizes), plain)[0]) / times[0] / peak_rate()
            gains = [theirs / ours for ours, theirs in zip(times, times[2:], strict=False)]
    sheet.row(
        f"`{name}`",
        *(cells[images][column] for column in (0, 1) for images in cells),
        " / ".join(f"{gain:.1f}x" for gain in gains),
        f"{share:.0%}" if share > 0.005 else "",
    )
    if gains and registration(name).kind == "consensus" and not ON_GPU:
        least = TARGETS.get(name, 2 if share < NEAR_PEAK else 0)
        sheet.at_least(f"{name}, speed-up", gains[0], least)


def run(sheet):
    columns = [f"{unit} at {images}" for unit in ("ms", "MB") for images in (SMALL, USUAL, LARGE)]
    sheet.table("Block", *columns, f"Speed-up at {USUAL}", "Share of peak")
    for name in sorted(list_modules(), key=lambda name: registration(name).kind):
        if sheet.wants(name):
            time_block(name, sheet)
