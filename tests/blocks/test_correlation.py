"""The blocks of ICNet and CoRP against literal transcriptions."""

import pytest
import torch
from hypothesis import example, given

from cosodkit import (
    CoRepresentation,
    CorrelationEncoder,
    CorrelationFusion,
    MaskedAveragePooling,
    RearrangedSelfCorrelation,
    Sigmoid,
)
from cosodkit.testing import Layout, layouts
from tests.compare import assert_same, leaf
from tests.reference import icnet


@pytest.mark.parametrize(
    ("block", "literal", "scale"),
    [
        (MaskedAveragePooling(), icnet.pooled, 2),
        (CorrelationFusion(), icnet.fusion, 2),
        (RearrangedSelfCorrelation(), icnet.self_correlation, 1),
        (CoRepresentation(4), lambda x, masks: icnet.co_representation(x, masks, 4), 2),
    ],
)
@given(layouts())
@example(Layout([19], 3, 2))  # more images than are fused at once
def test_each_block_equals_its_paper(block, literal, scale, layout):
    x, masks = layout.maps(6).requires_grad_(), layout.masks(scale).requires_grad_()
    assert_same(block(x, masks), literal(x, masks), [x, masks])


def test_count_keeps_evenly_spaced_ranks():
    x, attention = leaf(2, 5, 3, 4), leaf(2, 1, 3, 4)
    whole = icnet.self_correlation(x, attention)
    assert_same(RearrangedSelfCorrelation(4)(x, attention), whole[:, ::3])
    assert_same(RearrangedSelfCorrelation(24)(x, attention), whole.repeat_interleave(2, dim=1))


def test_the_encoder_equals_the_paper():
    sides, block = leaf(2, 3, 5, 3, 4), CorrelationEncoder(5, width=8).double()
    assert_same(block(*sides), icnet.encode(*sides, block), [sides, *block.parameters()])


def test_logits_in_place_of_masks_and_too_few_positions_are_named():
    x, logits = torch.rand(3, 4, 5, 5), torch.randn(3, 1, 5, 5)
    with pytest.raises(ValueError, match=r"masks runs from -\d.*sigmoid of logits"):
        CorrelationFusion()(x, logits)
    assert_same(masks := Sigmoid()(logits), 1 / (1 + (-logits).exp()), tolerance=1e-6)
    with pytest.raises(ValueError, match="25 positions in all, too few to pick count=32"):
        CoRepresentation()(x, masks, [2, 1])
