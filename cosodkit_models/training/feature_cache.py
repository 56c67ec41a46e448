"""Augmented views of a training set with a frozen backbone's features, computed once."""

import math
import shutil
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.lib.format import open_memmap
from rich.filesize import decimal
from rich.progress import Progress
from torch.utils.data import Dataset

from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.loader import load, stack_views
from cosodkit_models.data.scenes import Scenes, View
from cosodkit_models.devices import autocast
from cosodkit_models.files import write_durably
from cosodkit_models.model.network import Network
from cosodkit_models.progress import say
from cosodkit_models.training.cache_key import cache_key

_VIEWS_A_BATCH = 32
_BATCHES_BETWEEN_SAVES = 16


class CachedViews:
    """Gives one of a picture's stored views. Each array is (view, H, W, C), memory-mapped."""

    def __init__(self, folder: Path, dataset: GroupDataset, views: int, levels: list[str]) -> None:
        self.folder, self.views, self.levels = folder, views, levels
        self.starts = [0, *accumulate(map(len, dataset.groups))]
        self._arrays: list[Any] = []

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the memory maps, which a spawned worker would be sent whole."""
        return vars(self) | {"_arrays": []}

    def __call__(self, label: int, index: int, random: np.random.Generator) -> View:
        self._arrays = self._arrays or [
            open_memmap(self.folder / f"{name}.npy", "r")
            for name in ("picture", "owners", *self.levels)
        ]
        row = (self.starts[label] + index) * self.views + random.integers(self.views)
        picture, owners, *levels = (
            torch.from_numpy(np.array(array[row])).permute(2, 0, 1) for array in self._arrays
        )
        return View(picture, owners, dict(zip(self.levels, levels, strict=True)))


def cached_views(
    network: Network, dataset: GroupDataset, root: Path, workers: int | None, bar: Progress
) -> CachedViews:
    """Open the cache under ``root`` that fits this network and data, filling what it lacks."""
    folder, batches = root / cache_key(network, dataset), _Batches(network, dataset)
    layout = _arrays(network, stack_views([batches.view(0)]))
    size = len(batches.rows) * sum(array.nbytes for array in layout.values())
    say(bar, f"Feature cache: {len(batches.rows):,} views, {decimal(size)}, in {folder}")
    root.mkdir(parents=True, exist_ok=True)
    # Of the runs and processes that share a cache, one fills it while the others wait.
    with FileLock(root / f".{folder.name}.lock"):
        marker = folder / "batches_done"
        done = int(marker.read_text()) if marker.exists() else 0
        if done < len(batches):
            _require_room(root, size * (len(batches) - done) // len(batches))
            folder.mkdir(exist_ok=True)
            files = {
                name: open_memmap(
                    folder / f"{name}.npy",
                    "r+" if done else "w+",
                    array.dtype,
                    (len(batches.rows), *array.shape[1:]),
                )
                for name, array in layout.items()
            }
            _fill(files, network, batches, done, marker, workers, bar)
    return CachedViews(folder, dataset, network.recipe.train.cached_views, network.graph.levels)


class _Batches(Dataset[View]):
    def __init__(self, network: Network, dataset: GroupDataset) -> None:
        self.scenes, self.seed = Scenes(dataset, network.recipe), network.recipe.train.seed
        self.rows = [
            (label, index, view)
            for label, group in enumerate(dataset.groups)
            for index in range(len(group))
            for view in range(network.recipe.train.cached_views)
        ]

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / _VIEWS_A_BATCH)

    def __getitem__(self, batch: int) -> View:
        rows = range(len(self.rows))[batch * _VIEWS_A_BATCH :][:_VIEWS_A_BATCH]
        return stack_views([self.view(row) for row in rows])

    def view(self, row: int) -> View:
        label, index, _ = self.rows[row]
        return self.scenes(label, index, np.random.default_rng([self.seed, *self.rows[row], 1]))


def _fill(
    files: dict[str, Any],
    network: Network,
    batches: _Batches,
    done: int,
    marker: Path,
    workers: int | None,
    bar: Progress,
) -> None:
    task = bar.add_task("cache", total=len(batches), completed=done)
    for view in load(batches, range(done, len(batches)), workers, network.backbone.mean.device):
        for name, array in _arrays(network, view).items():
            files[name][done * _VIEWS_A_BATCH :][: len(array)] = array
        done += 1
        bar.advance(task)
        if done % _BATCHES_BETWEEN_SAVES == 0 or done == len(batches):
            for file in files.values():
                file.flush()
            write_durably(marker, str(done).encode())


@torch.no_grad()
def _arrays(network: Network, views: View) -> dict[str, Any]:
    """Return all that is stored of a batch of views."""
    device = network.backbone.mean.device
    with autocast(device, network.recipe.train.precision):
        prepared = network.backbone.prepare(views.picture.to(device) / 255, for_training=True)
        levels = network.backbone(prepared, network.graph.levels)
    stored = {name: level.half() for name, level in levels.items()}
    for name, level in stored.items():
        if not level.isfinite().all():
            raise FloatingPointError(f"{name} does not fit in float16. Set train.cached_views = 0.")
    stored |= {"picture": views.picture, "owners": views.owners}
    return {name: each.permute(0, 2, 3, 1).cpu().numpy() for name, each in stored.items()}


def _require_room(root: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(root).free):
        raise OSError(
            f"The feature cache needs {decimal(needed)}, and {root} has {decimal(free)} free. "
            "Lower train.cached_views or train.image_size, or give another folder with --cache."
        )
