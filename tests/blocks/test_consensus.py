"""Each consensus block against a literal transcription or another library."""

import math
from functools import partial

import ot
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cosodkit import (
    GAM,
    GPP,
    IGP,
    SCAM,
    CoRepresentation,
    CorrelationFusion,
    DemocraticPrototype,
    EMDMatching,
    ForegroundCues,
    GWMatching,
    NonLocalMatching,
)
from cosodkit.testing.nested import flatten
from tests.compare import assert_same
from tests.reference import deepacg, topicnet
from tests.reference.transport import gromov_plan

shapes = st.tuples(st.integers(1, 5), st.integers(2, 9), st.integers(1, 4), st.integers(1, 4))


def features(*shape):
    torch.manual_seed(0)
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@given(shapes)
def test_igp_equals_the_paper_whatever_theta_and_phi_are(shape):
    x, block = features(*shape), IGP(shape[1]).double()
    theta, phi = torch.randn(2, shape[1], shape[1], dtype=torch.float64)
    expected = topicnet.igp(x, block.embed.weight, theta, phi, block.output.weight)
    assert_same(block(x), expected, [x, *block.parameters()])
    with torch.no_grad():
        assert_same(block(x), expected)


@given(shapes)
def test_gam_equals_the_paper(shape):
    x, block = features(*shape), GAM(shape[1]).double()
    expected = topicnet.gam(x, block.query, block.key, block.output)
    assert_same(block(x), expected, [x, *block.parameters()])
    with torch.no_grad():
        assert_same(block(x), expected)


@pytest.mark.parametrize("kind", [IGP, GAM])
def test_keep_scale_weighs_a_flat_image_by_one(kind):
    x, block = features(3, 4, 1, 1).expand(-1, -1, 2, 5), kind(4, keep_scale=True).double()
    assert_same(block(x), block.output(x.movedim(1, 3)).movedim(3, 1))


def test_gpp_is_a_transformer_layer_and_a_mean():
    x, block = features(3, 16, 2, 5), GPP(16).double().eval()
    expected = topicnet.gpp(block)(x)
    assert_same(block(x), expected, [x, *block.parameters()])
    assert not torch.equal(block.train()(x), block(x))


@pytest.mark.parametrize("relu", [False, True])
def test_scam_equals_the_paper(relu):
    x, block = features(3, 6, 2, 4), SCAM(6, 5, relu).double()
    result, (embedding, attention, logits) = block(x), deepacg.scam(x, block)
    for ours, theirs in zip(result, (embedding[None], attention, logits[None]), strict=True):
        assert_same(ours, theirs, [x, *block.parameters()])


@pytest.mark.parametrize("shape", [(1, 5, 2, 3), (2, 9, 2, 2), (4, 5, 3, 2), (3, 4, 1, 1)])
@pytest.mark.parametrize("warm_start", [False, True])
def test_gw_matching_equals_algorithm_1_once_sinkhorn_has_converged(shape, warm_start):
    x = features(*shape)
    expected = deepacg.match(x, partial(deepacg.gw_solver, alpha=0.1, sinkhorn_steps=150))
    layer = GWMatching(epsilon=0.4, sinkhorn_steps=150, warm_start=warm_start)
    assert_same(layer(x), expected, [x])


@given(shapes, st.sampled_from([0.0, 0.5, 1.0]))
def test_gw_matching_equals_its_formula_step_for_step(shape, alpha):
    def solve(target, source):
        cost = 2 - 2 * target @ source.T
        return gromov_plan(target @ target.T, source @ source.T, cost, alpha, 0.05, 0.5, steps=4)

    x = features(*shape)
    assert_same(GWMatching(0.05, alpha, steps=4)(x), deepacg.match(x, solve), [x])


def test_gw_matching_at_its_defaults_equals_its_formula():
    def solve(target, source):
        return gromov_plan(target @ target.T, source @ source.T, 0, epsilon=0.01, eta=0.5)

    x = (features(4, 12, 3, 4) + 0.5).relu()
    assert_same(GWMatching()(x), deepacg.match(x, solve), [x])


def test_gw_matching_equals_a_loop_over_pot():
    def solve(target, source):
        return ot.gromov.entropic_gromov_wasserstein(
            target @ target.T,
            source @ source.T,
            epsilon=0.05,
            max_iter=10,
            tol=0,
            numItermax=20,
            stopThr=0,
            warn=False,
        )

    x = features(4, 6, 3, 3).abs()
    assert_same(GWMatching(0.05, eta=1, warm_start=False)(x), deepacg.match(x, solve), [x])


