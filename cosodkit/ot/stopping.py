"""Stopping each problem of a batch by its own progress."""

import torch
from torch import Tensor


def check_tolerance(tolerance: float) -> None:
    """Require a tolerance from 0 up."""
    if not tolerance >= 0:
        raise ValueError(f"tolerance={tolerance!r} is not valid. Pass 0 (run all steps) or more.")


class EarlyStop:
    """Holds each problem's plan from the first round in which it was within the tolerance."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self.plan: Tensor
        self._done: Tensor | None = None

    def finished(self, plan: Tensor, error: Tensor) -> bool:
        """Take a round's plans (B, n, m) and errors (B), and say whether all have stopped."""
        done = error <= self.tolerance
        if self._done is not None:
            plan = torch.where(self._done[:, None, None], self.plan, plan)
            done = done | self._done
        self.plan, self._done = plan, done
        return bool(done.all())
