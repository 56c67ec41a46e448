"""How the matching layers batch groups of unequal size."""

import pytest
import torch
from torch.testing import assert_close

from cosodkit import EMDMatching, GWMatching
from cosodkit.consensus import matching, pairing
from cosodkit.ot import batch
from tests.compare import assert_same, leaf

SIZES = [3, 3, 1, 4, 2]
LAYERS = [
    GWMatching(0.05, alpha=0.5, steps=3, sinkhorn_steps=3),
    GWMatching(0.05, steps=3, sinkhorn_steps=3, rank=3),
    GWMatching(0.05, alpha=0.5, steps=3, semi_relaxed=True),
    EMDMatching(steps=60, tolerance=1e-2),
]


def chunks(sizes, most_work):
    return list(pairing.pairings(torch.empty(sum(sizes), 2, 2), sizes, most_work))


def test_sources_are_the_rest_of_the_group_and_padding_stays_within_it():
    exact, padded = ([p.source_images.tolist() for p in chunks([3, 1, 2], w)] for w in (1, 1.5))
    assert exact == [[[1, 2], [0, 2], [0, 1]], [[3], [5], [4]]]
    assert padded == [[[1, 2], [0, 2], [0, 1], [3, 3], [5, 4], [4, 4]]]


def test_padding_that_would_outweigh_the_work_is_refused():
    assert [len(each.source_counts) for each in chunks([6, 5, *[2] * 8], 1.5)] == [11, 16]


@pytest.mark.parametrize("layer", LAYERS)
def test_padding_and_chunks_change_no_result_gradient_or_plan(layer, monkeypatch):
    x = leaf(sum(SIZES), 5, 2, 3)
    expected, plans = layer(x, SIZES), layer.plans(x, SIZES)
    monkeypatch.setattr(matching, "_CPU_MOST_WORK", 3)
    monkeypatch.setattr(batch, "_CPU_CHUNK_ENTRIES", 1600)  # 8 targets, so a group is cut in two
    assert_same(layer(x, SIZES), expected, [x])
    assert_close(layer.plans(x, SIZES), plans, rtol=1e-9, atol=1e-9)
