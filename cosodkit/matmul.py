"""The matrix product, sent to oneDNN where that is faster.

On a CPU, ``torch.matmul`` gives float32 products to MKL, which reaches under half the peak of an
AMD processor. oneDNN ships in the same wheel and uses the widest vectors on every maker's chips.
"""

from typing import Any

import torch
from torch import Tensor

from cosodkit.precision import without_autocast

# Below this many multiply-adds for each matrix, oneDNN's set-up costs more than it saves.
_LEAST_WORK = 2**23


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return ``left @ right``, faster for two matrices or two equally long batches of them."""
    if not suits_onednn(left, right):
        return left @ right
    if torch.is_grad_enabled() and (left.requires_grad or right.requires_grad):
        return _OneDNNProduct.apply(left, right)
    return _multiply(left, right)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return ``torch.nn.functional.linear`` of the same arguments."""
    if not _suits_linear(inputs, weight, bias):
        return torch.nn.functional.linear(inputs, weight, bias)
    flat = inputs.reshape(-1, inputs.shape[-1])
    if torch.is_grad_enabled():
        product = matmul(flat, weight.T) if bias is None else matmul(flat, weight.T).add_(bias)
    else:
        product = _multiply(flat, weight.T, bias)
    return product.unflatten(0, inputs.shape[:-1]) if inputs.ndim > 1 else product[0]


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    """Whether :func:`matmul` gives this product to oneDNN, which does not broadcast."""
    return (
        2 <= left.ndim == right.ndim <= 3
        and left.shape[-2] * left.shape[-1] * right.shape[-1] >= _LEAST_WORK
        and _onednn_takes(left, right)
        and left.shape[:-2] == right.shape[:-2]
        and left.shape[-1] == right.shape[-2]
        and len(left) > 0
    )


def _suits_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        weight.ndim == 2
        and inputs.numel() * weight.shape[0] >= _LEAST_WORK
        and _onednn_takes(inputs, weight)
        and inputs.shape[-1:] == weight.shape[1:]
        and (bias is None or (_onednn_takes(bias) and bias.shape == weight.shape[:1]))
    )


def _onednn_takes(*tensors: Tensor) -> bool:
    return (
        all(
            each.is_cpu and each.dtype == torch.float32 and each.layout == torch.strided
            for each in tensors
        )
        and not _is_being_transformed()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
    )


def _is_being_transformed() -> bool:
    """Compilers, tracers, FLOP counters and forward-mode gradients do not know oneDNN's call."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
    )


def _multiply(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    if left.ndim == 3:
        products = [_multiply(*pair) for pair in zip(left, right, strict=True)]
        return products[0][None] if len(products) == 1 else torch.stack(products)
    # Any other layout of the right factor falls to oneDNN's slow reference kernel.
    weight = right.T if right.T.is_contiguous() else right.contiguous().T
    # oneDNN reads the bias as a dense vector, whatever its stride.
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], "")


class _OneDNNProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        # Not a view, so that callers may change the product in place.
        return _multiply(left, right).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        with without_autocast(grad.device):
            return (
                _product_laid_out_as(left, grad, right.mT) if ctx.needs_input_grad[0] else None,
                _product_laid_out_as(right, left.mT, grad) if ctx.needs_input_grad[1] else None,
            )


def _product_laid_out_as(model: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Gradients that share their tensor's layout add up without a transposing copy."""
    return matmul(right.mT, left.mT).mT if model.mT.is_contiguous() else matmul(left, right)
