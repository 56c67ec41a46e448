"""Score one mask, and sum up the scores of many."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosodkit.metrics.curves import confusion_curve, e_measure, f_measure
from cosodkit.metrics.histogram import LEVELS, count_pixels, stretched_levels
from cosodkit.metrics.structure import s_measure


class MaskScores(NamedTuple):
    """One image's scores. The curves hold a value for each threshold from 0 to 255."""

    s_measure: float
    mae: float
    jaccard: float
    pixel_accuracy: float
    f_curve: Tensor
    e_curve: Tensor
    empty: bool


def score_mask(prediction: Tensor, truth: Tensor) -> MaskScores:
    """Score an 8-bit prediction (H, W) against a boolean mask of the same size.

    S, MAE, F and E follow PySODMetrics: the prediction is first stretched to the full range. That
    is skipped for an empty mask, where it would turn a correct "nothing here" into noise.
    Jaccard and pixel accuracy threshold the unstretched map at 0.5; empty against empty is 1.
    """
    if prediction.dtype != torch.uint8 or truth.dtype != torch.bool:
        raise TypeError(
            f"prediction has dtype {prediction.dtype} and truth {truth.dtype}. Pass uint8 and "
            "bool, such as (probability * 255).round().byte() and mask > 0.5."
        )
    if prediction.ndim != 2 or prediction.shape != truth.shape or truth.numel() == 0:
        raise ValueError(
            f"prediction has shape {tuple(prediction.shape)} and truth {tuple(truth.shape)}. "
            "Pass two non-empty maps (H, W) of one size."
        )
    counts = count_pixels(prediction, truth)
    by_class, pixels = counts.sum(0), truth.numel()
    (_, false_alarms), (missed, found) = by_class.view(2, 2, -1).sum(2).tolist()
    empty, wrong = missed + found == 0, missed + false_alarms
    values = torch.arange(LEVELS).double() / (LEVELS - 1) if empty else stretched_levels(by_class)
    confusion = confusion_curve(by_class, values)
    return MaskScores(
        s_measure=s_measure(counts, values),
        mae=float(by_class[0] @ values + by_class[1] @ (1 - values)) / pixels,
        jaccard=found / (found + wrong) if found + wrong else 1.0,
        pixel_accuracy=1 - wrong / pixels,
        f_curve=f_measure(confusion),
        e_curve=e_measure(confusion),
        empty=empty,
    )


def summarize(scores: Iterable[MaskScores]) -> dict[str, float]:
    """Average over images. A ``max_`` figure is the peak of the mean curve."""
    images = list(scores)
    if not images:
        raise ValueError("There are no scores to summarize. Pass those of at least one image.")
    means: dict[str, Any] = {
        name: sum(getattr(image, name) for image in images) / len(images)
        for name in MaskScores._fields
    }
    return {
        "s_measure": means["s_measure"],
        "mae": means["mae"],
        "max_f": float(means["f_curve"].max()),
        "mean_f": float(means["f_curve"].mean()),
        "max_e": float(means["e_curve"].max()),
        "mean_e": float(means["e_curve"].mean()),
        "jaccard": means["jaccard"],
        "pixel_accuracy": means["pixel_accuracy"],
        "images": len(images),
        "empty_masks": sum(image.empty for image in images),
    }