def test_emd_matching_equals_a_loop_over_pot():
    def solve(target, source):
        a, b = (ot.unif(len(each), type_as=each) for each in (target, source))
        cost = ot.dist(target, source)
        return ot.sinkhorn(a, b, cost, 0.05, "sinkhorn_log", 100, stopThr=0, warn=False)

    x = features(3, 6, 2, 3)
    assert_same(EMDMatching(steps=100, tolerance=0)(x), deepacg.match(x, solve), [x])


def test_nonlocal_matching_is_attention_over_the_other_images():
    x, block = features(3, 6, 2, 3), NonLocalMatching(6).double()
    expected = deepacg.nonlocal_matching(x, block)
    assert_same(block(x), expected, [x, *block.parameters()])


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_plans_have_uniform_marginals_and_give_the_output(sizes):
    x, layer = features(sum(sizes), 5, 2, 3), GWMatching(epsilon=0.5, alpha=0.5, sinkhorn_steps=40)
    sources = [raw for group in x.split(sizes) for *_, raw in deepacg.matching_problems(group)]
    for plan, source, output in zip(layer.plans(x, sizes), sources, layer(x, sizes), strict=True):
        assert_close(plan.sum(1), plan.new_full((6,), 1 / 6))
        assert_close(plan.sum(0), plan.new_full((len(source),), 1 / len(source)))
        assert_close(6 * plan @ source, output.flatten(1).T)


def test_fused_matching_finds_a_shuffled_copy():
    image = torch.randn(16, 12)
    pair = torch.stack([image, image[:, torch.randperm(12)]]).view(2, 16, 3, 4)
    assert_close(GWMatching(alpha=0.5)(pair), pair, rtol=0, atol=1e-3)


@pytest.mark.parametrize("alpha", [0.5, 1.0])
def test_rank_is_exact_for_features_of_that_rank(alpha):
    codes = features(5, 4, 3, 3).abs()
    x = torch.einsum("nrhw,rc->nchw", codes, torch.rand(4, 40, dtype=torch.float64))
    exact = GWMatching(alpha=alpha)(x, [3, 2])
    assert_same(GWMatching(alpha=alpha, rank=4)(x, [3, 2]), exact, [codes])
    assert not torch.allclose(GWMatching(alpha=alpha, rank=1)(x, [3, 2]), exact)


LAYERS = {
    "exact": GWMatching(),
    "fused": GWMatching(alpha=0.5),
    "rank": GWMatching(rank=3),
    "semi_relaxed": GWMatching(alpha=0.5, semi_relaxed=True),
    "emd": EMDMatching(),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_matching_takes_degenerate_groups(name, dtype):
    some_dead = torch.rand(3, 16, 2, 3) * (torch.rand(3, 1, 2, 3) > 0.5)
    duplicates = torch.rand(1, 16, 2, 3).repeat(3, 1, 1, 1)
    for x in (
        torch.zeros(3, 16, 2, 3),
        some_dead,
        duplicates,
        duplicates[:1],
        some_dead[..., :1, :1],
    ):
        x = x.to(dtype, copy=True).requires_grad_()
        output = LAYERS[name](x)
        # Each output is a weighted mean of inputs.
        assert 0 <= output.min() <= output.max() <= x.max() * 1.001
        assert torch.autograd.grad(output, x, torch.randn_like(x))[0].isfinite().all()


@pytest.mark.parametrize("name", LAYERS)
def test_nan_spoils_its_own_group_and_no_other(name):
    x = torch.rand(5, 16, 2, 3)
    clean = LAYERS[name](x, [2, 3])
    x[3, 1, 0, 0] = math.nan
    output = LAYERS[name](x, [2, 3])
    assert output[2:].isnan().all()
    assert_close(output[:2], clean[:2])


class LargestTensor(TorchDispatchMode):
    entries = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor | tuple):
            parts = result if isinstance(result, tuple) else [result]
            sizes = [part.numel() for part in parts if isinstance(part, torch.Tensor)]
            self.entries = max([self.entries, *sizes])
        return result


