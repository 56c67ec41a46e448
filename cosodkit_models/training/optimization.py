"""A recipe's optimiser and learning-rate schedule."""

import math
from typing import Any

import torch
from timm.optim import Muon
from torch import optim
from torch.overrides import TorchFunctionMode

from cosodkit_models.devices import has_bfloat16
from cosodkit_models.model.network import Network
from cosodkit_models.recipe.schema import TrainSettings


def create_optimizer(network: Network) -> optim.Optimizer:
    """Return the optimiser of the trainable weights, with a group for the backbone's own rate."""
    train = network.recipe.train
    settings = train.optimizer
    parts = [
        ([*network.steps.parameters(), *network.losses.parameters()], settings.lr),
        (list(network.backbone.parameters()), train.backbone_lr or settings.lr),
    ]
    groups = [
        {"params": [weight for weight in weights if weight.requires_grad], "peak_lr": rate}
        for weights, rate in parts
    ]
    options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.name == "sgd":
        return optim.SGD(groups, momentum=settings.momentum, **options)
    options["betas"] = tuple(settings.betas)
    if settings.name == "muon":  # timm's, since torch's takes only matrices
        muon = Muon if has_bfloat16(next(network.parameters()).device) else _Float32Muon
        return muon(groups, momentum=settings.momentum, nesterov=True, **options)
    return (optim.Adam if settings.name == "adam" else optim.AdamW)(groups, **options)


def set_learning_rates(optimizer: optim.Optimizer, train: TrainSettings, step: int) -> None:
    """Set the rates for a step, counted from 0. They follow from its number alone."""
    schedule = train.schedule
    scale = min((step + 1) / max(schedule.warmup, 1), 1.0)
    if schedule.name == "step":
        scale *= schedule.factor ** (step // schedule.every)
    elif schedule.name == "cosine":
        scale *= (1 + math.cos(math.pi * step / train.steps)) / 2
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * scale


class _Float32Muon(Muon):
    """timm's Muon always orthogonalises in bfloat16, which is very slow where it is emulated."""

    def step(self, closure: Any = None) -> Any:
        with _Float32ForBfloat16():
            return super().step(closure)


class _Float32ForBfloat16(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("dtype") is torch.bfloat16:
            kwargs = kwargs | {"dtype": torch.float32}
        return func(*args, **kwargs)
