"""What a call leaves behind."""

import copy

import torch

from cosodkit.testing.nested import floats
from cosodkit.testing.trial import Trial, call, require, require_same, run


@torch.no_grad()
def inputs_kept(trial: Trial) -> None:
    """A call modifies neither its inputs nor the list of group sizes."""
    for training in (False, True):
        inputs, sizes = trial.inputs(), list(trial.sizes)
        call(trial.module().train(training), inputs, sizes)
        require_same(inputs, trial.inputs(), "An input is modified in place.", tolerance=0)
        require(sizes == trial.sizes, f"group_sizes is modified in place, to {sizes}.")


@torch.no_grad()
def state_dict(trial: Trial) -> None:
    """After a step in training mode, the state dict makes another instance behave the same."""
    module, inputs = trial.module(), trial.inputs()
    run(module.train(), inputs, trial.sizes)
    other = trial.module() if trial.rebuild is None else trial.rebuild().to("cpu", torch.float64)
    if trial.rebuild is None:  # the nearest that a copy can come to a new instance
        for layer in other.modules():
            if callable(reset := getattr(layer, "reset_parameters", None)):
                reset()
        for tensor in floats(other.state_dict()):
            tensor.normal_()
    other.load_state_dict(copy.deepcopy(module.state_dict()))
    require_same(
        run(other.eval(), inputs, trial.sizes),
        run(module.eval(), inputs, trial.sizes),
        "The state dict does not restore the results. Keep all state in weights and buffers.",
    )
