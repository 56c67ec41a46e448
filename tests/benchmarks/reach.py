"""Score a model on sets with masks: in groups, alone, and with strangers in the group.

Run ``python -m tests.benchmarks.reach MODEL SET...``; each set holds ``images/`` and ``masks/``.
"""

import argparse
import json
from pathlib import Path
from string import digits

import numpy as np
import torch

from cosodkit.metrics import score_mask, summarize
from cosodkit_models import GroupDataset, Predictor
from cosodkit_models.data.masks import read_mask
from cosodkit_models.data.reading import read_picture

BLANK = 0.01


def read_groups(dataset):
    """Return each group's name with its list of (picture, true mask)."""
    groups = [[(read_picture(p), read_mask(m)) for p, m in group] for group in dataset.groups]
    return dict(zip(dataset.class_names, groups, strict=True))


def scores(predictor, groups, alone=False):
    """Return ``evaluate``'s figures, and the share of objects of over 1% that got a blank mask."""
    scored, blanked = [], []
    for group in groups:
        pictures, truths = zip(*group, strict=True)
        for mask, truth in zip(predictor(pictures, alone), truths, strict=True):
            scored.append(score_mask(torch.from_numpy(mask * 255).round().byte(), truth))
            if truth.numpy().mean() >= BLANK:
                blanked.append((mask > 0.5).mean() < BLANK)
    return summarize(scored) | {"blanked": float(np.mean(blanked))}


def strangers_blanked(predictor, groups):
    """Add 2 pictures of one other class to each run of 12; return the share left under 1%."""
    random, blank = np.random.default_rng(0), []
    for name, group in groups.items():
        # Groups such as 12_airshows and 14_airshows are one class.
        kind = name.lstrip(digits) or name
        others = [each for key, each in groups.items() if (key.lstrip(digits) or key) != kind]
        for start in range(0, len(group) - 11, 12):
            other = others[random.integers(len(others))]
            added = [other[at] for at in random.choice(len(other), 2, replace=False)]
            masks = predictor([picture for picture, _ in group[start : start + 12] + added])
            blank += [(mask > 0.5).mean() < BLANK for mask in masks[12:]]
    return float(np.mean(blank)) if blank else None


def reach(predictor, groups):
    together = scores(predictor, groups.values())
    alone = scores(predictor, groups.values(), alone=True)
    return {key: together[key] for key in ("jaccard", "s_measure", "mae", "max_f", "blanked")} | {
        "jaccard_alone": alone["jaccard"],
        "strangers_blanked": strangers_blanked(predictor, groups),
    }


def print_for_each_set(figures, description):
    """Print ``figures(predictor, groups)`` for the command line's model and sets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model")
    parser.add_argument("sets", nargs="+", type=Path)
    options = parser.parse_args()
    predictor = Predictor(options.model)
    for folder in options.sets:
        found = figures(predictor, read_groups(GroupDataset(folder)))
        print(folder.name, json.dumps(found), flush=True)


if __name__ == "__main__":
    print_for_each_set(reach, __doc__)
