"""GWMatching's marginal error, and the error of ``rank``, on the features of real photos.

Run ``python -m tests.benchmarks.real_features --photos GROUPS``. Figures are the worst over groups.
"""

import argparse

import torch

from cosodkit import GWMatching
from tests.benchmarks import features
from tests.benchmarks.measure import DEVICE

RANKS = (64, 96, 128, 192)
MARGINAL_TARGETS = {0.01: 1e-2, 0.05: 1e-4}


def marginal_error(plan):
    return sum(float((plan.sum(axis) - 1 / plan.shape[1 - axis]).abs().sum()) for axis in (0, 1))


@torch.no_grad()
def errors(x, epsilon):
    layer = GWMatching(epsilon)
    exact = layer(x)
    changes = [(GWMatching(epsilon, rank=rank)(x) - exact).norm() / exact.norm() for rank in RANKS]
    return [max(map(marginal_error, layer.plans(x))), *map(float, changes)]


def main(photos):
    ranks = " | ".join(f"rank {rank}" for rank in RANKS)
    print(f"| Features | Epsilon | Marginal error | {ranks} |\n|{'---|' * (3 + len(RANKS))}")
    missed = []
    for name in (features.VGG, features.DINOV2):
        backbone = features.load_backbone(name)
        groups = [
            features.from_photos(backbone, each[:5]) for each in features.photo_groups(photos)
        ]
        for epsilon, target in MARGINAL_TARGETS.items():
            worst = torch.tensor([errors(x.to(DEVICE), epsilon) for x in groups]).amax(0).tolist()
            changes = " | ".join(f"{change:.2%}" for change in worst[1:])
            print(f"| {name} | {epsilon} | {worst[0]:.1e} | {changes} |", flush=True)
            missed += [f"{name}, epsilon {epsilon}"] if worst[0] > target else []
    if missed:
        raise SystemExit(f"The marginal error is above its target for: {'; '.join(missed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", required=True)
    main(parser.parse_args().photos)
