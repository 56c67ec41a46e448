"""Which of a backbone's weights train."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import torch
from torch import nn

from cosodkit.names import unknown_name
from cosodkit_models.model.backbone import Backbone
from cosodkit_models.recipe.schema import RecipeError


def select_trainable(backbone: Backbone, rule: str | Sequence[str], levels: Sequence[str]) -> None:
    """Freeze all but the weights that ``backbone.train`` names and that ``levels`` depend on."""
    reachable = [] if rule == "none" else _reachable_weights(backbone, levels)
    if rule in ("all", "none"):
        chosen = set(reachable)
    elif rule == "last_conv":
        chosen = _last_convolution(backbone, reachable)
    else:
        chosen = {name for pattern in rule for name in _matching(pattern, reachable)}
    for name, weight in backbone.model.named_parameters():
        weight.requires_grad_(name in chosen)


def open_frozen_gates(backbone: Backbone) -> None:
    """In a random backbone, set to 1 the frozen norm gains that timm starts at 0.

    They are meant to grow in training. Frozen, they would cut off their branch for good.
    """
    for layer in backbone.modules():
        gain = layer.weight if isinstance(layer, nn.BatchNorm2d | nn.GroupNorm) else None
        if gain is not None and not (gain.requires_grad or gain.any()):
            nn.init.ones_(gain)


def _reachable_weights(backbone: Backbone, levels: Sequence[str]) -> list[str]:
    """timm keeps some layers that no feature map passes through; find the others by autograd."""
    weights = {n: w for n, w in backbone.model.named_parameters() if w.requires_grad}
    if not (weights and levels):
        return []
    with torch.enable_grad():
        blank = backbone.prepare(torch.zeros(1, 3, *backbone.input_size))
        total = torch.stack(
            [level.sum() for level in backbone.eval()(blank, levels).values()]
        ).sum()
        grads = torch.autograd.grad(total, list(weights.values()), allow_unused=True)
    return [name for name, grad in zip(weights, grads, strict=True) if grad is not None]


def _last_convolution(backbone: Backbone, reachable: list[str]) -> set[str]:
    """A linear layer counts, being the 1x1 convolution of ConvNeXt and of transformers."""
    layers = [
        name
        for name, layer in backbone.model.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and f"{name}.weight" in reachable
    ]
    return {f"{name}.{kind}" for name in layers[-1:] for kind in ("weight", "bias")}


def _matching(pattern: str, names: list[str]) -> list[str]:
    found = [n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
    if not found:
        layers = {name.rsplit(".", depth)[0] for name in names for depth in range(1, 6)}
        raise RecipeError(f"backbone.train: {unknown_name('layer', pattern, layers)}")
    return found
