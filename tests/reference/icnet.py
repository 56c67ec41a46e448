"""The blocks of ICNet and CoRP, step by step, for one group."""

import torch
import torch.nn.functional as F

from tests.reference.dcfm import minmax


def _unit_and_saliency(x, saliency):
    saliency = F.interpolate(saliency, x.shape[2:], mode="bilinear", align_corners=True)
    return F.normalize(x, dim=1).flatten(2), saliency.flatten(2)


def pooled(x, saliency):
    u, s = _unit_and_saliency(x, saliency)
    return F.normalize((s * u).mean(2), dim=1)


def _correlations(x, saliency):
    u, _ = _unit_and_saliency(x, saliency)
    return F.normalize(torch.einsum("ncp,mc->nmp", u, pooled(x, saliency)), dim=2)


def fusion(x, saliency):
    c = _correlations(x, saliency)
    w = torch.einsum("nmp,nkp->nmk", c, c).sum(2).softmax(1)
    return minmax((w[:, :, None] * c).sum(1)).view(len(x), 1, *x.shape[2:])


def self_correlation(x, attention):
    images = []
    for u, a in zip(F.normalize(x, dim=1).flatten(2), attention.flatten(1), strict=True):
        sigma = a.argsort(descending=True, stable=True)
        images.append((u.T @ u)[sigma] * a)
    return torch.stack(images).unflatten(2, x.shape[2:])


def co_representation(x, saliency, count):
    u, s = _unit_and_saliency(x, saliency)
    proxy = F.normalize((s * u).mean((0, 2)), dim=0)
    vectors = u.mT.flatten(0, 1)
    ranked = vectors[(vectors @ proxy).argsort(descending=True)]
    attention = minmax(_correlations(x, saliency).sum(1))
    maps = attention[:, None] * (ranked[:count] @ u)
    return maps.unflatten(2, x.shape[2:])


def encode(foreground, background, block):
    def stage(maps, layers):
        y = F.conv2d(maps, layers.project.weight, layers.project.bias)
        convolution, norm, _ = layers.hidden
        hidden = norm(F.conv2d(y, convolution.weight, padding=1)).relu()
        return (y + F.conv2d(hidden, layers.output.weight, layers.output.bias, padding=1)).relu()

    sides = stage(torch.cat([foreground, background]), block.side).chunk(2)
    return stage(torch.cat(sides, dim=1), block.merge)
