"""TopicNet's blocks and GCoNet's GAM, step by step, for one group unless said otherwise."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.reference.layers import plain


def igp(x, w_g, w_theta, w_phi, w_out):
    """Section 3.2.1, with both NHW x NHW affinities."""
    images, channels, height, width = x.shape
    positions = height * width

    def embed(weight):
        return F.conv2d(x, weight[:, :, None, None]).permute(0, 2, 3, 1).reshape(-1, channels)

    def strongest(left, right):
        affinity = (left @ right.T).view(images, positions, images, positions)
        return affinity.permute(1, 3, 0, 2).max(dim=3).values  # p, q, n

    g = embed(w_g)
    by_image = strongest(g, g).transpose(1, 2) @ strongest(embed(w_phi), embed(w_theta)).softmax(2)
    attention = (by_image.mean(2).T / channels**0.5).softmax(1).view(images, 1, height, width)
    return F.conv2d(attention * x, w_out[:, :, None, None])


def gpp(block):
    """Return section 3.2.2 at inference: torch's own transformer layer, with a block's weights."""
    width = block.hidden.in_features
    layer = nn.TransformerEncoderLayer(width, block.heads, width, 0, "gelu", 1e-12, True).eval()
    layer.self_attn.in_proj_weight = block.query_key_value.weight
    layer.self_attn.in_proj_bias = block.query_key_value.bias
    layer.self_attn.out_proj = plain(block.attention_output)
    layer.linear1, layer.linear2 = plain(block.hidden), plain(block.output)
    layer.norm1, layer.norm2 = block.attention_norm, block.output_norm
    return lambda x: layer(x.flatten(2).mT).mean((0, 1))[None]


def gam(x, query, key, output):
    """The arguments after ``x`` are linear layers."""
    query, key, output = map(plain, (query, key, output))
    images, channels, height, width = x.shape
    tokens = x.flatten(2).transpose(1, 2)
    affinity = query(tokens).flatten(0, 1) @ key(tokens).flatten(0, 1).T
    scores = affinity.view(images, -1, images, height * width).max(3).values.mean(2)
    attention = (scores / channels**0.5).softmax(1)
    return output(attention[..., None] * tokens).transpose(1, 2).reshape(x.shape)


def contrastive_loss(heads, levels, consensus, temperature=0.07):
    """Eq. 1 to 6. ``levels[i][j]`` and ``consensus[i][j]`` are level i of group j."""
    groups, last = range(len(levels[0])), len(levels) - 1

    def embed(level, j, gate):
        head = heads[level]
        gated = levels[level][j] * gate[None, :, None, None]
        maps = head.output(head.hidden(gated).relu()).sigmoid()
        size = levels[last][j].shape[2:]
        return F.interpolate(maps, size, mode="bilinear", align_corners=True).flatten()

    def psi(one, other):
        return torch.exp(one @ other / (temperature * one.norm() * other.norm()))

    pairs = [(i, j, k) for i in range(len(levels)) for j in groups for k in groups if j != k]
    mixed = [embed(i, j, consensus[i][k]) for i, j, k in pairs]
    if len(groups) == 2:
        mixed += [embed(i, j, consensus[i][j] + consensus[i][k]) for i, j, k in pairs]
    anchors = [embed(last, j, consensus[last][j]) for j in groups]
    loss = 0
    for j in groups:
        negatives = [anchors[k] for k in groups if k != j] + mixed
        pushed = sum(psi(anchors[j], negative) for negative in negatives)
        for i in range(last):
            pulled = psi(anchors[j], embed(i, j, consensus[i][j]))
            loss = loss - torch.log(pulled / (pulled + pushed))
    return loss
