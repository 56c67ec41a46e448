"""The two conventions by which published figures are computed. Only their differences are here."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from cosodkit.metrics import curves
from cosodkit.metrics.histogram import (
    HALF,
    LEVELS,
    Tally,
    count_grey,
    count_quadrants,
    plain_values,
    value_range,
)
from cosodkit.metrics.structure import s_measure

Pairs: TypeAlias = Iterable[tuple[Tensor, Tensor]]


class Measures(NamedTuple):
    """A row for each image. A curve's last column is at the adaptive threshold."""

    by_class: Tensor
    s_measure: Tensor
    mae: Tensor
    precision: Tensor
    recall: Tensor
    f: Tensor
    e: Tensor


def _pysodmetrics(pairs: Pairs) -> Measures:
    tallies = [count_quadrants(grey, _above(truth, HALF), offset=1) for grey, truth in pairs]
    counts = torch.stack([tally.counts for tally in tallies]).double()
    by_class = counts.sum(1)
    totals, plain, truths = by_class.sum(2, True), plain_values(), torch.arange(2).double()
    empty = totals[:, 1] == 0
    low, high = value_range(by_class, plain)
    values = plain.where(empty | (low == high), ((plain - low) / (high - low)).clamp(0, 1))
    # Twice the mean of a blank map would mark all of it, and of a full one none.
    adaptive = curves.adaptive_threshold(by_class, values).where(~empty, 0.5)
    steps = torch.arange(LEVELS).double().repeat(len(values), 1)
    first = torch.searchsorted(values * (LEVELS - 1), steps), torch.searchsorted(values, adaptive)
    marked = curves.count_marked(by_class, torch.cat(first, 1))
    e = curves.e_measure(marked, totals, truths)
    return Measures(
        by_class,
        s_measure(counts, values, _flat_scores(tallies, counts, values)),
        _mae(by_class, values, truths),
        *curves.precision_recall_f(marked, totals, truths),
        e.where((totals > 0).all(1), curves.e_measure_of_one_class(marked, totals)),
    )


def _flat_scores(tallies: Sequence[Tally], counts: Tensor, values: Tensor) -> Tensor:
    """Give a constant quadrant 1, or 0 if NumPy's mean of it is off by a rounding error.

    PySODMetrics tests a variance for exactly 0, so that error can move its S-measure by 0.1 or
    more. It depends on the order in which NumPy adds, so NumPy is given the same sum.
    """
    scores = torch.ones(counts.shape[:2], dtype=counts.dtype)
    most, level = counts.flatten(2).max(2)
    value = values.gather(1, level % LEVELS)
    flat = (most == counts.sum((2, 3))) & (most > 0) & (value > 0) & (value < 1)
    for image, quadrant in flat.nonzero().tolist():
        _, size, split = tallies[image]
        regions = list(product(*((slice(at), slice(at, None)) for at in split)))
        constant = float(value[image, quadrant])
        region = torch.full(size, constant, dtype=torch.float64).numpy()[regions[quadrant]]
        scores[image, quadrant] = float(region.mean() == constant)
    return scores


def _eval_co_sod(pairs: Pairs) -> Measures:
    # Masks differ in how many grey levels they have, so their counts cannot be stacked.
    images = [_eval_co_sod_image(*pair) for pair in pairs]
    return Measures(*map(torch.cat, zip(*images, strict=True)))


def _eval_co_sod_image(prediction: Tensor, truth: Tensor) -> Measures:
    counts = count_quadrants(prediction, _above(truth, HALF - 1), offset=0).counts[None].double()
    by_class = counts.sum(1)
    if truth.dtype == torch.bool:
        by_grey, truths = by_class, torch.arange(2).double()
    else:
        grey_counts, truths = count_grey(prediction, truth)
        by_grey = grey_counts[None]
    # Its levels and thresholds are float32, which decides the side of a level that ties.
    plain = plain_values().float()
    low, high = value_range(by_class, plain)
    values = ((plain - low) / (high - low + 1e-20)).double()
    steps = torch.linspace(0, 1, LEVELS - 1, dtype=torch.float32).double()[None]
    thresholds = torch.cat([steps, curves.adaptive_threshold(by_class, values)], 1)
    marked = curves.count_marked(by_grey, torch.searchsorted(values, thresholds))
    totals = by_grey.sum(2, True)
    return Measures(
        by_class,
        s_measure(counts, values),
        _mae(by_grey, plain_values()[None], truths),
        *curves.precision_recall_f(marked, totals, truths),
        curves.e_measure(marked, totals, truths),
    )


def _above(truth: Tensor, level: int) -> Tensor:
    return truth if truth.dtype == torch.bool else truth > level


def _mae(by_class: Tensor, values: Tensor, truths: Tensor) -> Tensor:
    errors = by_class * (values[:, None] - truths[:, None]).abs()
    return errors.sum(2).sum(1) / by_class.sum((1, 2))


MEASURERS: dict[str, Callable[[Pairs], Measures]] = {
    "pysodmetrics": _pysodmetrics,
    "eval-co-sod": _eval_co_sod,
}
PROTOCOLS = tuple(MEASURERS)
