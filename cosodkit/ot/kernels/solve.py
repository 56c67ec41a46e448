"""Launching the kernels, as one differentiable operation."""

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from cosodkit.ot.kernels import backward, forward
from cosodkit.ot.kernels.tiling import MOST_ROWS, REGISTERS, choose_tiling
from cosodkit.ot.numerics import reciprocal, refuse_second_derivatives, smallest_entry

_INTERPRETED = triton.knobs.runtime.interpret
_H100_PROCESSORS = 132
# Offsets within a problem are 32-bit, and a tile may reach twice as far as the matrix each way.
_MOST_ENTRIES = 2**29


@torch.compiler.disable
def scale_if_suited(
    matrix: Tensor, factor: float, potential: Tensor, a: Tensor, b: Tensor, steps: int
) -> tuple[Tensor, Tensor] | None:
    """Return ``scale_to_marginals`` of the same arguments, or None if the kernels cannot run it."""
    _, n, m = matrix.shape
    if not _reaches(matrix.device) or n > MOST_ROWS or n * m > _MOST_ENTRIES:
        return None
    matrix, potential, a, b = (each.contiguous() for each in (matrix, potential, a, b))
    return _FusedScaling.apply(matrix, factor, potential, a, b, steps)


def _reaches(device: torch.device) -> bool:
    return device.type == "cuda" or _INTERPRETED


@cache
def _processors(device: torch.device) -> int:
    if device.type != "cuda":
        return _H100_PROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count


class _Launcher:
    """Gives each kernel the arguments that all begin and end with."""

    def __init__(self, matrix: Tensor, *shared: Tensor) -> None:
        problems, n, m = matrix.shape
        tiling = choose_tiling(problems, n, m, matrix.itemsize, _processors(matrix.device))
        self.grid = problems, tiling.parts
        self.options = {"num_warps": tiling.warps}
        if torch.version.hip is None:  # Triton's AMD backend refuses this option
            self.options["maxnreg"] = REGISTERS
        self.head = matrix, *shared
        self.tail = n, m // tiling.vector, tiling.rows, tiling.columns, tiling.vector

    def __call__(self, kernel: Any, *own: Tensor | int, **constants: float) -> None:
        kernel[self.grid](*self.head, *own, *self.tail, **self.options, **constants)

    def spans(self, steps: int) -> list[tuple[int, int]]:
        """Return each launch's first and last step: parts can meet only between launches."""
        return [(0, steps)] if self.grid[1] == 1 else [(step, step + 1) for step in range(steps)]


class _FusedScaling(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, matrix: Tensor, factor: float, start: Tensor, a: Tensor, b: Tensor, steps: int
    ) -> tuple[Tensor, Tensor]:
        problems, n, m = matrix.shape
        slots = steps + 1 if any(ctx.needs_input_grad) else 1
        histories = a.new_empty(problems, slots, 2, n), a.new_empty(problems, slots, m)
        # Triton would round a plain number to float32.
        shared = matrix, a.new_full((), factor), a, *histories
        launch = _Launcher(*shared)
        before, after = (a.new_empty(*launch.grid, n, 2) for _ in range(2))
        plan, reached = torch.empty_like(matrix), torch.empty_like(a)
        with torch.cuda.device_of(matrix):
            for span in launch.spans(steps):
                launch(forward.take_steps, before, after, b, start, slots, *span)
                before, after = after, before
            launch(forward.write_plan, before, plan, reached, slots)
        ctx.save_for_backward(*shared, b)
        return plan, reached

    @staticmethod
    def backward(ctx: Any, plan_grad: Tensor, reached_grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        *shared, b = ctx.saved_tensors
        matrix, _, a, row_history, column_history = shared
        (problems, slots, m), launch = column_history.shape, _Launcher(*shared)
        plan_grad, reached_grad = plan_grad.contiguous(), reached_grad.contiguous()
        before, after = (a.new_empty(*launch.grid, a.shape[1]) for _ in range(2))
        row_grads, column_grads = torch.empty_like(row_history), a.new_empty(problems, slots, 2, m)
        matrix_grad, start_grad, direct_grad = map(torch.empty_like, (matrix, a, b))
        grads, tiny = (row_grads, column_grads), smallest_entry(matrix.dtype)
        with torch.cuda.device_of(matrix):
            launch(backward.undo_plan, before, plan_grad, reached_grad, direct_grad, slots)
            for span in reversed(launch.spans(slots - 1)):
                launch(
                    backward.undo_steps, before, after, direct_grad, *grads, slots, *span, TINY=tiny
                )
                before, after = after, before
            launch(
                backward.write_gradients, before, plan_grad, *grads, matrix_grad, start_grad, slots
            )
        a_grad = b_grad = None
        if ctx.needs_input_grad[3]:
            a_grad = (row_grads[:, 1:, 0] * row_history[:, 1:, 1]).sum(1) * reciprocal(a)
        if ctx.needs_input_grad[4]:
            b_grad = column_grads[:, 1:, 1].sum(1) * reciprocal(b)
        return matrix_grad, None, start_grad, a_grad, b_grad, None
