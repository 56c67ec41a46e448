"""TopicNet and DeepACG as research scripts run them: one group, whole, channels first.

Each function takes our network on VGG-16, and returns one from images to logits with its weights.
"""

import copy
from functools import partial

import torch
import torch.nn.functional as F

from tests.reference import deepacg, topicnet


def resize(maps, like):
    return F.interpolate(maps, like.shape[2:], mode="bilinear", align_corners=True)


def channels_first(network):
    """Return copies of the backbone, as a function of images, and of the steps."""
    network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    backbone = network.backbone
    return lambda x: backbone.model((x.contiguous() - backbone.mean) / backbone.std), network.steps


def literal_topicnet(network):
    """The network must have the release's four outputs, which it computes at inference too."""
    backbone, steps = channels_first(network)
    gpps = {level: topicnet.gpp(steps[f"e{level}"]) for level in (3, 4, 5)}

    def gate(level, x, like):
        block, width = steps[f"r{level}"], x.shape[1]
        theta = phi = torch.eye(width, device=x.device)  # any weights cancel
        small = x if x is like else resize(x, like)
        attended = topicnet.igp(small, block.embed.weight, theta, phi, block.output.weight)
        return x * gpps[level](attended)[..., None, None]

    def run(images):
        c1, c2, c3, c4, c5 = backbone(images)
        levels = [c1, c2, gate(3, c3, c5), gate(4, c4, c5)]
        merged, outputs = steps.decoder.top(gate(5, c5, c5)), []
        for index, name in zip((3, 2, 1, 0), ("side4", "side3", "side2", "mask"), strict=True):
            lateral = steps.decoder.laterals[index](levels[index])
            merged = steps.decoder.merges[index](lateral + resize(merged, lateral))
            outputs.append(resize(steps[name].logits(steps[name].refine(merged).relu()), images))
        return outputs[-1]

    return run


def warm_started_plan(target, source, epsilon):
    """Algorithm 1, started as ours is. Its kernel is shifted, or it would overflow in float32."""
    c_t, c_s = target @ target.T, source @ source.T
    (n, m), rows = (len(target), len(source)), target.new_zeros(len(target), 1)
    log_plan, row_term = target.new_full((n, m), 1 / (n * m)).log(), c_t.square().mean(1, True)
    for _ in range(10):
        logits = log_plan / 2 + (2 * c_t @ log_plan.exp() @ c_s - row_term) / epsilon + rows
        logits, v = logits - logits.amax(0), target.new_ones(n)
        kernel = logits.exp()
        for _ in range(20):
            w = 1 / m / (v @ kernel)
            v = 1 / n / (kernel @ w)
        log_plan, rows = logits + v.log()[:, None] + w.log(), rows + v.log()[:, None]
    return log_plan.exp()


def literal_deepacg(network):
    backbone, steps = channels_first(network)
    solve = partial(warm_started_plan, epsilon=steps.matched.epsilon)

    def run(images):
        *levels, c5 = backbone(images)
        matched = deepacg.match(c5, solve)
        gamma, attention, _ = deepacg.scam(matched, steps.scam)
        gamma, outputs = steps.decoder.scale(gamma)[:, None, None], []
        for index, level in reversed(list(enumerate([*levels, c5 + matched]))):
            level = steps.decoder.laterals[index](level) * gamma + resize(attention, level)
            level = level + resize(outputs[-1], level) if outputs else level
            outputs.append(steps.decoder.merges[index](level))
        context = resize(outputs[-2], outputs[-1])
        edges = outputs[-1] - context
        edges = edges + edges * steps.edges.weigh(edges).sigmoid()
        return steps.mask.logits(steps.edges.fuse(torch.cat([edges, context], 1)))

    return run
