"""How much arithmetic a network does to predict."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cosodkit_models.model.network import Network

_aten = torch.ops.aten


def _product_at(first: int) -> Any:
    """Count a product of the arguments ``first`` and the next, each a matrix or a vector."""

    def count(*shapes: Any, **_: Any) -> int:
        left, right = shapes[first : first + 2]
        return 2 * left.numel() * (right[-1] if len(right) > 1 else 1)

    return count


# Products that torch's counter leaves out, though blocks and solvers may use them.
_UNCOUNTED = {op: _product_at(0) for op in (_aten.mv, _aten.dot)} | {
    op: _product_at(1) for op in (_aten.addmv, _aten.addmv_, _aten.addmm_, _aten.baddbmm_)
}


@contextmanager
def flop_counter() -> Iterator[FlopCounterMode]:
    """Count convolutions and matrix products, a multiply-add as two."""
    counter = FlopCounterMode(display=False, custom_mapping=_UNCOUNTED)
    # The counter cannot see inside the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), counter:
        yield counter


@contextmanager
def _frozen(network: Network) -> Iterator[None]:
    """The counter fails on a view of a trainable parameter, such as a class token, in no_grad."""
    trainable = [each for each in network.parameters() if each.requires_grad]
    network.requires_grad_(False)
    try:
        yield
    finally:
        for each in trainable:
            each.requires_grad_(True)


@torch.no_grad()
def count_flops(network: Network, group_size: int) -> tuple[int, int]:
    """Return the FLOPs of the backbone and of the steps, for each picture in a group."""
    backbone, graph = network.eval().backbone, network.graph
    picture = torch.rand(1, 3, *backbone.input_size, generator=torch.Generator().manual_seed(0))
    with _frozen(network), flop_counter() as counter:
        # The backbone costs the same for each picture, so one is enough.
        levels = backbone(backbone.prepare(picture), graph.levels)
        in_backbone = counter.get_total_flops()
        group = {name: torch.cat([level] * group_size) for name, level in levels.items()}
        network.run(graph.inference_steps, torch.cat([picture] * group_size), None, group)
    return in_backbone, (counter.get_total_flops() - in_backbone) // group_size
