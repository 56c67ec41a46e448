"""Argument checks whose messages name the value and the fix."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor


def check_floating(tensor: Tensor, name: str) -> None:
    """Require a floating-point tensor."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}. Pass a torch.Tensor.")
    if not tensor.is_floating_point():
        raise TypeError(f"{name} has dtype {tensor.dtype}. Pass floats, such as {name}.float().")


def check_maps(maps: Tensor, channels: int | None = None, name: str = "features") -> None:
    """Require a non-empty float batch (N, C, H, W), with C = ``channels`` if that is given."""
    check_floating(maps, name)
    if maps.ndim != 4 or maps.numel() == 0:
        raise ValueError(
            f"{name} has shape {tuple(maps.shape)}. Pass a flat, non-empty batch (N, C, H, W)."
        )
    if channels is not None and maps.shape[1] != channels:
        raise ValueError(
            f"{name} has shape {tuple(maps.shape)}, with {maps.shape[1]} channels where "
            f"{channels} are expected. Pass (N, {channels}, H, W)."
        )


def check_masks(masks: Tensor, name: str = "masks") -> None:
    """Require maps (N, 1, H, W) in [0, 1]."""
    check_maps(masks, 1, name)
    # Reading values would stall a GPU, and cut a compiled graph in two.
    if not masks.is_cpu or torch.compiler.is_compiling():
        return
    if masks.amin() < -0.01 or masks.amax() > 1.01:  # the slack is for a resized mask's rounding
        raise ValueError(
            f"{name} runs from {masks.amin().item():g} to {masks.amax().item():g}. "
            f"Pass masks in [0, 1], such as {name} / 255, or the sigmoid of logits."
        )


def check_same_images(**batches: Tensor) -> None:
    """Require batches of one length, since a batch of one would broadcast silently."""
    lengths = {name: len(batch) for name, batch in batches.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The numbers of images differ: {lengths}. Pass maps of the same images.")


def check_levels(levels: Sequence[Tensor], channels: Sequence[int]) -> None:
    """Require one batch of maps for each width in ``channels``, all of the same images."""
    if isinstance(levels, Tensor) or len(levels) != len(channels):
        found = "one tensor" if isinstance(levels, Tensor) else f"a list of {len(levels)}"
        raise ValueError(
            f"levels is {found}. Pass a list of {len(channels)} maps, fine to coarse, "
            f"with {list(channels)} channels."
        )
    named = {f"levels[{index}]": level for index, level in enumerate(levels)}
    for (name, level), width in zip(named.items(), channels, strict=True):
        check_maps(level, width, name)
    check_same_images(**named)


def check_counts(**counts: int) -> None:
    """Require whole numbers from 1 up."""
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{name}={count!r} is not valid. Pass a whole number from 1 up.")


def check_level_widths(channels: Sequence[int], at_least: int, name: str = "channels") -> None:
    """Require a list of at least so many widths."""
    if not isinstance(channels, Sequence) or len(channels) < at_least:
        raise ValueError(
            f"{name}={channels!r} is not valid. Pass a list with the width of each level, "
            f"fine to coarse, for {at_least} or more levels."
        )
    check_counts(**{f"{name}[{index}]": width for index, width in enumerate(channels)})


def check_positive(**values: float) -> None:
    """Require finite numbers above 0."""
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name}={value!r} is not valid. Pass a plain number above 0.")


def check_fractions(**values: float) -> None:
    """Require numbers from 0 to 1."""
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ValueError(f"{name}={value!r} is not valid. Pass a plain number from 0 to 1.")
