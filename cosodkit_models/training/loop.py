"""Train a recipe on groups of pictures and masks."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import torch
from accelerate.utils import broadcast_object_list
from rich.progress import Progress

from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.loader import Batch, group_loader
from cosodkit_models.devices import native_precision
from cosodkit_models.model.builder import create_model
from cosodkit_models.model.network import Network
from cosodkit_models.processes import processes
from cosodkit_models.progress import progress_bar, say
from cosodkit_models.recipe.graph import Graph
from cosodkit_models.recipe.loading import Overrides, RecipeSource, load_recipe
from cosodkit_models.recipe.schema import Recipe, RecipeError
from cosodkit_models.training.feature_cache import cached_views
from cosodkit_models.training.fine_tuning import start_from
from cosodkit_models.training.kinship import nearest_classes
from cosodkit_models.training.run_folder import MODEL, RunFolder, claim_folder
from cosodkit_models.training.stepper import Stepper, seed
from cosodkit_models.training.validation import check_readable, validate


def train(
    recipe: RecipeSource,
    data: str | Path | GroupDataset,
    out: str | Path,
    overrides: Overrides = (),
    remove: Iterable[str] = (),
    *,
    init: str | Path | None = None,
    device: str | torch.device | None = None,
    workers: int | None = None,
    cache: str | Path | None = None,
    overwrite: bool = False,
    accept_changed_data: bool = False,
    save_every: float = 120.0,
    progress: bool = False,
) -> Path:
    """Train a recipe, and return the path of the ``model.safetensors`` written to ``out``.

    Progress is saved every ``save_every`` seconds, and the same call carries on from there.
    Under ``torchrun`` or ``accelerate launch``, every process makes this call.

    Args:
        recipe: as for ``load_recipe``, as are ``overrides`` and ``remove``.
        data: a folder with ``images/<group>/`` and ``masks/<group>/``, or a ``GroupDataset``.
        init: a checkpoint's path or a shipped model's name, to fine-tune.
        device: CUDA by default if there is a card, else the CPU.
        workers: processes that read pictures; see ``group_loader``.
        cache: where ``train.cached_views`` are kept; ``cache`` within ``out`` by default.
        overwrite: replace a finished run, or an unfinished one of another recipe or other data.
        accept_changed_data: carry on a stopped run although its pictures or masks have changed.
        progress: show a progress bar.
    """
    loaded, out = load_recipe(recipe, overrides, remove), Path(out)
    _check_trainable(loaded)
    whole = data if isinstance(data, GroupDataset) else GroupDataset(data)
    dataset, held_out = whole.split(loaded.train.held_out)
    check_readable(held_out)
    with ExitStack() as stack:
        accelerator = stack.enter_context(
            processes(device, log_with="tensorboard", project_dir=str(out))
        )
        count = accelerator.num_processes
        place: torch.device = accelerator.device
        # The recipe that is saved gives the same steps in one process.
        loaded = load_recipe(loaded, {"train.accumulate": loaded.train.accumulate * count})
        run = None
        if accelerator.is_main_process:
            stack.enter_context(claim_folder(out))
            run = RunFolder(out, loaded, whole, init, overwrite, accept_changed_data)
        state, first_step = broadcast_object_list([run and run.state, run and len(run.log)])

        bar = stack.enter_context(progress_bar(progress and run is not None))
        if loaded.train.held_out and not held_out.groups:
            say(bar, "train.held_out is less than one group, so there will be no validation.")
        if native_precision(place, loaded.train.precision) != loaded.train.precision:
            say(bar, "This device has no bfloat16, so the run computes in float32.")
        if first_step:
            say(bar, f"Carrying on after step {first_step}.")
        gpus = range(torch.cuda.device_count() if place.type == "cuda" else 0)
        stack.enter_context(torch.random.fork_rng(gpus))
        seed(place, loaded.train.seed)
        network = _first_network(loaded, dataset, init, bar).to(place)
        views = None
        if loaded.train.cached_views:
            views = cached_views(network, dataset, Path(cache or out / "cache"), workers, bar)
        kin = None
        if loaded.train.related:
            kin = nearest_classes(network.backbone, dataset, bar, views)
        stepper = Stepper(network, accelerator)
        if state is not None:
            stepper.load_state_dict(state)
        share = accelerator.process_index, count
        batches = group_loader(dataset, loaded, first_step, workers, place, views, kin, share)
        accelerator.init_trackers(
            "tensorboard", init_kwargs={"tensorboard": {"purge_step": first_step + 1}}
        )
        _take_steps(stepper, batches, first_step, held_out, run, save_every, bar)
        path = run.finish(network) if run else out / MODEL
        accelerator.wait_for_everyone()
    return path


def _check_trainable(recipe: Recipe) -> None:
    if not Graph(recipe).output_is_trained:
        raise RecipeError(
            f"No loss depends on the output {recipe.output!r}, so it would not learn."
        )
    if recipe.train.cached_views and recipe.backbone.train != "none":
        raise RecipeError('train.cached_views needs a frozen backbone: backbone.train = "none".')


def _first_network(
    recipe: Recipe, dataset: GroupDataset, init: str | Path | None, bar: Progress
) -> Network:
    if init is None:
        return create_model(recipe, class_names=dataset.class_names)
    network, fresh = start_from(init, recipe, dataset.class_names)
    if fresh:
        say(bar, f"Not taken from {init}, and so trained afresh: {', '.join(fresh)}")
    return network


def _take_steps(
    stepper: Stepper,
    batches: Iterator[Batch],
    first_step: int,
    held_out: GroupDataset,
    run: RunFolder | None,
    save_every: float,
    bar: Progress,
) -> None:
    """Train to the last step. Only the first process has a ``run`` to write to."""
    network, accelerator, settings = stepper.network, stepper.accelerator, stepper.settings
    task = bar.add_task("train", total=settings.steps, completed=first_step)
    last_save = time.monotonic()
    for step in range(first_step, settings.steps):
        # The first step's save marks the folder as this run's, before any best.safetensors.
        due = step == 0 or time.monotonic() - last_save >= save_every
        save = run.snapshot(stepper) if run and due else None
        row = stepper(list(islice(batches, settings.accumulate // accelerator.num_processes)), step)
        accelerator.log({key: row[key] for key in row if key != "step"}, step + 1)
        bar.update(task, advance=1, description=f"loss {row['loss']:.4f}")
        if run:
            run.log.append(row)
        if save:  # only now are the weights before this step known to give a finite loss
            save()
            last_save = time.monotonic()
        if held_out.groups and (
            step + 1 == settings.steps or not (step + 1) % settings.validate_every
        ):
            scores = validate(network, held_out, accelerator)
            accelerator.log({f"validation/{key}": scores[key] for key in scores}, step + 1)
            say(bar, f"Step {step + 1}: held-out {settings.best_by} {scores[settings.best_by]:.4f}")
            if run:
                run.add_validation({"step": step + 1, **scores}, network)
