"""The mirror-descent iteration behind every Gromov-Wasserstein variant."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.checks import check_counts, check_fractions, check_positive
from cosodkit.ot.geometry import Geometry
from cosodkit.ot.numerics import smallest_entry
from cosodkit.ot.scaling import scale_to_marginals
from cosodkit.ot.stopping import EarlyStop, check_tolerance

SINKHORN_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class GromovSolver:
    """The settings of :func:`cosodkit.ot.gromov_wasserstein`, applied to a flat, checked batch.

    The logarithm of every plan is ``factor * affinity`` plus a row and a column vector. The three
    are carried apart, so no plan's logarithm is taken and an entry that underflows can recover.
    """

    alpha: float
    epsilon: float
    eta: float
    keep: float | None
    steps: int
    sinkhorn_steps: int
    warm_start: bool
    semi_relaxed: bool = False
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        check_positive(epsilon=self.epsilon, eta=self.eta)
        check_fractions(alpha=self.alpha)
        check_fractions(**{"eta": self.eta} if self.keep is None else {"keep": self.keep})
        check_counts(steps=self.steps, sinkhorn_steps=self.sinkhorn_steps)
        check_tolerance(self.tolerance)

    def warn_of_unused_settings(self, stacklevel: int) -> None:
        """Warn of each setting that was changed from its default but has no effect."""
        for name, default in (("sinkhorn_steps", SINKHORN_STEPS), ("warm_start", True)):
            if self.semi_relaxed and (value := getattr(self, name)) != default:
                warnings.warn(
                    f"{name}={value} has no effect, because semi_relaxed=True takes no Sinkhorn "
                    f"steps. Leave {name} out.",
                    stacklevel=stacklevel + 1,
                )

    def plan(self, geometry: Geometry, cost: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
        """Return the plans (B, n, m). ``cost`` is needed only if ``alpha < 1``."""
        descent = self._semi_relaxed_plans if self.semi_relaxed else self._balanced_plans
        plans = descent(geometry, cost, a, b)
        if self.tolerance == 0:
            return next(islice(plans, self.steps - 1, None))
        stop, previous = EarlyStop(self.tolerance), None
        for plan in islice(plans, self.steps):
            change = (plan.detach() - (math.inf if previous is None else previous)).abs()
            if stop.finished(plan, change.sum((1, 2))):
                break
            previous = plan.detach()
        return stop.plan

    @property
    def _keep(self) -> float:
        return 1 - self.eta if self.keep is None else self.keep

    @property
    def _unit(self) -> float:
        """The affinity is counted in units of the cross term, which then needs no multiplying."""
        return 4 * self.alpha or 1.0

    @property
    def _factor(self) -> float:
        return self._unit * self.eta / self.epsilon

    def _descend(self, cross: Tensor, cost: Tensor | None, affinity: Tensor | None) -> Tensor:
        """Return the next affinity, in the memory of the cross term."""
        if self.alpha == 0:
            cross.zero_()
        if cost is not None:
            cross.add_(cost, alpha=(self.alpha - 1) / self._unit)
        if affinity is not None and self._keep:
            cross.add_(affinity, alpha=self._keep)
        return cross

    def _balanced_plans(
        self, geometry: Geometry, cost: Tensor | None, a: Tensor, b: Tensor
    ) -> Iterator[Tensor]:
        # Sinkhorn scales the columns first, which cancels every column vector exactly, C2**2 q
        # among them. Row vectors count until it has converged, as the potential it starts from.
        row_term = (2 * self.alpha * self.eta / self.epsilon) * geometry.row_term(a)
        affinity = self._descend(geometry.independent_cross_term(a, b), cost, None)
        rows, correction = _log_weights(a), torch.zeros_like(a)
        while True:
            offset = self._keep * rows - row_term
            plan, rows = scale_to_marginals(
                affinity, self._factor, offset + correction, a, b, self.sinkhorn_steps
            )
            yield plan
            if self.warm_start:
                correction = rows - offset
            affinity = self._descend(geometry.cross_term(plan), cost, affinity)
            del plan

    def _semi_relaxed_plans(
        self, geometry: Geometry, cost: Tensor | None, a: Tensor, b: Tensor
    ) -> Iterator[Tensor]:
        # Only the rows are scaled, so here it is the row vectors that cancel.
        b = b / b.sum(1, keepdim=True)
        affinity = self._descend(geometry.independent_cross_term(a, b), cost, None)
        columns, column_sums = _log_weights(b), b * a.sum(1, keepdim=True)
        padded_columns = b == 0
        if cost is not None:  # a row with no allowed pair loses its mass, as in Sinkhorn's steps
            best = (affinity.detach() + b.detach().log()[:, None]).amax(2)
            a = a.masked_fill(best == -math.inf, 0.0)
        padded_rows = (a == 0)[:, :, None]
        while True:
            column_term = geometry.column_term(column_sums)
            columns = (
                self._keep * columns - (2 * self.alpha * self.eta / self.epsilon) * column_term
            )
            offset = columns.masked_fill(padded_columns, -math.inf)[:, None]
            logits = torch.add(offset, affinity, alpha=self._factor).masked_fill_(padded_rows, 0.0)
            shares = F.threshold(logits.softmax(2), smallest_entry(logits.dtype), 0.0)
            plan = shares * a[:, :, None]
            yield plan
            column_sums = plan.sum(1)
            affinity = self._descend(geometry.cross_term(plan), cost, affinity)


def _log_weights(weights: Tensor) -> Tensor:
    """Padded points get 0 in place of ``-inf``; they are masked where they would be used."""
    return weights.masked_fill(weights == 0, 1.0).log()
