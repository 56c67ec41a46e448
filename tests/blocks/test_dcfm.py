"""DCFM's blocks and losses against literal transcriptions."""

import copy

import pytest
import torch
from hypothesis import given

from cosodkit import (
    BackgroundIoULoss,
    Complement,
    DemocraticEnhancement,
    DemocraticPrototype,
    IoULoss,
    MaskGate,
    SelfContrastiveLoss,
)
from cosodkit.testing import layouts
from cosodkit.testing.trial import trainable
from tests.compare import assert_same, leaf
from tests.reference import dcfm


@pytest.mark.parametrize("training", [False, True])
@given(layouts())
def test_the_prototype_equals_the_paper(training, layout):
    torch.manual_seed(layout.seed)
    x, block = layout.maps(12).requires_grad_(), DemocraticPrototype(12).double().train(training)
    y, v, response = dcfm.prototype(x, block, training)
    for ours, theirs in zip(block(x), (y, v[None], response), strict=True):
        assert_same(ours, theirs, [x, *trainable(block).values()])


@pytest.mark.parametrize("renormalize", [False, True])
@given(layouts())
def test_the_enhancement_equals_the_paper(renormalize, layout):
    torch.manual_seed(layout.seed)
    block = DemocraticEnhancement(12, renormalize=renormalize).double()
    x = layout.maps(12).requires_grad_()
    assert_same(block(x), dcfm.enhancement(x, block, renormalize), [x, *trainable(block).values()])


@pytest.mark.parametrize(
    ("block", "literal"),
    [
        (DemocraticPrototype, lambda x, block: dcfm.prototype(x, block, True)[0]),
        (DemocraticEnhancement, dcfm.enhancement),
    ],
)
def test_exactly_the_weights_that_the_paper_cannot_train_are_frozen(block, literal):
    block = block(12).double()
    thawed = copy.deepcopy(block).requires_grad_()
    weights = dict(thawed.named_parameters())
    loss = literal(leaf(3, 12, 2, 3), thawed).sin().sum()
    grads = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    moved = [name for name, grad in zip(weights, grads, strict=True) if grad.abs().max() > 1e-10]
    assert moved == list(trainable(block))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_the_enhancement_is_safe_in_half_precision_at_the_papers_size(half):
    x, block = torch.rand(2, 16, 14, 14).to(half), DemocraticEnhancement(16)
    block.key.load_state_dict(block.query.state_dict())  # positive affinities: the greatest gain
    exact = dcfm.enhancement(x.double(), copy.deepcopy(block.to(half)).double())
    assert exact.abs().max() > torch.finfo(torch.float16).max
    with torch.autocast("cpu", half):
        mixed = block.float()(x.float())
    assert (mixed - exact).norm() < 1e-4 * exact.norm()
    expected = exact.clamp(torch.finfo(half).min, torch.finfo(half).max)
    assert (block.to(half)(x) - expected).norm() < torch.finfo(half).eps * expected.norm()


def test_the_self_contrastive_loss_equals_the_paper_and_averages_over_groups():
    x, masks, block = leaf(5, 6, 3, 4), leaf(5, 1, 12, 16), DemocraticPrototype(6).double()
    gated = x, MaskGate()(x, masks), MaskGate()(x, Complement()(masks))
    found = SelfContrastiveLoss()(*(block(each, [3, 2]).prototype for each in gated))
    groups = zip(x.split([3, 2]), masks.split([3, 2]), strict=True)
    expected = sum(dcfm.self_contrastive_loss(*group, block) for group in groups) / 2
    assert_same(found, expected, [x, *trainable(block).values()])


def test_the_two_iou_losses_add_up_to_the_papers():
    logits, target = leaf(3, 1, 4, 5), (torch.rand(3, 1, 4, 5) > 0.6).double()
    found = IoULoss()(logits, target) + BackgroundIoULoss()(logits, target)
    assert_same(found, dcfm.iou_loss(logits.sigmoid(), target), [logits])
