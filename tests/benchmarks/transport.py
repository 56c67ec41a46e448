"""GWMatching and the solvers beside POT, at equal steps and with tolerances of 0."""

import math
from functools import partial

import ot
import torch

from cosodkit import GWMatching
from cosodkit.ot import fused_sinkhorn, gromov_wasserstein, sinkhorn
from tests.benchmarks import features
from tests.benchmarks.measure import ON_GPU
from tests.benchmarks.peers import Case, Peer, report
from tests.reference.deepacg import match, matching_problems

# On tiny problems the vectors that check each step outweigh the matrices, by a few kilobytes.
KILOBYTES = math.inf


def pot_gromov(c1, c2, epsilon):
    return ot.gromov.entropic_gromov_wasserstein(
        c1,
        c2,
        epsilon=epsilon,
        symmetric=True,
        max_iter=10,
        tol=0,
        numItermax=20,
        stopThr=0,
        warn=False,
    )


def pot_gromov_batch(c1, c2, epsilon):
    """POT's batched solver is proximal and scales rows first, so it gets the transposed problem."""
    return ot.solve_gromov_batch(
        c2,
        c1,
        reg=epsilon,
        symmetric=True,
        max_iter=10,
        tol=0,
        max_iter_inner=20,
        tol_inner=0,
        grad="autodiff",
    ).plan.mT


def matching_by_loop(x, group_size, epsilon):
    def solve(target, source):
        return pot_gromov(target @ target.T, source @ source.T, epsilon)

    return torch.cat([match(group, solve) for group in x.split(group_size)])


def matching_by_batch(x, group_size, epsilon):
    problems = [problem for group in x.split(group_size) for problem in matching_problems(group)]
    targets, sources, raw = map(torch.stack, zip(*problems, strict=True))
    plans = pot_gromov_batch(targets @ targets.mT, sources @ sources.mT, epsilon)
    return ((plans / plans.sum(2, keepdim=True)) @ raw).mT.reshape(x.shape)


def matching(name, x, groups=1, epsilon=0.05, rank=None, **expectations):
    size = len(x) // groups

    def ours(keep):
        layer = GWMatching(epsilon, eta=1, keep=keep, warm_start=False, rank=rank)
        return partial(layer, group_sizes=[size] * groups)

    peers = [
        Peer("loop", partial(matching_by_loop, group_size=size, epsilon=epsilon), ours(0)),
        Peer("batch", partial(matching_by_batch, group_size=size, epsilon=epsilon), ours(1)),
    ]
    # The batched call is the slower and larger peer in every exact case of these sizes.
    return Case(f"GWMatching, {name}", [x], peers[:1] if rank else peers, **expectations)


def dense(name, count, points, **expectations):
    torch.manual_seed(0)
    clouds = torch.rand(2, count, points, 3) * torch.tensor([1, 0.6, 0.3])
    structures = list((clouds[:, :, None] - clouds[:, :, :, None]).norm(dim=4))

    # POT's gradient is that of a symmetric matrix only up to symmetrising, which both sides do.
    def symmetric(solve):
        return lambda c1, c2: solve((c1 + c1.mT) / 2, (c2 + c2.mT) / 2)

    def loop(c1, c2):
        return torch.stack([pot_gromov(*pair, 0.05) for pair in zip(c1, c2, strict=True)])

    def ours(keep):
        return lambda c1, c2: gromov_wasserstein(c1, c2, keep=keep, warm_start=False).plan

    peers = [
        Peer("loop", symmetric(loop), ours(0)),
        Peer("batch", symmetric(partial(pot_gromov_batch, epsilon=0.05)), ours(1)),
    ]
    return Case(f"gromov_wasserstein, {name}", structures, peers, **expectations)


def linear(name, count, points, epsilon=0.05, **expectations):
    torch.manual_seed(0)
    clouds = torch.rand(2, count, points, 3)
    costs = torch.cdist(*clouds).square() / 3
    # POT's default method returns no valid plan at small epsilon.
    method = "sinkhorn" if epsilon >= 0.01 else "sinkhorn_log"

    def loop(costs):
        a = costs.new_full((points,), 1 / points)
        plans = [ot.sinkhorn(a, a, cost, epsilon, method, 100, 0, warn=False) for cost in costs]
        return torch.stack(plans)

    def batch(costs):
        return ot.solve_batch(costs.mT, epsilon, max_iter=100, tol=0, grad="autodiff").plan.mT

    def ours(costs):
        return sinkhorn(costs, epsilon=epsilon).plan

    peers = [Peer("loop", loop, ours), Peer("batch", batch, ours)]
    return Case(f"sinkhorn, {name}", [costs], peers, **expectations)


def cases(photos, fused=False):
    def on_gpu(speed_up):
        return {"gpu_targets": (speed_up, 0.1)} if fused else {}

    five, twenty = features.clustered(5), features.clustered(20)
    yield matching("5 images", five, target=1.8)
    yield matching("5 images, with backward", five, backward=True, target=2)
    yield matching("20 images", twenty, target=5, memory_target=0.2, **on_gpu(10))
    yield matching(
        "6 groups of 5, with backward", features.clustered(30), 6, backward=True, **on_gpu(5)
    )
    yield matching("3 images of 28 x 28 x 256", features.clustered(3, 28, 256))
    yield matching("2 images of 7 x 7 x 512", features.clustered(2, 7))
    if photos:
        paths = features.photo_groups(photos)[0][:20]
        real = features.from_photos(features.load_backbone(features.VGG), paths)
        yield matching("rank 64, 5 photos", real[:5], rank=64, tolerance=0.01, target=3)
        yield matching(
            "rank 96, 20 photos", real, rank=96, tolerance=0.01, target=12, memory_target=0.2
        )
    yield dense("32 of 128 x 128, with backward", 32, 128, backward=True, target=6)
    yield dense("1,000 x 1,000, with backward", 1, 1000, backward=True, target=1.2)
    yield dense("1,000 x 1,000", 1, 1000, target=1.2)
    yield dense("8 x 8", 1, 8, memory_target=KILOBYTES)
    yield dense("8 x 8, with backward", 1, 8, memory_target=KILOBYTES, backward=True)
    yield linear("64 of 256 x 256, with backward", 64, 256, backward=True, target=10)
    yield linear("64 of 256 x 256", 64, 256)
    yield linear("8 of 256 x 256, epsilon 1e-4", 8, 256, 1e-4)
    yield linear("2,000 x 2,000", 1, 2000)
    yield linear("8 x 8", 1, 8, memory_target=KILOBYTES)


def run(sheet):
    report(cases(sheet.photos), sheet)
    if ON_GPU:
        sheet.heading("transport, with fused_sinkhorn()")
        with fused_sinkhorn():
            report(cases(sheet.photos, fused=True), sheet)
