import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from cosodkit.attention import FasterAttention
from tests.blocks.layouts import LAYOUTS, laid_out


def by_definition(query, key, value):
    scores = torch.einsum("nhpc,nhqc->nhpq", query, key) / query.shape[-1] ** 0.5
    return scores.exp() / scores.exp().sum(-1, keepdim=True) @ value


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize(("heads", "queries", "keys"), [(2, 7, 5), (6, 600, 610)])
def test_every_path_gives_the_definition(heads, queries, keys, dtype, error, trains):
    operands = [
        torch.randn(2, heads, count, 32).to(dtype).requires_grad_(trains)
        for count in (queries, keys, keys)
    ]
    with FasterAttention():
        found = [F.scaled_dot_product_attention(*operands, attn_mask=None, dropout_p=0.0)]
    expected = [by_definition(*(each.double() for each in operands))]
    for results in (found, expected) if trains else ():
        results += torch.autograd.grad(results[0].square().sum(), operands)
    for one, other in zip(found, expected, strict=True):
        assert one.dtype == dtype
        assert (one.double() - other).norm() < error * other.double().norm()


@pytest.mark.parametrize(
    "option", [{"is_causal": True}, {"scale": 0.0}, {"attn_mask": torch.eye(600, dtype=torch.bool)}]
)
def test_options_keep_their_meaning(option):
    operands = torch.randn(3, 1, 1, 600, 32).unbind()
    expected = F.scaled_dot_product_attention(*operands, **option)
    with FasterAttention():
        assert F.scaled_dot_product_attention(*operands, **option).equal(expected)


@given(st.lists(st.sampled_from(LAYOUTS), min_size=3, max_size=3))
def test_every_layout_gives_the_definition(layouts):
    torch.manual_seed(0)
    operands = [laid_out(layout, 1, 2, 520, 32) for layout in layouts]
    with FasterAttention():
        found = F.scaled_dot_product_attention(*operands)
    torch.testing.assert_close(found, by_definition(*(each.double() for each in operands)).float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 2, 520, 32), (2, 2, 520, 32), (1, 2, 520, 32)],
        [(2, 2, 520, 32), (2, 2, 520, 32), (520, 32)],
        [(2, 2, 520, 32), (2, 2, 32), (2, 2, 32)],
        [(0, 2, 520, 32)] * 3,
    ],
)
def test_operands_broadcast_as_in_torch(shapes, dtype):
    operands = [torch.randn(shape).to(dtype) for shape in shapes]
    expected = F.scaled_dot_product_attention(*operands)
    with FasterAttention():
        assert F.scaled_dot_product_attention(*operands).equal(expected)
