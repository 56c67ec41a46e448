"""DeepACG's blocks, step by step, for one group."""

import torch
import torch.nn.functional as F

from tests.reference.layers import plain


def matching_problems(features):
    """Yield each target's unit features, its sources' unit features, and those as they came in."""
    tokens = features.flatten(2).transpose(1, 2)
    for index, target in enumerate(tokens):
        others = torch.cat([tokens[:index], tokens[index + 1 :]]) if len(tokens) > 1 else tokens
        source = others.flatten(0, 1)
        yield F.normalize(target, dim=1), F.normalize(source, dim=1), source


def match(features, solve):
    """Eq. 3 for every target, with the plans of ``solve(target, source)``."""
    matched = []
    for target, unit_source, source in matching_problems(features):
        plan = solve(target, unit_source)
        matched.append((plan / plan.sum(1, keepdim=True)) @ source)
    return torch.stack(matched).transpose(1, 2).reshape(features.shape)


def sinkhorn_projection(kernel, steps):
    """Algorithm 2, with marginals of mass 1."""
    n, m = kernel.shape
    w = kernel.new_ones(m)
    for _ in range(steps):
        v = 1 / n / (kernel @ w)
        w = 1 / m / (kernel.T @ v)
    return v[:, None] * kernel * w


def gw_solver(target, source, alpha, eta=0.5, steps=10, sinkhorn_steps=20):
    """Eq. 1 and Algorithm 1. ``alpha`` is the paper's."""
    c_t, c_s = target @ target.T, source @ source.T
    plan = target.new_ones(len(target), len(source)) / (len(target) * len(source))
    for _ in range(steps):
        kernel = torch.exp(c_t @ plan @ c_s.T / alpha)
        plan = sinkhorn_projection(kernel**eta * plan ** (1 - eta), sinkhorn_steps)
    return plan


def nonlocal_matching(x, block):
    """Attention over all the group's positions but the image's own."""
    query, key, value, output = map(plain, (block.query, block.key, block.value, block.output))
    tokens = x.flatten(2).mT.flatten(0, 1)
    image = torch.arange(len(x), device=x.device).repeat_interleave(x[0, 0].numel())
    scores = query(tokens) @ key(tokens).T / query.out_features**0.5
    attention = scores.masked_fill(image[:, None] == image, -torch.inf).softmax(1)
    return output(attention @ value(tokens)).unflatten(0, (len(x), -1)).mT.reshape(x.shape)


def scam(y, block):
    """Section 3.2, with a score for every pixel and class."""
    z = block.embed(y)
    gamma = z.mean((0, 2, 3))
    logits = block.classifier.weight @ gamma
    logits = logits.relu() if block.relu else logits
    per_class = z.permute(0, 2, 3, 1) @ block.classifier.weight.T
    return gamma, (per_class @ logits.sigmoid())[:, None] + block.residual(y).sigmoid(), logits
