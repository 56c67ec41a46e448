"""Score prediction against references, and the review's ranking, on sets with masks.

Run ``python -m tests.benchmarks.labelling MODEL SET...``; each set is a data folder.
"""

import numpy as np

from cosodkit_models import doubt
from tests.benchmarks.reach import print_for_each_set

REFERENCES = 5


def overlap(mask, truth):
    found, truth = mask > 0.5, truth.numpy()
    return (found & truth).sum() / max((found | truth).sum(), 1)


def figures(predictor, groups):
    """References are drawn at random from each group, and both ways are scored on the rest."""
    random, ranked, plain, referred = np.random.default_rng(0), [], [], []
    for group in groups.values():
        group = [group[at] for at in random.permutation(len(group))]
        pictures, truths = zip(*group, strict=True)
        masks = predictor(pictures)
        scores = list(map(overlap, masks, truths))
        ranked += zip(map(doubt, masks), scores, strict=True)
        if len(group) > REFERENCES:
            masks = predictor.with_reference(group[:REFERENCES])(pictures[REFERENCES:])
            referred += map(overlap, masks, truths[REFERENCES:])
            plain += scores[REFERENCES:]
    bad = [score < 0.5 for _, score in sorted(ranked, key=lambda pair: -pair[0])]
    return {
        "jaccard_with_references": round(np.mean(referred), 4),
        "jaccard_in_groups": round(np.mean(plain), 4),
        "bad_masks": int(sum(bad)),
        "of_them_in_the_most_doubtful_fifth": int(sum(bad[: len(bad) // 5])),
    }


if __name__ == "__main__":
    print_for_each_set(figures, __doc__)
