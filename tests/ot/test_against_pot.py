"""Every variant that POT has, step for step, in value and gradient."""

import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cosodkit.ot import gromov_wasserstein, gromov_wasserstein_features, sinkhorn
from tests.compare import assert_same, leaf
from tests.ot.strategies import problem, problems

pytestmark = pytest.mark.filterwarnings("ignore:cost has no effect")  # alphas includes 1
epsilons = st.sampled_from([0.05, 0.2, 1.0])
alphas = st.sampled_from([0.0, 0.3, 1.0])
counts = st.integers(1, 5)


def pot_gromov(p, c1, c2, alpha, epsilon, solver, steps, inner, symmetric=True):
    plan, log = ot.gromov.entropic_fused_gromov_wasserstein(
        p.cost,
        c1,
        c2,
        p.a,
        p.b,
        alpha=alpha,
        epsilon=epsilon,
        solver=solver,
        symmetric=symmetric,
        max_iter=steps,
        tol=-1,
        numItermax=inner,
        stopThr=0,
        warn=False,
        log=True,
    )
    assert plan.sum().item() == pytest.approx(1)
    return plan, log["fgw_dist"]


@given(problems, st.sampled_from([1e-4, 1e-3, 0.05, 1.0]), st.integers(1, 80))
def test_sinkhorn(p, epsilon, steps):
    expected = ot.sinkhorn(
        p.a, p.b, p.cost, epsilon, method="sinkhorn_log", numItermax=steps, stopThr=0, warn=False
    )
    result = sinkhorn(p.cost, p.a, p.b, epsilon, steps)
    assert_same(result.plan, expected, p.leaves)
    assert_same(result.value, (expected * p.cost).sum(), p.leaves)


@pytest.mark.parametrize("solver", ["PGD", "PPA"])
@given(problems, alphas, epsilons, counts, counts)
def test_gromov_from_matrices_and_from_features(solver, p, alpha, epsilon, steps, inner):
    expected, _ = pot_gromov(p, p.c1, p.c2, alpha, epsilon, solver, steps, inner)
    options = (p.a, p.b, p.cost, alpha, epsilon, 1.0, float(solver == "PPA"), steps, inner, False)
    assert_same(gromov_wasserstein(p.c1, p.c2, *options).plan, expected, p.leaves)
    assert_same(gromov_wasserstein_features(p.x, p.y, *options).plan, expected, p.leaves)


def test_defaults_are_pots_plain_solver_when_started_cold():
    p = problem(6, 9)
    expected = ot.gromov.entropic_gromov_wasserstein(
        p.c1, p.c2, epsilon=0.05, max_iter=10, tol=0, numItermax=20, stopThr=0, warn=False
    )
    assert_same(gromov_wasserstein(p.c1, p.c2, warm_start=False).plan, expected, p.leaves)


@pytest.mark.parametrize("asymmetric", [(True, True), (True, False), (False, False)])
def test_gradients_to_each_entry_of_the_structures(asymmetric):
    p = problem(5, 6)
    c1, c2 = (
        leaf(*c.shape) if free else c.detach().requires_grad_()
        for c, free in zip((p.c1, p.c2), asymmetric, strict=True)
    )
    expected, _ = pot_gromov(p, c1, c2, 0.7, 0.1, "PGD", 4, 3, symmetric=False)
    ours = gromov_wasserstein(c1, c2, p.a, p.b, p.cost, 0.7, 0.1, 1.0, None, 4, 3, False)
    assert_same(ours.plan, expected, [c1, c2, p.cost])


@given(problems, alphas)
def test_value_once_sinkhorn_has_converged(p, alpha):
    _, expected = pot_gromov(p, p.c1, p.c2, alpha, 0.5, "PGD", 3, 60)
    options = (p.a, p.b, p.cost, alpha, 0.5, 1.0, None, 3, 60, False)
    assert_same(gromov_wasserstein(p.c1, p.c2, *options).value, expected, p.leaves)
    assert_same(gromov_wasserstein_features(p.x, p.y, *options).value, expected, p.leaves)


@given(alphas, epsilons, counts, counts)
def test_batched_proximal_solver_on_the_transposed_problem(alpha, epsilon, steps, inner):
    x, y, cost = leaf(3, 5, 2), leaf(3, 6, 2), leaf(3, 5, 6)
    c1, c2 = x @ x.mT / 2, y @ y.mT / 2
    expected = ot.solve_gromov_batch(
        c2,
        c1,
        reg=epsilon,
        M=cost.mT,
        alpha=alpha,
        symmetric=True,
        max_iter=steps,
        tol=0,
        max_iter_inner=inner,
        tol_inner=0,
        grad="autodiff",
    ).plan.mT
    ours = gromov_wasserstein(c1, c2, None, None, cost, alpha, epsilon, 1, 1, steps, inner, False)
    assert_same(ours.plan, expected, [x, y, cost])


@given(problems, alphas, epsilons, counts)
def test_semi_relaxed(p, alpha, epsilon, steps):
    expected, log = ot.gromov.entropic_semirelaxed_fused_gromov_wasserstein(
        p.cost,
        p.c1,
        p.c2,
        p.a,
        symmetric=True,
        epsilon=epsilon,
        alpha=alpha,
        max_iter=steps,
        tol=-1,
        log=True,
    )
    options = {"cost": p.cost, "alpha": alpha, "epsilon": epsilon, "keep": 1, "steps": steps}
    for result in (
        gromov_wasserstein(p.c1, p.c2, p.a, semi_relaxed=True, **options),
        gromov_wasserstein_features(p.x, p.y, p.a, semi_relaxed=True, **options),
    ):
        assert_same(result.plan, expected, p.leaves)
        assert_same(result.value, torch.as_tensor(log["srfgw_dist"]), p.leaves)
        assert result.marginal_error < 1e-12
