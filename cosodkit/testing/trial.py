"""One module on one drawn batch, and the comparisons that properties make."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cosodkit.testing.nested import convert, flatten, floats, map_tensors
from cosodkit.testing.strategies import Layout


@dataclass
class Trial:
    """What a property is given. ``original`` is the caller's, and is only ever copied."""

    original: nn.Module
    layout: Layout
    inputs_for: Callable[[Layout], Sequence[Any]]
    rebuild: Callable[[], nn.Module] | None
    roundings: float
    greatest_side: int

    def __post_init__(self) -> None:
        self.sizes = self.layout.group_sizes
        self._inputs = list(self.inputs_for(self.layout))

    def module(self, dtype: torch.dtype = torch.float64, device: str = "cpu") -> nn.Module:
        """Return a copy of the module, in eval mode."""
        # A module may keep a result, such as its last attention, whose graph deepcopy refuses.
        kept = flatten([vars(layer) for layer in self.original.modules()])
        copies = {id(each): each.detach().clone() for each in kept if not each.is_leaf}
        return copy.deepcopy(self.original, copies).to(device, dtype).eval()

    def inputs(self, dtype: torch.dtype = torch.float64, device: str = "cpu") -> list[Any]:
        """Return copies of the arguments, which take gradients."""
        return convert(self._inputs, dtype, device)

    def run(self, dtype: torch.dtype = torch.float64) -> list[Tensor]:
        """Return the module's results in that dtype."""
        return run(self.module(dtype), self.inputs(dtype), self.sizes)


def group_sizes_argument(module: nn.Module) -> inspect.Parameter | None:
    """Return that argument of ``forward``, looking through ``torch.compile``'s wrapper."""
    inner = getattr(module, "_orig_mod", module)
    return inspect.signature(inner.forward).parameters.get("group_sizes")


def takes_groups(module: nn.Module) -> bool:
    """Whether ``forward`` has the argument ``group_sizes``."""
    return group_sizes_argument(module) is not None


def call(module: nn.Module, inputs: Sequence[Any], sizes: Any) -> list[Tensor]:
    """Return a module's result as a list of tensors. Dropout draws the same in every call."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return flatten(module(*inputs, **{"group_sizes": sizes} if takes_groups(module) else {}))


def run(module: nn.Module, inputs: Sequence[Any], sizes: Any) -> list[Tensor]:
    """As :func:`call`, on copies, so that a module that works in place breaks only one property."""
    return call(module, map_tensors(torch.clone, inputs), copy.copy(sizes))


def project(outputs: Sequence[Tensor]) -> Tensor:
    """Return a fixed random projection. A plain sum would be blind after a softmax or a norm."""
    generator, total = torch.Generator().manual_seed(1), torch.zeros((), dtype=torch.float64)
    for output in floats(outputs):
        probe = torch.randn(output.shape, dtype=torch.float64, generator=generator)
        total = total + (output * probe.to(output.device)).sum()
    return total


def gradients(outputs: Sequence[Tensor], leaves: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the gradients of :func:`project`, with zeros where the graph gives none."""
    total = project(outputs)
    if not (total.requires_grad and leaves):
        return [torch.zeros_like(leaf) for leaf in leaves]
    return torch.autograd.grad(total, leaves, materialize_grads=True)


def trainable(module: nn.Module) -> dict[str, Tensor]:
    """Return the weights that are not frozen, by name."""
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def differentiable(module: nn.Module, inputs: Sequence[Any]) -> dict[str, Tensor]:
    """Return the inputs and weights that take gradients, by name."""
    named = {f"input {index}": each for index, each in enumerate(flatten(inputs))}
    return {name: each for name, each in named.items() if each.requires_grad} | trainable(module)


def require(condition: Any, problem: str) -> None:
    """Fail with ``problem`` unless ``condition`` holds; ``python -O`` would drop an ``assert``."""
    if not condition:
        raise AssertionError(problem)


def require_same(actual: Any, expected: Any, problem: str, tolerance: float = 1e-9) -> None:
    """Fail with ``problem`` unless the two agree."""
    torch.testing.assert_close(
        flatten(actual),
        flatten(expected),
        rtol=tolerance,
        atol=tolerance,
        msg=lambda details: f"{problem}\n{details}",
    )


def run_finitely(module: nn.Module, inputs: Sequence[Any], sizes: Any, where: str) -> list[Tensor]:
    """Return the results, and fail unless they and all gradients are finite."""
    outputs = run(module, inputs, sizes)
    require_finite(outputs, differentiable(module, inputs), where)
    return outputs


def run_finitely_in_both_modes(
    module: nn.Module, inputs: Sequence[Any], sizes: Any, where: str
) -> None:
    """As :func:`run_finitely`, in eval mode and then in training mode."""
    run_finitely(module.eval(), inputs, sizes, where)
    run_finitely(module.train(), inputs, sizes, f"{where}, in training mode")


def require_finite(outputs: Sequence[Tensor], leaves: dict[str, Tensor], where: str) -> None:
    """Fail unless the results, and their gradients for ``leaves``, are finite."""
    require(all(each.isfinite().all() for each in outputs), f"The result is not finite {where}.")
    for name, grad in zip(leaves, gradients(outputs, list(leaves.values())), strict=True):
        require(grad.isfinite().all(), f"The gradient of {name} is not finite {where}.")
