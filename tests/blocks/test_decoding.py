from itertools import product

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cosodkit import EEM, FPN, Add, ChannelGate, GroupMean, LookalikeMean, ModulatedFPN
from tests.compare import assert_same


def enlarge(maps, like):
    return F.interpolate(maps, like.shape[2:], mode="bilinear", align_corners=True)


def test_group_mean_gates_its_own_group():
    x = torch.tensor([1.0, 3.0, 5.0]).view(3, 1, 1, 1)
    gated = ChannelGate()(x, GroupMean()(x, [2, 1]), [2, 1])
    assert gated.flatten().tolist() == [2, 6, 25]


def test_a_gate_refuses_vectors_of_other_groups():
    with pytest.raises(ValueError, match=r"shape \(2, 4\).*\(1, 4\)"):
        ChannelGate()(torch.rand(2, 4, 3, 3), torch.rand(2, 4))


def test_add_resizes_with_aligned_corners_and_never_broadcasts():
    other = torch.tensor([0.0, 3.0]).view(1, 1, 1, 2)
    assert_close(Add()(torch.ones(1, 1, 1, 4), other).flatten(), torch.tensor([1.0, 2, 3, 4]))
    with pytest.raises(ValueError, match="numbers of images differ"):
        Add()(torch.ones(2, 1, 1, 4), other)


def test_fpn_merges_from_coarse_to_fine():
    levels = [torch.rand(2, 3, 9, 7), torch.rand(2, 4, 5, 4), torch.rand(2, 5, 2, 2)]
    fpn = FPN([3, 4, 5], width=6)
    middle = fpn.merges[1](fpn.laterals[1](levels[1]) + enlarge(fpn.top(levels[2]), levels[1]))
    fine = fpn.merges[0](fpn.laterals[0](levels[0]) + enlarge(middle, levels[0]))
    assert_close(fpn(levels), [fine, middle])


def test_modulated_fpn_scales_by_the_embedding_and_adds_the_attention():
    levels = [torch.rand(3, 3, 5, 4), torch.rand(3, 4, 2, 2)]
    embedding, attention = torch.rand(2, 7), torch.rand(3, 1, 2, 2)
    fpn = ModulatedFPN([3, 4], 7, width=8)
    gamma = fpn.scale(embedding)[[0, 0, 1], :, None, None]
    coarse = fpn.merges[1](fpn.laterals[1](levels[1]) * gamma + attention)
    fine = fpn.laterals[0](levels[0]) * gamma + enlarge(attention + coarse, levels[0])
    assert_close(tuple(fpn(levels, embedding, attention, [2, 1])), (fpn.merges[0](fine), coarse))
    with pytest.raises(ValueError, match="go together"):
        fpn(levels)


def test_eem_weighs_the_difference_and_fuses_it_with_the_context():
    fine, coarse, eem = torch.rand(2, 8, 5, 7), torch.rand(2, 8, 3, 4), EEM(8)
    context = enlarge(coarse, fine)
    edges = fine - context
    expected = eem.fuse(torch.cat([edges * (1 + eem.weigh(edges).sigmoid()), context], 1))
    assert_close(eem(fine, coarse), expected)


def test_lookalike_mean_equals_a_loop_over_positions():
    x, maps, logits = (torch.randn(2, width, 2, 3, dtype=torch.float64) for width in (5, 2, 1))
    found = LookalikeMean([0.3, 1.0])(x, maps, logits)
    for image, row, column in product(range(2), range(2), range(3)):
        cosines = F.cosine_similarity(x[image], x[image, :, row, column, None, None], dim=0)
        weights = logits[image, 0].sigmoid()
        kernels = [weights * ((cosines - 1) / temperature).exp() for temperature in (0.3, 1.0)]
        means = [(maps[image] * k).sum((1, 2)) / (k.sum() + 1e-3) for k in kernels]
        assert_close(found[image, :, row, column], torch.cat([*means, weights[row, column, None]]))


def test_an_fpn_that_recomputes_gives_the_same_maps_and_gradients():
    levels = [torch.randn(6, 3, side, side).double().requires_grad_() for side in (6, 3, 2)]
    fpn = FPN([3, 3, 3], width=4).double()
    expected = fpn(levels)
    fpn.recompute = True
    for ours, theirs in zip(fpn(levels), expected, strict=True):
        assert_same(ours, theirs, [*levels[1:], *fpn.top.parameters()])
