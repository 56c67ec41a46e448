"""Sum up the scores of many images."""

from collections.abc import Iterable
from statistics import fmean

import torch
from torch import Tensor

from cosodkit.metrics.scores import MaskScores

LOWER_IS_BETTER = frozenset({"mae"})


def summarize(scores: Iterable[MaskScores]) -> dict[str, float]:
    """Average over images. A ``max_`` figure is the peak of the mean curve."""
    images = _comparable(scores)
    f_curve, e_curve = _mean_curve(images, "f"), _mean_curve(images, "e")
    return {
        "s_measure": fmean(image.s_measure for image in images),
        "mae": fmean(image.mae for image in images),
        "max_f": float(f_curve.max()),
        "mean_f": float(f_curve.mean()),
        "adaptive_f": fmean(image.adaptive_f for image in images),
        "max_e": float(e_curve.max()),
        "mean_e": float(e_curve.mean()),
        "adaptive_e": fmean(image.adaptive_e for image in images),
        "jaccard": fmean(image.jaccard for image in images),
        "pixel_accuracy": fmean(image.pixel_accuracy for image in images),
        "images": len(images),
        "empty_masks": sum(image.empty for image in images),
    }


def mean_curves(scores: Iterable[MaskScores]) -> dict[str, Tensor]:
    """Return the mean ``precision``, ``recall``, ``f`` and ``e`` at each threshold, low to high."""
    images = _comparable(scores)
    return {name: _mean_curve(images, name) for name in ("precision", "recall", "f", "e")}


def _mean_curve(images: list[MaskScores], name: str) -> Tensor:
    return torch.stack([getattr(image, f"{name}_curve") for image in images]).mean(0)


def _comparable(scores: Iterable[MaskScores]) -> list[MaskScores]:
    images = list(scores)
    if not images:
        raise ValueError("There are no scores to summarize. Pass those of at least one image.")
    if len(protocols := {image.protocol for image in images}) > 1:
        raise ValueError(f"The scores mix the protocols {sorted(protocols)}. Pass those of one.")
    return images
