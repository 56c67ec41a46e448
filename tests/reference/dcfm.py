"""DCFM's blocks and losses, step by step, for one group."""

import torch
import torch.nn.functional as F


def conv(x, layer):
    return F.conv2d(x, layer.weight[:, :, None, None], layer.bias)


def minmax(maps):
    """Over the last axis."""
    low, high = maps.min(-1, keepdim=True).values, maps.max(-1, keepdim=True).values
    return (maps - low) / (high - low + 1e-12)


def prototype(x, block, training):
    """Return y, v and R, with the whole NHW x NHW affinity."""
    images, channels, height, width = x.shape
    f = x + conv(x, block.residual)
    u = F.normalize(f, dim=1).flatten(2)
    query, key = (conv(f, layer).flatten(2) for layer in (block.query, block.key))
    s = torch.einsum("ncp,mcq->npmq", query, key).max(3).values.mean(2)
    seeds = torch.stack([u[n, :, s[n].argmax()] for n in range(images)])
    likeness = torch.einsum("ncp,mc->nmp", u, seeds)
    response = minmax((likeness if training else likeness.relu()).mean(1))
    response = response.view(images, 1, height, width)
    v = (response * f).mean((0, 2, 3))
    return f * v.view(channels, 1, 1) + response * f, v, response


def self_contrastive_loss(x, masks, block):
    def c(a, b):
        return (1 + a @ b / (a.norm() * b.norm() + 1e-5)) / 2

    masks = F.interpolate(masks, x.shape[2:], mode="bilinear", align_corners=False)
    v, v_fg, v_bg = (prototype(each, block, True)[1] for each in (x, masks * x, (1 - masks) * x))
    return -torch.log(c(v, v_fg) + 1e-5) - torch.log(1 - c(v, v_bg) + 1e-5)


def enhancement(y, block, renormalize=False):
    t = conv(y, block.embed).relu()
    query, key, value = (
        conv(conv(t, first), second).flatten(2).mT
        for first, second in (block.query, block.key, block.value)
    )
    affinity = query @ key.mT / y.shape[1] ** 0.5
    rank = affinity.argsort(dim=2, descending=True).argsort(dim=2)
    w = torch.where(affinity >= 0, (rank + 1) ** 3, 1)
    links = (affinity + w.double().log()).softmax(2) if renormalize else w * affinity.softmax(2)
    return t + (links @ value).mT.reshape(y.shape)


def iou_loss(mask, target):
    """Of both sides, for one output, and without the 1e-5 in the denominators."""

    def iou(m, t):
        return (m * t).sum((1, 2, 3)) / (m + t - m * t).sum((1, 2, 3))

    return ((1 - iou(mask, target)) + (1 - iou(1 - mask, 1 - target))).mean()
