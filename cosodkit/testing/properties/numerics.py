"""Extreme values and narrow dtypes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cosodkit.testing.nested import convert, floats, map_floats
from cosodkit.testing.trial import (
    Trial,
    differentiable,
    require,
    require_finite,
    run,
    run_finitely_in_both_modes,
)

_HALVES = (torch.bfloat16, torch.float16)
_LARGE = 1e3


def finite(trial: Trial) -> None:
    """Results and gradients are finite in float32 on zeros, and on large values."""
    first, *rest = trial.inputs()
    # The other arguments may be masks, which cannot be large.
    for where, inputs in {
        "when the first input is all zeros": [map_floats(torch.zeros_like, first), *rest],
        "when every input is all zeros": map_floats(torch.zeros_like, [first, *rest]),
        f"on values near {_LARGE:g}": [map_floats(lambda each: each * _LARGE, first), *rest],
    }.items():
        module = trial.module(torch.float32)
        run_finitely_in_both_modes(module, convert(inputs, torch.float32), trial.sizes, where)


def dtype(trial: Trial) -> None:
    """A float32 or float64 module gives results of that dtype."""
    for wanted in (torch.float32, torch.float64):
        _require_dtype(trial.run(wanted), wanted)


def half_precision(trial: Trial) -> None:
    """A float16 or bfloat16 module gives results of that dtype, near those of float64."""
    for half in _HALVES:
        module, inputs = trial.module(half), trial.inputs(half)
        outputs = run(module, inputs, trial.sizes)
        _require_dtype(outputs, half)
        _require_finite_mean(outputs, differentiable(module, inputs), half)
        # From the same rounded numbers, since rounding alone may flip an argmax.
        exact = run(trial.module(half).double(), convert(inputs, torch.float64), trial.sizes)
        _require_near(outputs, exact, half, trial.roundings)


def autocast(trial: Trial) -> None:
    """Under autocast, results are finite and near those of float64."""
    exact = trial.run()
    for half in _HALVES:
        module, inputs = trial.module(torch.float32), trial.inputs(torch.float32)
        with torch.autocast("cpu", half):
            outputs = run(module, inputs, trial.sizes)
        _require_finite_mean(outputs, differentiable(module, inputs), half)
        _require_near(outputs, exact, half, trial.roundings)


def _require_finite_mean(
    outputs: Sequence[Tensor], leaves: dict[str, Tensor], half: torch.dtype
) -> None:
    # Gradients of a mean, as training takes them. Those of a sum may rightly exceed float16.
    means = [output.double() / output.numel() for output in outputs]
    require_finite(means, leaves, f"in {half}")


def _require_dtype(outputs: Sequence[Tensor], wanted: torch.dtype) -> None:
    for output in floats(outputs):
        widened_loss = output.ndim == 0 and output.dtype == torch.float32 and wanted in _HALVES
        require(
            output.dtype == wanted or widened_loss,
            f"With weights and inputs in {wanted}, a result has the dtype {output.dtype}.",
        )


def _require_near(
    outputs: Sequence[Tensor], exact: Sequence[Tensor], half: torch.dtype, roundings: float
) -> None:
    share = roundings * torch.finfo(half).eps
    for output, wanted in zip(floats(outputs), floats(exact), strict=True):
        error, size = float((output - wanted).detach().norm()), float(wanted.detach().norm())
        require(
            error <= share * size,
            f"In {half} a result of norm {size:.3g} is off by {error:.3g}, which is more than "
            f"{roundings:g} roundings ({share:.1%}).",
        )
