"""Sinkhorn's iteration, as fast as plain scaling and as safe as the log domain.

A *half-step* rescales the columns or the rows of a kernel with one matrix-vector product.
Half-steps run in *stretches* that share a kernel. When a scaling outgrows what the kernel's
precision supports, the stretch ends, its scalings are absorbed into the log potentials, and the
next stretch starts from a fresh kernel. Where the stretches break changes rounding only.

Vectors are held as rows, (B, 1, n), and potentials in base 2, because ``exp2`` is several times
faster than ``exp`` on a CPU.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.matmul import matmul
from cosodkit.ot.fused import fused_scaler
from cosodkit.ot.numerics import reciprocal, refuse_second_derivatives, smallest_entry
from cosodkit.precision import without_autocast

_ROWS, _COLUMNS = 0, 1
_LOG2_E = math.log2(math.e)
_MOST_UNCHECKED_HALF_STEPS = 64
_LEAST_ENTRIES_TO_SPLIT = 2**18


def scale_to_marginals(
    matrix: Tensor, factor: float, potential: Tensor, a: Tensor, b: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Scale the columns of ``exp(factor * matrix)`` to ``b``, then its rows to ``a``, repeatedly.

    ``potential`` is the logarithm of the row scaling to start from. Returns the plan and the
    potential reached. Points of weight zero are left out, and get no gradient.
    Shapes: ``matrix`` (B, n, m), ``potential`` and ``a`` (B, n), ``b`` (B, m).
    """
    fused = fused_scaler()
    result = None if fused is None else fused(matrix, factor, potential, a, b, steps)
    return result or _Scaling.apply(matrix.contiguous(), factor, potential, a, b, steps)


def _largest_scaling(dtype: torch.dtype) -> float:
    """Two such scalings lift a floored entry to 5e-14 in float32, which no marginal can feel."""
    return torch.finfo(dtype).tiny ** -0.2


@dataclass
class _Stretch:
    """All that the backward pass keeps of a stretch: vectors, and no kernel."""

    first_side: int
    absorbed: Tensor  # the other side's potential when the stretch began
    shift: Tensor  # what was subtracted along the first side to bring the largest entry to 1
    scalings: list[Tensor]  # the other side's start, then the result of each half-step

    def side_of(self, index: int) -> int:
        return (self.first_side + index - 1) % 2

    def latest(self, side: int) -> Tensor:
        return self.scalings[-1 if self.side_of(len(self.scalings) - 1) == side else -2]

    def potential(self, side: int) -> Tensor:
        base = -self.shift if side == self.first_side else self.absorbed
        return base + self.latest(side).log2()


