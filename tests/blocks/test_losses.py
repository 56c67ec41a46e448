import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from cosodkit import (
    BackgroundIoULoss,
    BCELoss,
    ClassBCELoss,
    ClassCELoss,
    ContrastiveLoss,
    DiceLoss,
    FocalLoss,
    IoULoss,
    WBCELoss,
)
from tests.compare import assert_same, leaf
from tests.reference import topicnet

MASK = torch.tensor([0.8, 0.4, 0.2, 0.1], dtype=torch.float64).view(1, 1, 2, 2)
TARGET = torch.tensor([1.0, 0, 0, 0]).view(1, 1, 2, 2)
SOFT_TARGET = torch.tensor([1.0, 0.5, 0, 0]).view(1, 1, 2, 2)
MASK_LOSSES = [IoULoss(), IoULoss("minmax"), DiceLoss(), BCELoss(), WBCELoss()]
OVERLAP_LOSSES = [IoULoss, partial(IoULoss, "minmax"), DiceLoss]


@pytest.mark.parametrize(
    ("loss", "target", "expected"),
    [
        (IoULoss(), SOFT_TARGET, 1 - 1.0 / 2.0),
        (IoULoss("minmax"), SOFT_TARGET, 1 - 1.2 / 1.8),
        (DiceLoss(), SOFT_TARGET, 1 - 2.0 / 3.0),
        (WBCELoss(), TARGET, -(0.75 * math.log(0.8) + 0.25 * math.log(0.6 * 0.8 * 0.9)) / 4),
        (WBCELoss(), 0 * TARGET, -0.5 * math.log(0.2 * 0.6 * 0.8 * 0.9) / 4),
        (BCELoss(), TARGET, -math.log(0.8 * 0.6 * 0.8 * 0.9) / 4),
        (IoULoss(), TARGET.bool(), 1 - 0.8 / 1.7),
    ],
)
def test_mask_losses_by_hand(loss, target, expected):
    assert loss(MASK.logit(), target).item() == pytest.approx(expected, abs=1e-12)


def test_targets_from_0_to_255_are_refused():
    with pytest.raises(ValueError, match="from 0 to 255"):
        IoULoss()(MASK, TARGET * 255)


def test_outputs_are_resized_and_added_and_images_summed():
    coarse, fine = torch.randn(3, 1, 2, 3), torch.randn(3, 1, 4, 6)
    target = (torch.rand(3, 1, 4, 6) > 0.5).float()
    enlarged = torch.nn.functional.interpolate(coarse, (4, 6), mode="bilinear")
    expected = 3 * (IoULoss()(enlarged, target) + IoULoss()(fine, target))
    assert_close(IoULoss(reduction="sum")([coarse, fine], target), expected)


