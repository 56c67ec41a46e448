"""The Triton kernels against the eager path and the log domain.

These need a GPU, or ``TRITON_INTERPRET=1``, with which ``test_fused.py`` runs this file.
"""

import math
import os

import pytest
import torch
from torch.testing import assert_close

from cosodkit import EMDMatching, GWMatching
from cosodkit.ot import fused_sinkhorn, sinkhorn
from cosodkit.ot.scaling import scale_to_marginals
from cosodkit.testing.nested import convert, flatten
from cosodkit.testing.trial import gradients
from tests.ot.outcomes import outcome_in_log_domain, solver_outcome
from tests.reference.transport import log_sinkhorn

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
# The interpreter computes in NumPy, which warns of the infinities that stand for padding.
pytestmark = pytest.mark.filterwarnings("ignore") if INTERPRETED else pytest.mark.cuda
EXACT = {"rtol": 1e-9, "atol": 1e-9}


@pytest.fixture
def cut(monkeypatch):
    """Return a function that makes tiles 2 columns wide, and deals them to so many parts."""
    from cosodkit.ot.kernels import solve

    def into(parts):
        choose = solve.choose_tiling
        narrow = {"columns": 2, "vector": 1, "parts": parts}
        monkeypatch.setattr(solve, "choose_tiling", lambda *size: choose(*size)._replace(**narrow))

    return into


def problems(count, n, m):
    """Return costs, starting potentials, and weights of mass 3."""
    cost, start, a, b = (torch.rand(count, *shape).double() for shape in ((n, m), [n], [n], [m]))
    return cost, start, 3 * a.softmax(1), 3 * b.softmax(1)


def scaling(epsilon, steps):
    return lambda cost, *rest: scale_to_marginals(cost, -1 / epsilon, *rest, steps)


def outcome(function, inputs, fused, dtype=torch.float64):
    """Return the results, then the gradient of every input."""
    leaves = convert(inputs, dtype, DEVICE)
    with fused_sinkhorn(fused):
        results = flatten(function(*leaves))
    return [*results, *gradients(results, leaves)]


def assert_as_eager(function, inputs):
    fused = outcome(function, inputs, True)
    assert_close(fused, outcome(function, inputs, False), **EXACT)
    return fused


@pytest.mark.parametrize(
    ("size", "parts", "steps", "epsilon"),
    [
        ((1, 1, 1), None, 1, 0.1),
        ((2, 5, 12), None, 3, 1e-4),
        ((1, 3, 5), 1, 2, 0.1),
        ((2, 3, 5), 2, 2, 0.1),
        ((1, 2, 17), 9, 1, 1e-3),  # more parts than are gathered at once
    ],
)
def test_results_and_gradients_equal_both_references(size, parts, steps, epsilon, cut):
    def literal(*inputs):
        batch = zip(*inputs, strict=True)
        each = [log_sinkhorn(-c / epsilon, a, b, steps, f) for c, f, a, b in batch]
        logs, potentials = map(torch.stack, zip(*each, strict=True))
        return logs.exp(), potentials

    if parts:
        cut(parts)
    inputs = problems(*size)
    fused = assert_as_eager(scaling(epsilon, steps), inputs)
    assert_close(fused, outcome(literal, inputs, False), **EXACT)
    assert type(fused[0].grad_fn).__name__ == "_FusedScalingBackward"


def test_zero_weights_and_infinite_costs(cut):
    cut(2)
    cost, start, a, b = problems(1, 5, 6)
    a[0, [0, 3]] = b[0, [0, 1, 5]] = 0  # the first tile is all padding
    cost[0, 0] = cost[0, :, 5] = cost[0, 1, 2:4] = cost[0, 2, 4] = math.inf
    plan, *_ = assert_as_eager(scaling(1e-3, 2), [cost, start, a / a.sum(), b / b.sum()])
    assert not plan.cpu()[cost == math.inf].any()


def test_a_point_with_no_allowed_pair_loses_its_mass():
    cost = torch.rand(4, 5)
    cost[1] = cost[:, 2] = math.inf
    plan, _, error, _ = assert_as_eager(lambda cost: sinkhorn(cost, steps=2), [cost])
    assert plan.sum().item() == pytest.approx(3 / 4)
    assert error > 1 / 4


