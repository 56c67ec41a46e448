"""The losses and heads of GCoNet and GCoNet+, for two groups A and B of equal size."""

import torch
import torch.nn.functional as F


def focal(logits, target):
    probability = torch.where(target > 0.5, logits.sigmoid(), 1 - logits.sigmoid())
    return (-((1 - probability) ** 2) * probability.log()).mean()


def collaborating_loss(x_a, x_b, e_a, e_b, masks_a, masks_b, hidden, output):
    e_a, e_b = e_a[:, None, None], e_b[:, None, None]
    maps = torch.cat([x_a * e_a, x_b * e_b, x_a * e_b, x_b * e_a])
    target = torch.cat([masks_a, masks_b, 0 * masks_a, 0 * masks_b])
    logits = F.interpolate(output(hidden(maps).relu()), target.shape[2:], mode="bilinear")
    return focal(logits, target)


def classification_loss(x, classes, weight, bias):
    """``classes`` has the class of each image's group."""
    logits = F.adaptive_avg_pool2d(x, 1).flatten(1) @ weight.T + bias
    return -sum(
        row.softmax(0)[label].log() for row, label in zip(logits, classes, strict=True)
    ) / len(x)


def confident_mask(x, probability_branch, threshold_branch, k=300):
    def branch(first, second, last):
        y = x
        for convolution, norm, _ in (first, second):
            y = norm(F.conv2d(y, convolution.weight, padding=1)).relu()
        return F.conv2d(y, last.weight, last.bias).sigmoid()

    return 1 / (1 + torch.exp(-k * (branch(*probability_branch) - branch(*threshold_branch))))


def triplet_loss(x_a, x_b):
    def t(f_a, f_b):
        half = len(f_a) // 2
        terms = [
            torch.dist(f_a[j], f_a[len(f_a) - half + j]) - torch.dist(f_a[j], f_b[j]) + 0.1
            for j in range(half)
        ]
        return torch.stack(terms).clamp(min=0).mean()

    f_a, f_b = x_a.mean((2, 3)), x_b.mean((2, 3))
    return t(f_a, f_b) + t(f_b, f_a)