@pytest.mark.parametrize("loss", MASK_LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("level", [-6e4, -30, 0, 30, 6e4])
@pytest.mark.parametrize("fill", [0, 1])
def test_finite_on_empty_and_full_masks(loss, dtype, level, fill):
    logits = torch.full((1, 1, 300, 300), level, dtype=dtype, requires_grad=True)
    value = loss(logits, torch.full_like(logits, fill))
    assert 0 <= value < math.inf
    assert torch.autograd.grad(value, logits)[0].isfinite().all()
    if abs(level) > 100 and (level > 0) == fill:
        assert value == 0


@pytest.mark.parametrize(("fill", "sign"), [(0, 1), (1, -1)])
def test_wbce_keeps_a_gradient_on_masks_of_one_class(fill, sign):
    logits = torch.zeros(1, 1, 3, 3, requires_grad=True)
    WBCELoss()(logits, torch.full_like(logits, fill)).backward()
    assert (sign * logits.grad > 0).all()


def test_class_losses_by_hand():
    logits, label = torch.tensor([[0.5, 0.8, 0.2]]).logit(), torch.tensor([1])
    assert ClassBCELoss()(logits, label).item() == pytest.approx(-math.log(0.5 * 0.8 * 0.8) / 3)
    assert ClassCELoss()(logits, label).item() == pytest.approx(-math.log(4 / 5.25))
    with pytest.raises(ValueError, match=r"labels=\[3\] does not fit 3 classes"):
        ClassBCELoss()(logits, torch.tensor([3]))


@pytest.mark.parametrize("sizes", [[2, 2], [3, 2], [2, 2, 2], [1, 3, 2, 2]])
def test_contrastive_loss_equals_the_paper(sizes):
    widths, images = [8, 12, 16], sum(sizes)
    levels = [leaf(images, 8, 8, 6), leaf(images, 12, 4, 3), leaf(images, 16, 2, 2)]
    consensus = [leaf(len(sizes), width) for width in widths]
    loss = ContrastiveLoss(widths).double()
    cut = [[group[: min(sizes)] for group in level.split(sizes)] for level in levels]
    expected = topicnet.contrastive_loss(loss.heads, cut, consensus)
    assert_same(loss(levels, consensus, sizes), expected, [*levels, *consensus, *loss.parameters()])


@pytest.mark.parametrize(
    ("groups", "levels", "terms", "negatives"), [(2, 3, 4, 13), (3, 3, 6, 20), (2, 1, 2, 5)]
)
def test_contrastive_loss_counts_its_negatives(groups, levels, terms, negatives):
    # On blank features every embedding points the same way, so each term is log(1 + negatives).
    value = ContrastiveLoss([4] * levels)(
        [torch.zeros(groups, 4, 2, 2)] * levels, [torch.ones(groups, 4)] * levels, [1] * groups
    )
    assert value.item() == pytest.approx(terms * math.log(1 + negatives), rel=1e-5)


def test_contrastive_loss_needs_two_groups():
    with pytest.raises(ValueError, match=r"group_sizes=\[3\] is one group"):
        ContrastiveLoss([4])([torch.rand(3, 4, 2, 2)], [torch.rand(1, 4)])


def test_iou_grows_with_a_false_masks_area_only_on_an_empty_target():
    logits, target = torch.full((1, 1, 10, 10), -40.0), torch.zeros(1, 1, 10, 10)
    logits[..., :3] = 40
    assert IoULoss(empty_area=0.2)(logits, target).item() == pytest.approx(0.3 / 0.5)
    target[..., :2] = 1
    assert IoULoss(empty_area=0.2)(logits, target).item() == pytest.approx(1 / 3)


@pytest.mark.parametrize("make", OVERLAP_LOSSES)
def test_overlap_losses_on_an_empty_target_by_hand(make):
    logits, area = MASK.logit().requires_grad_(), 1.5 / 4
    value = make()(logits, 0 * TARGET)
    assert value.item() == pytest.approx(area / (area + 0.2))
    slope = 0.2 / (area + 0.2) ** 2 * MASK * (1 - MASK) / 4
    assert_close(torch.autograd.grad(value, logits)[0], slope)
    published = make(empty_area=0)(logits, 0 * TARGET)
    assert published == 1
    assert_close(torch.autograd.grad(published, logits)[0], 0 * slope, rtol=0, atol=1e-15)


@pytest.mark.parametrize("make", [*OVERLAP_LOSSES, BackgroundIoULoss])
@pytest.mark.parametrize("peak", [0.11, 0.5, 1.0])
def test_empty_area_leaves_a_target_of_one_pixel_alone(make, peak):
    logits, target = torch.randn(2, 1, 9, 9), torch.zeros(2, 1, 9, 9)
    target[0, 0, 4, 4] = peak
    target[1] = 1 - target[0]
    assert make()(logits, target).equal(make(empty_area=0)(logits, target))


@pytest.mark.parametrize(
    ("loss", "full"),
    [
        *((loss, False) for loss in [*MASK_LOSSES, FocalLoss()]),
        *((loss, True) for loss in [BackgroundIoULoss(), BackgroundIoULoss("minmax"), WBCELoss()]),
    ],
)
@pytest.mark.parametrize("residue", [0, 1e-7, 1 / 255, 0.05, -0.005])
@pytest.mark.parametrize("where", [(3, 3), ...])
def test_a_target_of_all_but_one_class_keeps_a_useful_gradient(loss, full, residue, where):
    logits, target = torch.zeros(1, 1, 200, 200, requires_grad=True), torch.zeros(1, 1, 200, 200)
    target[0, 0][where] = residue
    loss(logits, 1 - target if full else target).backward()
    downward = -logits.grad if full else logits.grad
    assert downward.sum() > 0.05  # cross-entropy gives 0.5
