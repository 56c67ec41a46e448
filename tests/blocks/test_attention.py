import pytest
import torch
import torch.nn.functional as F

from cosodkit.attention import FasterAttention


def by_definition(query, key, value):
    scores = torch.einsum("nhpc,nhqc->nhpq", query, key) / query.shape[-1] ** 0.5
    return scores.exp() / scores.exp().sum(-1, keepdim=True) @ value


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize(("heads", "queries", "keys"), [(2, 7, 5), (6, 600, 610)])
def test_every_path_gives_the_definition(heads, queries, keys, dtype, error, trains):
    given = [
        torch.randn(2, heads, count, 32).to(dtype).requires_grad_(trains)
        for count in (queries, keys, keys)
    ]
    with FasterAttention():
        found = [F.scaled_dot_product_attention(*given, attn_mask=None, dropout_p=0.0)]
    expected = [by_definition(*(each.double() for each in given))]
    for results in (found, expected) if trains else ():
        results += torch.autograd.grad(results[0].square().sum(), given)
    for one, other in zip(found, expected, strict=True):
        assert one.dtype == dtype
        assert (one.double() - other).norm() < error * other.double().norm()


@pytest.mark.parametrize(
    "option", [{"is_causal": True}, {"scale": 0.0}, {"attn_mask": torch.eye(600, dtype=torch.bool)}]
)
def test_options_keep_their_meaning(option):
    given = torch.randn(3, 1, 1, 600, 32).unbind()
    expected = F.scaled_dot_product_attention(*given, **option)
    with FasterAttention():
        assert F.scaled_dot_product_attention(*given, **option).equal(expected)
