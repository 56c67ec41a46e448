"""How to build and feed each registered block. A test requires a case for every one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from cosodkit import create_module
from cosodkit_models.recipe.signature import BlockSignature

C = 4


@dataclass
class Case:
    """``inputs`` takes a :class:`Maker`, and returns the arguments of ``forward``."""

    inputs: Callable
    options: dict = field(default_factory=dict)


@dataclass
class Maker:
    images: int
    groups: int
    size: tuple[int, int]

    def maps(self, channels=C, scale=1):
        height, width = (side * scale for side in self.size)
        return torch.randn(self.images, channels, height, width, dtype=torch.float64)

    def vectors(self):
        return torch.randn(self.groups, C, dtype=torch.float64)

    def levels(self):
        return [self.maps(3, 2), self.maps()]

    def masks(self):
        return [self.maps(1), (self.maps(1, 2) > 0).double()]

    def classes(self):
        return [self.vectors(), torch.randint(C, (self.groups,))]


def _features(make):
    return [make.maps()]


BLOCKS = {
    "igp": Case(_features, {"channels": C}),
    "gam": Case(_features, {"channels": C}),
    "gpp": Case(_features, {"channels": C, "heads": 2}),
    "group_mean": Case(_features),
    "gw_matching": Case(_features, {"epsilon": 0.1, "alpha": 0.7, "steps": 3, "sinkhorn_steps": 4}),
    "emd_matching": Case(_features, {"epsilon": 0.2, "steps": 5}),
    "nonlocal_matching": Case(_features, {"channels": C}),
    "scam": Case(_features, {"channels": C, "num_classes": 3}),
    "channel_gate": Case(lambda make: [make.maps(), make.vectors()]),
    "add": Case(lambda make: [make.maps(C, 2), make.maps()]),
    "resize": Case(lambda make: [make.maps(), make.maps(1, 2)]),
    "fpn": Case(lambda make: [make.levels()], {"channels": [3, C], "width": 8}),
    "modulated_fpn": Case(
        lambda make: [make.levels(), make.vectors(), make.maps(1)],
        {"channels": [3, C], "embedding_channels": C, "width": 8},
    ),
    "eem": Case(
        lambda make: [make.maps(C, 2), make.maps(3)], {"channels": C, "coarse_channels": 3}
    ),
    "foreground_cues": Case(lambda make: [make.maps(), make.maps(1)], {"grid": 2}),
    "mixer": Case(lambda make: [make.levels()], {"channels": [3, C], "width": 8}),
    "pool": Case(_features),
    "detail_stem": Case(_features, {"channels": C, "widths": [8, 8]}),
    "subpixel": Case(_features, {"channels": C, "width": 3, "scale": 2}),
    "residual_head": Case(lambda make: [make.maps(C, 2), make.maps(1)], {"channels": C}),
    "mask_head": Case(_features, {"channels": C}),
    "side_head": Case(_features, {"channels": C, "width": 8}),
}
LOSSES = {
    "iou_loss": Case(Maker.masks),
    "dice_loss": Case(Maker.masks),
    "bce_loss": Case(Maker.masks),
    "wbce_loss": Case(Maker.masks),
    "class_bce_loss": Case(Maker.classes),
    "class_ce_loss": Case(Maker.classes),
    "contrastive_loss": Case(
        lambda make: [[make.maps(C, 2), make.maps()], [make.vectors(), make.vectors()]],
        {"channels": [C, C]},
    ),
}
CASES = BLOCKS | LOSSES


def build(name, sizes, size=(2, 3)):
    """Return a seeded float64 block in eval mode, and inputs for groups of ``sizes``."""
    torch.manual_seed(0)
    block = create_module(name, **CASES[name].options).double().eval()
    return block, CASES[name].inputs(Maker(sum(sizes), len(sizes), size))


def run(block, inputs, sizes):
    """Return a block's result as a list of tensors."""
    groups = {"group_sizes": sizes} if BlockSignature(type(block)).takes_groups else {}
    return flatten(block(*inputs, **groups))


def flatten(nested):
    if isinstance(nested, torch.Tensor):
        return [nested]
    return [tensor for item in nested for tensor in flatten(item)]


def map_tensors(change, nested):
    if isinstance(nested, torch.Tensor):
        return change(nested)
    return [map_tensors(change, item) for item in nested]


def convert(nested, dtype, device="cpu"):
    """Return new leaves of that dtype, which take gradients. Class indices stay integers."""

    def change(tensor):
        if not tensor.is_floating_point():
            return tensor.to(device)
        return tensor.detach().to(device, dtype, copy=True).requires_grad_()

    return map_tensors(change, nested)
