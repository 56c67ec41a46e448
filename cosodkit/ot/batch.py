"""A batch of transport problems: checked, flattened, solved in chunks and put back in shape."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from cosodkit.checks import check_floating
from cosodkit.ot.measures import marginal_error
from cosodkit.ot.weights import check_equal_mass, check_weights, drop_negligible
from cosodkit.precision import without_autocast

# On a CPU a chunk's kernels should stay in cache; on a GPU only memory limits them.
_CPU_CHUNK_ENTRIES = 2**21
_GPU_CHUNK_ENTRIES = 2**27


class Transport(NamedTuple):
    """The answer to a batch of problems. Every field is differentiable."""

    plan: Tensor
    """(..., n, m). Its rows sum to ``a``."""
    value: Tensor
    """(...). The objective at ``plan``, without the entropy term."""
    marginal_error: Tensor
    """(...). The L1 error of the row sums, plus that of the column sums unless semi-relaxed."""


def problems_per_chunk(entries: int, device: torch.device) -> int:
    """Return how many problems, each holding so many numbers, to solve together."""
    if device.type != "cpu":
        return max(_GPU_CHUNK_ENTRIES // entries, 1)
    # Threads share out whole problems, so an even number keeps them equally busy.
    return max(_CPU_CHUNK_ENTRIES // entries // 2 * 2, 1)


def check_matrices(matrices: Tensor, name: str, shape: str) -> None:
    """Require a float tensor whose last two axes are not empty."""
    check_floating(matrices, name)
    if matrices.ndim < 2 or 0 in matrices.shape[-2:]:
        raise ValueError(f"{name} has shape {tuple(matrices.shape)}. Pass non-empty {shape}.")


def solve_batch(
    solve: Callable[..., tuple[Tensor, Tensor]],
    matrices: Mapping[str, Tensor],
    a: Tensor | None,
    b: Tensor | None,
    size: tuple[int, int],
    semi_relaxed: bool = False,
) -> Transport:
    """Call ``solve(a, b, *matrices)`` on flat chunks; it returns their plans and values."""
    weights = {name: given for name, given in (("a", a), ("b", b)) if given is not None}
    for name, points in zip("ab", size, strict=True):
        if name in weights:
            check_weights(weights[name], name, points)
    tensors = [*matrices.values(), *weights.values()]
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors), torch.float32)
    device = tensors[0].device
    batch = _batch_shape(matrices, weights)

    def flatten(tensor: Tensor, axes: int) -> Tensor:
        own = tensor.shape[-axes:]
        return tensor.to(dtype).expand(*batch, *own).reshape(-1, *own)

    flat_a, flat_b = (
        torch.full((math.prod(batch), points), 1 / points, dtype=dtype, device=device)
        if given is None
        else drop_negligible(flatten(given, 1))
        for given, points in zip((a, b), size, strict=True)
    )
    if math.prod(batch) == 0:
        return Transport(*(flat_a.new_zeros(*batch, *own) for own in (size, (), ())))
    if weights and not semi_relaxed:
        check_equal_mass(flat_a, flat_b, [given.dtype for given in weights.values()])

    flat = [flat_a, flat_b, *(flatten(matrix, 2) for matrix in matrices.values())]
    chunk = problems_per_chunk(math.prod(size), device)
    with without_autocast(device):
        plan, value = _solve_in_chunks(solve, flat, chunk)
    error = marginal_error(plan, flat_a, None if semi_relaxed else flat_b)
    return Transport(plan.reshape(*batch, *size), value.reshape(batch), error.reshape(batch))


def _solve_in_chunks(
    solve: Callable[..., tuple[Tensor, Tensor]], flat: list[Tensor], chunk: int
) -> tuple[Tensor, Tensor]:
    a, b, *_ = flat
    if len(a) <= chunk:
        return solve(*flat)
    parts = zip(*(each.split(chunk) for each in flat), strict=True)
    if torch.is_grad_enabled() and any(each.requires_grad for each in flat):
        plans, values = zip(*(solve(*part) for part in parts), strict=True)
        return torch.cat(plans), torch.cat(values)
    # With no graph to keep the chunks alive, filling the result in place halves the peak memory.
    plan, value = a.new_empty(*a.shape, b.shape[1]), a.new_empty(len(a))
    for start, part in zip(range(0, len(a), chunk), parts, strict=True):
        plan[start : start + chunk], value[start : start + chunk] = solve(*part)
    return plan, value


def _batch_shape(matrices: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> torch.Size:
    shapes = {name: tuple(matrix.shape[:-2]) for name, matrix in matrices.items()}
    shapes |= {name: tuple(vector.shape[:-1]) for name, vector in weights.items()}
    distinct = set(shapes.values())
    try:
        return torch.Size(*distinct) if len(distinct) == 1 else torch.broadcast_shapes(*distinct)
    except RuntimeError:
        raise ValueError(
            f"The leading batch axes do not broadcast: {shapes}. Give every argument the same "
            "batch axes, or none."
        ) from None
