"""Batches of every shape are accepted."""

import torch

from cosodkit.testing.nested import convert
from cosodkit.testing.strategies import Layout
from cosodkit.testing.trial import (
    Trial,
    require,
    require_finite,
    run,
    run_finitely,
    run_finitely_in_both_modes,
)


def runs(trial: Trial) -> None:
    """An ordinary float32 batch gives finite tensors."""
    outputs = trial.run(torch.float32)
    require(outputs, "The result holds no tensor.")
    require_finite(outputs, {}, "on normal noise")


def non_square_maps(trial: Trial) -> None:
    """A result's height follows the input's height alone, and its width the width."""
    module, layout = trial.module(), trial.layout
    outputs = run_finitely(module, trial.inputs(), trial.sizes, "on maps that are not square")
    for axis, side in ((2, layout.height), (3, layout.width)):
        inputs = convert(trial.inputs_for(Layout(trial.sizes, side, side)), torch.float64)
        for output, square in zip(outputs, run(module, inputs, trial.sizes), strict=True):
            require(
                output.ndim != 4 or output.shape[axis] == square.shape[axis],
                f"A result has shape {tuple(output.shape)}, but {tuple(square.shape)} on "
                f"{side} x {side} maps. Height and width are mixed up.",
            )


def groups_of_one(trial: Trial) -> None:
    """An image that is alone in its group gets finite results and gradients."""
    run_finitely_in_both_modes(trial.module(), trial.inputs(), trial.sizes, "with a group of one")
