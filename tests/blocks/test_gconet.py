"""The losses and heads of GCoNet and GCoNet+ against literal transcriptions."""

from itertools import combinations

import pytest
import torch

from cosodkit import (
    AuxiliaryClassifier,
    BCELoss,
    ClassCELoss,
    ConfidenceEnhancement,
    FocalLoss,
    GroupCollaboratingLoss,
    SymmetricTripletLoss,
)
from tests.compare import assert_same, leaf
from tests.reference import gconet


def masks(images):
    return (torch.rand(images, 1, 6, 9) > 0.5).double()


@pytest.mark.parametrize("size", [1, 3])
def test_the_collaborating_loss_equals_the_paper(size):
    x, e, target = leaf(2 * size, 5, 2, 3), leaf(2, 5), masks(2 * size)
    loss = GroupCollaboratingLoss(5, width=7).double()
    parts = *x.chunk(2), *e, *target.chunk(2)
    expected = gconet.collaborating_loss(*parts, loss.hidden, loss.output)
    assert_same(loss(x, e, target, [size, size]), expected, [x, e, *loss.parameters()])
    assert_same(loss(x, e, target.bool(), [size, size]), expected)


def test_the_collaborating_loss_weighs_every_map_of_unequal_groups_alike():
    x, e, target, groups = leaf(6, 5, 6, 9), leaf(3, 5), masks(6), [0, 1, 1, 1, 2, 2]
    loss = GroupCollaboratingLoss(5, width=7).double()
    terms = [
        gconet.focal(loss.output(loss.hidden(image * gate[:, None, None]).relu()), mask * (j == k))
        for image, mask, j in zip(x, target, groups, strict=True)
        for k, gate in enumerate(e)
    ]
    assert_same(loss(x, e, target, [1, 3, 2]), torch.stack(terms).mean(), [x, e])


def test_the_focal_loss_by_its_formula_and_at_its_extremes():
    logits, target = leaf(2, 1, 6, 9), masks(2)
    assert_same(FocalLoss()(4 * logits - 2, target), gconet.focal(4 * logits - 2, target), [logits])
    assert_same(FocalLoss(gamma=0)(logits, target), BCELoss()(logits, target), [logits])
    sure = (1e4 * (2 * target - 1)).requires_grad_()
    assert torch.autograd.grad(FocalLoss(gamma=0.5)(sure, target), sure)[0].isfinite().all()


def test_the_auxiliary_classifier_scores_each_image_against_its_groups_class():
    x, block = leaf(5, 6, 2, 3), AuxiliaryClassifier(6, 4).double()
    expected = gconet.classification_loss(x, [3, 3, 1, 1, 1], *block.parameters())
    found = ClassCELoss()(block(x), torch.tensor([3, 1]), [2, 3])
    assert_same(found, expected, [x, *block.parameters()])
    with pytest.raises(ValueError, match="one class index for each group"):
        ClassCELoss()(block(x), torch.tensor([3, 1]))


def test_confidence_enhancement_equals_the_paper():
    x, block = leaf(2, 8, 4, 5), ConfidenceEnhancement(8).double()
    expected = gconet.confident_mask(x, block.probability, block.threshold)
    assert_same(block(x).sigmoid(), expected, [x, *block.parameters()])
    assert_same(block(x).clamp(max=10), expected.logit().clamp(max=10))


@pytest.mark.parametrize("size", [2, 3, 6, 7])
def test_the_triplet_loss_equals_the_paper(size):
    x = leaf(2 * size, 5, 2, 3)
    expected = gconet.triplet_loss(*x.chunk(2))
    assert expected > 0
    assert_same(SymmetricTripletLoss()(x, [size, size]), expected, [x])


def test_the_triplet_loss_cuts_each_pair_of_groups_and_passes_over_a_lone_image():
    x, sizes = leaf(13, 5, 2, 3), [5, 3, 4, 1]
    expected = sum(
        gconet.triplet_loss(a[: len(b)], b[: len(a)])
        for a, b in combinations(x.split(sizes)[:3], 2)
    )
    assert_same(SymmetricTripletLoss()(x, sizes), expected, [x])


def test_losses_that_contrast_groups_refuse_one():
    x = torch.rand(2, 4, 6, 9)
    with pytest.raises(ValueError, match="triplet loss compares groups"):
        SymmetricTripletLoss()(x)
    with pytest.raises(ValueError, match="collaborating loss compares groups"):
        GroupCollaboratingLoss(4)(x, torch.rand(1, 4), masks(2))
