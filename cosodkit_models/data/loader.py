"""Training batches of whole groups."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.sampling import draw_family, draw_groups, draw_members
from cosodkit_models.data.scenes import BACKGROUND, Scenes, View
from cosodkit_models.launcher import cores_for_each_process
from cosodkit_models.recipe.loading import RecipeSource, load_recipe
from cosodkit_models.recipe.schema import Recipe

ViewSource: TypeAlias = Callable[[int, int, np.random.Generator], View]
"""Gives a view of a picture, from its class, its index in that class and a random generator."""


class Batch(NamedTuple):
    """The arguments of ``Network.compute_losses``."""

    images: Tensor
    """(N, 3, H, W), RGB in [0, 1]."""
    targets: Tensor
    """(N, 1, H, W), 1 on objects of the group's class. In a group of one, on the largest class."""
    labels: Tensor
    """(G), each group's index in ``GroupDataset.class_names``."""
    group_sizes: list[int]
    objects: Tensor
    """(N, 1, H, W), 1 on objects of any class."""
    levels: dict[str, Tensor]
    """The backbone's maps by name, if they come from a cache; else empty."""


def group_loader(
    dataset: str | Path | GroupDataset,
    recipe: RecipeSource,
    first_step: int = 0,
    workers: int | None = None,
    device: str | torch.device = "cpu",
    views: ViewSource | None = None,
    kin: Sequence[Sequence[int]] | None = None,
    share: tuple[int, int] = (0, 1),
) -> Iterator[Batch]:
    """Yield ``train.accumulate`` batches on ``device`` for each step from ``first_step`` on.

    A batch depends only on the data, the recipe and its own number, so neither ``workers`` nor
    a restart changes it. Reading uses the spare cores by default if it feeds a GPU.
    ``kin`` lists each class's nearest classes, which ``train.related`` needs.
    With ``share=(index, count)``, ``count`` processes take the batches in turn.
    """
    dataset = dataset if isinstance(dataset, GroupDataset) else GroupDataset(dataset)
    recipe = load_recipe(recipe)
    if recipe.train.related and kin is None:
        raise ValueError("train.related is set. Pass kin=nearest_classes(backbone, dataset).")
    batches = _Batches(dataset, recipe, views or Scenes(dataset, recipe), kin)
    (index, count), each_step = share, recipe.train.accumulate
    numbers = range(first_step * each_step + index, recipe.train.steps * each_step, count)
    for view, targets, labels, sizes in load(batches, numbers, workers, device):
        # Bytes cross between processes and to the GPU, and become floats only there.
        picture, owners, targets, labels = (
            each.to(device, non_blocking=True) for each in (*view[:2], targets, labels)
        )
        objects = owners != BACKGROUND
        levels = {
            name: level.to(device, non_blocking=True).float() for name, level in view.levels.items()
        }
        yield Batch(picture / 255, targets.float(), labels, sizes, objects.float(), levels)


def load(
    items: Dataset[Any], indices: Sequence[int], workers: int | None, device: str | torch.device
) -> DataLoader[Any]:
    """Fetch ``items`` in order, in worker processes if there are any."""
    on_gpu = torch.device(device).type == "cuda"
    if workers is None:
        workers = min(max(cores_for_each_process() - 1, 0), 16) if on_gpu else 0
    return DataLoader(
        items,
        batch_size=None,
        sampler=indices,
        num_workers=workers,
        pin_memory=on_gpu,
        generator=torch.Generator(),  # or the loader would draw from the global one
    )


def stack_views(views: Sequence[View]) -> View:
    """Join views into one with a leading axis of images, channels last in memory."""

    def stack(maps: Sequence[Tensor]) -> Tensor:
        return torch.stack([each.permute(1, 2, 0) for each in maps]).permute(0, 3, 1, 2)

    pictures, owners, levels = zip(*views, strict=True)
    by_name = {name: stack([each[name] for each in levels]) for name in levels[0] or ()}
    return View(stack(pictures), stack(owners), by_name)


class _Batches(Dataset[tuple[View, Tensor, Tensor, list[int]]]):
    def __init__(
        self,
        dataset: GroupDataset,
        recipe: Recipe,
        views: ViewSource,
        kin: Sequence[Sequence[int]] | None,
    ) -> None:
        self.dataset, self.settings, self.views, self.kin = dataset, recipe.train, views, kin

    def __getitem__(self, number: int) -> tuple[View, Tensor, Tensor, list[int]]:
        random = np.random.default_rng([self.settings.seed, number])
        labels, sizes = draw_groups(self.dataset, self.settings, random)
        views, targets = [], []
        for label, size in zip(labels, sizes, strict=True):
            family = draw_family(label, self.kin, self.settings.related, random)
            # Kin that another group of the batch stands for would be their own negative.
            family = [each for each in family if each == label or each not in labels]
            shared = self.dataset.namesakes(family)
            for member in draw_members(family, size, self.dataset, self.settings.absent, random):
                views.append(self.views(*member, random))
                owners = views[-1].owners.numpy()
                wanted = _largest_class(owners) if size == 1 else shared
                targets.append(np.isin(owners, wanted, kind="sort"))
        return stack_views(views), torch.from_numpy(np.stack(targets)), torch.tensor(labels), sizes


def _largest_class(owners: NDArray[np.int16]) -> list[int]:
    """A picture alone has no group to say which object is meant, so its main one is."""
    areas = np.bincount(owners[owners != BACKGROUND])
    return [int(areas.argmax())] if len(areas) else []
