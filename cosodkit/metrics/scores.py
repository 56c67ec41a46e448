"""Score predicted masks against true ones."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple

import torch
from torch import Tensor

from cosodkit.metrics.histogram import HALF
from cosodkit.metrics.protocols import MEASURERS, PROTOCOLS, Measures
from cosodkit.names import unknown_name

# Enough images to share out torch's cost for each call, and few enough to stay in cache.
_BATCH = 32


class MaskScores(NamedTuple):
    """One image's scores. A curve has a value for each threshold, from low to high."""

    s_measure: float
    mae: float
    jaccard: float
    pixel_accuracy: float
    f_curve: Tensor
    e_curve: Tensor
    empty: bool
    adaptive_f: float
    adaptive_e: float
    precision_curve: Tensor
    recall_curve: Tensor
    protocol: str


def score_mask(prediction: Tensor, truth: Tensor, protocol: str = "pysodmetrics") -> MaskScores:
    """Score an 8-bit prediction (H, W) against a boolean mask of the same size, on any device.

    By default S, MAE, F and E follow PySODMetrics: the prediction is first stretched to the full
    range. That is skipped for an empty mask, where it would turn a correct "nothing here" into
    noise. ``protocol="eval-co-sod"`` follows that tool instead, and also takes an 8-bit ``truth``,
    whose greys it keeps. Jaccard and pixel accuracy threshold the unstretched map at 0.5; empty
    against empty is 1.
    """
    return score_masks([(prediction, truth)], protocol)[0]


def score_masks(
    pairs: Iterable[tuple[Tensor, Tensor]], protocol: str = "pysodmetrics"
) -> list[MaskScores]:
    """Return :func:`score_mask` of each (prediction, truth), faster. Pairs are read one by one."""
    if protocol not in PROTOCOLS:
        raise ValueError(unknown_name("protocol", protocol, PROTOCOLS))
    checked = (_checked(prediction, truth, protocol) for prediction, truth in pairs)
    scores = []
    for first in checked:
        batch = chain([first], islice(checked, _BATCH - 1))
        scores += _by_image(MEASURERS[protocol](batch), protocol)
    return scores


def _checked(prediction: Tensor, truth: Tensor, protocol: str) -> tuple[Tensor, Tensor]:
    keeps_greys = protocol == "eval-co-sod" and truth.dtype == torch.uint8
    if prediction.dtype != torch.uint8 or not (truth.dtype == torch.bool or keeps_greys):
        raise TypeError(
            f"prediction has dtype {prediction.dtype} and truth {truth.dtype}. Pass uint8 and "
            "bool, such as (probability * 255).round().byte() and mask > 0.5."
        )
    if prediction.ndim != 2 or prediction.shape != truth.shape or truth.numel() == 0:
        raise ValueError(
            f"prediction has shape {tuple(prediction.shape)} and truth {tuple(truth.shape)}. "
            "Pass two non-empty maps (H, W) of one size."
        )
    if keeps_greys and truth.max() == 1:
        raise ValueError("truth holds only 0 and 1, which in 8 bits is black. Pass truth.bool().")
    return prediction, truth.to(prediction.device)


def _by_image(measures: Measures, protocol: str) -> list[MaskScores]:
    confusion = measures.by_class.view(-1, 4, HALF).sum(2)
    numbers = measures.s_measure, measures.mae, measures.f[:, -1], measures.e[:, -1]
    rows = torch.column_stack([confusion, *numbers]).tolist()
    curves = (c[:, :-1] for c in (measures.f, measures.e, measures.precision, measures.recall))
    scores = []
    for row, f_curve, e_curve, precision, recall in zip(rows, *curves, strict=True):
        rejected, false_alarms, missed, found, s_measure, mae, adaptive_f, adaptive_e = row
        wrong = missed + false_alarms
        scores.append(
            MaskScores(
                s_measure=s_measure,
                mae=mae,
                jaccard=found / (found + wrong) if found + wrong else 1.0,
                pixel_accuracy=1 - wrong / (rejected + found + wrong),
                f_curve=f_curve,
                e_curve=e_curve,
                empty=missed + found == 0,
                adaptive_f=adaptive_f,
                adaptive_e=adaptive_e,
                precision_curve=precision,
                recall_curve=recall,
                protocol=protocol,
            )
        )
    return scores
