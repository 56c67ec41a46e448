import math

import pytest
import torch

from cosodkit.ot import gromov_wasserstein, gromov_wasserstein_features, sinkhorn

COST, C1, C2 = torch.ones(2, 3), torch.eye(2), torch.eye(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sinkhorn(COST.long()), "cost has dtype torch.int64"),
        (lambda: sinkhorn(COST.numpy()), "cost is a ndarray"),
        (lambda: sinkhorn(COST[0]), r"cost has shape \(3,\)"),
        (lambda: sinkhorn(COST[:0]), r"cost has shape \(0, 3\)"),
        (lambda: sinkhorn(COST, torch.tensor([1, 0])), "a has dtype torch.int64"),
        (lambda: sinkhorn(COST, torch.tensor([1.5, -0.5])), "a holds the weight -0.5"),
        (lambda: sinkhorn(COST, torch.tensor([1, math.nan])), "a holds the weight nan"),
        (lambda: sinkhorn(COST, torch.zeros(2), torch.zeros(3)), "a is all zero"),
        (lambda: sinkhorn(COST, torch.ones(2), torch.ones(3)), "mass 2 and b has mass 3"),
        (lambda: sinkhorn(COST, b=torch.ones(2) / 2), r"b has shape \(2,\).*\(..., 3\)"),
        (lambda: sinkhorn(COST, epsilon=0), "epsilon=0"),
        (lambda: sinkhorn(COST, epsilon=math.nan), "epsilon=nan"),
        (lambda: sinkhorn(COST, epsilon=torch.tensor(0.1)), "plain number"),
        (lambda: sinkhorn(COST, steps=0), "steps=0"),
        (lambda: sinkhorn(COST, tolerance=-1), "tolerance=-1"),
        (lambda: gromov_wasserstein(C1.int(), C2), "c1 has dtype torch.int32"),
        (lambda: gromov_wasserstein(C1, COST), r"c2 has shape \(2, 3\). Pass square"),
        (lambda: gromov_wasserstein(C1, C2, epsilon=-1), "epsilon=-1"),
        (lambda: gromov_wasserstein(C1, C2, alpha=2), "alpha=2"),
        (lambda: gromov_wasserstein(C1, C2, eta=2), "eta=2"),
        (lambda: gromov_wasserstein(C1, C2, alpha=0.5), "there is none"),
        (lambda: gromov_wasserstein(C1, C2, cost=COST.T), r"cost has shape \(3, 2\)"),
        (lambda: gromov_wasserstein(C1.expand(2, 2, 2), C2.expand(3, 3, 3)), "do not broadcast"),
        (lambda: gromov_wasserstein_features(COST.long(), COST), "x has dtype"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
