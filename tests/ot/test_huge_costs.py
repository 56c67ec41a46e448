"""Costs near the largest float, against the log domain with costs that are merely large."""

import math
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from cosodkit.ot import costs, gromov_wasserstein_features, sinkhorn
from tests.ot.outcomes import outcome_in_log_domain, solver_outcome

each_solver = pytest.mark.parametrize("name", ["sinkhorn", "balanced", "semi_relaxed"])
each_dtype = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-9)]
)


def problem():
    """Any column fits in any row, so a forced pair leaves a plan."""
    x, y, cost = torch.rand(3, 2), torch.rand(6, 2), torch.rand(3, 6)
    a, b = torch.tensor([2, 3, 3]) / 8, torch.tensor([1, 1, 1, 1, 2, 2]) / 8
    return [each.double() for each in (x, y, cost, a, b)]


@each_solver
@each_dtype
@pytest.mark.parametrize("share", [1e-8, 1e-3, 0.3, 1, math.inf])
@pytest.mark.parametrize("epsilon", [0.05, 1e6])
def test_a_huge_cost_forbids_its_pair(name, dtype, tolerance, share, epsilon):
    x, y, cost, a, b = problem()
    barred = torch.eye(3, 6, dtype=torch.bool)
    large = cost.masked_fill(barred, 1e4 * epsilon)
    expected = outcome_in_log_domain(name, [x, y, large, a, b], epsilon, 3)
    huge = cost.masked_fill(barred, share * torch.finfo(dtype).max)
    found = solver_outcome(name, [each.to(dtype) for each in (x, y, huge, a, b)], epsilon, 3)
    assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


@each_solver
@each_dtype
@pytest.mark.parametrize("share", [1e-8, 0.3, 1])
def test_a_hugely_negative_cost_forces_its_pair(name, dtype, tolerance, share):
    x, y, cost, a, b = problem()
    cost[1, 2] = -1e3
    expected = outcome_in_log_domain(name, [x, y, cost, a, b], 0.5, 60)
    cost[1, 2] = lowest = -share * torch.finfo(dtype).max
    found = solver_outcome(name, [each.to(dtype) for each in (x, y, cost, a, b)], 0.5, 60)
    # The pair carries one marginal's mass, so its cost shows in the value and in that gradient.
    side, index, mass = ("a", 1, a[1]) if name == "semi_relaxed" else ("b", 2, b[2])
    extra = (lowest + 1e3) * (1 if name == "sinkhorn" else 0.5)
    expected["value"] += extra * mass
    expected[f"value by {side}"][index] += extra
    if name != "semi_relaxed":  # the masses stay equal, so only differences between weights count
        for each, key in product((found, expected), ("value by a", "value by b")):
            each[key] = each[key] - each[key][0]
    assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


@each_solver
@pytest.mark.parametrize("level", [1e38, math.inf])
def test_a_row_with_no_allowed_pair_loses_its_mass(name, level):
    x, y, cost, a, b = (each.float() for each in problem())
    cost[1] = level
    found = solver_outcome(name, [x, y, cost, a, b], 0.05, 3)
    assert all(each.isfinite().all() for each in found.values())
    assert_close(found["plan"].sum(1), a * torch.tensor([1, 0, 1]))


@each_solver
@pytest.mark.parametrize("filler", [1e38, -1e38, -math.inf, math.nan])
def test_a_padded_points_costs_may_be_anything(name, filler):
    x, y, cost, _, _ = (each.float() for each in problem())
    a, b = torch.tensor([0.5, 0, 0.5]), torch.tensor([0.2] * 5 + [0])
    expected = solver_outcome(name, [x, y, cost, a, b], 0.05, 3)
    cost[1] = cost[:, 5] = filler
    assert_close(solver_outcome(name, [x, y, cost, a, b], 0.05, 3), expected)


def test_a_scaled_loss_does_not_overflow_on_a_forbidden_pair():
    cost = torch.rand(4, 4).fill_diagonal_(1e30).requires_grad_()
    scaled, plain = (torch.autograd.grad(sinkhorn(cost).value * by, cost)[0] for by in (2**40, 1))
    assert_close(scaled / 2**40, plain)


def test_costs_count_in_units_of_epsilon():
    cost = torch.rand(4, 5)
    assert_close(sinkhorn(cost * 1e36, epsilon=1e35).plan, sinkhorn(cost, epsilon=0.1).plan)


@pytest.mark.filterwarnings("ignore:cost has no effect")
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_ordinary_costs_come_through_the_guard_that_a_gpu_always_takes(alpha, monkeypatch):
    x, y, cost, a, _ = problem()
    b = torch.tensor([0.25] * 4 + [0, 0])
    expected = gromov_wasserstein_features(x, y, a, b, cost, alpha)
    monkeypatch.setattr(costs, "_is_within", lambda *_: False)
    assert_close(gromov_wasserstein_features(x, y, a, b, cost, alpha), expected)
