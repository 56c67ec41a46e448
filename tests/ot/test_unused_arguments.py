"""An argument counts, or a warning says why it does not."""

import math
from functools import partial

import pytest
import torch

from cosodkit import GWMatching
from cosodkit.ot import gromov_wasserstein, gromov_wasserstein_features, sinkhorn
from tests.compare import assert_same
from tests.ot.strategies import problem
from tests.reference.transport import four_index_sum, gromov_plan

pytestmark = pytest.mark.filterwarnings("error")


def from_matrices(x, y, **options):
    return gromov_wasserstein(x @ x.T, y @ y.T, **options)


each_form = pytest.mark.parametrize("solve", [from_matrices, gromov_wasserstein_features])


@each_form
@pytest.mark.parametrize(("given", "alpha"), [(True, 0.5), (False, 1.0)])
def test_an_omitted_alpha_follows_the_cost(solve, given, alpha):
    p = problem(4, 5)
    found = solve(p.x, p.y, cost=p.cost if given else None)
    plan = gromov_plan(p.c1, p.c2, p.cost, alpha)
    value = alpha * four_index_sum(p.c1, p.c2, plan) + (1 - alpha) * (plan * p.cost).sum()
    assert_same(found.plan, plan, p.leaves)
    assert_same(found.value, value, p.leaves)


@each_form
@pytest.mark.parametrize("semi_relaxed", [False, True])
@pytest.mark.parametrize("entry", [0.5, math.inf, -math.inf, math.nan])
def test_a_cost_at_alpha_1_warns_and_changes_nothing(solve, semi_relaxed, entry):
    p = problem(4, 5)
    cost = p.cost.masked_fill(torch.eye(4, 5, dtype=torch.bool), entry)
    with pytest.warns(UserWarning, match="cost has no effect, because alpha=1") as caught:
        found = solve(p.x, p.y, cost=cost, alpha=1, semi_relaxed=semi_relaxed)
    assert [each.filename for each in caught] == [__file__]
    expected = solve(p.x, p.y, semi_relaxed=semi_relaxed)
    assert_same(found.plan, expected.plan, p.leaves)
    assert_same(found.value, expected.value, p.leaves)
    assert not torch.autograd.grad(found.value, cost)[0].any()


@pytest.mark.parametrize("solve", [gromov_wasserstein, gromov_wasserstein_features])
@pytest.mark.parametrize("entry", [math.inf, math.nan])
def test_structures_at_alpha_0_change_nothing(solve, entry):
    p = problem(4, 5)
    found = solve(p.c1 + entry, p.c2, cost=p.cost, alpha=0)
    assert_same(found.value, sinkhorn(p.cost, steps=200).value, p.leaves)


@pytest.mark.parametrize("name_and_value", [("sinkhorn_steps", 5), ("warm_start", False)])
@pytest.mark.parametrize("call", [GWMatching, partial(from_matrices, torch.eye(2), torch.eye(3))])
def test_semi_relaxed_warns_of_sinkhorns_settings(call, name_and_value):
    name, value = name_and_value
    with pytest.warns(UserWarning, match=f"{name}={value} has no effect") as caught:
        call(semi_relaxed=True, **{name: value})
    assert [each.filename for each in caught] == [__file__]
    call(**{name: value})
    call(semi_relaxed=True, sinkhorn_steps=20, warm_start=True)  # as a checkpoint spells them out


def test_a_rank_at_alpha_0_warns():
    with pytest.warns(UserWarning, match="rank=4 has no effect, because alpha=0"):
        GWMatching(alpha=0, rank=4)
