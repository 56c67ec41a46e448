"""The field's measures of a predicted mask, in torch."""

from cosodkit.metrics.scores import MaskScores, score_mask, summarize

__all__ = ["MaskScores", "score_mask", "summarize"]
