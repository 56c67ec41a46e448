"""From pairs of files to their scores."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cosodkit.metrics import MaskScores, score_masks
from cosodkit_models.data.folders import Groups, pair_files
from cosodkit_models.data.masks import read_mask, read_prediction
from cosodkit_models.threads import map_ahead

_MOST_FILES_A_TASK = 48


class Pair(NamedTuple):
    """A true mask and its prediction."""

    group: str
    mask: Path
    prediction: Path

    @property
    def name(self) -> str:
        return f"{self.group}/{self.mask.name}" if self.group else self.mask.name


def find_pairs(masks: Groups, predictions: str | Path) -> list[Pair]:
    """Match files by group and stem. Masks with no prediction are an error."""
    groups = pair_files(masks, predictions, "prediction")
    return [Pair(group, *files) for group, pairs in groups.items() for files in pairs]


def score_pairs(pairs: Sequence[Pair], protocol: str) -> Iterator[MaskScores]:
    """Score each pair at its true mask's size. Threads share the work, which is mostly decoding."""

    def score(start: int) -> list[MaskScores]:
        chunk = pairs[start : start + count]
        return score_masks((_read(pair, protocol) for pair in chunk), protocol)

    threads = torch.get_num_threads()
    count = min(len(pairs) // threads + 1, _MOST_FILES_A_TASK)
    for scores in map_ahead(score, range(0, len(pairs), count), threads):
        yield from scores


def _read(pair: Pair, protocol: str) -> tuple[Tensor, Tensor]:
    truth = read_mask(pair.mask)
    size = truth.shape[0], truth.shape[1]
    if protocol == "eval-co-sod":
        greys = read_prediction(pair.mask, size)
        # Soft edges are kept, but the greys of a 0/1 or a coloured mask would hide its object.
        if (greys > 128).equal(truth):
            truth = greys
    return read_prediction(pair.prediction, size), truth
