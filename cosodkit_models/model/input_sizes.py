"""Finding an image size that a backbone takes, when it fails at the recipe's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cosodkit_models.model.network import Network
from cosodkit_models.recipe.schema import MOST_IMAGE_SIZE, RecipeError

# timm does not say which sizes a network takes, so the nearest multiples of these are tried.
_MULTIPLES = (32, 64, 128, 256)
_SHAPE_ERRORS = (RuntimeError, AssertionError, ValueError, TypeError, IndexError, ArithmeticError)


def check_prediction_size(network: Network) -> None:
    """Refuse an ``image_size`` that would fail only after training at ``train.image_size``."""
    backbone = network.backbone
    # A single-stride network takes any multiple of its patch, which its sizes already are.
    if backbone.input_size != backbone.training_size and not backbone.single_stride:
        with explaining_sizes(network):
            _run(network, backbone.input_size[0])


@contextmanager
def explaining_sizes(network: Network) -> Iterator[None]:
    """Turn a failure of the backbone into a ``RecipeError`` that names a size at which it runs."""
    try:
        yield
    except RecipeError:
        raise
    except _SHAPE_ERRORS as error:
        recipe, backbone = network.recipe, network.backbone
        sides = {"image_size": backbone.input_size[0]}
        if recipe.train.image_size is not None:
            sides["train.image_size"] = backbone.training_size[0]
        # torch has no class for a CPU's lack of memory, which more trials would only repeat.
        unfit = {} if "memory" in str(error) else sides
        unfit = {key: side for key, side in unfit.items() if not _runs(network, side)}
        found = {key: _working_side(network, side) for key, side in unfit.items()}
        fixes = " and ".join(f"{key}={side}" for key, side in found.items() if side)
        where = " and ".join(f"{key} {side}" for key, side in (unfit or sides).items())
        raise RecipeError(
            f"The backbone {backbone.name} fails at {where} ({str(error) or type(error).__name__})."
            + (f" It runs with {fixes}." if fixes else "")
        ) from error


def _working_side(network: Network, wanted: int) -> int | None:
    sides = {(wanted // step + up) * step for step in _MULTIPLES for up in (0, 1)}
    sides = {side for side in sides if 0 < side <= MOST_IMAGE_SIZE} | {network.backbone.native_side}
    nearest_first = sorted(sides, key=lambda side: (abs(side - wanted), -side))
    return next((side for side in nearest_first if _runs(network, side)), None)


def _runs(network: Network, side: int) -> bool:
    try:
        _run(network, side)
    except _SHAPE_ERRORS:
        return False
    return True


@torch.no_grad()
def _run(network: Network, side: int) -> None:
    """Run the backbone on a blank image, in eval mode so that no running statistic moves."""
    backbone, training = network.backbone, network.training
    backbone.eval()(torch.zeros(1, 3, side, side), network.graph.levels)
    backbone.train(training)