@pytest.mark.parametrize(
    "block", [IGP(8), GAM(8), GWMatching(steps=2, sinkhorn_steps=2), DemocraticPrototype(8)]
)
def test_no_tensor_is_quadratic_in_a_large_group(block):
    x = torch.rand(24, 8, 14, 14, requires_grad=True)
    with LargestTensor() as largest:
        flatten(block(x))[0].square().sum().backward()
    assert x.numel() <= largest.entries < (23 * 196) ** 2 / 4


@pytest.mark.parametrize("block", [CorrelationFusion(), CoRepresentation(8)])
def test_correlation_never_holds_the_maps_of_all_pairs(block):
    x, masks = torch.rand(100, 8, 6, 6), torch.rand(100, 1, 6, 6)
    with LargestTensor() as largest:
        block(x, masks)
    assert x.numel() <= largest.entries < 100 * 100 * 36 / 4


def test_settings_can_be_changed_after_construction():
    x, layer = features(3, 4, 2, 3), GWMatching()
    layer.epsilon = 1.0
    assert_same(layer(x), GWMatching(epsilon=1.0)(x))


def test_rank_has_nearly_the_exact_gradient():
    x = (features(3, 24, 3, 3) * 0.7 ** torch.arange(24.0)[:, None, None]).abs()
    probe = torch.randn_like(x)
    exact, reduced = (
        torch.autograd.grad(GWMatching(0.05, rank=rank)(x), x, probe)[0] for rank in (None, 12)
    )
    assert (reduced - exact).norm() < 0.01 * exact.norm()


def test_foreground_cues_equal_a_loop_over_pairs_of_images():
    x, logits = features(3, 5, 4, 6), features(3, 1, 4, 6)
    unit, weights = x / x.norm(dim=1, keepdim=True), logits.sigmoid()[:, 0] + 1e-4
    cells = [
        (slice(row, row + 2), slice(column, column + 3)) for row in (0, 2) for column in (0, 3)
    ]

    def direction(vector):
        return vector / vector.norm()

    def cosine(image, vector):
        return torch.einsum("chw,c->hw", unit[image], direction(vector))

    def pooled(image, cell=(slice(None), slice(None))):
        return (unit[image] * weights[image])[:, *cell].sum((1, 2))

    cues = ForegroundCues(grid=2)(x, logits)
    for image in range(3):
        votes = {other: weights[other].max() for other in range(3) if other != image}
        shared = sum(vote * direction(pooled(other)) for other, vote in votes.items())
        support = 0
        for other, vote in votes.items():
            scores = [cosine(image, pooled(other, c)) + weights[other][c].max() - 1 for c in cells]
            support = support + vote / sum(votes.values()) * torch.stack(scores).amax(0)
        expected = torch.stack([cosine(image, shared), support, cosine(image, pooled(image))])
        assert_same(cues[image, [0, 1, 9]], expected, [x, logits])


@pytest.mark.parametrize(
    ("height", "width", "grid"), [(18, 18, 4), (24, 24, 4), (5, 7, 3), (2, 9, 4), (1, 1, 4)]
)
def test_foreground_cues_regions_are_those_of_adaptive_pooling(height, width, grid):
    x, logits = features(2, 5, height, width), features(2, 1, height, width)
    unit, weights = x / x.norm(dim=1, keepdim=True), logits.sigmoid() + 1e-4
    regions = F.normalize(F.adaptive_avg_pool2d(unit * weights, grid).flatten(2), dim=1)
    peaks = F.adaptive_max_pool2d(weights, grid).flatten(1)[..., None, None]
    scores = torch.einsum("nchw,nck->nkhw", unit, regions.flip(0)) + peaks.flip(0) - 1
    with torch.profiler.profile() as profile:
        cues = ForegroundCues(grid)(x, logits)
    assert not [event.name for event in profile.events() if "adaptive" in event.name]  # for MPS
    assert_same(cues[:, 1], scores.amax(1), [x, logits])


def test_foreground_cues_single_out_a_stranger_and_jitter_only_in_training():
    x, logits = torch.eye(4)[[0, 0, 0, 1], :, None, None], torch.full((4, 1, 1, 1), 9.0)
    block = ForegroundCues(jitter=0.5)
    assert_close(block.eval()(x, logits)[:, 0].flatten(), torch.tensor([0.8**0.5] * 3 + [0]))
    assert (block.train()(x, logits)[:3, 0] < 0.8**0.5).all()
