"""Which pictures make up the groups of a training step."""

from collections.abc import Sequence

import numpy as np

from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.recipe.schema import TrainSettings

_SAME_STRANGER_CLASS = 0.5


def draw_groups(
    dataset: GroupDataset, settings: TrainSettings, random: np.random.Generator
) -> tuple[list[int], list[int]]:
    """Return classes of distinct names, and a group size for each."""
    names, counts = dataset.class_names, [len(group) for group in dataset.groups]
    order = random.permutation(len(counts)).tolist()
    labels: list[int] = []
    sizes = []
    for size in _wanted_sizes(settings, random)[: len(set(names))]:
        # With mixed sizes, a class that can fill its group keeps the batch's shape constant.
        fitting = (each for each in order if settings.min_group_size and counts[each] >= size)
        labels.append(next(fitting, order[0]))
        order = [each for each in order if names[each] != names[labels[-1]]]
        sizes.append(min(size, counts[labels[-1]]))
    sizes = [min(sizes)] * len(sizes) if settings.equal_groups else sizes
    singles = list({names[each]: each for each in order}.values())[: settings.singles]
    return labels + singles, sizes + [1] * len(singles)


def draw_family(
    label: int, kin: Sequence[Sequence[int]] | None, chance: float, random: np.random.Generator
) -> list[int]:
    """Return the classes that count as a group's object: its own and, by chance, its nearest."""
    if kin is None or not kin[label] or random.random() >= chance:
        return [label]
    return [label, *kin[label][: int(random.integers(len(kin[label]))) + 1]]


def draw_members(
    family: Sequence[int],
    size: int,
    dataset: GroupDataset,
    absent: float,
    random: np.random.Generator,
) -> list[tuple[int, int]]:
    """Return a group's pictures as (class, index). About ``absent`` of them are of other classes.

    Those strangers stay under a third of the group, so that what it shares is never in doubt.
    """
    pictures = [(label, index) for label in family for index in range(len(dataset.groups[label]))]
    members = [pictures[at] for at in random.permutation(len(pictures))[:size]]
    stranger = None
    for place in range(min(random.binomial(size, absent), (size - 1) // 3) if absent else 0):
        if stranger is None or random.random() > _SAME_STRANGER_CLASS:
            stranger = dataset.other_class(family[0], random)
        members[place] = stranger, int(random.integers(len(dataset.groups[stranger])))
    return members


def _wanted_sizes(settings: TrainSettings, random: np.random.Generator) -> list[int]:
    """Mixed sizes come in pairs of a constant sum."""
    most = settings.group_size
    if settings.min_group_size is None:
        return [most] * settings.groups
    least = min(settings.min_group_size, most)
    firsts = random.integers(least, most + 1, settings.groups).tolist()
    return [size for first in firsts for size in (first, least + most - first)][: settings.groups]