@pytest.mark.parametrize("name", ["sinkhorn", "balanced"])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.float64, 1e-9)])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_costs_forbid_or_force_a_pair(name, dtype, error, sign):
    cost, _, a, b = (each[0] for each in problems(1, 3, 6))
    inputs = [*torch.rand(9, 2).double().split([3, 6]), cost, a / 3, b / 3]
    cost[1, 2] = sign * 1e3
    expected = outcome_in_log_domain(name, inputs, 0.1, 2)
    cost[1, 2] = sign * torch.finfo(dtype).max
    with fused_sinkhorn():
        found = solver_outcome(name, [each.to(DEVICE, dtype) for each in inputs], 0.1, 2)
    assert all(each.isfinite().all() for each in found.values())
    for key in (key for key in found if sign > 0 or key.startswith("plan")):
        assert_close(found[key].cpu().double(), expected[key], rtol=error, atol=error)


def test_nan_spoils_its_own_problem_and_no_other(cut):
    cut(2)
    cost = torch.rand(2, 3, 4, device=DEVICE)
    cost[0, 1, 2] = math.nan
    with fused_sinkhorn():
        plan = sinkhorn(cost, steps=1).plan
    assert plan[0].isnan().all()
    assert_close(plan[1], sinkhorn(cost[1], steps=1).plan)


def test_no_history_is_needed_without_gradients(cut):
    cut(2)
    inputs = [each.to(DEVICE) for each in problems(2, 3, 4)]
    with fused_sinkhorn():
        fused = scaling(0.1, 2)(*inputs)
    assert_close(fused, scaling(0.1, 2)(*inputs), **EXACT)


def test_float32_follows_float64_at_small_epsilon():
    inputs = convert(problems(1, 14, 20), torch.float32)
    actual = outcome(scaling(2e-3, 8), inputs, True, torch.float32)
    for ours, exact in zip(actual, outcome(scaling(2e-3, 8), inputs, False), strict=True):
        assert (ours - exact).norm() < 1e-3 * exact.norm()


@pytest.mark.parametrize("scale", [1e2, 1e7])
def test_float32_keeps_exact_rows_and_finite_gradients_however_large_the_logits(scale):
    cost, start, _, _ = problems(1, 12, 12)
    a = (torch.arange(12.0) * -3).softmax(0)[None]
    inputs = [(cost + 1) * scale, start, a, a.flip(1)]
    plan, *rest = outcome(scaling(1e-4, 4), inputs, True, torch.float32)
    assert_close(plan.sum(2).cpu(), a, rtol=1e-5, atol=0)
    assert all(each.isfinite().all() for each in rest)


@pytest.mark.parametrize(
    "layer", [GWMatching(alpha=0.5, steps=2, sinkhorn_steps=1), EMDMatching(steps=2)]
)
def test_matching_layers(layer):
    assert_as_eager(layer, [torch.randn(2, 4, 2, 3)])


def test_the_backward_pass_keeps_one_matrix_and_refuses_second_derivatives():
    leaves = convert(problems(1, 16, 32), torch.float64, DEVICE)
    with fused_sinkhorn():
        plan, _ = scaling(0.1, 2)(*leaves)
    matrix, *vectors = plan.grad_fn.saved_tensors
    assert matrix.data_ptr() == leaves[0].data_ptr()
    assert sum(each.numel() for each in vectors) <= 4 * (2 * 16 + 32)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.grad(plan.sum(), leaves, create_graph=True)


REAL_SIZES = [(30, 196, 784), (20, 196, 3724), (1, 2000, 2000), (1, 8, 8), (300, 49, 147)]


@pytest.mark.cuda
@pytest.mark.parametrize("size", [*REAL_SIZES, (3, 441, 1323), (1, 4096, 300)])
@pytest.mark.parametrize("epsilon", [2e-3, 0.05])
def test_real_sizes(size, epsilon):
    inputs, solve = convert(problems(*size), torch.float32), scaling(epsilon, 20)
    exact = assert_as_eager(solve, inputs)
    actual = outcome(solve, inputs, True, torch.float32)
    for ours, theirs in zip(actual, exact, strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()
    assert_close(outcome(solve, inputs, True, torch.float32), actual, rtol=0, atol=0)


@pytest.mark.cuda
@pytest.mark.parametrize("sizes", [[5] * 6, [20], [5, 4, 1, 5]])
@pytest.mark.parametrize("layer", [GWMatching(alpha=0.5), EMDMatching(steps=40, tolerance=0)])
def test_matching_layers_at_real_sizes_never_wait(layer, sizes):
    features = torch.randn(sum(sizes), 512, 14, 14)
    assert_as_eager(lambda x: layer(x, sizes), [features])
    on_gpu = features.to(DEVICE).requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with fused_sinkhorn():
            layer(on_gpu, sizes).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
