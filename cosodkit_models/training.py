"""Train a recipe on a folder of groups."""

import math
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch.optim import Optimizer

from cosodkit_models.builder import create_model
from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.loader import Batch, group_loader
from cosodkit_models.devices import choose_device
from cosodkit_models.feature_cache import cached_views
from cosodkit_models.kinship import nearest_classes
from cosodkit_models.network import Network
from cosodkit_models.optimization import create_optimizer, set_learning_rates
from cosodkit_models.progress import progress_bar
from cosodkit_models.recipe.graph import Graph
from cosodkit_models.recipe.loading import Overrides, RecipeSource, load_recipe
from cosodkit_models.recipe.schema import Recipe, RecipeError
from cosodkit_models.run_folder import RunFolder


def train(
    recipe: RecipeSource,
    data: str | Path,
    out: str | Path,
    overrides: Overrides = (),
    remove: Iterable[str] = (),
    *,
    device: str | torch.device | None = None,
    workers: int | None = None,
    cache: str | Path | None = None,
    overwrite: bool = False,
    save_every: float = 120.0,
    progress: bool = False,
) -> Path:
    """Train a recipe, and return the path of the ``model.safetensors`` written to ``out``.

    Progress is saved every ``save_every`` seconds, and the same call carries on from there.

    Args:
        recipe: as for ``load_recipe``, as are ``overrides`` and ``remove``.
        data: a folder with ``images/<group>/`` and ``masks/<group>/``.
        device: CUDA by default if there is a card, else the CPU.
        workers: processes that read pictures; see ``group_loader``.
        cache: where ``train.cached_views`` are kept; ``cache`` within ``out`` by default.
        overwrite: replace a finished run, or an unfinished one of another recipe.
        progress: show a progress bar.
    """
    loaded, device = load_recipe(recipe, overrides, remove), choose_device(device)
    _check_trainable(loaded)
    dataset, _ = GroupDataset(data).split(loaded.train.held_out)
    run = RunFolder(Path(out), loaded, dataset, overwrite)
    gpus = range(torch.cuda.device_count() if device.type == "cuda" else 0)
    with torch.random.fork_rng(gpus), progress_bar(progress) as bar:
        _seed(device, loaded.train.seed)
        network = create_model(loaded, class_names=dataset.class_names).to(device)
        optimizer = create_optimizer(network)
        run.restore(network, optimizer)
        views = None
        if loaded.train.cached_views:
            views = cached_views(network, dataset, Path(cache or Path(out, "cache")), workers, bar)
        kin = (
            nearest_classes(network.backbone, dataset, bar, views) if loaded.train.related else None
        )
        task = bar.add_task("train", total=loaded.train.steps, completed=len(run.log))
        last_save = time.monotonic()
        for batch in group_loader(dataset, loaded, len(run.log), workers, device, views, kin):
            run.log.append(take_step(network, optimizer, batch, len(run.log)))
            bar.update(task, advance=1, description=f"loss {run.log[-1]['loss']:.4f}")
            if time.monotonic() - last_save >= save_every:
                run.save_progress(network, optimizer)
                last_save = time.monotonic()
    run.finish(network)
    return run.model_path


def _check_trainable(recipe: Recipe) -> None:
    if not Graph(recipe).output_is_trained:
        raise RecipeError(
            f"No loss depends on the output {recipe.output!r}, so it would not learn."
        )
    if recipe.train.cached_views and recipe.backbone.train != "none":
        raise RecipeError('train.cached_views needs a frozen backbone: backbone.train = "none".')


def take_step(network: Network, optimizer: Optimizer, batch: Batch, step: int) -> dict[str, float]:
    """Update the weights once, and return the row of the log."""
    settings, device = network.recipe.train, batch.images.device
    _seed(device, settings.seed, step + 1)  # so that dropout is the same in a resumed run
    set_learning_rates(optimizer, settings, step)
    with torch.autocast(device.type, torch.bfloat16, enabled=settings.precision == "bfloat16"):
        losses = network.compute_losses(*batch)
    terms = torch.stack(list(losses.values()))
    terms.sum().backward()
    values = dict(zip((f"losses.{name}" for name in losses), terms.tolist(), strict=True))
    for name, value in values.items():
        if not math.isfinite(value):
            raise FloatingPointError(
                f"{name} is {value} at step {step + 1}, so training has stopped. "
                "Try a lower train.optimizer.lr."
            )
    if settings.optimizer.clip_norm is not None:
        torch.nn.utils.clip_grad_norm_(network.parameters(), settings.optimizer.clip_norm)
    optimizer.step()
    optimizer.zero_grad()
    rate = optimizer.param_groups[0]["lr"]
    return {"step": step + 1, "lr": rate, "loss": sum(values.values()), **values}


def _seed(device: torch.device, *key: int) -> None:
    """Seed only the generators that ``train`` gives back as it found them."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
