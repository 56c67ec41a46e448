"""What holds for every problem, including those on which POT fails."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cosodkit.ot import batch, gromov_wasserstein, gromov_wasserstein_features, sinkhorn
from tests.compare import assert_same, leaf
from tests.ot.strategies import problem, problems
from tests.reference.transport import four_index_sum, gromov_plan, log_sinkhorn


def _gromov(**fixed):
    def solve(x, y, cost, a=None, b=None, **options):
        with torch.autocast(x.device.type, enabled=False):
            c1, c2 = x @ x.mT, y @ y.mT
        return gromov_wasserstein(c1, c2, a, b, cost, alpha=0.5, **fixed, **options)

    return solve


SOLVERS = {
    "sinkhorn": lambda x, y, cost, a=None, b=None, **options: sinkhorn(cost, a, b, **options),
    "projected": _gromov(),
    "paper": _gromov(eta=0.5),
    "proximal": _gromov(keep=1),
    "semi_relaxed": _gromov(keep=1, semi_relaxed=True),
    "features": lambda x, y, cost, a=None, b=None, **options: gromov_wasserstein_features(
        x, y, a, b, cost, alpha=0.5, eta=0.5, **options
    ),
}
each_solver = pytest.mark.parametrize("name", SOLVERS)


def unit_batch(count, n=9, m=12, dtype=torch.float64):
    x, y, cost = (torch.rand(count, *shape, dtype=dtype) for shape in ((n, 4), (m, 4), (n, m)))
    return x / 2, y / 2, cost


@given(
    problems,
    st.sampled_from([(0.5, None), (1.0, None), (1.0, 1.0), (0.3, 0.2)]),
    st.sampled_from([1e-3, 0.05]),
    st.booleans(),
)
def test_every_update_equals_the_documented_formula(p, update, epsilon, warm_start):
    options = {"alpha": 0.6, "epsilon": epsilon, "eta": update[0], "keep": update[1]}
    options |= {"steps": 4, "sinkhorn_steps": 3, "warm_start": warm_start}
    ours = gromov_wasserstein(p.c1, p.c2, cost=p.cost, **options)
    assert_same(ours.plan, gromov_plan(p.c1, p.c2, p.cost, **options), p.leaves)


@each_solver
def test_gradcheck_of_every_field(name):
    def solve(x, y, cost, a, b):
        return tuple(
            SOLVERS[name](x, y, cost, a.softmax(0), b.softmax(0), epsilon=0.1, steps=2)[:2]
        )

    assert torch.autograd.gradcheck(solve, problem(3, 4).leaves)


@each_solver
@given(problems)
def test_marginals_hold(name, p):
    plan = SOLVERS[name](p.x, p.y, p.cost, p.a, p.b, epsilon=1.0).plan
    assert (plan >= 0).all()
    assert_close(plan.sum(1), p.a, rtol=0, atol=1e-12)
    if name != "semi_relaxed":
        assert_close(plan.sum(0), p.b, rtol=0, atol=1e-5)


@each_solver
@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("epsilon", [1, 1e-1, 1e-2, 1e-3, 1e-4])
def test_float32_survives_small_epsilon_and_large_costs(name, scale, epsilon):
    x, y, cost = (each[0] for each in unit_batch(1, 14, 17, torch.float32))
    x, y, cost = (each.requires_grad_() for each in (x * scale**0.5, y * scale**0.5, cost * scale))
    plan, value, error = SOLVERS[name](x, y, cost, epsilon=epsilon)
    objective = value + (plan * torch.randn_like(plan)).sum()
    grads = torch.autograd.grad(objective, [x, y, cost], materialize_grads=True)
    assert all(each.isfinite().all() for each in (plan, *grads))

    x, y, cost, plan = (each.detach().double() for each in (x, y, cost, plan))
    assert plan.sum().item() == pytest.approx(1, abs=1e-5)
    true_error = (plan.sum(1) - 1 / 14).abs().sum()
    true_error += 0 if name == "semi_relaxed" else (plan.sum(0) - 1 / 17).abs().sum()
    assert error.item() == pytest.approx(true_error.item(), abs=1e-6)
    true_value = (plan * cost).sum()
    if name != "sinkhorn":
        true_value = (true_value + four_index_sum(x @ x.T, y @ y.T, plan)) / 2
    assert value.item() == pytest.approx(true_value.item(), rel=1e-5)


@pytest.mark.parametrize("epsilon", [1e-2, 2e-3])
def test_float32_follows_the_log_domain_across_absorptions(epsilon):
    points = torch.rand(70, 2, dtype=torch.float64)
    cost = torch.cdist(points[:30], points[30:] + 0.5).square().requires_grad_()
    a, b = (torch.full((n,), 1 / n, dtype=torch.float64) for n in (30, 40))
    expected = log_sinkhorn(-cost / epsilon, a, b, 150, 0 * a)[0].exp()
    actual = sinkhorn(cost.float(), epsilon=epsilon, steps=150).plan.double()
    assert (actual - expected).abs().sum() < 1e-3
    probe = torch.randn_like(cost)
    ours, theirs = (torch.autograd.grad(plan, cost, probe)[0] for plan in (actual, expected))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_value_is_not_negative_for_identical_spaces():
    x = torch.rand(40, 8, 3) * 10
    assert (gromov_wasserstein(x @ x.mT, x @ x.mT, epsilon=1e-2).value >= 0).all()
    assert (gromov_wasserstein_features(x, x, epsilon=1e-2).value >= 0).all()


def test_value_of_asymmetric_structures_is_the_four_index_sum():
    c1, c2 = leaf(5, 5), leaf(6, 6)
    plan, value, _ = gromov_wasserstein(c1, c2, sinkhorn_steps=1)
    assert_same(value, four_index_sum(c1, c2, plan), [c1, c2])


@each_solver
@pytest.mark.parametrize("epsilon", [1e-3, 0.05])
def test_a_zero_weight_leaves_its_point_out(name, epsilon):
    p = problem(6, 7)
    rows, columns = torch.tensor([0, 2, 3, 5]), torch.tensor([1, 2, 3, 4, 6])
    a, b = p.a[rows] / p.a[rows].sum(), p.b[columns] / p.b[columns].sum()
    padded_a = torch.zeros_like(p.a).index_copy(0, rows, a)
    padded_b = torch.zeros_like(p.b).index_copy(0, columns, b)
    padded = SOLVERS[name](p.x, p.y, p.cost, padded_a, padded_b, epsilon=epsilon)
    plain = SOLVERS[name](p.x[rows], p.y[columns], p.cost[rows][:, columns], a, b, epsilon=epsilon)
    assert not padded.plan[[1, 4]].any()
    assert not padded.plan[:, [0, 5]].any()
    assert_same(padded.plan[rows][:, columns], plain.plan, p.leaves)
    assert_same(padded.value, plain.value, p.leaves)
    assert all(g.isfinite().all() for g in torch.autograd.grad(padded.value, [padded_a, padded_b]))


@each_solver
def test_weights_of_every_magnitude_give_finite_gradients(name):
    x, y, cost = (each[0] for each in unit_batch(1, 12, 12, torch.float32))
    logits = (torch.arange(12.0) * -10).requires_grad_()
    weights = logits.softmax(0)
    result = SOLVERS[name](x, y, cost, weights, weights.flip(0), epsilon=1e-3)
    assert_close(result.plan.sum(1), weights)
    assert torch.autograd.grad(result.value, logits)[0].isfinite().all()


@each_solver
@pytest.mark.parametrize("tolerance", [0, 1e-3])
@pytest.mark.parametrize("epsilon", [1e-3, 0.05])
def test_batch_mates_and_chunks_change_nothing(name, tolerance, epsilon, monkeypatch):
    x, y, cost = unit_batch(5)
    cost = (cost * torch.tensor([1, 0.01, 0.3, 1, 0.1])[:, None, None]).requires_grad_()
    options = {"epsilon": epsilon, "tolerance": tolerance}
    together = SOLVERS[name](x, y, cost, **options).plan
    alone = [SOLVERS[name](*each, **options).plan for each in zip(x, y, cost, strict=True)]
    assert_same(together, torch.stack(alone), [cost])
    monkeypatch.setattr(batch, "_CPU_CHUNK_ENTRIES", 2 * cost[0].numel())
    chunked = SOLVERS[name](x, y, cost, **options)
    assert_same(together, chunked.plan, [cost])
    assert_close(SOLVERS[name](x, y, cost.detach(), **options), chunked)


def test_a_tolerance_stops_at_the_first_check_that_meets_it():
    cost = torch.rand(12, 12, dtype=torch.float64)
    runs = [sinkhorn(cost, epsilon=0.02, steps=steps) for steps in range(20, 1001, 20)]
    first = next(run for run in runs if run.marginal_error <= 1e-4)
    assert first is not runs[0]
    assert_same(sinkhorn(cost, epsilon=0.02, steps=1000, tolerance=1e-4).plan, first.plan)


def test_gromov_stops_once_its_plan_has_settled():
    p = problem(6, 7)
    plans = [gromov_wasserstein(p.c1, p.c2, steps=steps).plan for steps in range(1, 12)]
    stop = next(t for t in range(1, 11) if (plans[t] - plans[t - 1]).abs().sum() <= 1e-3)
    assert_same(gromov_wasserstein(p.c1, p.c2, steps=99, tolerance=1e-3).plan, plans[stop])


def test_leading_axes_broadcast():
    c1, c2, a = torch.rand(2, 1, 4, 4), torch.rand(3, 5, 5), torch.rand(4).softmax(0)
    result = gromov_wasserstein(c1, c2, a)
    assert [tuple(field.shape) for field in result] == [(2, 3, 4, 5), (2, 3), (2, 3)]
    assert_close(result.plan[1, 2], gromov_wasserstein(c1[1, 0], c2[2], a).plan)
    assert sinkhorn(torch.rand(0, 4, 5)).plan.shape == (0, 4, 5)


def test_masses_other_than_one():
    p = problem(4, 5)
    assert_same(
        sinkhorn(p.cost, 7 * p.a, 7 * p.b).plan, 7 * sinkhorn(p.cost, p.a, p.b).plan, p.leaves
    )


def test_an_infinite_cost_forbids_a_pair():
    cost = torch.rand(5, 5).fill_diagonal_(math.inf).requires_grad_()
    result = sinkhorn(cost, epsilon=0.2)
    assert not result.plan.diagonal().any()
    assert_close(result.value, sinkhorn(cost.clamp(max=100), epsilon=0.2).value)
    assert torch.autograd.grad(result.value, cost)[0].isfinite().all()


def test_semi_relaxed_leaves_unlike_source_points_unmatched():
    x = torch.eye(6)[:3]
    cost = torch.cdist(x, torch.eye(6))
    result = gromov_wasserstein_features(x, torch.eye(6), cost=cost, alpha=0.5, semi_relaxed=True)
    assert_close(result.plan, x / 3, rtol=0, atol=1e-4)


@each_solver
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_solved_in_float32(name, dtype):
    x, y, cost = ((each * 8).round() / 8 for each in unit_batch(2, dtype=torch.float32))
    expected = SOLVERS[name](x, y, cost).plan
    assert_close(SOLVERS[name](x.to(dtype), y.to(dtype), cost.to(dtype)).plan, expected)
    with torch.autocast("cpu", dtype):
        assert_close(SOLVERS[name](x, y, cost).plan, expected)


@each_solver
@pytest.mark.parametrize("tolerance", [0, 1e-3])
def test_nan_spoils_its_own_problem_and_no_other(name, tolerance):
    x, y, cost = unit_batch(3, dtype=torch.float32)
    clean = SOLVERS[name](x, y, cost, tolerance=tolerance, steps=2)
    cost[1, 2, 3] = math.nan
    result = SOLVERS[name](x, y, cost, tolerance=tolerance, steps=2)
    assert all(field[1].isnan().all() for field in result)
    assert_close(result.plan[::2], clean.plan[::2])


@pytest.mark.parametrize("semi_relaxed", [False, True])
@pytest.mark.parametrize("side", [0, 1])
def test_nan_in_a_structure_spoils_the_plan(side, semi_relaxed):
    structures = [torch.rand(4, 4), torch.rand(5, 5)]
    structures[side][1, 2] = math.nan
    assert gromov_wasserstein(*structures, semi_relaxed=semi_relaxed).plan.isnan().all()


def test_inputs_are_not_changed():
    inputs = [each.detach() for each in problem(4, 5).leaves[:3]]
    copies = [each.clone() for each in inputs]
    for solve in SOLVERS.values():
        solve(*inputs)
    assert_close(inputs, copies, rtol=0, atol=0)


@pytest.mark.parametrize("filler", [1e6, math.inf])
def test_padding_may_hold_anything(filler):
    c1, c2 = torch.rand(4, 4), torch.rand(5, 5)
    padded = [torch.nn.functional.pad(c, (0, 1, 0, 1), value=filler) for c in (c1, c2)]
    a, b = torch.tensor([0.25] * 4 + [0]), torch.tensor([0.2] * 5 + [0])
    result, expected = gromov_wasserstein(*padded, a, b), gromov_wasserstein(c1, c2)
    assert_close(result.plan[:4, :5], expected.plan)
    assert_close(result.value, expected.value)


def test_an_offset_that_both_structures_share_changes_nothing_in_float32():
    c1, c2 = ((torch.cdist(x, x) * 64).round() / 64 for x in (torch.rand(20, 3), torch.rand(25, 3)))
    assert_close(gromov_wasserstein(c1 + 1000, c2 + 1000), gromov_wasserstein(c1, c2))


def test_second_derivatives_are_refused_rather_than_wrong():
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.functional.hessian(lambda cost: sinkhorn(cost).value, torch.rand(3, 3))
