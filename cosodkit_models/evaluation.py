"""Score a folder of predictions against a folder of true masks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from cosodkit.metrics import MaskScores, score_mask, summarize
from cosodkit_models.data.folders import find_groups, pair_files
from cosodkit_models.data.reading import read_mask, read_prediction
from cosodkit_models.progress import progress_bar


def evaluate(
    predictions: str | Path, masks: str | Path, *, progress: bool = False
) -> dict[str, float]:
    """Return the measures of :func:`cosodkit.metrics.summarize`, over every true mask.

    Files are matched by group and stem, and scored at the true mask's size. A mask with no
    prediction is an error.
    """
    groups = pair_files(find_groups(masks), predictions, "prediction")
    pairs = [pair for group in groups.values() for pair in group]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar(progress) as bar:
        return summarize(bar.track(pool.map(_score, pairs), len(pairs), description="evaluate"))


def _score(pair: tuple[Path, Path]) -> MaskScores:
    truth = read_mask(pair[0])
    return score_mask(read_prediction(pair[1], (truth.shape[0], truth.shape[1])), truth)
