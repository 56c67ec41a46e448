"""From pairs of files to their scores."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cosodkit.metrics import MaskScores, score_masks
from cosodkit_models.data.decoding import UnreadableError
from cosodkit_models.data.folders import Groups, pair_files
from cosodkit_models.data.masks import Predictions, read_mask, read_prediction
from cosodkit_models.files import printable
from cosodkit_models.threads import map_ahead

_MOST_FILES_A_TASK = 48
NO_MODEL = "not recorded"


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


class Scored(NamedTuple):
    """A pair's scores, and the model that its prediction records."""

    scores: MaskScores
    model: str


def score_pairs(pairs: Sequence[Pair], protocol: str) -> Iterator[Scored]:
    """Score each pair at its true mask's size. Threads share the work, which is mostly decoding."""
    predictions, models = Predictions(pair.prediction for pair in pairs), {}

    def read(pair: Pair) -> tuple[Tensor, Tensor]:
        truth = _read_truth(pair.mask, protocol)
        prediction, stamp = predictions.read(pair.prediction, (truth.shape[0], truth.shape[1]))
        models[pair] = printable(stamp.model).replace("\n", " ") if stamp else ""
        return prediction, truth

    def score(start: int) -> list[Scored]:
        chunk = pairs[start : start + count]
        scores = zip(chunk, score_masks(map(read, chunk), protocol), strict=True)
        return [Scored(each, models[pair] or NO_MODEL) for pair, each in scores]

    threads = torch.get_num_threads()
    count = min(len(pairs) // threads + 1, _MOST_FILES_A_TASK)
    for scored in map_ahead(score, range(0, len(pairs), count), threads):
        yield from scored


def models_of(scored: Sequence[Scored]) -> str:
    """Name every model that made some of the predictions."""
    return "; ".join(sorted({each.model for each in scored}))


def _read_truth(path: Path, protocol: str) -> Tensor:
    truth = read_mask(path)
    if protocol == "eval-co-sod":
        # Soft edges are kept, but the greys of a 0/1 or a coloured mask would hide its object.
        with suppress(UnreadableError):
            greys = read_prediction(path, (truth.shape[0], truth.shape[1]))
            return greys if (greys > 128).equal(truth) else truth
    return truth