def _kernel(
    matrix: Tensor, factor: float, side: int, absorbed: Tensor, shift: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return a kernel whose first half-step, along ``side``, cannot underflow, and its shift."""
    facing = matrix if side == _COLUMNS else matrix.mT
    logits = torch.empty_like(facing)
    torch.add(absorbed.mT, facing, alpha=factor * _LOG2_E, out=logits)
    if shift is None:
        # The bound matters where all costs of a padded point are infinite.
        shift = logits.amax(1, keepdim=True).clamp_(min=torch.finfo(matrix.dtype).min / 4)
    kernel = logits.sub_(shift).clamp_(min=math.log2(smallest_entry(matrix.dtype))).exp2_()
    return kernel if side == _COLUMNS else kernel.mT, shift


def _summing(kernel: Tensor) -> tuple[Callable[[Tensor], Tensor], ...]:
    """Return the maps ``v -> K v`` and ``u -> K^T u``, indexed by the side that they give."""
    batch, n, m = kernel.shape
    parts = math.gcd(n, torch.get_num_threads()) if kernel.is_cpu else 1
    if batch > 1 or parts == 1 or n * m < _LEAST_ENTRIES_TO_SPLIT:
        transposed = kernel.mT
        return (lambda v: torch.bmm(v, transposed)), (lambda u: torch.bmm(u, kernel))
    # One matrix-vector product gets one thread, but a batch of bands gets them all.
    bands = kernel.view(parts, n // parts, m)
    return (
        lambda v: torch.bmm(v.expand(parts, 1, m), bands.mT).view(1, 1, n),
        lambda u: torch.bmm(u.view(parts, 1, -1), bands).sum(0, keepdim=True),
    )


def _extend(
    stretch: _Stretch, kernel: Tensor, weights: tuple[Tensor, Tensor], wanted: int, burst: int
) -> None:
    """Take half-steps until there are ``wanted``, or until the next would lose accuracy.

    Scalings are checked once for each ``burst``, since a check costs more than a half-step.
    """
    scalings, sums = stretch.scalings, _summing(kernel)
    limit = _largest_scaling(kernel.dtype)
    while len(scalings) <= wanted:
        checked = len(scalings)
        for index in range(checked, min(checked + burst, wanted + 1)):
            side = stretch.side_of(index)
            scalings.append(weights[side] / sums[side](scalings[-1]))
        by_side = (scalings[checked::2], scalings[checked + 1 :: 2])
        if all(float(torch.cat(side).amax()) <= limit for side in by_side if side):
            continue
        # A problem that holds NaN is past saving, and must not hold up its batch-mates.
        hopeless = ~stretch.shift.sum(2).isfinite()
        peaks = torch.cat([scaling.amax(2) for scaling in scalings[checked:]], dim=1)
        sound = ((peaks <= limit) | hopeless).all(0).tolist()
        if not all(sound):
            del scalings[max(checked + sound.index(False), 2) :]
            return


class _Scaling(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, matrix: Tensor, factor: float, potential: Tensor, a: Tensor, b: Tensor, steps: int
    ) -> tuple[Tensor, Tensor]:
        mass = a.sum(1)[:, None, None]
        weights = a[:, None] / mass, b[:, None] / mass
        padding = weights[_ROWS] == 0
        absorbed = (potential[:, None] * _LOG2_E).masked_fill_(padding, -math.inf)
        stretches: list[_Stretch] = []
        side, remaining, burst = _COLUMNS, 2 * steps, _MOST_UNCHECKED_HALF_STEPS
        while True:
            kernel, shift = _kernel(matrix, factor, side, absorbed)
            stretch = _Stretch(side, absorbed, shift, [torch.ones_like(absorbed)])
            _extend(stretch, kernel, weights, remaining, burst)
            if any(ctx.needs_input_grad):
                stretches.append(stretch)
            taken = len(stretch.scalings) - 1
            remaining -= taken
            if remaining == 0:
                break
            last_side = stretch.side_of(taken)
            side, absorbed = 1 - last_side, stretch.potential(last_side)
            burst = min(2 * taken + 6, _MOST_UNCHECKED_HALF_STEPS)
            del kernel

        plan = F.threshold(kernel, 2 * smallest_entry(kernel.dtype), 0.0, inplace=True)
        plan.mul_((stretch.latest(_ROWS) * mass).mT).mul_(stretch.latest(_COLUMNS))
        reached = stretch.potential(_ROWS).div_(_LOG2_E).masked_fill_(padding, 0.0)
        # The plan stands in for the last kernel, so most calls need not keep the matrix.
        ctx.save_for_backward(plan, matrix if len(stretches) > 1 else None)
        ctx.factor, ctx.stretches, ctx.weights, ctx.mass = factor, stretches, weights, mass
        return plan, reached[:, 0]

    @staticmethod
    def backward(ctx: Any, plan_grad: Tensor, potential_grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        plan, matrix = ctx.saved_tensors
        *earlier, last = ctx.stretches
        inverses = [reciprocal(side) for side in ctx.weights]
        weighted = plan_grad * plan
        row_grad = weighted.sum(2) + potential_grad * (ctx.weights[_ROWS][:, 0] > 0)
        sweep = _ReverseSweep(row_grad[:, None], weighted.sum(1, keepdim=True), inverses)
        del weighted
        with without_autocast(plan.device):
            in_plan = last.latest(_ROWS) * ctx.mass, last.latest(_COLUMNS)
            matrix_grad = sweep.undo(last, plan, ctx.factor, in_plan)
            matrix_grad.add_(plan_grad, alpha=ctx.factor).mul_(plan)
            for stretch in reversed(earlier):
                kernel, _ = _kernel(
                    matrix, ctx.factor, stretch.first_side, stretch.absorbed, stretch.shift
                )
                matrix_grad.addcmul_(kernel, sweep.undo(stretch, kernel, ctx.factor))
        a_grad, b_grad = (
            (total * inverse / ctx.mass)[:, 0]
            for total, inverse in zip(sweep.log_weight_grads, inverses, strict=True)
        )
        return matrix_grad, None, sweep.grad[:, 0], a_grad, b_grad, None


class _ReverseSweep:
    """Carries the gradient of the latest potential back through the half-steps.

    A half-step is ``g = log b - logsumexp(logits + f)``, so the gradient of ``g`` passes to
    ``log b`` whole, and to ``f`` and the logits through that half-step's softmax.
    """

    def __init__(self, row_grad: Tensor, column_grad: Tensor, inverses: list[Tensor]) -> None:
        self.grad = row_grad
        self.direct_column_grad: Tensor | None = column_grad
        self.inverses = inverses
        self.log_weight_grads = [torch.zeros_like(row_grad), torch.zeros_like(column_grad)]

    def undo(
        self, stretch: _Stretch, kernel: Tensor, factor: float, in_kernel: Sequence[Tensor] = ()
    ) -> Tensor:
        """Step back through a stretch; the matrix's gradient is ``kernel`` times the result.

        ``in_kernel`` gives the row and column scalings that ``kernel`` already holds, if any.
        """
        sums, taken = _summing(kernel), len(stretch.scalings) - 1
        sides = [stretch.side_of(index) for index in range(taken + 1)]
        # Each side's scalings as one array, (count, B, 1, size), so that the loop stays short.
        scalings = [torch.stack(stretch.scalings[sides.index(side) :: 2]) for side in (0, 1)]
        for each, held in zip(scalings, in_kernel, strict=False):
            each.mul_(reciprocal(held))
        pulls = [each * inverse for each, inverse in zip(scalings, self.inverses, strict=True)]
        pull_steps, negated = [each.unbind() for each in pulls], [(-s).unbind() for s in scalings]
        grads: tuple[list[Tensor], list[Tensor]] = ([], [])
        for index in range(taken, 0, -1):
            side = sides[index]
            if side == _COLUMNS and self.direct_column_grad is not None:
                self.grad, self.direct_column_grad = self.grad + self.direct_column_grad, None
            grads[side].append(self.grad)
            pulled = self.grad * pull_steps[side][index // 2]
            self.grad = sums[1 - side](pulled).mul_(negated[1 - side][(index - 1) // 2])

        # Each half-step adds one outer product to the gradient.
        vectors: tuple[list[Tensor], list[Tensor]] = ([], [])
        for side in (_ROWS, _COLUMNS):
            if count := len(grads[side]):
                history = torch.stack(grads[side][::-1])
                self.log_weight_grads[side] += history.sum(0)
                vectors[side].append(history.mul_(pulls[side][-count:]).mul_(-factor))
                vectors[1 - side].append(scalings[1 - side][:count])
        rows, columns = (torch.cat(side)[:, :, 0].transpose(0, 1) for side in vectors)
        return matmul(rows.mT, columns)
