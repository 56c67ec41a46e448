"""The switch between the eager Sinkhorn iteration and its Triton kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from torch import Tensor

Scaler: TypeAlias = Callable[..., tuple[Tensor, Tensor] | None]

# For the whole process, like torch's backend flags: checkpointing recomputes in another thread.
_scaler: Scaler | None = None


@contextmanager
def fused_sinkhorn(enabled: bool = True) -> Iterator[None]:
    """Run the Sinkhorn solves of this block in Triton kernels, where their tensors are on a GPU.

    The kernels have run only in Triton's interpreter. Problems on other devices, or with more
    than 4,096 rows, stay on the eager path. A backward pass follows its forward pass's choice.
    """
    global _scaler
    previous, _scaler = _scaler, _load() if enabled else None
    try:
        yield
    finally:
        _scaler = previous


def fused_scaler() -> Scaler | None:
    """Return the kernels' entry point if they are switched on."""
    return _scaler


def _load() -> Scaler:
    try:
        from cosodkit.ot.kernels.solve import scale_if_suited
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise ModuleNotFoundError(
            "fused_sinkhorn() needs Triton, which comes with the CUDA builds of torch for Linux. "
            "Install such a build, or leave fused_sinkhorn() out to use the eager solver.",
            name="triton",
        ) from error
    return scale_if_suited
