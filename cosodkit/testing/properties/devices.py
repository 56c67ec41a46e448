"""A module follows its inputs to another device."""

from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cosodkit.testing.nested import flatten
from cosodkit.testing.trial import Trial, require, run

# What a GPU also accepts with some operands on the CPU.
_MAY_MIX = ("copy_", "index", "index_put", "index_put_", "_index_put_impl_")


def device(trial: Trial) -> None:
    """Every tensor is made on the input's device.

    With no GPU the ``meta`` device stands in. It holds no values, so a module that reads some is
    checked only up to that point.
    """
    name = "cuda" if torch.cuda.is_available() else "meta"
    module, inputs = trial.module(torch.float32, name), trial.inputs(torch.float32, name)
    if name == "cuda":
        outputs = run(module, inputs, trial.sizes)
    else:
        outputs = []
        with suppress(RuntimeError, TypeError, ValueError), torch.no_grad(), _AsOnAGPU():
            outputs = run(module, inputs, trial.sizes)
    for output in outputs:
        require(output.device.type == name, f"Inputs on {name} give a result on {output.device}.")


class _AsOnAGPU(TorchDispatchMode):
    """Refuses to mix devices, as only some of ``meta``'s own kernels do."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors, kwargs = flatten([args, kwargs]), kwargs or {}
        name = func.overloadpacket.__name__
        if any(each.is_meta for each in tensors):
            if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
                return torch.zeros_like(args[0], device="cpu", dtype=kwargs.get("dtype"))
            strays = [tuple(each.shape) for each in tensors if each.is_cpu and each.ndim]
            require(
                not strays or name in _MAY_MIX,
                f"{name} meets tensors of the shapes {strays} that stay on the CPU when the module "
                "and its inputs move. Create them on the input's device, or register buffers.",
            )
        return func(*args, **kwargs)
