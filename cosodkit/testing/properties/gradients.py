"""Gradients are right, and reach every weight."""

import torch
from torch import Tensor, nn

from cosodkit.testing.nested import convert
from cosodkit.testing.strategies import Layout
from cosodkit.testing.trial import (
    Trial,
    differentiable,
    gradients,
    project,
    require,
    run,
    trainable,
)

# A step may cross a ReLU's kink or flip an argmax, or drown in rounding; one must agree.
_STEPS = (1e-6, 1e-8, 1e-4)
# What rounding leaves of the gradient of a weight that cancels.
_NO_GRADIENT = 1e-12
_ATTEMPTS = 8


def gradcheck(trial: Trial) -> None:
    """In float64, each input's and weight's gradient equals a finite difference."""
    module, inputs = trial.module(), trial.inputs()
    leaves, outputs = differentiable(module, inputs), run(module, inputs, trial.sizes)
    size = sum(float(output.detach().double().norm()) for output in outputs)

    @torch.no_grad()
    def slope(leaf: Tensor, direction: Tensor, step: float) -> float:
        start, ends = leaf.clone(), []
        for sign in (1, -1):
            leaf.copy_(start + sign * step * direction)
            ends.append(float(project(run(module, inputs, trial.sizes))))
        leaf.copy_(start)
        return (ends[0] - ends[1]) / (2 * step)

    # One random direction for each tensor: torch's gradcheck would, on a failure, compute whole
    # Jacobians, which takes minutes at real widths.
    grads = gradients(outputs, list(leaves.values()))
    for (name, leaf), grad in zip(leaves.items(), grads, strict=True):
        direction = torch.randn_like(leaf)
        claimed = float((grad * direction).sum())
        slack = 1e-4 * abs(claimed) + 1e-7 * size + 1e-12
        if not any(abs(slope(leaf, direction, step) - claimed) <= slack for step in _STEPS):
            raise AssertionError(
                f"The gradient of {name} is wrong. Along a random direction autograd gives "
                f"{claimed:.6g}, and a finite difference {slope(leaf, direction, _STEPS[0]):.6g}."
            )


def weight_gradients(trial: Trial) -> None:
    """Every weight that is not frozen gets a gradient, in training or in eval mode."""
    starved = _starved(trial.module().train(), trial.inputs(), trial.sizes)
    # A tiny batch, a dead ReLU or a gain that starts at zero can starve a sound weight.
    for attempt in range(_ATTEMPTS):
        if not starved:
            return
        module = trial.module().train(attempt % 2 == 0)
        for weight in trainable(module).values():
            weight.detach().add_(0.1 * torch.randn_like(weight))
        side = trial.greatest_side
        larger = Layout([3, 2, 4, *trial.sizes[3:]], side, side, attempt)
        inputs = convert(trial.inputs_for(larger), torch.float64)
        starved &= _starved(module, inputs, larger.group_sizes)
    require(
        not starved,
        f"These weights get no gradient: {', '.join(sorted(starved))}. "
        "Remove them, or freeze them with requires_grad_(False).",
    )


def _starved(module: nn.Module, inputs: list[Tensor], sizes: list[int]) -> set[str]:
    weights = trainable(module)
    grads = gradients(run(module, inputs, sizes), list(weights.values()))
    found = zip(weights, grads, strict=True)
    return {name for name, grad in found if (grad.abs() <= _NO_GRADIENT).all()}
