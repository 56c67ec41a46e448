"""Products that are large enough for oneDNN equal torch's, however their operands are stored."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from cosodkit.matmul import linear, matmul, suits_onednn
from tests.blocks.layouts import LAYOUTS, laid_out
from tests.compare import assert_same

layouts = st.sampled_from(LAYOUTS)
sizes = st.sampled_from([(256, 128, 256), (130, 257, 255)])


@settings(max_examples=60)
@given(sizes, st.sampled_from([(), (1,), (2,)]), layouts, layouts, layouts)
def test_matmul_in_every_layout(size, batch, left_layout, right_layout, grad_layout):
    torch.manual_seed(0)
    n, k, m = size
    left, right = laid_out(left_layout, *batch, n, k), laid_out(right_layout, *batch, k, m)
    operands = left.requires_grad_(), right.requires_grad_()
    grad = laid_out(grad_layout, *batch, n, m)
    assert suits_onednn(left, right) == torch.backends.mkldnn.is_available()
    found, expected = (
        [product, *torch.autograd.grad(product, operands, grad)]
        for product in (matmul(left, right), (left.double() @ right.double()).float())
    )
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("bias_layout", LAYOUTS)
@settings(max_examples=6)
@given(size=sizes, layout=layouts, weight_layout=layouts)
def test_linear_in_every_layout(size, layout, weight_layout, bias_layout, trains):
    torch.manual_seed(0)
    n, k, m = size
    given = laid_out(layout, 2, n // 2, k), laid_out(weight_layout, m, k), laid_out(bias_layout, m)
    leaves = [each.requires_grad_() for each in given] if trains else []
    with torch.set_grad_enabled(trains):
        expected = F.linear(*(each.double() for each in given)).float()
        assert_same(linear(*given), expected, leaves, tolerance=1e-4)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("shape", [(), (1,), (1, 256), (128, 256), (2, 128, 256)])
def test_a_bias_broadcasts_as_in_torch(shape, trains):
    given = torch.randn(2, 128, 128), torch.randn(256, 128), torch.randn(shape)
    with torch.set_grad_enabled(trains):
        assert_close(linear(*given), F.linear(*given))


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("odd_one", range(3))
@pytest.mark.parametrize(
    "change", [torch.Tensor.double, torch.Tensor.bfloat16, lambda x: x[..., 1:]]
)
def test_linear_refuses_what_torch_refuses(change, odd_one, trains):
    given = [torch.randn(300, 128), torch.randn(256, 128), torch.randn(256)]
    given[odd_one] = change(given[odd_one])
    with torch.set_grad_enabled(trains), pytest.raises(RuntimeError, match=r"dtype|shapes|size"):
        linear(*given)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 256, 128), (128, 256)),
        ((256, 128), (2, 128, 256)),
        ((1, 256, 128), (2, 128, 256)),
        ((2, 2, 256, 128), (2, 2, 128, 256)),
        ((0, 256, 128), (0, 128, 256)),
        ((128,), (128, 256)),
    ],
)
def test_matmul_broadcasts_as_in_torch(left, right):
    left, right = torch.randn(left), torch.randn(right)
    assert_close(matmul(left, right), left @ right)


def test_a_sparse_factor_goes_to_torch():
    right = torch.randn(256, 256)
    assert_close(matmul(torch.eye(256).to_sparse(), right), right)
