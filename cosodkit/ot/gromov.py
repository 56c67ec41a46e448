"""Entropic Gromov-Wasserstein transport, from structure matrices or from features."""

import warnings
from collections.abc import Callable, Mapping

from torch import Tensor

from cosodkit.ot.batch import Transport, check_matrices, solve_batch
from cosodkit.ot.costs import BoundedCost
from cosodkit.ot.geometry import Geometry
from cosodkit.ot.gromov_solver import SINKHORN_STEPS, GromovSolver


def gromov_wasserstein(
    c1: Tensor,
    c2: Tensor,
    a: Tensor | None = None,
    b: Tensor | None = None,
    cost: Tensor | None = None,
    alpha: float | None = None,
    epsilon: float = 0.05,
    eta: float = 1.0,
    keep: float | None = None,
    steps: int = 10,
    sinkhorn_steps: int = SINKHORN_STEPS,
    warm_start: bool = True,
    *,
    semi_relaxed: bool = False,
    tolerance: float = 0.0,
) -> Transport:
    """Match two sets of points so that relations within one agree with those within the other.

    The value is ``(1 - alpha) <cost, P> + alpha sum_ijkl (c1[i,k] - c2[j,l])**2 P[i,j] P[k,l]``.
    With ``G`` its gradient, each step from ``P = a b^T`` is::

        P <- Sinkhorn(P**keep * exp(-(eta / epsilon) G), a, b)

    The defaults give projected gradient descent, ``keep=1`` the proximal point method, and
    ``eta=0.5`` Algorithm 1 of DeepACG (Zhang et al., CVPR 2021).

    Args:
        c1: (..., n, n), the relations among the target's points; it need not be symmetric.
        c2: (..., m, m), the same for the source.
        a: (..., n), uniform by default. A weight of zero leaves its point out, and gets
            no gradient.
        b: (..., m), with the same mass as ``a``.
        cost: (..., n, m), for the fused problem, as in :func:`sinkhorn`.
        alpha: the weight of the structures against ``cost``. ``None`` means 0.5 if there is a
            cost, and 1 otherwise. With ``alpha=1`` a cost has no effect, and draws a warning.
        epsilon: the strength of the entropy; with ``keep=1``, the inverse step size.
        eta: the step size.
        keep: the power of the previous plan in the next; ``None`` means ``1 - eta``.
        steps: the number of steps, or the most if there is a tolerance.
        sinkhorn_steps: Sinkhorn steps in each of them.
        warm_start: start each Sinkhorn solve from the potentials that the last one found.
        semi_relaxed: leave the column sums free, so that source points may go unmatched. ``b``
            then gives only the first plan and the padding, and there are no Sinkhorn steps.
        tolerance: stop a problem once a step moves its plan by this little, in L1.
    """
    for name, matrices in (("c1", c1), ("c2", c2)):
        check_matrices(matrices, name, "square matrices (..., n, n)")
        if matrices.shape[-2] != matrices.shape[-1]:
            raise ValueError(
                f"{name} has shape {tuple(matrices.shape)}. Pass square matrices (..., n, n), "
                "or give features to gromov_wasserstein_features."
            )
    solver = GromovSolver(
        alpha=_resolve_alpha(alpha, cost),
        epsilon=epsilon,
        eta=eta,
        keep=keep,
        steps=steps,
        sinkhorn_steps=sinkhorn_steps,
        warm_start=warm_start,
        semi_relaxed=semi_relaxed,
        tolerance=tolerance,
    )
    return _solve(solver, Geometry.of_matrices, {"c1": c1, "c2": c2}, cost, a, b)


def gromov_wasserstein_features(
    x: Tensor,
    y: Tensor,
    a: Tensor | None = None,
    b: Tensor | None = None,
    cost: Tensor | None = None,
    alpha: float | None = None,
    epsilon: float = 0.05,
    eta: float = 1.0,
    keep: float | None = None,
    steps: int = 10,
    sinkhorn_steps: int = SINKHORN_STEPS,
    warm_start: bool = True,
    *,
    semi_relaxed: bool = False,
    tolerance: float = 0.0,
) -> Transport:
    """Return :func:`gromov_wasserstein` of ``x @ x.mT`` and ``y @ y.mT``, without forming them.

    ``x`` is (..., n, C) and ``y`` is (..., m, D). A step costs about ``n m D`` in place of
    ``n m (n + m)``. Scale the rows to unit length to compare cosines.
    """
    check_matrices(x, "x", "features (..., n, C)")
    check_matrices(y, "y", "features (..., m, D)")
    solver = GromovSolver(
        alpha=_resolve_alpha(alpha, cost),
        epsilon=epsilon,
        eta=eta,
        keep=keep,
        steps=steps,
        sinkhorn_steps=sinkhorn_steps,
        warm_start=warm_start,
        semi_relaxed=semi_relaxed,
        tolerance=tolerance,
    )
    return _solve(solver, Geometry.of_features, {"x": x, "y": y}, cost, a, b)


def _resolve_alpha(alpha: float | None, cost: Tensor | None) -> float:
    if alpha is not None:
        return alpha
    return 1.0 if cost is None else 0.5


def _solve(
    solver: GromovSolver,
    geometry_of: Callable[[Tensor, Tensor, Tensor, Tensor], Geometry],
    sides: Mapping[str, Tensor],
    cost: Tensor | None,
    a: Tensor | None,
    b: Tensor | None,
) -> Transport:
    n, m = (side.shape[-2] for side in sides.values())
    if cost is not None:
        check_matrices(cost, "cost", f"(..., {n}, {m})")
        if cost.shape[-2:] != (n, m):
            raise ValueError(f"cost has shape {tuple(cost.shape)}. Pass (..., {n}, {m}).")
        if solver.alpha == 1:
            warnings.warn(
                "cost has no effect, because alpha=1 gives it a weight of 0. Pass alpha below 1, "
                "or leave alpha out for 0.5.",
                stacklevel=3,
            )
    elif solver.alpha < 1:
        raise ValueError(
            f"alpha={solver.alpha} gives weight to a cost, but there is none. Pass cost "
            f"(..., {n}, {m}), or alpha=1."
        )
    solver.warn_of_unused_settings(stacklevel=3)

    def solve(
        a: Tensor, b: Tensor, target: Tensor, source: Tensor, cost: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if solver.alpha == 0:
            target, source = _zeroed(target), _zeroed(source)
        geometry = geometry_of(target, source, a, b)
        if cost is None:
            plan = solver.plan(geometry, None, a, b)
            return plan, geometry.distortion(plan)
        cost = _zeroed(cost) if solver.alpha == 1 else cost
        bounded = BoundedCost(cost, a, b, solver.epsilon / solver.eta, solver.semi_relaxed)
        plan = solver.plan(geometry, bounded.matrix, a, b)
        value = solver.alpha * geometry.distortion(plan) + (1 - solver.alpha) * bounded.total(plan)
        return plan, value

    matrices = sides if cost is None else {**sides, "cost": cost}
    return solve_batch(solve, matrices, a, b, (n, m), solver.semi_relaxed)


def _zeroed(matrices: Tensor) -> Tensor:
    """Return zeros that pass back a gradient of 0. Multiplying by 0 would turn inf into NaN."""
    return matrices.clone().zero_()
