"""The scores of several methods on several data sets, each over one or more seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

from torch import Tensor

from cosodkit.metrics import mean_curves, summarize
from cosodkit_models.reports.reading import Pair, Scored, models_of

HEADINGS = {
    "s_measure": "S",
    "mae": "MAE",
    "max_f": "max F",
    "mean_f": "mean F",
    "adaptive_f": "adaptive F",
    "max_e": "max E",
    "mean_e": "mean E",
    "adaptive_e": "adaptive E",
    "jaccard": "Jaccard",
    "pixel_accuracy": "accuracy",
}
COUNTS = ("images", "empty_masks")
USUAL_MEASURES = ("s_measure", "mae", "max_f", "max_e")


class Run(NamedTuple):
    """One folder of predictions, scored. ``images`` has the scores of each of ``pairs``."""

    folder: str
    model: str
    pairs: Sequence[Pair]
    scores: dict[str, float]
    groups: dict[str, dict[str, float]]
    images: list[dict[str, float]]
    curves: dict[str, Tensor]

    @classmethod
    def of(cls, folder: str, pairs: Sequence[Pair], scored: Sequence[Scored]) -> Self:
        """Keep only summaries: every image's curves would take gigabytes in a paper's table."""
        scores = [each.scores for each in scored]
        groups = groupby(zip(pairs, scores, strict=True), lambda both: both[0].group)
        return cls(
            folder,
            models_of(scored),
            pairs,
            summarize(scores),
            {group: summarize(score for _, score in members) for group, members in groups},
            [summarize([score]) for score in scores],
            mean_curves(scores),
        )


@dataclass(frozen=True)
class Comparison:
    """``runs[data][method]`` holds a run for each seed. ``measures`` are the tables' columns."""

    protocol: str
    runs: dict[str, dict[str, list[Run]]]
    measures: Sequence[str] = USUAL_MEASURES

    @property
    def methods(self) -> list[str]:
        return list(next(iter(self.runs.values())))

    def mean(self, data: str, method: str, measure: str) -> float:
        """Return a measure's mean over the seeds."""
        return fmean(run.scores[measure] for run in self.runs[data][method])

    def spread(self, data: str, method: str, measure: str) -> float | None:
        """Return the sample standard deviation over the seeds; one seed has none."""
        values = [run.scores[measure] for run in self.runs[data][method]]
        return stdev(values) if len(values) > 1 else None

    def counts(self, data: str) -> dict[str, float]:
        """Return how many images a data set has, and how many of their masks are empty."""
        return {key: self.runs[data][self.methods[0]][0].scores[key] for key in COUNTS}

    def model(self, data: str, method: str) -> str:
        """Name the models that a method's predictions record."""
        return "; ".join(dict.fromkeys(run.model for run in self.runs[data][method]))

    def to_dict(self) -> dict[str, Any]:
        """Return every measure, in a form for JSON."""
        results = [
            {
                "method": method,
                "data": data,
                **self.counts(data),
                "mean": {key: self.mean(data, method, key) for key in HEADINGS},
                "std": {key: self.spread(data, method, key) for key in HEADINGS},
                "seeds": [
                    {"folder": run.folder, "model": run.model, **run.scores}
                    for run in self.runs[data][method]
                ],
            }
            for method in self.methods
            for data in self.runs
        ]
        return {"protocol": self.protocol, "results": results}
