"""The field's measures of a predicted mask, in torch."""

from cosodkit.metrics.protocols import PROTOCOLS
from cosodkit.metrics.scores import MaskScores, score_mask, score_masks
from cosodkit.metrics.summary import LOWER_IS_BETTER, mean_curves, summarize

__all__ = [
    "LOWER_IS_BETTER",
    "PROTOCOLS",
    "MaskScores",
    "mean_curves",
    "score_mask",
    "score_masks",
    "summarize",
]
